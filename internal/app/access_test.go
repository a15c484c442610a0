package app_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

const accessTools = `
tools:
  pay: {http: &http {url: "${PROVIDER}/pay"}, undo: {tool: reverse}}
  reverse: {http: *http}
  refused: {http: {url: "${PROVIDER}/refused"}}
  errors: {http: {url: "${PROVIDER}/errors"}}
  approved: {http: *http, approvals: 1}
  idle: {http: *http}
`

func TestEachRoleMayDoOnlyItsOwnInItsOwnTenant(t *testing.T) {
	w := serving(t, accessTools, func(w http.ResponseWriter, r Received) {
		map[string]Handler{"/pay": Succeed, "/refused": Status(402), "/errors": Status(409)}[r.URI](w, r)
	})
	n := 0
	intent := func(tenant, tool string, state schemas.State, more ...string) string {
		n++
		return "/v1/intents/" + w.Run(tool, fmt.Sprint("k", n), `{"secret":"of `+tenant+`"}`, state, append(more, `"tenant":"`+tenant+`"`)...).ID
	}
	type call struct{ method, path, body string }
	submission := func(tenant, more string) string {
		n++
		return fmt.Sprintf(`{"tool":"pay","key":"k%d","tenant":%q%s}`, n, tenant, more)
	}
	const everyone = "agent consumer approver admin"
	operations := []struct {
		name, roles string
		// hidden is the answer about another tenant's.
		hidden int
		call   func(tenant string) call
	}{
		{"submit", "agent admin", 403, func(in string) call { return call{"POST", "/v1/intents?wait=10s", submission(in, "")} }},
		{"dry run", "agent admin", 403, func(in string) call { return call{"POST", "/v1/intents", submission(in, `,"dry_run":true`)} }},
		{"list", everyone, 403, func(in string) call { return call{"GET", "/v1/intents?tenant=" + in, ""} }},
		{"get", everyone, 404, func(in string) call { return call{"GET", intent(in, "pay", schemas.Committed), ""} }},
		{"timeline", everyone, 404, func(in string) call { return call{"GET", intent(in, "pay", schemas.Committed) + "/timeline", ""} }},
		{"cancel", "agent admin", 404, func(in string) call {
			return call{"POST", intent(in, "pay", schemas.Pending, `"run_at":"2999-01-01T00:00:00Z"`) + "/cancel", ""}
		}},
		{"undo", "agent admin", 404, func(in string) call { return call{"POST", intent(in, "pay", schemas.Committed) + "/undo", ""} }},
		{"approve", "approver admin", 404, func(in string) call {
			return call{"POST", intent(in, "approved", schemas.AwaitingApproval) + "/approve", ""}
		}},
		{"reject", "approver admin", 404, func(in string) call {
			return call{"POST", intent(in, "approved", schemas.AwaitingApproval) + "/reject", ""}
		}},
		{"retry", "admin", 404, func(in string) call { return call{"POST", intent(in, "refused", schemas.Failed) + "/retry", ""} }},
		{"resolve", "admin", 404, func(in string) call {
			return call{"POST", intent(in, "errors", schemas.Unknown) + "/resolve", `{"outcome":"failed","reason":"r"}`}
		}},
		{"pause", "admin", 403, func(in string) call { return call{"POST", "/v1/tools/idle/pause", `{"tenant":"` + in + `"}`} }},
		{"resume", "admin", 403, func(in string) call { return call{"POST", "/v1/tools/idle/resume", `{"tenant":"` + in + `"}`} }},
		{"create a token", "admin", 403, func(in string) call { return call{"POST", "/v1/tokens", `{"subject":"s","tenant":"` + in + `"}`} }},
		{"revoke a token", "admin", 404, func(in string) call {
			_, id := w.token("s", `"tenant":"`+in+`"`)
			return call{"DELETE", "/v1/tokens/" + id, ""}
		}},
		{"set a credential", "admin", 403, func(in string) call { return call{"PUT", "/v1/tenants/" + in + "/credentials/KEY", `{"value":"v"}`} }},
		{"list credentials", "admin", 403, func(in string) call { return call{"GET", "/v1/tenants/" + in + "/credentials", ""} }},
	}
	for role := range strings.FieldsSeq(everyone) {
		narrow, _ := w.token(role+" of acme", `"tenant":"acme","role":"`+role+`"`)
		wide, _ := w.token(role+" of all", `"all_tenants":true,"role":"`+role+`"`)
		for _, op := range operations {
			for _, c := range []struct {
				client Client
				tenant string
				covers bool
			}{{narrow, "acme", true}, {narrow, "globex", false}, {wide, "globex", true}} {
				want, request := 200, op.call(c.tenant)
				if !c.covers && strings.HasPrefix(request.path, "/v1/intents/") {
					want = op.hidden
				} else if !slices.Contains(strings.Fields(op.roles), role) {
					want = 403
				} else if !c.covers {
					want = op.hidden
				}
				got := Must(c.client.Try(request.method, request.path, request.body))(t)
				if got.HTTP != want || !c.covers && strings.Contains(got.Raw, "of globex") {
					t.Errorf("%s, %s, in %s (its own: %t): want %d, got %s", role, op.name, c.tenant, c.covers, want, got.Raw)
				}
			}
		}
		Equal(t, role+" lists another tenant's", strings.Contains(narrow.Get("/v1/intents?all_tenants=true&limit=1000").Raw, "globex"), false)
		Contains(t, wide.Get("/v1/intents?all_tenants=true&limit=1000").Raw, "of globex", "of acme")
	}
}

func TestATenantsAdminCannotReachPastItsTenant(t *testing.T) {
	w := serving(t, accessTools, Succeed)
	admin, _ := w.token("acme-admin", `"role":"admin","tenant":"acme","tools":["pay"],"expires_at":"2990-01-01T00:00:00Z"`)
	for _, grant := range []string{`"all_tenants":true`, `"tools":["pay","reverse"]`, `"expires_at":"2991-01-01T00:00:00Z"`} {
		Equal(t, grant, admin.Post("/v1/tokens", `{"subject":"s",`+grant+`}`).HTTP, 403)
	}
	Contains(t, admin.Post("/v1/tokens", `{"subject":"s","role":"admin"}`).Raw, `"tenant":"acme","tools":["pay"],"expires_at":"2990`, `"created_by":"acme-admin"`)
	Equal(t, "tokens listed", strings.Count(admin.Get("/v1/tokens").Raw, `"id"`), 2)

	w.do("POST", "/v1/tools/pay/pause", `{"tenant":"globex","reason":"fraud at globex"}`)
	Equal(t, "its own pause", admin.Post("/v1/tools/pay/pause", ``).HTTP, 200)
	w.Run("pay", "k", `{}`, schemas.Committed)
	w.do("POST", "/v1/tools/pay/pause", `{"reason":"globex again"}`)
	admin.Post("/v1/tools/pay/resume", ``)
	tools := admin.Get("/v1/tools")
	Equal(t, "holds that it sees", strings.Count(tools.Raw, `"cause"`), 1)
	Equal(t, "another tenant's name", strings.Contains(tools.Raw, "globex"), false)
}

func TestATokenUsesAndSeesOnlyItsTools(t *testing.T) {
	w := serving(t, accessTools, Succeed)
	agent, _ := w.token("bot", `"tools":["pay"]`)
	other := w.Run("idle", "theirs", `{"secret":1}`, schemas.Committed)
	own := agent.Run("pay", "own", `{}`, schemas.Committed)

	Equal(t, "submit", agent.Submit("idle", "k", `{}`).Code, schemas.CodeForbidden)
	Equal(t, "batch", agent.Post("/v1/intents/batch", `{"intents":[{"tool":"idle","key":"k"}]}`).Intents[0].Code, schemas.CodeForbidden)
	Equal(t, "undo", agent.Order(own.ID, "undo", ``).Code, schemas.CodeForbidden)
	Equal(t, "get", agent.Get("/v1/intents/"+other.ID).HTTP, 404)
	for _, query := range []string{"", "?state=committed", "?key=theirs", "?tool=idle"} {
		Equal(t, "listed by "+query, strings.Contains(agent.Get("/v1/intents"+query).Raw, other.ID), false)
	}
	conflict := agent.Submit("pay", "theirs", `{}`)
	Equal(t, conflict.Raw, conflict.Code == schemas.CodeKeyConflict && conflict.First == nil, true)
	Equal(t, "tools", strings.Count(agent.Get("/v1/tools").Raw, `"name"`), 1)
	Equal(t, "tools at the gateway", len(Must(w.host(agent.Token).ListTools(t.Context(), nil))(t).Tools), 2)
	w.wantCalls(2)
}

func TestATokenThatEndsStopsItsIntents(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	revoked, id := w.token("leaked", `"expires_at":"2990-01-01T00:00:00Z"`)
	Contains(t, revoked.Submit("unsafe", "c", `{}`, `"run_at":"2999-01-01T00:00:00Z"`).Detail, "expires before run_at")
	w.do("POST", "/v1/tools/unsafe/pause", ``)
	first := revoked.Submit("unsafe", "a", `{}`)
	expiring, _ := w.token("brief", `"expires_at":"`+time.Now().Add(2*time.Second).Format(time.RFC3339Nano)+`"`)
	second := expiring.Submit("unsafe", "b", `{}`)
	w.do("DELETE", "/v1/tokens/"+id, ``)
	Eventually(t, "the token to expire", func() bool { return expiring.Get("/v1/tools").HTTP == 401 })

	w.do("POST", "/v1/tools/unsafe/resume", ``)
	Contains(t, w.Await(first.ID, schemas.Failed).Raw, `"code":"denied"`, "revoked", `"effect":"none"`, `"attempts":0`)
	Contains(t, w.Await(second.ID, schemas.Failed).Raw, `"code":"denied"`, "expired")
	w.wantCalls(0)

	w.Order(first.ID, "retry", ``)
	w.Await(first.ID, schemas.Failed)
	w.Order(second.ID, "retry", ``)
	w.Await(second.ID, schemas.Committed)
	w.wantCalls(1)
}

const tenantTools = `
tools:
  refund:
    effect: keyed
    retry: {backoff: 20ms}
    http: {url: "${PROVIDER}/{tenant.ACCOUNT}/refunds", headers: {Authorization: "Bearer {tenant.PAY}"}}
`

func (w *world) setCredentials(tenant, secret string) {
	w.do("PUT", "/v1/tenants/"+tenant+"/credentials/ACCOUNT", `{"value":"acct_`+tenant+`"}`)
	w.do("PUT", "/v1/tenants/"+tenant+"/credentials/PAY", `{"value":"`+secret+`\n"}`)
}

func TestEachTenantsCallsCarryItsOwnCredentials(t *testing.T) {
	w := serving(t, tenantTools, func(w http.ResponseWriter, r Received) {
		fmt.Fprintf(w, `{"path":%q,"seen":%q}`, r.URI, r.Header.Get("Authorization"))
	})
	waiting := w.Submit("refund", "k", `{}`, `"tenant":"acme"`)
	w.Until(waiting.ID, "deferred", func(a Answer) bool { return a.Error != nil && strings.Contains(a.Error.Message, "has no credential") })
	w.wantCalls(0)

	w.setCredentials("acme", "sk_live_of_acme")
	Equal(t, "result", string(w.Await(waiting.ID, schemas.Committed).Result), `{"path":"/acct_acme/refunds","seen":"Bearer ***"}`)
	w.setCredentials("globex", "sk_live_of_globex")
	w.Run("refund", "k", `{}`, schemas.Committed, `"tenant":"globex"`)
	for i, want := range []string{"Bearer sk_live_of_acme", "Bearer sk_live_of_globex"} {
		Equal(t, "at the provider", w.provider.Requests()[i].Header.Get("Authorization"), want)
	}
	Equal(t, "rows with a credential", w.stored("sk_live"), 0)
	listed := w.Get("/v1/tenants/acme/credentials").Raw
	Equal(t, listed, strings.Contains(listed, `"PAY"`) && !strings.Contains(listed, "sk_live"), true)

	// A ciphertext is of no use under another tenant's name.
	w.exec(`update semel.credentials c set sealed = (select sealed from semel.credentials where tenant = 'acme' and name = c.name) where tenant = 'globex'`)
	moved := w.Submit("refund", "moved", `{}`, `"tenant":"globex"`)
	w.Until(moved.ID, "deferred", func(a Answer) bool {
		return a.Error != nil && strings.Contains(a.Error.Message, "cannot read the credential")
	})
	w.wantCalls(2)
}

func TestAKeyedRetryIsNotSentWithAChangedCredential(t *testing.T) {
	same, changed := NewGate(t), NewGate(t)
	w := serving(t, tenantTools, Script(same.Then(LoseReply), Succeed, changed.Then(LoseReply), Succeed))
	w.setCredentials("default", "sk_the_first")
	for _, c := range []struct {
		gate   *Gate
		secret string
		want   schemas.State
	}{{same, "sk_the_first", schemas.Committed}, {changed, "sk_the_second", schemas.Unknown}} {
		in := w.Submit("refund", c.secret, `{}`)
		Receive(t, c.gate.Arrived)
		w.setCredentials("default", c.secret)
		c.gate.Open()
		w.Await(in.ID, c.want)
	}
	w.wantCalls(3)
}

func TestANewKeyStillOpensWhatTheOldOneEncrypted(t *testing.T) {
	w := newWorld(t, tenantTools, Succeed)
	stop := w.start(app.Roles...)
	w.setCredentials("default", "sk_the_first")
	stop(t.Context())
	w.key = "a newer key that is long enough," + w.key
	w.start(app.Roles...)
	w.Run("refund", "k", `{}`, schemas.Committed)
	Equal(t, "at the provider", w.provider.Requests()[0].Header.Get("Authorization"), "Bearer sk_the_first")
}
