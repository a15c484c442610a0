package testenv

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/semel-dev/semel/schemas"
)

// Client calls Semel's HTTP API as a user would.
type Client struct {
	T          testing.TB
	URL, Token string
}

// Answer is any response of the API: an intent, a problem, a page or a timeline.
type Answer struct {
	schemas.Intent
	HTTP   int         `json:"-"`
	Header http.Header `json:"-"`
	Raw    string      `json:"-"`

	Code    schemas.Code    `json:"code"`
	Detail  string          `json:"detail"`
	Fields  []string        `json:"fields"`
	First   *schemas.Intent `json:"intent"`
	Intents []Answer        `json:"intents"`
	Next    string          `json:"next"`
	Events  []schemas.Event `json:"events"`
	Secret  string          `json:"token"`
	Tools   toolList        `json:"tools"`
}

// toolList passes over a token's tools, which are only names.
type toolList []schemas.ToolInfo

func (l *toolList) UnmarshalJSON(data []byte) error {
	if strings.HasPrefix(string(data), `["`) {
		return nil
	}
	return json.Unmarshal(data, (*[]schemas.ToolInfo)(l))
}

// Try sends a request, with pairs of header names and values. Unlike the other
// methods it may be called from any goroutine.
func (c Client) Try(method, path, body string, headers ...string) (a Answer, err error) {
	request, err := http.NewRequestWithContext(c.T.Context(), method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return a, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	raw, err := io.ReadAll(response.Body)
	if err == nil && strings.Contains(response.Header.Get("Content-Type"), "json") {
		err = json.Unmarshal(raw, &a)
	}
	a.HTTP, a.Header, a.Raw = response.StatusCode, response.Header, string(raw)
	return a, err
}

// Get sends a GET.
func (c Client) Get(path string) Answer {
	c.T.Helper()
	return Must(c.Try(http.MethodGet, path, ""))(c.T)
}

// Post sends a POST.
func (c Client) Post(path, body string, headers ...string) Answer {
	c.T.Helper()
	return Must(c.Try(http.MethodPost, path, body, headers...))(c.T)
}

// Submit enqueues without waiting. more holds further members of the request.
func (c Client) Submit(tool, key, args string, more ...string) Answer {
	c.T.Helper()
	members := append([]string{fmt.Sprintf(`"tool":%q,"key":%q,"args":%s`, tool, key, args)}, more...)
	return c.Post("/v1/intents", "{"+strings.Join(members, ",")+"}")
}

// Run submits an intent and waits for it to reach a state.
func (c Client) Run(tool, key, args string, want schemas.State, more ...string) Answer {
	c.T.Helper()
	submitted := c.Submit(tool, key, args, more...)
	if submitted.ID == "" {
		c.T.Fatalf("submit: %s", submitted.Raw)
	}
	return c.Await(submitted.ID, want)
}

// Await waits for an intent to reach a state.
func (c Client) Await(id string, want schemas.State) Answer {
	c.T.Helper()
	return c.Until(id, string(want), func(a Answer) bool { return a.State == want })
}

// Until waits for a condition on an intent, and fails as soon as it is final without it.
func (c Client) Until(id, what string, holds func(Answer) bool) (a Answer) {
	c.T.Helper()
	Eventually(c.T, "the intent to be "+what, func() bool {
		if a = c.Get("/v1/intents/" + id); a.State.Final() && !holds(a) {
			c.T.Fatalf("the intent ended without being %s: %.1000s", what, a.Raw)
		}
		return holds(a)
	})
	return a
}

// Story returns the types of an intent's events, joined by spaces.
func (c Client) Story(id string) string {
	c.T.Helper()
	var types []string
	for _, event := range c.Get("/v1/intents/" + id + "/timeline").Events {
		types = append(types, string(event.Type))
	}
	return strings.Join(types, " ")
}

// Order sends resolve, cancel or retry.
func (c Client) Order(id, verb, body string) Answer {
	c.T.Helper()
	return c.Post("/v1/intents/"+id+"/"+verb, body)
}
