package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// These fill a ledger with semel enqueue --file, and then time the commands and pages that read it.
var peopleWorkloads = []workload{
	{name: "people", size: 30_000, run: browse(newRefund), systems: overHTTP},
	{name: "people-large", size: 500, run: browse(large), systems: overHTTP},
}

func browse(next func() refund) measurement {
	return func(ctx context.Context, t *trial) ([]figure, error) {
		semel, err := buildCLI(ctx, t)
		if err != nil {
			return nil, err
		}
		var file bytes.Buffer
		for range t.size {
			if err := json.NewEncoder(&file).Encode(requestOf(next())); err != nil {
				return nil, err
			}
		}
		began := time.Now()
		if err := semel(file.Bytes(), "enqueue", "--file", "-"); err != nil {
			return nil, err
		}
		if err := t.wait(ctx); err != nil {
			return nil, err
		}
		figures := []figure{{"semel enqueue --file", t.rate(began).value, "/s"}}
		if err := t.until(ctx, `not exists (select from semel.unsealed)`); err != nil {
			return nil, err
		}

		var id string
		if err := t.pool.QueryRow(ctx, `select id from semel.intents limit 1`).Scan(&id); err != nil {
			return nil, err
		}
		page, err := signIn(ctx, t)
		if err != nil {
			return nil, err
		}
		for _, step := range []struct {
			name string
			do   func() error
		}{
			{"semel get", func() error { return semel(nil, "get", id) }},
			{"semel list", func() error { return semel(nil, "list") }},
			{"semel status", func() error { return semel(nil, "status") }},
			{"console overview", func() error { return page("") }},
			{"console list", func() error { return page("intents") }},
			{"console search", func() error { return page("intents?tool=refund&state=failed") }},
			{"console intent", func() error { return page("intents/" + id) }},
			{"console inbox", func() error { return page("inbox") }},
		} {
			var samples []float64
			for range 9 {
				if err := timed(&samples, step.do); err != nil {
					return nil, err
				}
			}
			figures = append(figures, figure{step.name, median(samples), " ms"})
		}
		return figures, nil
	}
}

func buildCLI(ctx context.Context, t *trial) (semel func(input []byte, args ...string) error, err error) {
	dir, err := os.MkdirTemp("", "semel-bench-cli-")
	if err != nil {
		return nil, err
	}
	t.atEnd(func() { _ = os.RemoveAll(dir) })
	binary := filepath.Join(dir, "semel")
	if output, err := exec.CommandContext(ctx, "go", "-C", "..", "build", "-o", binary, "./cmd/semel").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the CLI: %w: %s", err, output)
	}
	return func(input []byte, args ...string) error {
		var complaint bytes.Buffer
		cmd := exec.CommandContext(ctx, binary, append(args, "--url", t.server.URL, "--token", t.server.AdminToken)...)
		if cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaint; cmd.Run() != nil {
			return fmt.Errorf("semel %s: %s", args[0], &complaint)
		}
		return nil
	}, nil
}

func signIn(ctx context.Context, t *trial) (page func(path string) error, err error) {
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.PostForm(t.server.URL+"/console/sign-in", url.Values{"token": {t.server.AdminToken}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	session := response.Cookies()
	return func(path string) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.server.URL+"/console/"+path, nil)
		if err != nil {
			return err
		}
		for _, cookie := range session {
			request.AddCookie(cookie)
		}
		return send(web, request)
	}, nil
}
