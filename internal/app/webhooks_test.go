package app_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

const (
	webhookSecret  = "whsec_dGhpcyBzZWNyZXQgaXMgb25seSBmb3IgdGVzdHM="
	previousSecret = "whsec_YW5kIHRoaXMgb25lIGNhbWUgYmVmb3JlIHRoYXQ="
)

// hook adds a webhook to the tools file, for the next server to start.
func (w *world) hook(name, settings string, handle Handler) *Provider {
	if !strings.Contains(w.tools, "\nwebhooks:") {
		w.tools += "\nwebhooks:"
	}
	endpoint := NewProvider(w.t, handle)
	w.variables[name], w.variables["SECRET"], w.variables["PREVIOUS"] = endpoint.URL+"/hooks/path-secret?token=query-secret", webhookSecret, previousSecret
	w.tools += fmt.Sprintf("\n  %s: {url: '${%[1]s}', secret: '${SECRET}', %s}", name, settings)
	return endpoint
}

func received(t *testing.T, endpoint *Provider, n int) []Received {
	t.Helper()
	Eventually(t, fmt.Sprint(n, " requests at the webhook"), func() bool { return endpoint.Count() >= n })
	return endpoint.Requests()
}

// webhook waits until a webhook's status is as wanted.
func (w *world) webhook(name string, holds func(schemas.WebhookStatus) bool) (status schemas.WebhookStatus) {
	w.t.Helper()
	Eventually(w.t, "the status of "+name, func() bool {
		var list struct{ Webhooks []schemas.WebhookStatus }
		Equal(w.t, "decode", json.Unmarshal([]byte(w.Get("/v1/webhooks").Raw), &list), nil)
		for _, status = range list.Webhooks {
			if status.Name == name {
				return holds(status)
			}
		}
		return false
	})
	return status
}

func drained(s schemas.WebhookStatus) bool { return s.Pending+s.Parked == 0 }

func TestAWebhookIsSignedAndRetriedWithBackoffAndFollowsNoRedirect(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	elsewhere, arrivals := NewProvider(t, Succeed), make(chan time.Time, 10)
	answer := Script(Status(500), Status(307, "Location", elsewhere.URL), LoseRequest, Status(429, "Retry-After", "0.5"), Status(204))
	endpoint := w.hook("billing", `previous_secret: '${PREVIOUS}', headers: {X-Team: billing}, retry: {backoff: 50ms}`, func(w http.ResponseWriter, r Received) {
		arrivals <- time.Now()
		answer(w, r)
	})
	w.start(app.Roles...)
	in := w.Run("unsafe", "k", `{"note":"ünïcode"}`, schemas.Committed)
	for _, r := range received(t, endpoint, 5) {
		for _, secret := range []string{webhookSecret, previousSecret} {
			verifier := Must(standardwebhooks.NewWebhook(secret))(t)
			Equal(t, "the signature", verifier.Verify([]byte(r.Body), r.Header), nil)
			Equal(t, "a changed body", verifier.Verify([]byte(r.Body+" "), r.Header) != nil, true)
		}
		request := httptest.NewRequest(r.Method, r.URI, strings.NewReader(r.Body))
		request.Header = r.Header
		event := Must(cehttp.NewEventFromHTTPRequest(request))(t)
		Equal(t, "the request", fmt.Sprint(r.URI, " ", r.Header.Get("X-Team"), " ", r.Header.Get("Webhook-Id"), " ", event.ID()),
			fmt.Sprint("/hooks/path-secret?token=query-secret billing ", in.EventID(), " ", in.EventID()))
	}
	last := <-arrivals
	for _, least := range []int64{40, 80, 160, 500} {
		next := <-arrivals
		if next.Sub(last).Milliseconds() < least {
			t.Errorf("a retry came after %s, not %d ms", next.Sub(last), least)
		}
		last = next
	}
	w.webhook("billing", drained)
	Equal(t, "requests", endpoint.Count(), 5)
	Equal(t, "requests at the redirect's target", elsewhere.Count(), 0)
}

func TestADeadWebhookHoldsUpNoOtherAndLosesNothing(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	var up atomic.Bool
	gate := NewGate(t)
	hung := w.hook("hung", `concurrency: 4`, gate.Then(Succeed))
	down := w.hook("down", `concurrency: 4, retry: {backoff: 200ms}`, func(w http.ResponseWriter, r Received) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	picky := w.hook("picky", `retry: {backoff: 1h}`, Script(Status(500), Succeed))
	healthy := w.hook("healthy", ``, Succeed)
	w.start(app.Roles...)
	w.submitMany("read", 200, "")
	received(t, healthy, 200)
	received(t, picky, 200)
	Equal(t, "requests at the one that hangs", len(received(t, hung, 4)), 4)
	if n := len(received(t, down, 16)); n > 100 {
		t.Errorf("an endpoint that is down got %d requests", n)
	}

	// Neither a second sender nor the repair of the stream sends anything twice.
	w.start(app.Roles...)
	w.broker.Wipe()
	gate.Open()
	up.Store(true)
	w.results(200)
	Eventually(t, "an empty outbox", func() bool { return w.count("semel.result_outbox") == 0 })
	for _, name := range []string{"hung", "down", "healthy"} {
		w.webhook(name, drained)
	}
	Equal(t, "requests", fmt.Sprint(healthy.Count(), hung.Count()), "200 200")
	ids := map[string]bool{}
	for _, r := range down.Requests() {
		ids[r.Header.Get("Webhook-Id")] = true
	}
	Equal(t, "events at the one that was down", len(ids), 200)
}

func TestFailedDeliveriesAreParkedAndRetriedOnRequestAndShowNoSecret(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	failing := w.hook("failing", `retry: {attempts: 2, backoff: 10ms}`, Script(Status(400), Status(400), Succeed))
	gone := w.hook("gone", `retry: {backoff: 10ms}`, Script(Status(410), Succeed))
	w.hook("slow", `timeout: 50ms, retry: {attempts: 1}`, NewGate(t).Then(Succeed))
	w.hook("refusing", `retry: {attempts: 1}`, Succeed)
	closed := NewProxy(t, strings.Replace(w.variables["refusing"], "://", "://user:password-secret@", 1))
	closed.Close()
	w.variables["refusing"] = closed.URL

	log := Must(os.Create(filepath.Join(t.TempDir(), "log")))(t)
	env := func(name string) (string, bool) { return w.variables[name], true }
	server := Must(app.Start(t.Context(), app.Options{
		Config: Must(config.Parse("semel.yaml", []byte(w.tools), env))(t), Env: env, Roles: app.Roles, Listen: "127.0.0.1:0", DataDir: t.TempDir(),
		DatabaseURL: w.databaseURL, NATSURL: w.broker.URL, AdminToken: "admin", Log: slog.New(slog.NewTextHandler(io.MultiWriter(log, t.Output()), nil)),
	}))(t)
	t.Cleanup(func() { server.Stop(t.Context()) })
	w.Client = Client{T: t, URL: server.URL, Token: "admin"}

	in := w.Run("unsafe", "k", `{}`, schemas.Committed)
	for name, want := range map[string]string{"failing": " 2 true the endpoint answered 400", "slow": " 1 true no answer within 50ms", "refusing": " 1 true nothing was sent"} {
		Contains(t, fmt.Sprint(w.webhook(name, func(s schemas.WebhookStatus) bool { return s.Parked == 1 }).Failures), in.EventID()+want)
	}
	w.webhook("gone", func(s schemas.WebhookStatus) bool { return s.Disabled && s.Pending == 1 })
	Contains(t, w.Get("/metrics").Raw, `semel_depth{stage="webhooks"} 4`)
	shown := string(Must(os.ReadFile(log.Name()))(t)) + w.Get("/v1/webhooks").Raw + Value[string](t, w.pool, `select json_agg(w)::text from semel.webhooks w`)
	Contains(t, shown, "parked a webhook delivery")
	Equal(t, "a secret is shown", strings.Contains(shown, "-secret") || strings.Contains(shown, webhookSecret[6:]), false)

	w.Run("unsafe", "while disabled", `{}`, schemas.Committed)
	received(t, failing, 3)
	Equal(t, "requests after the 410", gone.Count(), 1)
	for _, name := range []string{"failing", "gone"} {
		Contains(t, w.Post("/v1/webhooks/"+name+"/retry", "").Raw, `"queued":1`)
		w.webhook(name, drained)
	}
	Equal(t, "requests", fmt.Sprint(failing.Count(), gone.Count()), "4 3")
	Equal(t, "an unknown name", w.Post("/v1/webhooks/other/retry", "").Code, schemas.CodeNotFound)

	Contains(t, w.Post("/v1/results/replay", `{"since":"2000-01-01T00:00:00Z","webhook":"gone"}`).Raw, `"queued":2`)
	received(t, gone, 5)
	Equal(t, "requests at another", failing.Count(), 4)
}

func TestADeliveryOutlivesItsSender(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	gate := NewGate(t)
	endpoint := w.hook("billing", `tenants: [acme]`, Script(gate.Then(Succeed), Succeed))
	w.start(app.Roles...)
	w.Run("unsafe", "of another tenant", `{}`, schemas.Committed)
	in := w.Run("unsafe", "k", `{}`, schemas.Committed, `"tenant":"acme"`)
	Receive(t, gate.Arrived)
	w.exec(`update semel.webhook_deliveries set due = now()`) // as when a dead sender's lease ends
	for _, r := range received(t, endpoint, 2) {
		Equal(t, "id", r.Header.Get("Webhook-Id"), in.EventID())
	}
	w.webhook("billing", drained)
}

func TestAWebhookGetsNothingThatItsFilterNoLongerSelects(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	endpoint := w.hook("billing", `tenants: [acme, former]`, Succeed)
	w.start(app.Roles...)
	w.exec(`update semel.webhooks set disabled = true`)
	for _, tenant := range []string{"acme", "former"} {
		w.Run("unsafe", tenant, `{}`, schemas.Committed, `"tenant":"`+tenant+`"`)
	}
	w.logged(2)

	// The first sender still has the first filter, and must leave the new tenant's results to another.
	w.tools = strings.Replace(w.tools, "former", "new", 1)
	w.start("api")
	w.Run("unsafe", "new", `{}`, schemas.Committed, `"tenant":"new"`)
	w.logged(3)
	w.do("POST", "/v1/webhooks/billing/retry", "")
	w.webhook("billing", func(s schemas.WebhookStatus) bool { return s.Pending == 1 && len(s.Failures) == 1 })
	Equal(t, "requests", endpoint.Count(), 1)
	w.start("relay")
	w.webhook("billing", drained)
	Equal(t, "requests", endpoint.Count(), 2)
	for i, key := range []string{"acme", "new"} {
		Contains(t, endpoint.Requests()[i].Body, `"key":"`+key+`"`)
	}
}

func TestRetryAfterPausesOnlyAnEndpointThatIsAwayAndRetryEndsThat(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	var up atomic.Bool
	endpoint := w.hook("billing", `concurrency: 1`, func(w http.ResponseWriter, r Received) {
		if !up.Load() {
			Status(429, "Retry-After", "3600")(w, r)
		}
	})
	w.start(app.Roles...)
	w.submitMany("read", 20, "")
	w.webhook("billing", func(s schemas.WebhookStatus) bool { return len(s.Failures) == 16 && s.Pending == 20 })
	Equal(t, "requests before the pause", endpoint.Count(), 16)
	up.Store(true)
	w.do("POST", "/v1/webhooks/billing/retry", "")
	w.webhook("billing", drained)
	Equal(t, "requests", endpoint.Count(), 36)
}
