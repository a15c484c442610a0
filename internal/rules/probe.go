package rules

import (
	"time"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

const (
	probeBackoff    = time.Second
	maxProbeBackoff = 5 * time.Minute
	// One slow lookup is no reason to page a person.
	probesBeforeEscalation = 3
)

// Probed is what a probe found.
type Probed struct {
	// Of is the revision that was probed, and At is when the probe began.
	Of    int32
	At    time.Time
	Reply tool.Reply
	// Proven says that the same probe, afterwards, found a committed intent that had
	// gone to the same target.
	Proven bool
	// Lag is how much longer this probe needs to see an effect than the attempt allowed for.
	Lag time.Duration
}

// AbsenceCounts reports whether finding nothing is evidence, because no call could still have been on its way.
func (p Probed) AbsenceCounts(of *Progress) bool {
	return !p.At.Before(of.Memory.AbsentAfter.Add(p.Lag))
}

// MayProbe refuses a person's request for a probe that could not run.
func MayProbe(tool *schemas.Tool, p *Progress) error {
	switch {
	case p.State != schemas.Unknown:
		return schemas.Errorf(schemas.CodeWrongState, "only an unknown intent is probed; this one is %s", p.State)
	case tool.Probe == nil:
		return schemas.Errorf(schemas.CodeWrongState, "the tool has no probe; add one, without changing its request, or resolve the intent")
	}
	return nil
}

func (p Probed) apply(d *decision) error {
	if d.State != schemas.Unknown && !d.Following() || d.Revision != p.Of {
		return ErrNoChange
	}
	d.Cause = schemas.EventProbe
	d.Detail = schemas.Detail{Verdict: schemas.Undecided, Status: p.Reply.Status, Message: payload.Message(p.Reply.Message)}
	if handled, err := d.trackTask(&p.Reply); handled {
		return err
	}
	d.Memory.Probes++
	counts, absentAfter := p.AbsenceCounts(&d.Progress), d.Memory.AbsentAfter.Add(p.Lag)

	switch {
	case p.Reply.Outcome == tool.Done:
		d.Detail.Verdict, d.Witness = schemas.Present, new(d.Memory.Target)
		d.creditDoubt(resultOf(&p.Reply))
		if p.Reply.Double {
			d.Memory.DoubleEffect, d.Detail.Message = true, "found the effect more than once"
		}
		return nil
	case p.Reply.Outcome != tool.Refused:
		d.Memory.Escalated = d.Memory.Escalated || counts && d.Memory.Probes >= probesBeforeEscalation
	case !counts:
		d.Detail.Message = "found nothing, but the call could still land"
	case !p.Proven:
		d.Detail.Message = "found nothing, but has not shown that it can find a committed intent that was sent the same way"
		d.Memory.Escalated = true
	case d.tool.Risk == schemas.Irreversible && (d.tool.Probe == nil || !d.tool.Probe.RetryAbsent):
		d.Detail.Verdict, d.Detail.Message = schemas.Absent, "the tool is irreversible, so a person decides"
		d.Memory.Escalated = true
	default:
		d.Detail.Verdict, d.Detail.Message = schemas.Absent, ""
		d.absent()
		return nil
	}

	next := d.now.Add(max(p.Reply.RetryAfter, d.backoff(probeBackoff, d.Memory.Probes-1, maxProbeBackoff)))
	if !counts && p.Reply.RetryAfter == 0 && next.After(absentAfter) {
		next = absentAfter
	}
	d.probeAt(next)
	return nil
}

// creditDoubt commits on the word of a probe or a person.
func (d *decision) creditDoubt(result Result) {
	if len(d.Memory.Doubts) > 0 {
		d.Memory.Acted = d.Memory.Doubts[len(d.Memory.Doubts)-1]
	}
	d.accounted()
	d.commit(result)
}

func (d *decision) absent() {
	d.Memory.Doubts = nil
	if d.Memory.Errored {
		d.giveUp(schemas.Failed, *d.Error) // the tool's own words, now known to be the whole story
		return
	}
	if d.Memory.Stranded {
		d.freshAttempts()
	}
	if d.Memory.Stopped || !d.hasAttempts() {
		d.giveUp(schemas.Failed, schemas.Failure{Code: schemas.FailureAbsent, Message: "the provider has no trace of it, and no attempt is left"})
		return
	}
	d.retry(0)
}
