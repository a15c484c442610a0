package app_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// A call that a test holds at the provider must not time out, however slow the machine.
const doorTools = `
tools:
  unsafe: {timeout: 10m, http: {url: "${PROVIDER}"}}
  agent: {a2a: {url: "${PROVIDER}"}}`

// doors are the paths that read a body.
var doors = []string{"/v1/intents", "/v1/intents/batch", "/v1/tokens", "/mcp", "/a2a/agent", "/console/sign-in", "/console/tools"}

// dial opens a connection to the API and sends text on it.
func (w *world) dial(text string) net.Conn {
	conn := Must(net.Dial("tcp", strings.TrimPrefix(w.URL, "http://")))(w.t)
	w.t.Cleanup(func() { _ = conn.Close() })
	Must(io.WriteString(conn, text))(w.t)
	return conn
}

// heads returns a maker of requests' heads that every door admits. They lack their last, empty line.
func (w *world) heads() func(method, path string) string {
	signIn := "token=" + w.Token
	reply := answerOn(w.t, w.dial(fmt.Sprintf(
		"POST /console/sign-in HTTP/1.1\r\nHost: semel\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: %d\r\n\r\n%s", len(signIn), signIn)))
	cookie, _, _ := strings.Cut(reply.Header.Get("Set-Cookie"), ";")
	return func(method, path string) string {
		kind := "json"
		if strings.HasPrefix(path, "/console") {
			kind = "x-www-form-urlencoded"
		}
		return fmt.Sprintf("%s %s HTTP/1.1\r\nHost: semel\r\nAuthorization: Bearer %s\r\nCookie: %s\r\nContent-Type: application/%s\r\n"+
			"Accept: application/json, text/event-stream\r\n", method, path, w.Token, cookie, kind)
	}
}

func answerOn(t *testing.T, conn net.Conn) Answer {
	t.Helper()
	Equal(t, "deadline", conn.SetReadDeadline(time.Now().Add(Patience)), nil)
	response := Must(http.ReadResponse(bufio.NewReader(conn), nil))(t) //nolint:bodyclose // the connection is
	return Answer{HTTP: response.StatusCode, Header: response.Header, Raw: string(Must(io.ReadAll(response.Body))(t))}
}

func TestARequestReadsTheSameHoweverItsFileWasSaved(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	const args = `{"note":"Café 返金 возврат استرداد 👨‍🔧"}`
	const request = "{\n\t\"tool\": \"unsafe\",\n\t\"key\": \"clé-鍵\",\n\t\"args\": " + args + "\n}"
	first := w.Post("/v1/intents?wait=30s", request)
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			return Must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text))(t)
		}
	}
	for name, save := range map[string]func(string) string{
		"byte-order mark": func(text string) string { return "\ufeff" + text },
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"blank lines":     func(text string) string { return "\n" + strings.ReplaceAll(text, "\n", " \n\n") + "\n\n" },
		"UTF-16LE":        utf16(unicode.LittleEndian),
		"UTF-16BE":        utf16(unicode.BigEndian),
	} {
		single, batch := w.Post("/v1/intents", save(request)), w.Post("/v1/intents/batch", save("{\"intents\": [\n"+request+"\n]}"))
		if single.ID != first.ID || len(batch.Intents) != 1 || batch.Intents[0].ID != first.ID {
			t.Errorf("%s: %s%s", name, single.Raw, batch.Raw)
		}
	}
	Equal(t, "what the provider got", fmt.Sprint(w.bodies()), "["+args+"]")
}

func TestEveryDoorStopsReadingABodyThatHasNoEnd(t *testing.T) {
	w := serving(t, doorTools, Succeed)
	head := w.heads()
	chunk := "10000\r\n" + strings.Repeat(" ", 0x10000) + "\r\n"
	for _, path := range doors {
		for _, framing := range []string{"Transfer-Encoding: chunked", "Content-Length: 1000000000000"} {
			conn, sent := w.dial(head("POST", path)+framing+"\r\n\r\n"), make(chan int, 1)
			go func() {
				total := 0
				for err := error(nil); err == nil; total += len(chunk) {
					_, err = io.WriteString(conn, chunk)
				}
				sent <- total
			}()
			if got := answerOn(t, conn); got.HTTP/100 != 4 || !strings.Contains(got.Raw, "large") && !strings.Contains(got.Raw, "exceeds") {
				t.Errorf("%s, %s: %d %.300s", path, framing, got.HTTP, got.Raw)
			}
			Equal(t, "close", conn.Close(), nil)
			if total := Receive(t, sent); total > 2*schemas.MaxBatchBytes { // the rest is room for the sockets' buffers
				t.Errorf("%s, %s: it took %d bytes", path, framing, total)
			}
		}
	}
	Equal(t, "intents stored", w.count("semel.intents"), 0)
}

func TestEveryDoorRefusesArgumentsPastALimit(t *testing.T) {
	w := serving(t, doorTools, Succeed)
	nested := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	const mcpType, mcpAccept = "application/json", "application/json, text/event-stream"
	for _, c := range []struct {
		value, limit string
		// unparsed says that the protocol's own parser refuses it first, in its own words.
		unparsed bool
	}{
		{value: nested(70), limit: "64 levels"},
		{value: nested(400_000), limit: "64 levels", unparsed: true},
		{value: "1e-99999999999999999999", limit: "±400", unparsed: true},
		{value: "1e-401", limit: "±400"},
		{value: `"` + strings.Repeat("x", 2<<20) + `"`, limit: "1048576"},
	} {
		request := `{"tool":"unsafe","key":"k","args":{"a":` + c.value + `}}`
		a2a, _ := w.Try("POST", "/a2a/agent", `{"jsonrpc":"2.0","id":"1","method":"SendMessage","params":{"message":`+
			`{"messageId":"m","role":"ROLE_USER","parts":[{"data":{"a":`+c.value+`}}]}}}`, "Content-Type", mcpType, "Accept", mcpAccept)
		_, err := w.pool.Exec(t.Context(), `select semel.enqueue('unsafe', 'k', $1::text::jsonb)`, `{"a":`+c.value+`}`)
		for door, said := range map[string]string{
			"HTTP": w.Post("/v1/intents", request).Raw, "batch": w.Post("/v1/intents/batch", `{"intents":[`+request+`]}`).Raw,
			"MCP": w.rpc("tools/call", `{"name":"unsafe","arguments":{"idempotency_key":"k","a":`+c.value+`}}`), "A2A": a2a.Raw, "SQL": fmt.Sprint(err),
		} {
			ownWords := c.unparsed && door != "HTTP" && door != "batch"
			if len(said) > 1000 || said == "" || !ownWords && !strings.Contains(said, c.limit) {
				t.Errorf("%.20s through %s: %d bytes: %.300s", c.value, door, len(said), said)
			}
		}
	}
	Equal(t, "intents stored", w.count("semel.intents"), 0)
}

// closedByServer reads whatever is left, and fails if the server keeps the connection.
func closedByServer(t *testing.T, what string, conn net.Conn) {
	t.Helper()
	Equal(t, "deadline", conn.SetReadDeadline(time.Now().Add(Patience)), nil)
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("%s: the server still waits", what)
	}
}

func TestClientsThatStallWhileSendingStarveNobodyAndAreDropped(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, doorTools, Script(gate.Then(Succeed), Succeed))
	w.startAs(func(o *app.Options) { o.ClientTimeout = 3 * time.Second })
	head := w.heads()
	const request = `{"tool":"unsafe","key":"patient"}`
	patient := w.dial(head("POST", "/v1/intents?wait=1m") + fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(request), request))
	Receive(t, gate.Arrived)
	feed := w.Follow("")

	stalled := map[net.Conn]string{}
	for range 30 { // each kind alone outnumbers the connections to Postgres
		for _, path := range doors {
			stalled[w.dial(head("POST", path)+"Content-Length: 100\r\n\r\n{")] = "a body for " + path
		}
		stalled[w.dial(head("POST", "/v1/intents"))] = "a head"
		stalled[w.dial("POST /v1/intents HTTP/1.1\r\nHost: semel\r\nContent-Length: 100\r\n\r\n{")] = "a body without a token"
	}
	w.Run("unsafe", "meanwhile", `{}`, schemas.Committed)
	for conn, what := range stalled {
		closedByServer(t, what, conn)
	}

	// Both have now been quiet for longer than the timeout.
	gate.Open()
	Contains(t, answerOn(t, patient).Raw, `"state":"committed"`)
	Equal(t, "the feed", Receive(t, feed).Data.Key+" "+Receive(t, feed).Data.Key, "meanwhile patient")
	w.wantCalls(2)
}

func TestClientsThatNeverReadStarveNobodyAndAreDropped(t *testing.T) {
	w := newWorld(t, standardTools, func(w http.ResponseWriter, _ Received) { fmt.Fprintf(w, `"%s"`, strings.Repeat("x", 500<<10)) })
	w.startAs(func(o *app.Options) { o.ClientTimeout = 3 * time.Second })
	w.many(16, "unsafe", "large") // more than a socket's buffers hold
	w.results(16)
	head, deaf := w.heads(), []net.Conn{}
	for range 5 { // more than may read the log at once
		deaf = append(deaf, w.dial(head("GET", "/v1/results")+"\r\n"))
	}
	deaf = append(deaf, w.dial(head("GET", "/v1/intents")+"\r\n"))

	feed := w.Follow("?since=now")
	in := w.Run("unsafe", "meanwhile", `{}`, schemas.Committed)
	for Receive(t, feed).Data.ID != in.ID {
		continue
	}
	for _, conn := range deaf {
		// Reading would be progress. A write fails once the server has gone.
		Eventually(t, "the server to hang up", func() bool {
			_, err := io.WriteString(conn, "\r\n")
			return err != nil
		})
	}
}

func TestThousandsOfWaitersStarveNobodyAndAllGetTheirAnswer(t *testing.T) {
	const waiters = 3000
	gate := NewGate(t)
	w := newWorld(t, doorTools, Script(gate.Then(Succeed), Succeed))
	w.start("relay", "dispatcher") // apart, so that the waiters have only Postgres to learn from
	w.start("api")
	held := w.Submit("unsafe", "held", `{}`)
	Receive(t, gate.Arrived)
	head, conns := w.heads(), make([]net.Conn, waiters)
	const request = `{"tool":"unsafe","key":"held"}`
	for i := range conns {
		conns[i] = w.dial(head("POST", "/v1/intents?wait=5m") + fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(request), request))
	}
	Eventually(t, "all to be waiting", func() bool { return w.count("semel.resubmissions") == waiters })

	for i := range 10 {
		Equal(t, "state", w.Post("/v1/intents?wait=30s", fmt.Sprintf(`{"tool":"unsafe","key":"%d"}`, i)).State, schemas.Committed)
	}
	Equal(t, "readiness", w.Get("/readyz").HTTP, http.StatusOK)
	gate.Open()
	for _, conn := range conns {
		Contains(t, answerOn(t, conn).Raw, held.ID, `"state":"committed"`)
	}
	w.wantCalls(11)
}
