package crashes

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	. "github.com/semel-dev/semel/internal/testenv"
)

// step is something that a process does which outlives it.
type step string

const (
	submit        step = "submit"
	markSent      step = "mark sent"
	publishWork   step = "publish work"
	claim         step = "claim"
	ack           step = "ack"
	call          step = "call"
	record        step = "record"
	takeResult    step = "take result"
	publishResult step = "publish result"
	receipt       step = "receipt"
	takeProbe     step = "take probe"
	lookUp        step = "look up"
)

// A step is known by a part of its statement, or of its subject. One that is no longer found fails its test.
var (
	statements = map[string]step{
		"semel.submit(": submit, "insert into semel.intents": submit,
		"due = null, sent_at = now()": markSent, "with claimed": claim, "insert into semel.transitions": record,
		"update semel.result_outbox": takeResult, "insert into semel.result_receipts": receipt, "set probe_at = now() + interval": takeProbe,
	}
	subjects = map[string]step{"semel.work.": publishWork, "$JS.ACK.": ack, "semel.results.": publishResult}
)

func stepIn(text string, marks map[string]step) step {
	for mark, s := range marks {
		if strings.Contains(text, mark) {
			return s
		}
	}
	return ""
}

// point is where a process dies: at the nth time it takes a step, which has landed or not. It never gets the reply.
type point struct {
	step   step
	nth    int
	landed bool
}

func (p point) String() string {
	return fmt.Sprint(map[bool]string{false: "before ", true: "after "}[p.landed], p.step, " ", p.nth)
}

// fuse stands between a process and everything else, and at one point cuts it off from all of it.
// To the rest of the world, that is a kill.
type fuse struct {
	t testing.TB
	// blown is closed once the last step has landed, or been dropped.
	blown chan struct{}

	mu       sync.Mutex
	at       point
	cut      bool
	replaced bool
}

func (f *fuse) arm(at point) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.at = at
}

// replace lets calls through again, since a successor has to reach the provider at the same address.
func (f *fuse) replace() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replaced = true
}

// pass says whether s goes on to its server, and whether it is the last to.
func (f *fuse) pass(s step) (goes, last bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cut {
		return f.replaced && (s == call || s == lookUp), false
	} else if s != "" && s == f.at.step {
		f.at.nth--
		f.cut = f.at.nth == 0
	}
	return !f.cut || f.at.landed, f.cut
}

// framer reads a client's next whole request.
type framer func() ([]byte, step, error)

// guard returns a server's URL through the fuse.
func (f *fuse) guard(serverURL string, frame func(*bufio.Reader) framer) string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(f.t)
	f.t.Cleanup(func() { _ = listener.Close() })
	target := Must(url.Parse(serverURL))(f.t).Host
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go f.carry(client, target, frame(bufio.NewReader(client)))
		}
	}()
	return EditURL(serverURL, func(u *url.URL) { u.Host = listener.Addr().String() })
}

func (f *fuse) carry(client net.Conn, target string, next framer) {
	defer client.Close()
	if goes, _ := f.pass(""); !goes {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	var replies sync.WaitGroup
	replies.Go(func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
		_, _ = io.Copy(io.Discard, server)
	})
	for {
		request, s, err := next()
		if err != nil {
			return
		}
		goes, last := f.pass(s)
		if last || !goes {
			_ = client.Close()
		}
		if goes {
			_, _ = server.Write(request) // a failure shows in the replies
		}
		if last {
			// The server hangs up only when it has dealt with all that came before.
			_ = server.(*net.TCPConn).CloseWrite()
			replies.Wait()
			close(f.blown)
		}
	}
}

// postgres frames up to each message that asks for an answer, so a transaction passes whole or not at all.
func postgres(client *bufio.Reader) framer {
	prepared, header := map[string]step{}, 4 // the first message has no type
	return func() (request []byte, s step, err error) {
		for {
			head, err := client.Peek(header)
			if err != nil {
				return nil, "", err
			}
			message := make([]byte, header-4+int(binary.BigEndian.Uint32(head[header-4:])))
			if _, err := io.ReadFull(client, message); err != nil {
				return nil, "", err
			}
			request, header = append(request, message...), 5
			var (
				parse pgproto3.Parse
				bind  pgproto3.Bind
			)
			switch kind := message[0]; {
			case kind == 'P' && parse.Decode(message[5:]) == nil:
				prepared[parse.Name] = stepIn(parse.Query, statements)
			case kind == 'B' && bind.Decode(message[5:]) == nil && prepared[bind.PreparedStatement] != "":
				s = prepared[bind.PreparedStatement]
			case kind != 'B' && kind != 'D' && kind != 'E':
				return request, s, nil
			}
		}
	}
}

func nats(client *bufio.Reader) framer {
	return func() ([]byte, step, error) {
		line, err := client.ReadString('\n')
		words := strings.Fields(line)
		if err != nil || len(words) < 3 || words[0] != "PUB" && words[0] != "HPUB" {
			return []byte(line), "", err
		}
		size, _ := strconv.Atoi(words[len(words)-1])
		payload := make([]byte, size+len("\r\n"))
		if _, err = io.ReadFull(client, payload); strings.HasPrefix(words[1], "$JS.API.") {
			words[1] = "" // a consumer's subjects are part of its own
		}
		return append([]byte(line), payload...), stepIn(words[1], subjects), err
	}
}

// guardProvider returns a provider's URL through the fuse.
func (f *fuse) guardProvider(providerURL string) string {
	proxy := httputil.NewSingleHostReverseProxy(Must(url.Parse(providerURL))(f.t))
	proxy.Transport = &http.Transport{DisableKeepAlives: true} // or it might send a request twice itself
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		goes, last := f.pass(map[string]step{http.MethodPost: call, http.MethodGet: lookUp}[r.Method])
		if last {
			defer close(f.blown)
			w = httptest.NewRecorder()
		}
		if goes {
			proxy.ServeHTTP(w, r)
		}
		if last || !goes {
			panic(http.ErrAbortHandler)
		}
	}))
	f.t.Cleanup(server.Close)
	return server.URL
}
