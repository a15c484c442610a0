package app_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func (w *world) metric(series string) float64 {
	w.t.Helper()
	_, rest, found := strings.Cut(w.Get("/metrics").Raw, "\nsemel_"+series+" ")
	Equal(w.t, series+" is exported", found, true)
	return Must(strconv.ParseFloat(strings.Fields(rest)[0], 64))(w.t)
}

func TestCountersCoverEveryWayInAndSurviveARestart(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, `
tools:
  refund:
    http: {url: "${PROVIDER}"}
    retry: {backoff: 10ms}
    unique: {fields: [n]}
    probe: {http: {url: "${PROVIDER}/find/{provider_key}"}, present: body}
  plain: {http: {url: "${PROVIDER}"}}
  idle: {http: {url: "${PROVIDER}"}}`, Script(gate.Then(Succeed), Status(401), Status(402), LoseReply,
		func(w http.ResponseWriter, _ Received) { fmt.Fprint(w, `[1,2]`) }, LoseReply))
	stop := w.start(app.Roles...)
	first := w.Submit("refund", "a", `{"n":1}`, `"source":"planner"`)
	w.Submit("refund", "a", `{"n":1}`, `"source":"planner"`)
	gate.Open()
	w.Await(first.ID, schemas.Committed)
	w.enqueue("refund", "a", `{"n":1}`)
	w.Submit("refund", "b", `{"n":1}`, `"source":"planner"`)
	w.Submit("refund", "a", `{"n":2}`)
	_, raised := w.pool.Exec(t.Context(), `select semel.enqueue('refund', 'a', '{"n":3}')`)
	Contains(t, fmt.Sprint(raised), "key_conflict")
	w.Run("refund", "c", `{"n":1}`, schemas.Failed, `"repeat_of":"a"`)
	w.Run("refund", "twice", `{"n":5}`, schemas.Committed)
	w.Run("plain", "lost", `{}`, schemas.Unknown, `"tenant":"acme"`)
	w.verify()
	stop(t.Context())
	w.start("api")

	for series, want := range map[string]float64{
		`intents_total{tool="refund"}`: 3, `intents_total{tool="idle"}`: 0, `repeat_overrides_total{tool="refund"}`: 1,
		`duplicates_total{tool="refund"}`: 1, `replays_total{tool="refund"}`: 2, `conflicts_total{tool="refund"}`: 1, `sql_conflicts_total`: 1,
		`cross_source_duplicates_total{tool="refund"}`: 1, `unique_hits_total{tool="refund"}`: 1,
		`attempts_total{outcome="succeeded",tool="refund"}`: 1, `attempts_total{outcome="unauthorized",tool="refund"}`: 1,
		`attempts_total{outcome="refused",tool="refund"}`: 1, `attempts_total{outcome="in_doubt",tool="refund"}`: 1,
		`settled_total{state="committed",tool="refund"}`: 2, `settled_total{state="unknown",tool="refund"}`: 1, `settled_total{state="failed",tool="refund"}`: 1,
		`probes_total{tool="refund",verdict="present"}`: 1, `double_effects_total{tool="refund"}`: 1, `escalations_total{tool="plain"}`: 1,
		`attempt_duration_seconds_count{tool="refund"}`: 4, `intent_duration_seconds_bucket{tool="refund",le="60"}`: 3,
		`depth{stage="unknown"}`: 1, `depth{stage="escalated"}`: 1, `role{role="api"}`: 1, `database_up`: 1,
	} {
		Equal(t, series, w.metric(series), want)
	}
	Equal(t, "a tenant's name", strings.Contains(w.Get("/metrics").Raw, "acme"), false)
	Contains(t, w.Get("/v1/status").Raw, `"accepted":4`, `"duplicates":3`, `{"name":"unknown","depth":1,`)
	own, _ := w.token("bot", ``)
	Contains(t, own.Get("/v1/status").Raw, `{"name":"unknown","depth":0,`)
	Equal(t, "the installation's figures", strings.Contains(own.Get("/v1/status").Raw, "totals"), false)
}

func TestEachStagesLagShowsWhileNothingMovesIt(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, approvalTools, Script(Succeed, gate.Then(Succeed)))
	grows := func(stages ...string) {
		t.Helper()
		for _, stage := range stages {
			Eventually(t, "lag in "+stage, func() bool {
				return w.metric(`depth{stage="`+stage+`"}`) > 0 && w.metric(`oldest_age_seconds{stage="`+stage+`"}`) > 0.05
			})
		}
	}
	w.start("api", "relay")
	first := w.Submit("plain", "first", `{}`)
	w.Submit("close", "asks", `{}`)
	grows("broker", "approval", "audit")
	Must(w.broker.JetStream().CreateConsumer(t.Context(), "SEMEL_RESULTS", jetstream.ConsumerConfig{Durable: "billing", FilterSubject: "semel.results.*.*.committed"}))(t)
	Equal(t, "before any result of its own", w.metric(`depth{stage="consumers"}`), 0)

	w.start("dispatcher")
	w.Await(first.ID, schemas.Committed)
	w.many(2, "plain", "locked")
	w.do("POST", "/v1/tools/brief/pause", ``)
	w.enqueue("brief", "held", `{}`)
	grows("consumers", "running", "lock", "paced")
	Equal(t, "held", w.metric(`tool_held{cause="paused",tool="brief"}`), 1)

	tx := Must(w.pool.Begin(t.Context()))(t)
	defer tx.Rollback(t.Context())
	Eventually(t, "the open transaction", func() bool { return w.metric("oldest_transaction_age_seconds") > 0.2 })
	w.broker.Stop()
	Eventually(t, "the broker's loss", func() bool { return w.metric("broker_up") == 0 })
	gate.Open()
	grows("results")
}

func TestTheCallersTraceReachesTheToolAndTheResult(t *testing.T) {
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	w := serving(t, standardTools, Succeed)
	for i, submit := range []func(){
		func() { w.Post("/v1/intents", `{"tool":"unsafe","key":"header"}`, "traceparent", traceparent) },
		func() { w.Submit("unsafe", "field", `{}`, `"traceparent":"`+traceparent+`"`) },
		func() { w.exec(`select semel.enqueue('unsafe', 'sql', traceparent => '` + traceparent + `')`) },
		func() {
			w.rpc("tools/call", `{"name":"unsafe","arguments":{"idempotency_key":"mcp"},"_meta":{"traceparent":"`+traceparent+`"}}`)
		},
	} {
		submit()
		result := w.results(i + 1)[i]
		Equal(t, result.Data.Key, result.Traceparent+w.provider.Requests()[i].Header.Get("traceparent"), traceparent+traceparent)
	}
	Equal(t, "a malformed one", w.Run("unsafe", "bad", `{}`, schemas.Committed, `"traceparent":"00-x\r\ny"`).Traceparent, "")
}

func TestTheAPIAndNATSSpeakTLS(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	model := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	model.Close()
	pair, dir := model.TLS.Certificates[0], t.TempDir()
	write := func(name, kind string, der []byte) string {
		Equal(t, "write", os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600), nil)
		return filepath.Join(dir, name)
	}
	cert, key := write("cert", "CERTIFICATE", pair.Certificate[0]), write("key", "PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))(t))
	broker := Must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: dir, NoSigs: true, TLSTimeout: 20,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert},
	}))(t)
	broker.Start()
	t.Cleanup(broker.Shutdown)
	Equal(t, "ready", broker.ReadyForConnections(Patience), true)

	options := w.options(app.Roles...)
	options.NATSURL = broker.ClientURL()
	_, err := app.Start(t.Context(), options)
	Contains(t, fmt.Sprint(err), "certificate")
	options.Security = app.Security{TLSCert: cert, TLSKey: key, NATSCA: cert, NATSCert: cert, NATSKey: key}
	options.StreamReplicas = 3
	_, err = app.Start(t.Context(), options)
	Contains(t, fmt.Sprint(err), "replicas")
	options.StreamReplicas = 1
	secured := Must(app.Start(t.Context(), options))(t)
	t.Cleanup(func() { secured.Stop(t.Context()) })

	request := Must(http.NewRequestWithContext(t.Context(), "POST", secured.URL+"/v1/intents?wait=30s", strings.NewReader(`{"tool":"unsafe","key":"k"}`)))(t)
	request.Header.Set("Authorization", "Bearer admin")
	client := model.Client()
	client.Timeout = time.Minute
	response, err := client.Do(request)
	Equal(t, "request", err, nil)
	defer response.Body.Close()
	Equal(t, "over TLS", response.StatusCode == 200 && response.TLS != nil, true)
	w.wantCalls(1)
}
