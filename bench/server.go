package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	"github.com/semel-dev/semel/schemas"
)

// These run what semel serve runs, with the tool behind HTTP. The clients and the
// provider share the machine with it.
var (
	overHTTP        = alone(func(ctx context.Context, t *trial) error { return startCalling(ctx, t, "") })
	overHTTPWaiting = alone(func(ctx context.Context, t *trial) error { return startCalling(ctx, t, "?wait=10s") })
	overSQL         = alone(func(ctx context.Context, t *trial) error {
		err := startCalling(ctx, t, "")
		t.enqueue = func(ctx context.Context, batch []refund) error {
			_, err := t.pool.Exec(ctx, `select semel.enqueue('refund', $1, $2)`, batch[0].Key, batch[0])
			return err
		}
		return err
	})
)

var web = &http.Transport{MaxIdleConnsPerHost: 100}

func refundHandler(t *trial) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var args refund
		if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(t.tool(args))
	}
}

// startCalling enqueues through the API, with a query.
func startCalling(ctx context.Context, t *trial, query string) error {
	routes := http.NewServeMux()
	routes.Handle("/invoices/", refundHandler(t))
	routes.Handle("/uncounted", refundHandler(&trial{}))
	provider := httptest.NewServer(routes)
	t.atEnd(provider.Close)
	t.enqueue = func(ctx context.Context, batch []refund) error { return t.post(ctx, query, batch) }
	t.bypass = func(ctx context.Context, args refund) error { return post(ctx, web, provider.URL+"/uncounted", args) }
	return startServer(ctx, t, `tools: {refund: {http: {url: "${PROVIDER}/invoices/{args.invoice}/refunds"}}}`, provider.URL)
}

func startServer(ctx context.Context, t *trial, tools, providerURL string) error {
	env := func(string) (string, bool) { return providerURL, true }
	file, err := config.Parse("semel.yaml", []byte(tools), env)
	if err != nil {
		return err
	}
	natsURL, err := startBroker(t)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "semel-bench-data-")
	if err != nil {
		return err
	}
	t.atEnd(func() { _ = os.RemoveAll(dir) })
	t.server, err = app.Start(ctx, app.Options{
		Config: file, Env: env, Listen: "127.0.0.1:0", DatabaseURL: t.databaseURL, NATSURL: natsURL,
		Roles: app.Roles, DataDir: dir, AdminToken: "bench", Log: slog.Default(),
	})
	if err != nil {
		return err
	}
	t.atEnd(func() { t.server.Stop(ctx) })
	return consume(ctx, natsURL, t)
}

// client carries the server's token.
func (t *trial) client() http.RoundTripper { return bearer{t.server.AdminToken, web} }

func (t *trial) post(ctx context.Context, query string, batch []refund) error {
	requests := make([]schemas.Request, len(batch))
	for i := range batch {
		requests[i] = requestOf(batch[i])
	}
	if len(batch) == 1 {
		return post(ctx, t.client(), t.server.URL+"/v1/intents"+query, requests[0])
	}
	return post(ctx, t.client(), t.server.URL+"/v1/intents/batch", map[string][]schemas.Request{"intents": requests})
}

func post[Body any](ctx context.Context, over http.RoundTripper, url string, value Body) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	return send(over, request)
}

// send reads the whole answer, which must be a success.
func send(over http.RoundTripper, request *http.Request) error {
	response, err := over.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode/100 == 2 {
		return err
	}
	return fmt.Errorf("%s answered %s", request.URL.Path, response.Status)
}

type bearer struct {
	token string
	next  http.RoundTripper
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.token)
	return b.next.RoundTrip(r)
}
