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
	overHTTP = peer{"semel", func(ctx context.Context, t *trial) error {
		server, err := startHTTP(ctx, t)
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}
		t.enqueue = func(ctx context.Context, batch []refund) error { return post(ctx, client, server, batch) }
		return err
	}}
	overSQL = peer{"semel", func(ctx context.Context, t *trial) error {
		_, err := startHTTP(ctx, t)
		t.enqueue = func(ctx context.Context, batch []refund) error {
			_, err := t.pool.Exec(ctx, `select semel.enqueue('refund', $1, $2)`, batch[0].Key, batch[0])
			return err
		}
		return err
	}}
)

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

func startHTTP(ctx context.Context, t *trial) (*app.App, error) {
	provider := httptest.NewServer(refundHandler(t))
	t.atEnd(provider.Close)
	return startServer(ctx, t, `tools: {refund: {http: {url: "${PROVIDER}/invoices/{args.invoice}/refunds"}}}`, provider.URL)
}

func startServer(ctx context.Context, t *trial, tools, providerURL string) (*app.App, error) {
	env := func(string) (string, bool) { return providerURL, true }
	file, err := config.Parse("semel.yaml", []byte(tools), env)
	if err != nil {
		return nil, err
	}
	natsURL, err := startBroker(t)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "semel-bench-data-")
	if err != nil {
		return nil, err
	}
	t.atEnd(func() { _ = os.RemoveAll(dir) })
	server, err := app.Start(ctx, app.Options{
		Config: file, Env: env, Listen: "127.0.0.1:0", DatabaseURL: t.databaseURL, NATSURL: natsURL,
		Roles: app.Roles, DataDir: dir, AdminToken: "bench", Log: slog.Default(),
	})
	if err != nil {
		return nil, err
	}
	t.atEnd(func() { server.Stop(ctx) })
	return server, consume(ctx, natsURL, t)
}

func post(ctx context.Context, client *http.Client, server *app.App, batch []refund) error {
	requests := make([]schemas.Request, len(batch))
	for i := range batch {
		requests[i] = requestOf(batch[i])
	}
	path := "/v1/intents"
	body, err := json.Marshal(requests[0])
	if len(batch) > 1 {
		path += "/batch"
		body, err = json.Marshal(map[string][]schemas.Request{"intents": requests})
	}
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+server.AdminToken)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode/100 == 2 {
		return err
	}
	return fmt.Errorf("the API answered %s", response.Status)
}
