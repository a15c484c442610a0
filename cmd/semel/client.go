package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/spf13/pflag"

	"github.com/semel-dev/semel/internal/embedded"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// client calls a server's HTTP API: the one in --url, or else the data directory's.
type client struct {
	url, token, dataDir string
	// json asks for output that scripts can read.
	json bool
}

func newClient(flags *pflag.FlagSet) *client {
	c := &client{}
	flags.StringVar(&c.url, "url", "", "the server (by default, the one that runs in the data directory)")
	flags.StringVar(&c.token, "token", "", "an API token (by default SEMEL_ADMIN_TOKEN, or the data directory's)")
	flags.StringVar(&c.dataDir, "data-dir", embedded.DefaultDir(), "where a local server keeps its address and its admin token")
	flags.BoolVar(&c.json, "json", false, "print JSON")
	return c
}

func (c *client) stored(name string) string {
	text, _ := os.ReadFile(filepath.Join(c.dataDir, name)) // a missing one shows in the request's error
	return strings.TrimSpace(string(text))
}

// send returns a response with a status below 300. Any other comes as a *schemas.Error.
func (c *client) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	local := c.stored("api-url")
	base := strings.TrimSuffix(cmp.Or(c.url, local, "http://"+defaultListen), "/")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	token := cmp.Or(c.token, os.Getenv("SEMEL_ADMIN_TOKEN"))
	// The local admin token never goes to another server.
	if token == "" && (c.url == "" || base == local) {
		token = c.stored("admin-token")
	}
	if token == "" {
		return nil, errors.New("there is no token; set SEMEL_TOKEN, or point --data-dir at a local server's")
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("--url: %w", err)
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	response, err := http.DefaultClient.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, exit{fmt.Errorf("reach Semel at %s: %w; is semel serve running? --url names another server", base, failed.Err), exitUnreachable}
	} else if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	var problem struct {
		Code   schemas.Code `json:"code"`
		Detail string       `json:"detail"`
	}
	err = fmt.Errorf("%s answered %s, which is not Semel's API; check --url", base, response.Status)
	if json.UnmarshalRead(response.Body, &problem, payload.Lenient) == nil && problem.Code != "" {
		err = &schemas.Error{Code: problem.Code, Message: printable(problem.Detail)}
	}
	if response.StatusCode >= http.StatusInternalServerError {
		err = exit{err, exitUnreachable}
	}
	return nil, err
}

// noBody is the body of a request that has none.
var noBody *struct{}

// call sends body as JSON, and decodes the answer.
func call[Out, In any](ctx context.Context, c *client, method, path string, body *In) (out Out, err error) {
	var encoded []byte
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return out, err
		}
	}
	return exchange[Out](ctx, c, method, path, encoded)
}

func exchange[Out any](ctx context.Context, c *client, method, path string, body []byte) (out Out, err error) {
	response, err := c.send(ctx, method, path, body)
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	if err := json.UnmarshalRead(response.Body, &out, payload.Lenient); err != nil {
		return out, exit{fmt.Errorf("read the answer: %w", err), exitUnreachable}
	}
	return out, nil
}

func printJSON[T any](to io.Writer, value T) error {
	encoded, err := json.Marshal(value, payload.Lenient)
	if err == nil {
		_, err = fmt.Fprintf(to, "%s\n", encoded)
	}
	return err
}
