package testenv

import (
	"bufio"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/semel-dev/semel/schemas"
)

// Sent is one server-sent event that has data.
type Sent struct {
	schemas.ResultEvent
	Cursor, Kind, Raw string
}

// Follow reads GET /v1/results until the test ends, and closes the channel if the server ends it first.
func (c Client) Follow(query string, headers ...string) <-chan Sent {
	c.T.Helper()
	request := Must(http.NewRequestWithContext(c.T.Context(), http.MethodGet, c.URL+"/v1/results"+query, nil))(c.T)
	request.Header.Set("Authorization", "Bearer "+c.Token)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response := Must(http.DefaultClient.Do(request))(c.T) //nolint:bodyclose // the reader does
	Equal(c.T, "the stream's type", response.Header.Get("Content-Type"), "text/event-stream")
	events := make(chan Sent, 10_000)
	go func() {
		defer close(events)
		defer response.Body.Close()
		var next Sent
		lines := bufio.NewScanner(response.Body)
		for lines.Buffer(nil, 2*schemas.MaxBodyBytes); lines.Scan(); {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
			case "id":
				next.Cursor = value
			case "event":
				next.Kind = value
			case "data":
				next.Raw = value
				_ = json.Unmarshal([]byte(value), &next.ResultEvent) // what does not decode has no id
			default:
				if next.Raw != "" {
					events <- next
				}
				next = Sent{}
			}
		}
	}()
	return events
}
