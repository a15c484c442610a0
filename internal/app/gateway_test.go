package app_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

func (w *world) host(token string) Host {
	return NewHost(w.t, &mcp.StreamableClientTransport{Endpoint: w.URL + "/mcp", HTTPClient: &http.Client{Transport: bearer(token)}})
}

// rpc speaks to the gateway without the SDK, which would round numbers.
func (w *world) rpc(method, params string) string {
	answer, _ := w.Try("POST", "/mcp", fmt.Sprintf(`{"jsonrpc":"2.0","id":"1","method":%q,"params":%s}`, method, params),
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream") // it is no intent, so only Raw is read
	return answer.Raw
}

func TestTheGatewayKeepsSchemasBlocksAndDigits(t *testing.T) {
	w := mcpWorld(t, "stdio", "    trusted: true\n", func(w http.ResponseWriter, r Received) { fmt.Fprint(w, r.Body) })
	for _, listed := range Must(w.host(w.Token).ListTools(t.Context(), nil))(t).Tools {
		schema := string(Must(json.Marshal(listed.InputSchema))(t))
		Equal(t, "a key for "+listed.Name, strings.Contains(schema, `"required":["idempotency_key"]`), listed.Name != "search")
	}
	Contains(t, w.rpc("tools/list", `{}`), `"amount":{"type":"integer","maximum":9007199254740995}`)
	Contains(t, w.rpc("tools/call", `{"name":"refund","arguments":{"z":1.10,"idempotency_key":"k","amount":9007199254740993}}`),
		`"structuredContent":{"z":1.10,"amount":9007199254740993}`, `"type":"image"`)

	host := w.host(w.Token)
	for range 2 {
		Equal(t, "a read", host.Call("search", `{"idempotency_key":"k"}`), "ok | {}")
	}
	w.wantCalls(3)
	Contains(t, w.rpc("tools/call", `{"name":"nothing"}`), `"code":-32602`)
	Equal(t, "without a token", Client{T: t, URL: w.URL}.Post("/mcp", `{}`).HTTP, http.StatusUnauthorized)
}

func TestTheGatewayTellsAModelWhatToDoNext(t *testing.T) {
	w := serving(t, standardTools, Script(Succeed, Succeed, Succeed, Status(402), Succeed, LoseReply))
	host := w.host(w.Token)
	says := func(args string, words ...string) {
		t.Helper()
		got := host.Call("unsafe", args)
		Contains(t, got, words...)
		for _, invitation := range []string{"new key", "fresh key", "another key", "different key"} {
			Equal(t, invitation+" in "+got, strings.Contains(got, invitation), false)
		}
	}
	says(`{"n":1}`, "error | Not run: idempotency_key is missing")
	says(`{"n":1,"idempotency_key":"a","dry_run":true}`, "error | Dry run", "valid and new")
	Contains(t, host.Call("semel_status", `{"idempotency_key":"a"}`), "ok | No call has been accepted")
	w.wantCalls(0)

	says(`{"n":1,"idempotency_key":"a"}`, `ok | {"refund":1}`)
	says(`{"n":1.0,"idempotency_key":"a"}`, `ok | {"refund":1} | This call had already been made`)
	says(`{"n":2,"idempotency_key":"a"}`, "error | Not run", "differs in: n")
	first := w.Get("/v1/intents?key=a").Intents[0].ID
	says(`{"n":1,"idempotency_key":"invented"}`, "error | Not run", `repeat_of set to "`+first, `{"refund":1}`)
	Contains(t, host.Call("semel_status", `{"idempotency_key":"a"}`), "ok | It took effect", `{"refund":1}`)
	w.wantCalls(1)
	for range 2 {
		says(`{"n":1,"idempotency_key":"invented","repeat_of":"`+first+`"}`, `ok | {"refund":2}`)
	}

	w.exec(`update semel.transitions set at = at - interval '9 minutes'`)
	says(`{"n":1,"idempotency_key":"soon"}`, "error | Not run")
	w.exec(`update semel.transitions set at = at - interval '2 minutes'`)
	says(`{"n":1,"idempotency_key":"later"}`, `ok | {"refund":3}`)

	says(`{"n":4,"idempotency_key":"declined"}`, "error | It failed, and nothing happened", `{"status":402}`)
	says(`{"n":4,"idempotency_key":"after the decline"}`, `ok | {"refund":5}`)

	w.Submit("unsafe", "held", `{"n":5}`, `"run_at":"2999-01-01T00:00:00Z"`)
	Contains(t, host.Call("semel_status", `{"idempotency_key":"held"}`), "has not finished", "with the same idempotency_key")

	deep := strings.Repeat(`{"a":`, 60) + `"x"` + strings.Repeat(`}`, 60)
	says(`{"n":`+deep+`,"idempotency_key":"lost"}`, "error | It may or may not have taken effect", "Do not repeat it")
	says(`{"n":`+deep+`,"idempotency_key":"lost again"}`, "error | Not run", "It may or may not")
	w.wantCalls(6)
}

func TestAHostsKeyWinsAndACallOutlivesItsClient(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, standardTools+"  own: {schema: {properties: {dry_run: {type: boolean}}}, http: *refund}\n", gate.Then(Succeed))
	call := func(ctx context.Context, modelKey string) (*mcp.CallToolResult, error) {
		return w.host(w.Token).CallTool(ctx, &mcp.CallToolParams{
			Name: "own", Meta: mcp.Meta{"dev.semel/idempotency_key": "the host's"},
			Arguments: json.RawMessage(`{"dry_run":true,"idempotency_key":"` + modelKey + `"}`),
		})
	}
	ctx, giveUp := context.WithCancel(t.Context())
	go func() {
		<-gate.Arrived
		giveUp()
	}()
	_, err := call(ctx, "one")
	Contains(t, fmt.Sprint(err), "canceled")
	gate.Open()
	Equal(t, "the retry is an error", Must(call(t.Context(), "two"))(t).IsError, false)
	w.wantCalls(1)
	Equal(t, "the tool's own dry_run", w.provider.Requests()[0].Body, `{"dry_run":true}`)

	Contains(t, w.host(w.Token).Call("semel_status", `{"idempotency_key":"one"}`), "ok | It took effect")

	agent := w.host(w.Post("/v1/tokens", `{"subject":"bot","tenant":"acme"}`).Secret)
	Contains(t, agent.Call("semel_status", `{"idempotency_key":"the host's"}`), "No call has been accepted")
}

func TestADryRunStoresNothingAndUsesUpNoKey(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	dry := w.Submit("unsafe", "k", `{"n":1}`, `"dry_run":true`)
	Equal(t, "answer", fmt.Sprintln(dry.HTTP, dry.DryRun, dry.Duplicate), "200 true false\n")
	Equal(t, "in a batch", w.Post("/v1/intents/batch", `{"intents":[{"tool":"unsafe","key":"k","dry_run":true}]}`).Intents[0].Code, schemas.CodeInvalidRequest)
	Equal(t, "intents stored", w.count("semel.intents"), 0)

	in := w.Run("unsafe", "k", `{"n":2}`, schemas.Committed)
	Equal(t, "a duplicate", w.Submit("unsafe", "k", `{"n":2}`, `"dry_run":true`).Duplicate, true)
	Equal(t, "a conflict", w.Submit("unsafe", "k", `{"n":1}`, `"dry_run":true`).Code, schemas.CodeKeyConflict)
	Equal(t, "story", w.Story(in.ID), "submitted attempt_started attempt_succeeded committed")
	w.wantCalls(1)
}
