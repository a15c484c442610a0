package console

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/internal/triage"
	"github.com/semel-dev/semel/schemas"
)

// draft is what a person put in a form. If it is refused, the form comes back filled in.
type draft struct {
	Verb, Reason, JSON, Expect string
	Outcome                    schemas.Resolution
	// Back is the page to return to.
	Back string
}

func draftOf(form url.Values) draft {
	return draft{
		Verb: form.Get("verb"), Outcome: schemas.Resolution(form.Get("outcome")), Back: form.Get("back"),
		Reason: strings.ReplaceAll(strings.TrimSpace(form.Get("reason")), "\r\n", "\n"),
		JSON:   strings.TrimSpace(form.Get("json")), Expect: strings.TrimSpace(form.Get("expect")),
	}
}

// card is an intent with its forms.
type card struct {
	triage.Case
	Can   service.Powers
	Draft draft
	// SomeTools says that the token lacks tools, whose intents may also wait for the lock.
	SomeTools bool
}

func (v *visit) card(c triage.Case, d draft) card {
	who, can := v.session.Holder()
	c.Verdicts = slices.CompactFunc(c.Verdicts, func(a, b schemas.Event) bool { return a.Verdict == b.Verdict && a.Message == b.Message })
	return card{c, can, d, who.Tools != nil}
}

// done words what each order did.
var done = map[string]string{
	"resolve": "Resolved", "approve": "Approved", "reject": "Rejected", "retry": "Retried",
	"cancel": "Canceled", "probe": "Asked for a probe of", "undo": "Submitted the undo as",
}

var errNoSuchOrder = schemas.Errorf(schemas.CodeInvalidRequest, "there is no such order")

func (v *visit) order() error {
	form, err := v.form()
	if err != nil {
		return err
	}
	d := draftOf(form)
	in, err := v.give(v.r.PathValue("id"), &d, form)
	if err != nil {
		return v.showIntent(frame{Problem: v.problem(err)}, d)
	}
	return v.redirect(amend(local(cmp.Or(d.Back, link("intents/"+in.ID))), "did", d.Verb, "to", in.ID))
}

func (v *visit) give(id string, d *draft, form url.Values) (none schemas.Intent, err error) {
	var value []byte
	if d.JSON != "" {
		if value = []byte(d.JSON); !json.Valid(value) {
			return none, schemas.Errorf(schemas.CodeInvalidRequest, "that is not JSON, so nothing was done")
		}
	}
	// These can lead to a call, so they hold only for what the person saw.
	var seen int32
	if d.Verb == "resolve" || d.Verb == "approve" || d.Verb == "retry" {
		if _, err := fmt.Sscan(form.Get("seen"), &seen); err != nil || seen < 1 {
			return none, schemas.Errorf(schemas.CodeInvalidRequest, "the form is incomplete, so nothing was done")
		}
	}
	switch s := v.session.Having(seen); d.Verb {
	case "resolve":
		return s.Resolve(v.ctx, id, d.Outcome, d.Reason, value)
	case "approve":
		return s.Approve(v.ctx, id, d.Reason)
	case "reject":
		return s.Reject(v.ctx, id, d.Reason)
	case "retry":
		return s.Retry(v.ctx, id, d.Reason, value)
	case "cancel":
		return s.Cancel(v.ctx, id, d.Reason)
	case "probe":
		return s.Probe(v.ctx, id)
	case "undo":
		expect, err := d.expected()
		if err != nil {
			return none, err
		}
		return s.Undo(v.ctx, id, d.Reason, value, expect)
	}
	return none, errNoSuchOrder
}

func (d *draft) expected() (*int64, error) {
	if d.Expect == "" {
		return nil, nil
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(d.Expect, ",", ""), 10, 64)
	if err != nil {
		return nil, schemas.Errorf(schemas.CodeInvalidRequest, "the count must be a whole number")
	}
	return &n, nil
}

// noticed adds a word on the order that led to this page.
func (v *visit) noticed(f frame) frame {
	if did := done[v.query("did")]; did != "" {
		if in, err := v.session.Get(v.ctx, v.query("to")); err == nil {
			f.Notice, f.NoticeAbout = fmt.Sprintf("%s %s. Its state is %s.", did, in.Key, label(in.State)), in.ID
		}
	}
	return f
}
