package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/semel-dev/semel/schemas"
)

// Approval is a request for approval, and the approvals given. It is stored in Memory.
type Approval struct {
	// Binding is a digest of what is being approved.
	Binding string    `json:"binding"`
	Needed  int32     `json:"needed"`
	Reason  string    `json:"reason,omitempty"`
	Count   *int64    `json:"count,omitempty"`
	TTL     int64     `json:"ttl"` // of each approval, in milliseconds
	Closes  time.Time `json:"closes"`
	Given   []Given   `json:"given,omitempty"`
}

// Given is one person's approval.
type Given struct {
	Subject string    `json:"subject"`
	Token   string    `json:"token,omitempty"`
	Expires time.Time `json:"expires"`
}

// Standing returns the approvals that hold for this binding now.
func (a *Approval) Standing(binding string, now time.Time) []Given {
	if a == nil || a.Binding != binding {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.Given), func(g Given) bool { return !now.Before(g.Expires) })
}

// View is the approval as users see it.
func (a *Approval) View() *schemas.Approval {
	if a == nil {
		return nil
	}
	view := &schemas.Approval{Needed: a.Needed, Reason: a.Reason, Count: a.Count, ExpiresAt: a.Closes.UTC()}
	for _, g := range a.Given {
		view.Approvers = append(view.Approvers, schemas.Approver{Subject: g.Subject, ExpiresAt: g.Expires.UTC()})
	}
	return view
}

// Ask is an intent that the gate holds back until people approve it. It uses no attempt.
type Ask struct {
	Checked
	Binding string
	TTL     time.Duration
	// Given are the earlier approvals that still count.
	Given []Given
}

func (a Ask) apply(d *decision) error {
	why := schemas.Failure{Code: schemas.FailureUnapproved, Message: "it needs approval before it is sent again"}
	if !d.standsAt(a.Claim) {
		return d.lateInaction(a.Claim, schemas.EventAttemptBlocked, why, false)
	} else if d.inDoubt() {
		return Blocked{a.Checked, why}.apply(d)
	}
	d.unclaim(a.Checked, schemas.EventApprovalRequested)
	if before := d.Memory.Approval; before != nil && len(before.Given) > len(a.Given) {
		d.Detail.Message = "an earlier approval has expired or was withdrawn, or the call has changed"
	}
	d.State, d.Error, d.Due = schemas.AwaitingApproval, nil, WindowCloses(d.tool, &d.Progress)
	d.Memory.Approval = &Approval{
		Binding: a.Binding, Needed: a.Policy.Approvals, Reason: a.Policy.Reason, Count: a.Count,
		TTL: a.TTL.Milliseconds(), Closes: d.Due, Given: a.Given,
	}
	return nil
}

// Approve is one person's yes. Token is the API token that proved who they are, if one did.
type Approve struct {
	Order
	Token string
}

func (a Approve) apply(d *decision) error {
	var standing []Given
	if asked := d.Memory.Approval; asked != nil {
		standing = asked.Standing(asked.Binding, d.now)
	}
	if slices.ContainsFunc(standing, func(g Given) bool { return samePerson(g.Subject, a.Subject) }) {
		return ErrNoChange
	}
	if samePerson(a.Subject, d.Submitter) {
		return schemas.Errorf(schemas.CodeForbidden, "%s submitted this intent, so someone else has to approve it", a.Subject)
	}
	if err := a.answer(d, schemas.EventApproved); err != nil {
		return err
	}
	approval, ready := *d.Memory.Approval, latest(d.now, d.Opened)
	approval.Given = append(standing, Given{a.Subject, a.Token, ready.Add(time.Duration(approval.TTL) * time.Millisecond)})
	if d.Memory.Approval, d.Due = &approval, approval.Closes; len(approval.Given) >= int(approval.Needed) {
		d.retry(ready.Sub(d.now))
	}
	return nil
}

func samePerson(a, b string) bool {
	return a != "" && strings.EqualFold(strings.TrimSpace(a), strings.TrimSpace(b))
}

// Reject is one person's no, which is enough.
type Reject struct{ Order }

func (r Reject) apply(d *decision) error {
	if d.State == schemas.Failed && d.Error.Code == schemas.FailureRejected {
		return ErrNoChange
	}
	if err := r.answer(d, schemas.EventRejected); err != nil {
		return err
	}
	message := strings.TrimSuffix(fmt.Sprintf("%s rejected it: %s", r.Subject, r.Reason), ": ")
	d.giveUp(schemas.Failed, schemas.Failure{Code: schemas.FailureRejected, Message: message})
	return nil
}

func (o Order) answer(d *decision, cause schemas.EventType) error {
	switch {
	case strings.TrimSpace(o.Subject) == "":
		return schemas.Errorf(schemas.CodeInvalidRequest, "name the person who decides, as the subject")
	case d.State != schemas.AwaitingApproval:
		return schemas.Errorf(schemas.CodeWrongState, "the intent is %s, not awaiting approval", d.State)
	case !d.now.Before(d.Memory.Approval.Closes):
		return schemas.Errorf(schemas.CodeWrongState, "the request for approval has expired")
	}
	return o.note(d, cause)
}

// Unanswered ends a request for approval whose time is up.
type Unanswered struct{}

func (Unanswered) apply(d *decision) error {
	if d.State != schemas.AwaitingApproval || d.now.Before(d.Memory.Approval.Closes) {
		return ErrNoChange
	}
	d.Cause = schemas.EventApprovalExpired
	d.giveUp(schemas.Failed, schemas.Failure{Code: schemas.FailureUnapproved, Message: "it was not approved within the tool's window"})
	return nil
}
