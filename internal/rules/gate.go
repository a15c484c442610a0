package rules

import (
	"fmt"
	"time"

	"github.com/semel-dev/semel/schemas"
)

// Gate says why a claimed attempt must not be sent, or returns nil.
func Gate(tool *schemas.Tool, p *Progress, now time.Time) *schemas.Failure {
	if !now.Before(WindowCloses(tool, p)) {
		return &schemas.Failure{Code: schemas.FailureExpired, Message: fmt.Sprintf("the tool's window of %s has closed", tool.Window)}
	}
	if why := unrepeatable(tool, p); why != "" {
		return &schemas.Failure{Code: schemas.FailureUnrepeatable, Message: "an earlier attempt may have acted, and " + why}
	}
	return nil
}

func unrepeatable(tool *schemas.Tool, p *Progress) string {
	switch {
	case !InDoubt(tool, p) || tool.Effect == schemas.Idempotent:
		return ""
	case tool.Effect != schemas.Keyed:
		return "a repeat would be a second effect"
	case !p.Deadline.Before(p.Memory.FirstSent.Add(tool.KeyTTL)):
		return "the provider may have forgotten its key by the time a retry arrives"
	case p.Target != p.Memory.Target:
		return "a variable or credential in the tool's request has changed since, so the provider may not recognise a retry"
	}
	return ""
}

// WindowCloses is when the last send may start.
func WindowCloses(tool *schemas.Tool, p *Progress) time.Time {
	return latest(p.Opened, p.Memory.Reopened).Add(tool.Window)
}

// Checked is an intent at the gate, and what the gate found. Claim is its revision
// then; an intent that is checked as it is submitted has not been claimed.
type Checked struct {
	Claim  int32
	Policy *schemas.Decision
	Count  *int64
}

// Blocked is an intent that the gate stopped. It uses no attempt.
type Blocked struct {
	Checked
	Why schemas.Failure
}

func (b Blocked) apply(d *decision) error {
	if !d.standsAt(b.Claim) {
		return d.lateInaction(b.Claim, schemas.EventAttemptBlocked, b.Why, true)
	}
	d.unclaim(b.Checked, schemas.EventAttemptBlocked)
	d.Detail.Message = b.Why.Message
	d.giveUp(schemas.Failed, b.Why)
	return nil
}

func (d *decision) standsAt(revision int32) bool { return d.Revision == revision }

func (d *decision) unclaim(found Checked, cause schemas.EventType) {
	if d.State == schemas.Running {
		d.Attempts--
	}
	d.Cause, d.Detail.Policy, d.Detail.Count = cause, found.Policy, found.Count
}
