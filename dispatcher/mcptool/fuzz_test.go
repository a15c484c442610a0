package mcptool

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/semel-dev/semel/dispatcher/tool"
)

const answer = `{"jsonrpc":"2.0","id":1,"result":{"content":[]}}`

func trickle(text string) io.ReadCloser {
	return io.NopCloser(iotest.OneByteReader(strings.NewReader(text)))
}

// The SDK ends the session, and every call on it, at the first line that it cannot decode.
func FuzzStrayOutputNeverReachesTheSDKOrHidesAnAnswer(f *testing.F) {
	for _, noise := range []string{
		"a banner", "\r\n\r\n", `{"level":"info"}`, `{"jsonrpc":"2.0"`, answer, "\xff\x00",
		`{"jsonrpc":"2.0","level":"debug"}`, `{"JSONRPC":"2.0","id":1}`, `{"jsonrpc":"1.0","id":1,"result":1}`,
	} {
		f.Add(noise)
	}
	f.Fuzz(func(t *testing.T, noise string) {
		passed, _ := io.ReadAll(onlyMessages(trickle(noise+"\n"+answer+"\r\n"), io.Discard))
		for line := range bytes.Lines(passed) {
			if _, err := jsonrpc.DecodeMessage(line); err != nil || !json.Valid(line) {
				t.Fatalf("%q got through: %v", line, err)
			}
		}
		if !bytes.HasSuffix(passed, []byte(answer+"\n")) {
			t.Fatalf("the answer is missing from %q", passed)
		}
	})
}

func FuzzOnlyWholeEventsPassAndNoIDs(f *testing.F) {
	for _, stream := range []string{"id: 1\ndata: a\n\nid: 2\ndata: {", "data: a\r\ndata: b\r\n\r\n", ": ping\n\n", "\n", "data: a\n"} {
		f.Add(stream)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		raw, _ := io.ReadAll(wholeEvents(trickle(stream)))
		passed := "\n" + string(raw)
		if len(raw) > 0 && !strings.HasSuffix(passed, "\n\n") || strings.Contains(passed, "\nid:") {
			t.Fatalf("%q got through", raw)
		}
		const event = "data: " + answer + "\n\n"
		if raw, _ = io.ReadAll(wholeEvents(trickle(stream + "\n\n" + event))); !strings.HasSuffix(string(raw), "\n"+event) {
			t.Fatalf("the next event is missing from %q", raw)
		}
	})
}

func TestAnEventPastTheLimitIsDroppedAlone(t *testing.T) {
	line := "data: " + strings.Repeat("x", 1<<20) + "\n"
	stream := strings.Repeat(line, mcp.DefaultMaxEventSize/len(line)+2) + "\ndata: next\n\n"
	if passed, _ := io.ReadAll(wholeEvents(io.NopCloser(strings.NewReader(stream)))); string(passed) != "data: next\n\n" {
		t.Fatalf("%d bytes got through", len(passed))
	}
}

func FuzzTheTapGivesTheSDKOnlyWhatItCanRead(f *testing.F) {
	for _, body := range []string{answer, answer[:20], "<html>", ""} {
		f.Add(http.StatusOK, body)
		f.Add(http.StatusBadGateway, body)
	}
	f.Fuzz(func(t *testing.T, status int, body string) {
		between := &tap{server: &Server{}}
		ctx, call := between.track(t.Context(), true)
		response, err := between.around((&http.Request{Header: http.Header{}}).WithContext(ctx), func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: status, Body: trickle(body)}, nil
		})
		if err == nil {
			defer response.Body.Close()
		}
		_, undecodable := jsonrpc.DecodeMessage([]byte(body))
		switch {
		case status == http.StatusAccepted:
		case status != http.StatusOK && (err == nil || string(call.refusal) != body):
			t.Fatalf("an HTTP error was passed on, or kept as %q", call.refusal)
		case status == http.StatusOK && (err == nil) != (undecodable == nil):
			t.Fatalf("the tap says %v, and the SDK %v", err, undecodable)
		}
	})
}

func FuzzAnErrorResultNeverCommits(f *testing.F) {
	for _, raw := range []string{
		`{"content":[],"isError":true}`, `{"content":7,"isError":true}`, `{"isError":"true"}`, `{"resultType":"input_required"}`, `{}`, `[]`, `null`,
		`{"isError":true,"iserror":false}`,
	} {
		f.Add([]byte(raw))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		var members map[string]json.RawMessage
		err := json.Unmarshal(raw, &members)
		reply := readResult(raw)
		if reply.Outcome == tool.Done && (err != nil || string(members["isError"]) == "true") || !bytes.Equal(reply.Body, raw) {
			t.Fatalf("got %s, with %q", reply.Outcome, reply.Body)
		}
	})
}
