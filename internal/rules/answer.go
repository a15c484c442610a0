package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

const (
	maxRetryBackoff = time.Hour
	// Waiting out an outage costs nothing, so the provider is tried often.
	maxWaitBackoff = 30 * time.Second
)

// Answer is what an attempt's own call came back with, in time or late.
type Answer struct {
	Checked
	Reply tool.Reply
	// Outage says that the provider is known to be failing as a whole, and Silence
	// how long it is since it last answered any call properly.
	Outage  bool
	Silence time.Duration
}

func (a Answer) apply(d *decision) error {
	reply := &a.Reply
	if reply.Outcome == tool.Invalid {
		return Blocked{a.Checked, failureOf(reply, schemas.FailureInvalidArgs)}.apply(d)
	}
	d.Detail = schemas.Detail{Status: reply.Status, Message: payload.Message(reply.Message), Policy: a.Policy, Count: a.Count}
	if !d.runs(a.Claim) {
		return a.late(d)
	}
	switch reply.Outcome {
	case tool.Done:
		if d.Cause = schemas.EventAttemptSucceeded; d.tool.Probe != nil {
			d.Witness = new(d.Target)
		}
		d.commit(resultOf(reply))
	case tool.Refused:
		d.Cause = schemas.EventAttemptRefused
		if reply.Replayed && d.tool.Effect == schemas.Keyed {
			d.Memory.Doubts = nil // this is the answer that those attempts got
		}
		d.giveUp(schemas.Failed, failureOf(reply, schemas.FailureRefused))
	case tool.Partial:
		d.Cause = schemas.EventAttemptRefused
		d.partial(reply)
	case tool.Failed:
		d.Cause = schemas.EventAttemptRefused
		d.failUnconfirmed(reply)
	case tool.Errored:
		d.Cause = schemas.EventAttemptInDoubt
		d.rememberDoubt(ActionOutcome(reply.Status) == tool.Unanswered)
		d.errored(reply)
	case tool.Started:
		d.rememberDoubt(true)
		d.follow(reply)
	case tool.Deferred:
		d.Cause = schemas.EventAttemptDeferred
		if d.Attempts--; a.Outage {
			d.Memory.Waits = 0 // the whole tool is backing off
		}
		d.wait(reply)
	default:
		if d.Cause = schemas.EventAttemptInDoubt; a.Outage && d.tool.Effect != schemas.Unsafe {
			d.Memory.Spent = d.Attempts
		}
		d.doubt(failureOf(reply, schemas.FailureInDoubt), reply.Outcome != tool.Unclear, reply.RetryAfter)
		d.Memory.Stranded = d.tool.Effect != schemas.Unsafe && !d.Memory.Resumed && Failing(reply) && a.Silence >= d.now.Sub(d.Memory.FirstSent)
		if d.Memory.Stranded && d.State == schemas.Unknown && d.tool.Probe == nil {
			d.Due = d.now.Add(ResumeAfter)
		}
	}
	return nil
}

// partial accounts for earlier attempts too: only a repeatable tool can have had any.
func (d *decision) partial(reply *tool.Reply) {
	d.State, d.Result, d.Memory.Doubts = schemas.Failed, resultOf(reply), nil
	d.Error = &schemas.Failure{
		Code: schemas.FailurePartial, Effect: schemas.EffectPartial, Status: reply.Status,
		Message: "the provider did only part of it; the result says which",
	}
}

func (d *decision) failUnconfirmed(reply *tool.Reply) {
	if d.giveUp(schemas.Failed, failureOf(reply, schemas.FailureToolError)); d.State == schemas.Failed {
		d.Error.Effect = schemas.EffectUnconfirmed
	}
}

func (d *decision) errored(reply *tool.Reply) {
	d.Memory.Errored, d.Memory.Task = true, payload.Message(reply.Task)
	d.Memory.Escalated = d.Memory.Escalated || reply.Task != "" // no probe can show that a task did nothing
	d.giveUp(schemas.Failed, failureOf(reply, schemas.FailureToolError))
}

func (d *decision) wait(reply *tool.Reply) {
	why := failureOf(reply, schemas.FailureDeferred)
	d.Error = &why
	if reply.RetryAfter > 0 {
		d.retry(reply.RetryAfter + time.Duration(d.jitter()*float64(min(reply.RetryAfter/10, time.Minute))))
	} else {
		d.retry(d.backoff(d.tool.Retry.Backoff, d.Memory.Waits, maxWaitBackoff))
	}
	d.Memory.Waits++
}

// doubt ends the running attempt without proof either way.
func (d *decision) doubt(why schemas.Failure, mayStillLand bool, retryAfter time.Duration) {
	d.rememberDoubt(mayStillLand)
	d.Memory.Waits = 0
	if d.tool.Effect == schemas.Unsafe || !d.hasAttempts() {
		d.giveUp(schemas.Failed, why)
		return
	}
	d.Error = &why
	d.retry(max(retryAfter, d.backoff(d.tool.Retry.Backoff, d.Attempts-d.Memory.Spent-1, maxRetryBackoff)))
}

func (d *decision) rememberDoubt(mayStillLand bool) {
	m := &d.Memory
	if len(m.Doubts) == 0 {
		m.Target = d.Target
	}
	m.Doubts = append(slices.Clone(m.Doubts), d.Revision)
	m.FirstSent = cmp.Or(m.FirstSent, d.Started)
	// A function can overrun its deadline, and send until it returns.
	m.AbsentAfter = latest(d.Deadline, d.now).Add(d.tool.LandingTime())
	if mayStillLand && d.tool.Effect != schemas.Keyed && d.tool.Effect != schemas.Read {
		m.LandsBy = m.AbsentAfter
	}
}

// accounted notes that the attempts in doubt are over. That is known only if there
// was one, and no person has waved an earlier one away.
func (d *decision) accounted() {
	if len(d.Memory.Doubts) == 1 && !d.Memory.Overridden {
		d.Memory.LandsBy = time.Time{}
	}
}

// Lapse says that an attempt's worker stopped renewing its lease.
type Lapse struct{ Checked }

func (l Lapse) apply(d *decision) error {
	if !d.runs(l.Claim) {
		return ErrNoChange
	}
	why := schemas.Failure{Code: schemas.FailureLeaseLapsed, Message: "the worker stopped while the call may have been under way"}
	d.Cause, d.Detail.Message, d.Detail.Policy = schemas.EventLeaseLapsed, why.Message, l.Policy
	if d.tool.Approvals > 0 && d.Memory.Approval == nil {
		d.Detail.Message = "the worker stopped; nothing was sent, since nobody had approved it"
		d.Attempts--
		d.retry(0)
		return nil
	}
	d.doubt(why, true, 0)
	return nil
}

func resultOf(reply *tool.Reply) (result Result) {
	result.Value, result.Encoding, result.Truncated = payload.Answer(reply.Body, reply.Incomplete)
	return result
}

func failureOf(reply *tool.Reply, code schemas.FailureCode) schemas.Failure {
	why := schemas.Failure{Code: code, Message: payload.Message(reply.Message), Status: reply.Status}
	why.Body, why.BodyEncoding = payload.Excerpt(reply.Body, reply.Incomplete)
	return why
}
