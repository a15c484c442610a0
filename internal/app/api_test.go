package app_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestBadInputGetsAClearErrorAndStoresNothing(t *testing.T) {
	w := serving(t, standardTools+`
  strict:
    schema: {type: object, properties: {amount: {type: integer, minimum: 1}}}
    http: {url: "${PROVIDER}/invoices/{args.invoice}"}
`, Succeed)
	with := func(members string) string { return `{"tool":"unsafe","key":"k",` + members + `}` }
	for _, c := range []struct {
		body   string
		status int
		code   schemas.Code
		detail string
	}{
		{``, 400, "invalid_request", "tool is missing"},
		{`{"tool":`, 400, "invalid_request", "not valid JSON"},
		{`[]`, 400, "invalid_request", "must be an object"},
		{with(`"args":{}`) + `{}`, 400, "invalid_request", "not valid JSON"},
		{`{"tool":"unsafe"}`, 400, "missing_key", "key"},
		{`{"tool":"unsafe","key":" \t\u00a0"}`, 400, "missing_key", "key"},
		{`{"tool":"unsafe","workflow":"w"}`, 400, "missing_key", "step"},
		{`{"tool":"unsafe","key":"a\u0000"}`, 400, "invalid_request", "NUL"},
		{`{"tool":"unsafe","key":1.5}`, 400, "invalid_request", "key must be text"},
		{`{"tool":"unsafe","key":"` + strings.Repeat("é", 256) + `"}`, 400, "invalid_request", "255 characters"},
		{`{"tool":"refnud","key":"k"}`, 422, "unknown_tool", "refnud"},
		{with(`"arguments":{}`), 400, "invalid_request", `"arguments" is not a field`},
		{with(`"subject":"someone else"`), 400, "invalid_request", "not a field"},
		{with(`"run_at":"tomorrow"`), 400, "invalid_request", "RFC 3339"},
		{with(`"repeat_of":"nothing"`), 400, "invalid_request", "repeat_of"},
		{with(`"metadata":[1]`), 400, "invalid_request", "metadata must be a JSON object"},
		{with(`"args":[1]`), 400, "invalid_args", "must be a JSON object"},
		{with(`"args":"{broken"`), 400, "invalid_args", "not valid JSON"},
		{with(`"args":{"amount":1,"amount":1000}`), 400, "invalid_request", `"amount" appears twice`},
		{with(`"args":{"a":"\u0000"}`), 400, "invalid_args", "NUL"},
		{with(`"args":{"a":"\ud800"}`), 400, "invalid_request", "surrogate"},
		{with(`"args":{"a":"caf` + "\xe9" + `"}`), 400, "invalid_request", "UTF-8"},
		{with(`"args":{"a":1e401}`), 400, "invalid_args", "±400"},
		{with(`"args":` + strings.Repeat(`{"a":`, 65) + `1` + strings.Repeat(`}`, 65)), 400, "invalid_args", "64 levels"},
		{with(`"args":{"a":"` + strings.Repeat("x", 2<<20) + `"}`), 413, "too_large", "1 MiB"},
		{`{"tool":"strict","key":"k","args":{"amount":1}}`, 400, "invalid_args", "args.invoice is missing"},
		{`{"tool":"strict","key":"k","args":{"invoice":"../../admin"}}`, 400, "invalid_args", "dot segment"},
		{`{"tool":"strict","key":"k","args":{"invoice":"1","amount":0}}`, 400, "invalid_args", "/amount"},
	} {
		got := w.Post("/v1/intents", c.body)
		if got.HTTP != c.status || got.Code != c.code || !strings.Contains(got.Detail, c.detail) ||
			got.Header.Get("Content-Type") != "application/problem+json" {
			t.Errorf("%.70s: got %d %s", c.body, got.HTTP, got.Raw)
		}
	}
	for path, status := range map[string]int{
		"/v1/intents/not-an-id": 404, "/v1/intents/00000000-0000-0000-0000-000000000000/timeline": 404, "/v1/nothing": 404,
		"/v1/intents?state=done": 400, "/v1/intents?sate=failed": 400, "/v1/intents?limit=5000": 400,
		"/v1/intents?cursor=%21": 400, "/v1/intents?key=%00": 400, "/v1/intents?tool=%ff": 400,
	} {
		if got := w.Get(path); got.HTTP != status || got.Code == "" {
			t.Errorf("%s: got %d %s", path, got.HTTP, got.Raw)
		}
	}
	_, err := w.pool.Exec(t.Context(), `select semel.enqueue('strict', 'k')`)
	Contains(t, fmt.Sprint(err), "needs the argument invoice")
	Equal(t, "a bad wait", w.Post("/v1/intents?wait=soon", with(`"args":{}`)).HTTP, 400)
	Equal(t, "two keys", w.Post("/v1/intents", with(`"args":{}`), "Idempotency-Key", "other").HTTP, 400)
	Equal(t, "a long batch", w.Post("/v1/intents/batch", `{"intents":[`+strings.Repeat(with(`"args":{}`)+",", 1000)+`{}]}`).Code, schemas.CodeTooLarge)
	Equal(t, "a batch without intents", w.Post("/v1/intents/batch", `{"intents":3}`).HTTP, 400)
	Equal(t, "intents stored", w.count("semel.intents"), 0)
}

func TestARequestMayComeAsPeopleSendIt(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	first := w.Post("/v1/intents", `{"tool":"unsafe","key":"4471","args":{"a":1}}`)
	for name, again := range map[string]Answer{
		"byte-order mark, CRLF": w.Post("/v1/intents", "\ufeff{\r\n\"tool\": \"unsafe\",\r\n\"key\": \"4471\",\r\n\"args\": {\"a\": 1}}\r\n"),
		"curl's content type":   w.Post("/v1/intents", `{"tool":"unsafe","key":4471,"args":"{\"a\":1}","lock":null}`, "Content-Type", "application/x-www-form-urlencoded"),
		"a bare header":         w.Post("/v1/intents?wait=1", `{"tool":"unsafe","args":{"a":1}}`, "Idempotency-Key", `4471`),
		"a quoted header":       w.Post("/v1/intents", `{"tool":"unsafe","args":{"a":1}}`, "Idempotency-Key", `"4471"`, "Accept", "text/html"),
	} {
		if !again.Duplicate || again.ID != first.ID {
			t.Errorf("%s: %s", name, again.Raw)
		}
	}
}

func TestAConflictIsRefusedAndRecorded(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	first := w.Run("unsafe", "k", `{"amount":10,"to":{"iban":"A","name":"N"}}`, schemas.Committed)
	got := w.Submit("unsafe", "k", `{"amount":20,"to":{"iban":"B","name":"N"}}`, `"source":"retry-layer"`)
	Equal(t, "refusal", fmt.Sprintln(got.HTTP, got.Code, got.Fields), "422 key_conflict [amount to.iban]\n")
	Equal(t, "the first intent", got.First.ID, first.ID)
	Contains(t, w.Get("/v1/intents/"+first.ID+"/timeline").Raw, `"type":"conflict"`, `"source":"retry-layer"`)
	w.wantCalls(1)
}

func TestABatchAnswersForEachRequestInOrder(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	got := w.Post("/v1/intents/batch", `{"intents":[
		{"tool":"unsafe","key":"a","args":{"amount":10}},
		{"tool":"unsafe","key":"a","args":{"amount":20}},
		{"tool":"unsafe","key":"x","args":{"n":1,"n":2}},
		{"tool":"unsafe","key":"a","args":{"amount":10.0}},
		{"tool":"nothing","key":"y"}, 7,
		{"tool":"unsafe","key":"b"}]}`)
	var outcomes []string
	for _, a := range got.Intents {
		outcomes = append(outcomes, fmt.Sprint(a.Key, a.Code, a.Duplicate))
	}
	Equal(t, "outcomes", strings.Join(outcomes, " "),
		"afalse key_conflictfalse invalid_requestfalse atrue unknown_toolfalse invalid_requestfalse bfalse")
	w.settled()
	w.wantCalls(2)
}

func TestAWaitThatRunsOutAnswersWithTheIntentAsItStands(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, standardTools, gate.Then(Succeed))
	in := w.Submit("unsafe", "k", `{}`)
	Receive(t, gate.Arrived)
	got := w.Post("/v1/intents?wait=50ms", `{"tool":"unsafe","key":"k"}`)
	Equal(t, "answer", fmt.Sprintln(got.HTTP, got.State, got.Duplicate), "202 running true\n")
	Equal(t, "story", w.Story(in.ID), "submitted attempt_started duplicate")
	gate.Open()
	Equal(t, "state", w.Get("/v1/intents/"+in.ID+"?wait=30s").State, schemas.Committed)
}

func TestListFiltersAndPages(t *testing.T) {
	w := serving(t, standardTools, Script(Status(400), LoseReply, Succeed))
	w.Run("unsafe", "failed", `{}`, schemas.Failed)
	w.Run("unsafe", "unknown", `{}`, schemas.Unknown, `"workflow":"w"`)
	w.Submit("unsafe", "pending", `{}`, `"run_at":"2999-01-01T00:00:00+02:00"`)
	w.Run("keyed", "elsewhere", `{}`, schemas.Committed, `"tenant":"acme"`)
	for _, key := range []string{"a", "b", "c"} {
		w.Run("keyed", key, `{}`, schemas.Committed, `"workflow":"w"`)
	}
	for query, want := range map[string]string{
		"": "c b a pending unknown failed", "state=failed": "failed", "state=unknown": "unknown", "state=pending": "pending",
		"state=running": "", "state=committed": "c b a", "tool=unsafe": "pending unknown failed", "workflow=w&tool=keyed": "c b a",
		"key=b": "b", "key=b&state=failed": "", "key=elsewhere": "", "tenant=acme": "elsewhere", "tenant=acme&key=elsewhere": "elsewhere",
	} {
		var keys []string
		for page := w.Get("/v1/intents?limit=2&" + query); ; page = w.Get("/v1/intents?limit=2&cursor=" + page.Next + "&" + query) {
			Contains(t, page.Raw, `"intents":[`)
			for _, in := range page.Intents {
				keys = append(keys, in.Key)
			}
			if page.Next == "" {
				break
			}
		}
		Equal(t, query, strings.Join(keys, " "), want)
	}
}

func TestATokenSeesOnlyItsOwnTenant(t *testing.T) {
	w := serving(t, standardTools, Script(Succeed, LoseReply))
	created := w.Post("/v1/tokens", `{"subject":"support-bot","tenant":"acme.eu *"}`)
	agent := Client{T: t, URL: w.URL, Token: created.Secret}
	Equal(t, "secrets stored", w.count("semel.tokens t where strpos(t::text, $1) > 0 or hash = $1::bytea", created.Secret), 0)

	theirs := w.Run("unsafe", "k", `{}`, schemas.Committed)
	own := agent.Run("unsafe", "k", `{}`, schemas.Unknown)
	Equal(t, "tenant and subject", own.Tenant+own.Subject, "acme.eu *support-bot")
	Equal(t, "one provider key for two tenants", own.ProviderKey == theirs.ProviderKey, false)
	Equal(t, "subject", w.results(2)[1].subject, "semel.results.acme%2Eeu%20%2A.unsafe.unknown")
	Equal(t, "intents listed", len(agent.Get("/v1/intents").Intents), 1)
	for name, c := range map[string]struct {
		got  Answer
		want int
	}{
		"get":         {agent.Get("/v1/intents/" + theirs.ID), 404},
		"timeline":    {agent.Get("/v1/intents/" + theirs.ID + "/timeline"), 404},
		"cancel":      {agent.Order(theirs.ID, "cancel", ``), 404},
		"repeat_of":   {agent.Submit("unsafe", "r", `{}`, `"repeat_of":"`+theirs.ID+`"`), 400},
		"list":        {agent.Get("/v1/intents?tenant=default"), 403},
		"submit":      {agent.Submit("unsafe", "x", `{}`, `"tenant":"default"`), 403},
		"resolve own": {agent.Order(own.ID, "resolve", `{"outcome":"retry","reason":"r"}`), 403},
		"retry own":   {agent.Order(own.ID, "retry", ``), 403},
		"new token":   {agent.Post("/v1/tokens", `{"subject":"me","role":"admin"}`), 403},
		"no token":    {Client{T: t, URL: w.URL}.Get("/v1/tools"), 401},
		"a guess":     {Client{T: t, URL: w.URL, Token: "guess"}.Submit("unsafe", "x", `{}`), 401},
	} {
		Equal(t, name, c.got.HTTP, c.want)
	}
	Equal(t, "revocation", Must(w.Try(http.MethodDelete, "/v1/tokens/"+created.ID, ""))(t).HTTP, 200)
	Equal(t, "a revoked token", agent.Get("/v1/tools").HTTP, 401)
	w.wantCalls(2)
}

func TestChangingTheAdminTokenRetiresTheOldOne(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	server := Must(app.Start(t.Context(), app.Options{
		Env: func(string) (string, bool) { return "", false }, DataDir: t.TempDir(),
		Roles: []string{"api"}, Listen: "127.0.0.1:0", DatabaseURL: w.databaseURL, AdminToken: "rotated", Log: Log(t),
	}))(t)
	defer server.Stop(t.Context())
	Equal(t, "the old token", Client{T: t, URL: server.URL, Token: w.Token}.Get("/v1/tools").HTTP, 401)
	tools := Client{T: t, URL: server.URL, Token: "rotated"}.Get("/v1/tools").Raw
	Contains(t, tools, `{"name":"keyed","effect":"keyed","risk":"business","schema":{"type":"object"},"protocol":"http"}`)
}

func TestTheOpenAPIDocumentDescribesEveryOperation(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	raw := Client{T: t, URL: w.URL}.Get("/openapi.json").Raw
	var document struct {
		Paths map[string]map[string]struct {
			RequestBody json.RawMessage
			Responses   map[string]json.RawMessage
		}
	}
	if err := json.Unmarshal([]byte(raw), &document); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"", "/batch", "/{id}/resolve", "/{id}/cancel", "/{id}/retry"} {
		op := document.Paths["/v1/intents"+path]["post"]
		Contains(t, string(op.RequestBody), "#/components/schemas/")
		Contains(t, string(op.Responses["default"]), "application/problem+json")
	}
	Contains(t, string(document.Paths["/v1/intents"]["post"].Responses["202"]), "#/components/schemas/Intent")
	Contains(t, raw, `"Idempotency-Key"`, `"/v1/intents/{id}/timeline"`, `"name":"wait"`, `"name":"id"`)
}
