package rules

import (
	"cmp"
	"time"

	"github.com/semel-dev/semel/schemas"
)

// Rewound says that the database has lost commits, among which may be attempts of this intent.
type Rewound struct {
	schemas.Rewind
	// Claim is the revision that the first lost attempt would have had, and Target where it would have gone.
	Claim, Target int32
	// Created is when the intent was accepted.
	Created time.Time
	// Unsent says that the running attempt was stopped at the gate.
	Unsent bool
}

// Touches reports whether an intent may have run during a rewind that it has yet to allow for. at is when the hold ended.
func Touches(rewind *schemas.Rewind, p *Progress, runAt, at time.Time) bool {
	return !p.Memory.Rewound.Equal(rewind.DetectedAt) && !runAt.After(at)
}

func (r Rewound) apply(d *decision) error {
	m := &d.Memory
	if m.Rewound.Equal(r.DetectedAt) || d.State.Final() && !d.passesForUnsent() {
		return ErrNoChange
	}
	why := schemas.Failure{Code: schemas.FailureRewound, Message: "the database lost commits, and it may have been sent in that time"}
	m.Rewound, d.Cause, d.Detail.Message = r.DetectedAt, schemas.EventRewound, why.Message
	if d.Following() {
		d.Due = d.now // the task's own state will tell
		return nil
	}
	if d.State != schemas.Running {
		d.Target = r.Target
	} else if r.Unsent {
		d.unclaim(Checked{}, schemas.EventAttemptBlocked)
	}
	r.rememberLost(d)

	switch {
	case d.State == schemas.Canceled:
		m.Stopped = true
	case d.State == schemas.Failed:
		why, m.Errored = *d.Error, true // if a probe finds nothing, it fails as it did
		why.Effect = ""
	case d.State == schemas.Unknown:
		why, m.Probes = *cmp.Or(d.Error, &why), 0
	case !d.repeats():
	case d.State == schemas.AwaitingApproval:
		d.Due = m.Approval.Closes
		return nil
	default:
		d.retry(0)
		return nil
	}
	if d.giveUp(schemas.Failed, why); m.Stranded && d.tool.Probe == nil {
		d.Due = d.now.Add(ResumeAfter)
	}
	return nil
}

// passesForUnsent reports whether a finished write is said to have done nothing, on the ledger's word alone.
func (d *decision) passesForUnsent() bool {
	return d.tool.Effect != schemas.Read && (d.State == schemas.Canceled ||
		d.State == schemas.Failed && d.Error.Effect == schemas.EffectNone && d.Error.Code != schemas.FailureResolved)
}

// rememberLost assumes the worst of both ends: sent as early as it could be, and claimed as late.
func (r Rewound) rememberLost(d *decision) {
	m := &d.Memory
	first := r.WholeUntil
	if r.Created.Before(r.WholeUntil) { // a later one may be a lost intent, submitted again
		first = latest(first, d.Opened)
	}
	if m.FirstSent.IsZero() || first.Before(m.FirstSent) {
		m.FirstSent = first
	}
	timeout := d.tool.Timeout
	if d.tool.Preview != nil {
		timeout *= 2
	}
	d.Deadline = latest(d.Deadline, latest(r.DetectedAt, r.LostAt).Add(timeout))
	// Two doubts: the first lost attempt may yet answer, which says nothing of any after it.
	d.rememberDoubt(true)
	m.Doubts = append(m.Doubts, r.Claim)
}

// repeats reports whether the gate would let a call in doubt go again now.
func (d *decision) repeats() bool {
	next := d.Progress
	next.Deadline = d.now.Add(d.tool.Timeout)
	return unrepeatable(d.tool, &next) == ""
}
