package rules

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/semel-dev/semel/schemas"
)

// ErrNoChange says that an observation adds nothing to what is known.
var ErrNoChange = errors.New("nothing to record")

// Observation is something that was seen, or that a person asked for.
type Observation interface {
	apply(d *decision) error
}

// Decide returns the transition that an observation causes. The error is
// ErrNoChange or a refusal. now is the database's time.
func Decide(tool *schemas.Tool, before Progress, seen Observation, now time.Time) (Transition, error) {
	if order, ok := seen.(interface{ outdated(*Progress) bool }); ok && order.outdated(&before) {
		return Transition{}, schemas.Errorf(schemas.CodeWrongState, "the intent has changed since you looked at it, so nothing was done")
	}
	d := decision{Transition: Transition{Progress: before}, tool: tool, now: now}
	if err := seen.apply(&d); err != nil {
		return Transition{}, err
	}
	d.Revision++
	if before.State == schemas.Running {
		d.Ended = before.Started
	}
	d.Started, d.Deadline, d.Target = time.Time{}, time.Time{}, 0
	if d.State != schemas.Unknown {
		d.Memory.Escalated, d.Memory.Probes, d.Memory.Stranded = false, 0, false
	}
	d.Publish = d.State != before.State && d.State != schemas.Pending && d.State != schemas.Running ||
		d.Memory.Escalated && !before.Memory.Escalated ||
		d.Memory.DoubleEffect && !before.Memory.DoubleEffect
	return d.Transition, nil
}

// decision is a Transition in the making. Its Revision is still the one observed.
type decision struct {
	Transition
	tool *schemas.Tool
	now  time.Time
}

func (d *decision) runs(claim int32) bool { return d.State == schemas.Running && d.Revision == claim }

func (d *decision) inDoubt() bool { return InDoubt(d.tool, &d.Progress) }

func (d *decision) hasAttempts() bool { return d.Attempts-d.Memory.Spent < d.tool.Retry.Attempts }

func (d *decision) commit(result Result) {
	d.State, d.Result, d.Error = schemas.Committed, result, nil
	d.Memory.Doubts, d.Memory.Waits = nil, 0
}

// retry sends again at the given time, or when the window closes if that is sooner:
// the gate then ends the intent on time.
func (d *decision) retry(after time.Duration) {
	d.State, d.Due = schemas.Pending, d.now.Add(after)
	if closes := WindowCloses(d.tool, &d.Progress); closes.Before(d.Due) {
		d.Due = closes
	}
}

// giveUp is every exit but success. Doubt is sticky, so it turns them all to unknown.
func (d *decision) giveUp(state schemas.State, why schemas.Failure) {
	switch {
	case d.inDoubt():
		d.State, d.Error = schemas.Unknown, &why
		d.Memory.Escalated = d.Memory.Escalated || d.tool.Probe == nil
		d.probeAt(d.now)
	case (state == schemas.Canceled || d.Memory.Stopped) && !d.Memory.Overridden:
		d.State, d.Error = schemas.Canceled, nil
	default:
		why.Effect = schemas.EffectNone
		if d.Memory.Overridden {
			why.Effect = schemas.EffectUnconfirmed
		}
		d.State, d.Error = schemas.Failed, &why
	}
}

func (d *decision) probeAt(at time.Time) {
	if d.tool.Probe != nil {
		d.Due = at
	}
}

// backoff doubles base n times, up to limit or base itself, and moves it by up to a fifth either way.
func (d *decision) backoff(base time.Duration, n int32, limit time.Duration) time.Duration {
	limit = max(limit, base)
	for ; n > 0 && base < limit; n-- {
		base *= 2
	}
	return time.Duration(float64(min(base, limit)) * (0.8 + 0.4*d.jitter()))
}

func (d *decision) jitter() float64 {
	return rand.New(rand.NewPCG(uint64(d.Seed), uint64(d.Revision))).Float64()
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
