package rules

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// Order is who asked for a change, and why.
type Order struct {
	Subject, Reason string
	// Seen, if set, is the revision that they looked at. Without it, an order that is sent twice can cause two attempts.
	Seen int32
}

// outdated allows for probes, which change an unknown's revision all the time: there only a new attempt counts.
func (o Order) outdated(p *Progress) bool {
	if p.State == schemas.Unknown && o.Seen < p.Revision {
		return o.Seen != 0 && slices.ContainsFunc(p.Memory.Doubts, func(claim int32) bool { return claim > o.Seen })
	}
	return o.Seen != 0 && o.Seen != p.Revision
}

func (o Order) note(d *decision, cause schemas.EventType) error {
	d.Cause, d.Detail = cause, schemas.Detail{Subject: o.Subject, Reason: o.Reason}
	return cmp.Or(payload.CheckText("subject", o.Subject, schemas.MaxNameLength), payload.CheckText("reason", o.Reason, schemas.MaxReasonLength))
}

// Cancel stops an intent from being sent again.
type Cancel struct{ Order }

func (c Cancel) apply(d *decision) error {
	switch {
	case d.State == schemas.Canceled || !d.State.Final() && d.Memory.Stopped:
		return ErrNoChange
	case d.Following():
		d.Memory.Stopped, d.Due = true, d.now // the next poll passes it on to the provider
		return c.note(d, schemas.EventCancelRequested)
	case d.State == schemas.Running:
		return schemas.Errorf(schemas.CodeWrongState, "the call is under way and cannot be recalled; wait for its outcome")
	case d.State.Final():
		return schemas.Errorf(schemas.CodeWrongState, "the intent is already %s", d.State)
	}
	if err := c.note(d, schemas.EventCancelRequested); err != nil {
		return err
	}
	d.Memory.Stopped = d.inDoubt()
	d.giveUp(schemas.Canceled, schemas.Failure{
		Code: schemas.FailureCancelInDoubt, Message: "it will not be sent again, but an earlier attempt may have acted",
	})
	return nil
}

// Resolve settles an unknown intent on a person's word.
type Resolve struct {
	Order
	Outcome schemas.Resolution
	Result  []byte // JSON, for ResolveCommitted
	// Listed says that it is a line of a file, which may be run again.
	Listed bool
}

func (r Resolve) apply(d *decision) error {
	switch {
	case r.Outcome != schemas.ResolveCommitted && r.Outcome != schemas.ResolveFailed && r.Outcome != schemas.ResolveRetry:
		return schemas.Errorf(schemas.CodeInvalidRequest, "outcome must be committed, failed or retry")
	case strings.TrimSpace(r.Reason) == "":
		return schemas.Errorf(schemas.CodeInvalidRequest, "give a reason: it is the only evidence for this outcome")
	case r.Result != nil && r.Outcome != schemas.ResolveCommitted:
		return schemas.Errorf(schemas.CodeInvalidRequest, "a result goes only with the outcome committed")
	case d.State != schemas.Unknown:
		return schemas.Errorf(schemas.CodeWrongState, "only an unknown intent can be resolved; this one is %s", d.State)
	case r.Listed && r.Seen == 0 && d.Memory.Overridden && r.Outcome != schemas.ResolveCommitted:
		return schemas.Errorf(schemas.CodeWrongState, "it has been sent again since an earlier outcome; look again, and give its revision")
	}
	if err := r.note(d, schemas.EventResolved); err != nil {
		return err
	}
	d.Detail.Outcome = r.Outcome
	if r.Outcome == schemas.ResolveCommitted {
		d.creditDoubt(resultOf(&tool.Reply{Body: r.Result}))
		return nil
	}
	d.Memory.Doubts, d.Memory.Overridden = nil, true
	if r.Outcome == schemas.ResolveRetry {
		d.reopen()
		return nil
	}
	d.State = schemas.Failed
	d.Error = &schemas.Failure{Code: schemas.FailureResolved, Message: r.Reason, Effect: schemas.EffectNone}
	return nil
}

// Retry runs a failed intent again. Args are its own, for when sensitive ones have been erased.
type Retry struct {
	Order
	Args []byte
	// OnlyProved refuses one that may have acted.
	OnlyProved bool
}

func (r Retry) apply(d *decision) (err error) {
	if d.State != schemas.Failed {
		return schemas.Errorf(schemas.CodeWrongState, "only a failed intent can be retried; this one is %s", d.State)
	}
	if d.Error.Effect == schemas.EffectPartial {
		return schemas.Errorf(schemas.CodeWrongState, "part of it was done, so it cannot run again whole; submit the rest under a new key")
	}
	if r.OnlyProved && (d.Memory.Overridden || d.Error.Effect != schemas.EffectNone) {
		return schemas.Errorf(schemas.CodeWrongState, "it may have acted, so it is retried only by its id")
	}
	if d.Expired {
		return schemas.Errorf(schemas.CodeWrongState, "retention has removed its arguments; submit it under a new key")
	}
	if err := r.note(d, schemas.EventRetried); err != nil {
		return err
	}
	// A provider may have cached its refusal under the old key. Where only a person's
	// word says that nothing happened, the old key is the last guard against a double.
	if d.Memory.Overridden = d.Memory.Overridden || d.Error.Effect != schemas.EffectNone; !d.Memory.Overridden {
		d.Memory.KeySince, d.Memory.FirstSent = d.Revision+1, time.Time{}
	}
	if d.reopen(); r.Args != nil {
		d.Args, err = payload.Args(r.Args)
	}
	return err
}

func (d *decision) reopen() {
	m := &d.Memory
	m.Reopened, m.Spent, m.Waits = d.now, d.Attempts, 0
	m.Stopped, m.Errored, m.Task, m.Resumed = false, false, "", false
	m.Approval = nil // it was for the earlier run
	d.Error = nil
	d.retry(0)
}
