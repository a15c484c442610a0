package app_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func policyTools(limit int) string {
	return fmt.Sprintf(`
policy:
  - {name: no-interns, when: 'caller.subject.startsWith("intern")', then: deny, reason: ask your lead}
tools:
  refund:
    effect: keyed
    retry: {backoff: 10ms}
    http: {url: "${PROVIDER}/refunds"}
    schema: {type: object, properties: {note: {type: string}}}
    policy:
      - {name: trusted, when: 'caller.subject.endsWith("treasury")', then: allow}
      - {name: too-much, when: args.amount > %d, then: deny}
      - {name: large, when: args.amount > 50, then: approve}
`, limit)
}

func TestThePolicyHoldsForEveryWayIn(t *testing.T) {
	w := serving(t, policyTools(100), Succeed)
	agent, _ := w.token("bot", ``)
	for i, c := range []struct{ args, code, words string }{
		{`{"amount":101}`, "denied", "too-much"},
		{`{"amount":1e2000}`, "invalid_args", "limit"},
		{`{"amount":99999999999999999999999}`, "denied", "could not be evaluated"},
		{`{"amount":"7"}`, "denied", "could not be evaluated"},
		{`{}`, "denied", "no such key"},
		{`{"amount":1,"note":2}`, "invalid_args", "schema"},
	} {
		Contains(t, agent.Submit("refund", "free", c.args).Raw, `"code":"`+c.code, c.words)
		if !strings.Contains(c.args, "e2000") {
			Contains(t, w.Await(w.enqueue("refund", fmt.Sprint(i), c.args), schemas.Failed).Raw, `"code":"`+c.code, c.words, `"effect":"none"`, `"attempts":0`)
		}
	}
	Contains(t, w.host(agent.Token).Call("refund", `{"amount":101,"idempotency_key":"free"}`), "error | Refused", "too-much", "Do not do it another way")
	w.wantCalls(0)

	allowed := agent.Run("refund", "free", `{"amount":50}`, schemas.Committed)
	Equal(t, "decision", *w.event(allowed.ID, schemas.EventAttemptStarted).Policy, schemas.Decision{Verdict: schemas.Allow, Version: 1, ToolVersion: 1})
	treasury, _ := w.token("treasury", ``)
	treasury.Run("refund", "own rule", `{"amount":5000}`, schemas.Committed)
	intern, _ := w.token("intern of treasury", ``)
	Contains(t, intern.Submit("refund", "the stricter list wins", `{"amount":1}`).Detail, "no-interns", "ask your lead")
	w.wantCalls(2)
}

func TestARuleTightenedLaterStopsAttemptsAndReplays(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, policyTools(100), Script(Succeed, gate.Then(LoseReply)))
	w.start(app.Roles...)
	done := w.Run("refund", "done", `{"amount":40}`, schemas.Committed)
	doubted := w.Submit("refund", "doubted", `{"amount":40}`)
	Receive(t, gate.Arrived)
	w.do("POST", "/v1/tools/refund/pause", ``)
	queued := w.Submit("refund", "queued", `{"amount":40}`)

	// The first process, which still has the old file, is the only dispatcher.
	w.tools = policyTools(30)
	w.start("api")
	gate.Open()
	w.do("POST", "/v1/tools/refund/resume", ``)
	Equal(t, "code", w.Await(queued.ID, schemas.Failed).Error.Code, schemas.FailureDenied)
	Equal(t, "decision", *w.event(queued.ID, schemas.EventAttemptBlocked).Policy, schemas.Decision{Verdict: schemas.Deny, Rule: "too-much", Version: 1, ToolVersion: 2})
	Equal(t, "a denial in doubt", w.Await(doubted.ID, schemas.Unknown).Error.Code, schemas.FailureDenied)

	replay := w.Submit("refund", "done", `{"amount":40}`)
	Equal(t, replay.Raw, replay.HTTP, 403)
	Contains(t, replay.Detail, "too-much", "may have taken effect")
	Equal(t, "on the timeline", w.event(done.ID, schemas.EventReplayDenied).Policy.ToolVersion, 2)
	w.Order(queued.ID, "retry", ``)
	w.Await(queued.ID, schemas.Failed)
	w.wantCalls(2)
}

const approvalTools = `
tools:
  payout: {http: &http {url: "${PROVIDER}/payouts"}, approvals: 2, lock: account}
  close: {http: *http, risk: irreversible}
  brief: {http: *http, approvals: 1, approval_ttl: 200ms}
  hurried: {http: *http, approvals: 1, window: 300ms}
  plain: {http: *http, lock: account}
`

func TestApprovalTakesDistinctPeopleAndNeverTheSubmitter(t *testing.T) {
	w := serving(t, approvalTools, Succeed)
	submitter, _ := w.token("Lead", `"role":"admin"`)
	submittersOther, _ := w.token("lead", `"role":"approver"`)
	first, _ := w.token("finance", `"role":"approver"`)
	firstsOther, _ := w.token("finance", `"role":"approver"`)
	second, _ := w.token("risk", `"role":"approver"`)

	in := submitter.Submit("payout", "k", `{"amount":7}`)
	Equal(t, in.Raw, in.State == schemas.AwaitingApproval && in.Approval.Needed == 2 && in.HTTP == 202, true)
	Equal(t, "event", w.results(1)[0].subject, "semel.results.default.payout.awaiting_approval")
	Equal(t, "listed", first.Get("/v1/intents?state=awaiting_approval").Intents[0].ID, in.ID)
	w.Run("plain", "its lock is free", `{}`, schemas.Committed)

	for _, c := range []Client{submitter, submittersOther} {
		Contains(t, c.Order(in.ID, "approve", ``).Raw, `"status":403`, "someone else")
	}
	for _, c := range []Client{first, first, firstsOther} {
		got := c.Order(in.ID, "approve", `{"reason":"checked"}`)
		Equal(t, got.Raw, got.State == schemas.AwaitingApproval && len(got.Approval.Approvers) == 1, true)
	}
	Equal(t, "a duplicate", submitter.Submit("payout", "k", `{"amount":7}`).State, schemas.AwaitingApproval)
	w.wantCalls(1)
	second.Order(in.ID, "approve", ``)
	Equal(t, "attempts", w.Await(in.ID, schemas.Committed).Attempts, 1)
	Equal(t, "story", w.Story(in.ID), "submitted approval_requested approved duplicate approved attempt_started attempt_succeeded committed")
	Equal(t, "an approval sent again", second.Order(in.ID, "approve", ``).HTTP, 200)
	w.wantCalls(2)
}

func TestWhatIsNotApprovedIsNeverSent(t *testing.T) {
	w := serving(t, approvalTools, Succeed)
	approver, _ := w.token("finance", `"role":"approver"`)

	bySQL := w.enqueue("payout", "sql", `{}`)
	Equal(t, "attempts", w.Await(bySQL, schemas.AwaitingApproval).Attempts, 0)
	w.Run("plain", "it gave the lock back", `{}`, schemas.Committed)
	Contains(t, approver.Order(bySQL, "reject", `{"reason":"wrong account"}`).Raw, `"state":"failed"`, `"code":"rejected"`, "finance rejected it: wrong account", `"effect":"none"`)
	Equal(t, "a late approval", approver.Order(bySQL, "approve", ``).Code, schemas.CodeWrongState)
	w.Order(bySQL, "retry", ``)
	w.Await(bySQL, schemas.AwaitingApproval)
	Equal(t, "cancel", w.Order(bySQL, "cancel", ``).State, schemas.Canceled)

	Contains(t, w.host(w.Token).Call("close", `{"idempotency_key":"irreversible"}`), "error | It has not run", "approval")
	Equal(t, "unanswered", w.Run("hurried", "h", `{}`, schemas.Failed).Error.Code, schemas.FailureUnapproved)
	w.wantCalls(1)
}

func TestAnApprovalHoldsOnlyForWhatWasApprovedAndOnlyForAWhile(t *testing.T) {
	w := newWorld(t, approvalTools, Succeed)
	stop := w.start(app.Roles...)
	asked := func(tool, key string) string { return w.Run(tool, key, `{"amount":7}`, schemas.AwaitingApproval).ID }
	askedAgain := func(id string) {
		t.Helper()
		Equal(t, "approvals left", len(w.Await(id, schemas.AwaitingApproval).Approval.Approvers), 0)
		Contains(t, w.event(id, schemas.EventApprovalRequested).Message, "an earlier approval")
	}
	expired, altered, withdrawn, moved := asked("brief", "a"), asked("close", "b"), asked("close", "c"), asked("close", "d")
	approver, _ := w.token("finance", `"role":"approver"`)
	leaked, leakedID := w.token("leaked", `"role":"approver"`)
	w.do("POST", "/v1/tools/brief/pause", ``)
	w.do("POST", "/v1/tools/close/pause", ``)
	ends := approver.Order(expired, "approve", ``).Approval.Approvers[0].ExpiresAt
	approver.Order(altered, "approve", ``)
	leaked.Order(withdrawn, "approve", ``)
	w.do("DELETE", "/v1/tokens/"+leakedID, ``)
	w.exec(`update semel.intents set args = '{"amount":7000}' where key = 'b'`)
	Eventually(t, "the approval to expire", func() bool { return Value[bool](t, w.pool, `select now() > $1`, ends) })
	w.do("POST", "/v1/tools/brief/resume", ``)
	w.do("POST", "/v1/tools/close/resume", ``)
	for _, id := range []string{expired, altered, withdrawn} {
		askedAgain(id)
	}

	stop(t.Context())
	elsewhere := NewProvider(t, Succeed)
	w.variables["PROVIDER"] = elsewhere.URL
	w.start(app.Roles...)
	approver.URL = w.URL
	approver.Order(moved, "approve", ``)
	askedAgain(moved)
	Equal(t, "calls", w.provider.Count()+elsewhere.Count(), 0)
}

func TestAScheduledIntentIsApprovedNowAndHoldsNoLockTillItsTime(t *testing.T) {
	w := serving(t, strings.Replace(approvalTools, "approvals: 2", "approvals: 1", 1), Succeed)
	approver, _ := w.token("finance", `"role":"approver"`)
	in := w.Submit("payout", "k", `{}`, `"run_at":"2999-01-01T00:00:00Z"`)
	approved := approver.Order(in.ID, "approve", ``)
	Equal(t, approved.Raw, approved.State == schemas.Pending && approved.Approval.Approvers[0].ExpiresAt.Year() == 2999, true)
	w.Run("plain", "now", `{}`, schemas.Committed)
	w.wantCalls(1)
}

func TestAnAttemptWhoseWorkerStoppedStillNamesItsPolicy(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, "policy: [{then: allow}]"+standardTools, gate.Then(Succeed))
	in := w.Submit("unsafe", "k", `{}`)
	Receive(t, gate.Arrived)
	w.lapse(in.ID)
	Equal(t, "version", w.event(in.ID, schemas.EventAttemptStarted).Policy.Version, 1)
}
