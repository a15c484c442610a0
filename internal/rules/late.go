package rules

import (
	"cmp"
	"slices"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/schemas"
)

// late handles an answer to an attempt that is no longer running: it was given up,
// or this answer was recorded already and only the acknowledgement was lost.
func (a Answer) late(d *decision) error {
	d.Detail.Late = true
	switch a.Reply.Outcome {
	case tool.Done:
		return d.lateSuccess(a.Claim, &a.Reply)
	case tool.Refused:
		return d.lateInaction(a.Claim, schemas.EventAttemptRefused, failureOf(&a.Reply, schemas.FailureRefused), true)
	case tool.Deferred:
		return d.lateInaction(a.Claim, schemas.EventAttemptDeferred, failureOf(&a.Reply, schemas.FailureDeferred), false)
	case tool.Partial, tool.Started:
		if !d.doubts(a.Claim) {
			return ErrNoChange
		} else if a.Reply.Outcome == tool.Started {
			d.follow(&a.Reply)
			return nil
		}
		d.Cause = schemas.EventAttemptRefused
		d.accounted()
		d.partial(&a.Reply)
		return nil
	default:
		return ErrNoChange
	}
}

// doubts reports whether news of an attempt that was given up can still change anything.
func (d *decision) doubts(claim int32) bool {
	return d.inDoubt() && slices.Contains(d.Memory.Doubts, claim) && d.State != schemas.Running
}

// lateSuccess commits from any state: the effect is a fact.
func (d *decision) lateSuccess(claim int32, reply *tool.Reply) error {
	m := &d.Memory
	if d.State == schemas.Committed {
		m.Acted = cmp.Or(m.Acted, d.Revision-1)
		sameKey := (claim < m.KeySince) == (m.Acted < m.KeySince)
		absorbed := d.tool.Effect != schemas.Unsafe && (d.tool.Effect != schemas.Keyed || sameKey)
		if claim == m.Acted || absorbed || m.DoubleEffect {
			return ErrNoChange
		}
		d.Cause, m.DoubleEffect = schemas.EventDoubleEffect, true
		d.Detail.Message = "an attempt succeeded after another had already acted"
		return nil
	}
	if d.State == schemas.Running && !d.Following() {
		d.rememberDoubt(true) // the newer attempt is still out there
	} else if slices.Contains(m.Doubts, claim) {
		d.accounted()
	}
	d.Cause, m.Acted = schemas.EventAttemptSucceeded, claim
	d.commit(resultOf(reply))
	return nil
}

// lateInaction clears the doubt over an attempt that turns out to have done nothing.
// While another attempt runs it is dropped, since a new revision would unseat that one.
func (d *decision) lateInaction(claim int32, cause schemas.EventType, why schemas.Failure, final bool) error {
	if !d.doubts(claim) {
		return ErrNoChange
	}
	d.Cause, d.Detail.Late, d.Detail.Message = cause, true, why.Message
	d.accounted()
	d.Memory.Doubts = withoutDoubt(d.Memory.Doubts, claim)
	if cause != schemas.EventAttemptRefused {
		d.Attempts--
	}
	if final || d.Memory.Stopped || d.State == schemas.Unknown && d.inDoubt() {
		d.giveUp(schemas.Failed, why)
		return nil
	}
	d.Error = &why
	d.retry(d.backoff(d.tool.Retry.Backoff, 0, maxRetryBackoff))
	return nil
}
