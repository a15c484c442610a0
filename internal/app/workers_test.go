package app_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// mortal starts a dispatcher. kill takes Postgres from it first, so that it records nothing as it goes.
func (w *world) mortal() (kill func()) {
	direct, proxy := w.databaseURL, NewProxy(w.t, w.databaseURL)
	w.databaseURL = proxy.URL
	stop := w.start("dispatcher")
	w.databaseURL = direct
	return func() {
		proxy.Close()
		ended, cancel := context.WithCancel(w.t.Context())
		cancel()
		go stop(ended)
	}
}

// swept waits for a reconciler to finish a sweep of leases that began after this call.
func (w *world) swept() {
	w.t.Helper()
	w.exec(`insert into semel.leases (id, expires_at, intents) values (0, '-infinity', '{}')`)
	Eventually(w.t, "a sweep", func() bool { return w.count("semel.leases where id = 0") == 0 })
}

func TestAKeyedCallThatTimesOutAndThenConflictsCommitsUnderOneKey(t *testing.T) {
	w := serving(t, `tools: {t: {effect: keyed, timeout: 1s, retry: {backoff: 10ms}, http: {url: "${PROVIDER}"}}}`,
		Script(NewGate(t).Then(Succeed), Status(409), Succeed))
	in := w.Run("t", "k", `{"amount":5}`, schemas.Committed)
	w.wantCalls(3)
	for _, r := range w.provider.Requests() {
		Equal(t, "key and body", r.Header.Get("Idempotency-Key")+r.Body, in.ProviderKey+`{"amount":5}`)
	}
}

func TestADeadWorkersEffectIsProbedAndNotResentInAnyTenant(t *testing.T) {
	for _, tenant := range []string{"default", "acme"} {
		t.Run(tenant, func(t *testing.T) {
			gate := NewGate(t)
			w := newWorld(t, "lease: 1s"+strings.Replace(standardTools, "timeout: 1s", "timeout: 1m", 1), Script(gate.Then(LoseReply), Succeed))
			w.start("api", "relay", "reconciler")
			kill := w.mortal()
			in := w.Submit("probed", "k", `{}`, `"lock":"a"`, `"tenant":"`+tenant+`"`)
			Receive(t, gate.Arrived).Act()
			kill()
			w.start("dispatcher")
			Equal(t, "tenant", w.Await(in.ID, schemas.Committed).Tenant, tenant)
			Equal(t, "story", w.Story(in.ID), "submitted attempt_started lease_lapsed unknown probe committed")
			w.wantCalls(1)
			w.Run("unsafe", "next", `{}`, schemas.Committed, `"lock":"a"`, `"tenant":"`+tenant+`"`)
		})
	}
}

func TestASuccessBetweenTheReconcilersReadAndItsWriteStands(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, "lease: 1h"+standardTools, gate.Then(Succeed))
	w.start("api", "relay", "dispatcher")
	w.start("reconciler")
	in := w.Submit("unsafe", "k", `{}`)
	Receive(t, gate.Arrived)

	// Both writes queue for the row, the worker's first.
	row := w.begin()
	Must(row.Exec(t.Context(), `select from semel.outbox for update`))(t)
	gate.Open()
	w.blocked(1)
	w.exec(`update semel.leases set expires_at = '-infinity'`)
	w.blocked(2)
	Equal(t, "release", row.Rollback(t.Context()), nil)

	w.swept()
	Equal(t, "story", w.Story(in.ID), "submitted attempt_started attempt_succeeded committed")
	Equal(t, "result", string(w.Await(in.ID, schemas.Committed).Result), `{"refund":1}`)
	w.wantCalls(1)
}

func TestAnIntentThatQueuedForHoursKeepsItsLiveLease(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, standardTools, gate.Then(Succeed))
	w.start("api", "reconciler")
	in := w.Submit("unsafe", "k", `{}`)
	w.exec(`update semel.intents set created_at = created_at - interval '3 hours'; update semel.outbox set due = due - interval '3 hours'`)
	w.start("relay", "dispatcher")
	Receive(t, gate.Arrived)
	w.swept()
	gate.Open()
	w.Await(in.ID, schemas.Committed)
	Equal(t, "story", w.Story(in.ID), "submitted attempt_started attempt_succeeded committed")
	w.wantCalls(1)
}

func TestOfARetryAndANewIntentOnOneLockAndTicketOnlyTheRetryIsClaimed(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, `tools: {t: {effect: keyed, retry: {backoff: 1h}, http: {url: "${PROVIDER}"}}}`, func(w http.ResponseWriter, r Received) {
		if r.N == 1 {
			Status(409)(w, r)
		} else if r.Body == `{"n":"retry"}` {
			gate.Then(Succeed)(w, r)
		}
	})
	w.start("dispatcher")
	stop := w.start("api", "relay")
	w.Until(w.Submit("t", "retry", `{"n":"retry"}`, `"lock":"a"`).ID, "waiting to retry", func(a Answer) bool { return a.Error != nil })
	stop(t.Context())

	w.start("api")
	fresh, other := w.Submit("t", "new", `{"n":"new"}`, `"lock":"a"`), w.Submit("t", "other", `{"n":"other"}`, `"lock":"b"`)
	w.exec(`update semel.outbox set due = now()`)
	tickets := w.tickets()
	w.start("relay")
	Contains(t, string(Receive(t, tickets).Data), `"intents":[1,2,3]`)
	Receive(t, gate.Arrived)
	w.Await(other.ID, schemas.Committed)
	w.parked(1)
	w.wantCalls(3)
	gate.Open()
	w.Await(fresh.ID, schemas.Committed)
	w.wantCalls(4)
}

func TestACrashBetweenTakingALockAndRecordingTheAttemptLeavesTheLockUsable(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("api", "relay", "reconciler")
	kill := w.mortal()

	// The claim takes the lock, and then stops at the table of leases.
	table := w.begin()
	Must(table.Exec(t.Context(), `lock semel.leases in share mode`))(t)
	w.submitMany("unsafe", 2, "a")
	const claims = `pg_stat_activity where datname = current_database() and wait_event_type = 'Lock' and query like '%with claimed as%'`
	Eventually(t, "the claim to stop", func() bool { return w.count(claims) == 1 })
	kill()
	Equal(t, "sessions ended", w.count(`(select pid from `+claims+` offset 0) c where pg_terminate_backend(pid, 30000)`), 1)
	Equal(t, "release", table.Rollback(t.Context()), nil)

	w.start("dispatcher")
	w.settled()
	Equal(t, "what the provider got", fmt.Sprint(w.bodies()), `[{"n":0} {"n":1}]`)
	Equal(t, "lock rows left", w.count("semel.locks"), 0)
}

func TestAnErrorOfAnyBytesIsStoredAndFreesItsLock(t *testing.T) {
	bodies := []string{"a\x00b", "caf\xe9", `{"message":"a\u0000b"}`}
	w := mcpWorld(t, "stdio", "    tools: {refund: {errors_final: true}}\ntools: {plain: {http: {url: '${PROVIDER}'}}}", func(w http.ResponseWriter, r Received) {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, bodies[(r.N-1)%len(bodies)])
	})
	for i, want := range []string{`"YQBi"`, `"Y2Fm6Q=="`, `a\\u0000b`} {
		Contains(t, string(w.Run("plain", fmt.Sprint("plain", i), `{}`, schemas.Failed, `"lock":"a"`).Error.Body), want)
	}
	for i, want := range []string{"a\ufffdb", "caf\ufffd", bodies[2]} {
		Equal(t, "an MCP tool's words", w.Run("refund", fmt.Sprint("mcp", i), `{}`, schemas.Failed, `"lock":"a"`).Error.Message, want)
	}
	Equal(t, "results", len(w.results(6)), 6)
	Equal(t, "lock rows left", w.count("semel.locks"), 0)
	w.wantCalls(6)
}
