package app_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

const previewTools = `
tools:
  capped:
    effect: keyed
    retry: &quick {backoff: 10ms}
    sensitive: [pin]
    http: &delete
      url: "${PROVIDER}/delete/{args.table}?api_key=written-in-the-file"
      headers: {Authorization: "Bearer ${PAY_TOKEN}", X-Signature: also-in-the-file}
    preview: {http: &count {url: "${PROVIDER}/count/{args.table}"}, count: body.rows, max: 100}
    policy:
      - {name: never-users, when: args.table == "users", then: deny}
      - {when: args.table == "orders", then: approve, reason: orders are precious}
  exact:
    effect: keyed
    retry: *quick
    http: *delete
    preview: {http: *count, count: body.rows, exact: true}
  uncounted: {http: *delete}
`

// previewWorld's provider counts rows, and answers any other request with act.
func previewWorld(t *testing.T, act Handler) (w *world, rows *atomic.Int64, deletes func() int) {
	rows = new(atomic.Int64)
	w = newWorld(t, previewTools, func(w http.ResponseWriter, r Received) {
		switch n := rows.Load(); {
		case !strings.HasPrefix(r.URI, "/count/"):
			act(w, r)
		case n == -1:
			Status(503)(w, r)
		case n == -2:
			fmt.Fprint(w, `{"rows":"many"}`)
		default:
			fmt.Fprintf(w, `{"rows":%d,"key":%q}`, n, r.Header.Get("Idempotency-Key"))
		}
	})
	w.variables["PAY_TOKEN"] = "sk_live_12345"
	w.start(app.Roles...)
	return w, rows, func() (n int) {
		for _, r := range w.provider.Requests() {
			n += strings.Count(r.URI, "/delete/")
		}
		return n
	}
}

func TestADryRunShowsWhatWouldHappenAndDoesNothing(t *testing.T) {
	w, rows, deletes := previewWorld(t, Succeed)
	rows.Store(42)
	dry := func(tool, args string) Answer { return w.Submit(tool, "k", args, `"dry_run":true`) }

	got := dry("capped", `{"table":"old logs","pin":"998877"}`)
	plan := got.Plan
	Equal(t, "request", plan.Request.Method+" "+plan.Request.URL+" "+string(plan.Request.Body), `POST ${PROVIDER}/delete/old%20logs?api_key=*** {"pin":"***","table":"old logs"}`)
	Equal(t, "credential", plan.Request.Headers["Authorization"], "Bearer ${PAY_TOKEN}")
	Equal(t, "key", plan.Request.Headers["Idempotency-Key"], got.ProviderKey)
	Equal(t, "preview", fmt.Sprint(*plan.Preview.Count, " ", string(plan.Preview.Answer), " ", plan.Policy.Verdict, plan.Blocked), `42 {"rows":42,"key":""} allow`)
	for _, secret := range []string{"sk_live", "in-the-file", "998877"} {
		Equal(t, secret, strings.Contains(got.Raw, secret), false)
	}
	Contains(t, dry("capped", `{"table":"users"}`).Raw, `"verdict":"deny","rule":"never-users"`, `"blocked":"the policy denies`)
	Contains(t, dry("capped", `{"table":"orders"}`).Raw, `"verdict":"approve"`, "precious")
	Contains(t, dry("exact", `{"table":"t"}`).Plan.Blocked, "it would affect 42", "expect_count")
	Contains(t, w.host(w.Token).Call("exact", `{"table":"t","idempotency_key":"k","dry_run":true}`), "Dry run", "It would affect 42", "set expect_count")
	Equal(t, "stored or done", w.count("semel.intents")+w.count("semel.secrets")+w.count("semel.resubmissions")+deletes(), 0)

	Equal(t, "the key was free", w.Run("capped", "k", `{"table":"other"}`, schemas.Committed).ProviderKey, got.ProviderKey)
	again := dry("capped", `{"table":"other"}`)
	Equal(t, again.Raw, again.Duplicate && again.DryRun && again.Plan.Request == nil, true)
	Equal(t, "deletes", deletes(), 1)
}

func TestAPreviewsCountBoundsTheCall(t *testing.T) {
	w, rows, deletes := previewWorld(t, Succeed)
	refused := func(got Answer, words string) {
		t.Helper()
		Contains(t, got.Raw, `"code":"blast_radius"`, `"effect":"none"`, `"attempts":0`, words)
	}
	const args = `{"table":"t"}`
	rows.Store(101)
	refused(w.Run("capped", "over", args, schemas.Failed), "it would affect 101, and the tool's limit is 100")
	refused(w.Await(w.enqueue("capped", "by SQL", args), schemas.Failed), "limit is 100")
	refused(w.Run("capped", "nobody is asked", `{"table":"orders"}`, schemas.Failed), "limit is 100")
	refused(w.Run("exact", "wrong", args, schemas.Failed, `"expect_count":100`), "101, not the 100")
	Contains(t, w.Submit("exact", "unstated", args).Detail, "needs expect_count")
	Contains(t, w.Submit("uncounted", "no preview", args, `"expect_count":1`).Detail, "cannot be checked")
	refused(w.Await(Value[string](t, w.pool, `select id from semel.enqueue('uncounted', 'u', $1, expect_count => 1)`, args), schemas.Failed), "cannot be checked")
	rows.Store(-2)
	refused(w.Run("capped", "unreadable", args, schemas.Failed), "gives no count")

	rows.Store(-1)
	waiting := w.Submit("capped", "down", args)
	w.Until(waiting.ID, "deferred", func(a Answer) bool { return a.Error != nil && a.Error.Code == schemas.FailureDeferred })
	Equal(t, "deletes", deletes(), 0)
	rows.Store(100)
	Equal(t, "attempts", w.Await(waiting.ID, schemas.Committed).Attempts, 1)
	Equal(t, "on the timeline", *w.event(waiting.ID, schemas.EventAttemptStarted).Count, 100)
	Equal(t, "for approvers", *w.Submit("capped", "asked", `{"table":"orders"}`).Approval.Count, 100)
	Contains(t, w.host(w.Token).Call("exact", `{"table":"t","idempotency_key":"right","expect_count":100}`), "ok | ")
	Equal(t, "deletes", deletes(), 2)
}

func TestARetryIsNotHeldToACountThatItsOwnAttemptChanged(t *testing.T) {
	gate := NewGate(t)
	w, rows, deletes := previewWorld(t, Script(Succeed, gate.Then(LoseReply), Succeed))
	rows.Store(5)
	in := w.Submit("exact", "k", `{"table":"t"}`, `"expect_count":5`)
	Receive(t, gate.Arrived)
	rows.Store(0)
	gate.Open()
	w.Await(in.ID, schemas.Committed)
	Equal(t, "deletes", deletes(), 2)
}

func TestAnMCPToolCanBeAnothersPreview(t *testing.T) {
	w := mcpWorld(t, "stateless", `    tools:
      refund:
        preview: {mcp: {tool: search}, count: data.amount, max: 5}
`, func(w http.ResponseWriter, r Received) { fmt.Fprint(w, r.Body) })
	plan := w.Submit("refund", "k", `{"amount":6}`, `"dry_run":true`).Plan
	Equal(t, "plan", plan.Request.Tool+string(plan.Request.Body)+plan.Blocked, `refund{"amount":6}it would affect 6, and the tool's limit is 5`)
	w.Run("refund", "k", `{"amount":6}`, schemas.Failed)
	w.Run("refund", "fits", `{"amount":5}`, schemas.Committed)
	var calls string
	for _, r := range w.provider.Requests() {
		calls += r.URI
	}
	Equal(t, "calls", calls, "/search/search/search/refund")
}
