package app_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// journal keeps a server's log.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, string(line))
	return len(line), nil
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines, "")
}

// startAs runs a server in every role, with options that edit has changed.
func (w *world) startAs(edit func(*app.Options)) {
	options := w.options(app.Roles...)
	edit(&options)
	server := Must(app.Start(w.t.Context(), options))(w.t)
	w.t.Cleanup(func() { server.Stop(w.t.Context()) })
	w.Client = Client{T: w.t, URL: server.URL, Token: server.AdminToken}
}

func (w *world) startLogged() *journal {
	log := new(journal)
	w.startAs(func(o *app.Options) { o.Log = slog.New(slog.NewTextHandler(log, nil)) })
	return log
}

// countDials stands before a server, and counts the connections that are opened to it.
func countDials(t *testing.T, serverURL string) (through string, dials *atomic.Int32) {
	listener, target, dials := Must(net.Listen("tcp", "127.0.0.1:0"))(t), Must(url.Parse(serverURL))(t).Host, new(atomic.Int32)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			dials.Add(1)
			if server, err := net.Dial("tcp", target); err == nil {
				go pipe(client, server)
				go pipe(server, client)
			}
		}
	}()
	return EditURL(serverURL, func(u *url.URL) { u.Host = listener.Addr().String() }), dials
}

func TestThirtySecondsWithoutPostgresCostFewTriesFewLinesAndNoDoubt(t *testing.T) {
	const outage = 30 * time.Second // twice the lease
	gate := NewGate(t)
	w := newWorld(t, standardTools, gate.Then(Succeed))
	proxy := NewProxy(t, w.databaseURL)
	var dials *atomic.Int32
	w.databaseURL, dials = countDials(t, proxy.URL)
	log := w.startLogged()
	running := w.Submit("unsafe", "running", `{}`)
	Receive(t, gate.Arrived)

	proxy.SetDown(true)
	began, before := time.Now(), dials.Load()
	gate.Open()
	meanwhile := w.enqueue("unsafe", "meanwhile", `{}`)
	time.Sleep(outage)
	rate, lines := float64(dials.Load()-before)/time.Since(began).Seconds(), strings.Count(log.String(), "\n")
	proxy.SetDown(false)
	t.Logf("%.1f connections a second, %d lines", rate, lines)
	if rate > 50 || lines > 25 {
		t.Errorf("it did not back off, or keep quiet:\n%s", log)
	}

	w.settled()
	for _, id := range []string{running.ID, meanwhile} {
		Equal(t, "story", w.Story(id), "submitted attempt_started attempt_succeeded committed")
	}
	Contains(t, log.String(), "working again")
	w.wantCalls(2)
}

func TestWhilePostgresIsReadOnlyTheRecordIsRetriedAndNotTheCall(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, standardTools, gate.Then(Succeed))
	log := w.startLogged()
	in := w.Submit("unsafe", "k", `{}`)
	Receive(t, gate.Arrived)

	admin := Must(pgx.Connect(t.Context(), w.databaseURL))(t)
	defer admin.Close(t.Context())
	readOnly := func(setting string) {
		Must(admin.Exec(t.Context(), "alter database "+admin.Config().Database+" set default_transaction_read_only = "+setting))(t)
	}
	endSessions := func() {
		Must(admin.Exec(t.Context(), `select pg_terminate_backend(pid, 30000) from pg_stat_activity where datname = current_database() and application_name = 'semel'`))(t)
	}
	readOnly("on")
	endSessions()
	gate.Open()
	Eventually(t, "the record to fail", func() bool { return strings.Contains(log.String(), `task="record`) })
	Eventually(t, "a session that reads", func() bool { return w.Get("/v1/intents/"+in.ID).State == schemas.Running })
	Equal(t, "a submission meanwhile", w.Submit("unsafe", "during", `{}`).Code, schemas.CodeUnavailable)

	readOnly("off") // the sessions that are open stay read-only, as they would on a demoted primary
	w.settled()
	// A request may still meet a session that has ended.
	Eventually(t, "a plain story", func() bool { return w.Story(in.ID) == "submitted attempt_started attempt_succeeded committed" })
	w.wantCalls(1)
}

func TestWorkGoesOnUnderAnOpenSnapshotWhichIsReported(t *testing.T) {
	const intents = 100_000
	w := newWorld(t, standardTools, Succeed)
	w.start("api")
	var effects [intents]atomic.Int32 // a function is the provider here: HTTP would take most of the time
	node := Must(semel.Start(t.Context(), semel.Config{Pool: Pool(t, w.databaseURL), NATS: w.broker.Connect(), Key: w.key, Logger: Log(t), Tools: []semel.Tool{{
		Name: "count", Run: tool.Func(func(_ context.Context, _ tool.Call, args struct{ N int }) (int32, error) {
			return effects[args.N].Add(1), nil
		}),
	}}}))(t)
	defer node.Stop(t.Context())

	snapshot := w.begin()
	Must(snapshot.Exec(t.Context(), `set transaction isolation level repeatable read; select from semel.outbox`))(t)
	opened := time.Now()
	requests := make([]schemas.Request, schemas.MaxBatch)
	for n := 0; n < intents; n += len(requests) {
		for i := range requests {
			requests[i] = schemas.Request{Tool: "count", Key: strconv.Itoa(n + i), Args: fmt.Appendf(nil, `{"N":%d}`, n+i)}
		}
		Must(node.EnqueueBatch(t.Context(), requests))(t)
		Eventually(t, "the work to keep up", func() bool { return effects[max(n-3*len(requests), 0)].Load() > 0 })
	}
	w.settled()
	for n := range effects {
		Equal(t, "effects", effects[n].Load(), 1)
	}

	age := time.Since(opened).Seconds()
	gauge := regexp.MustCompile(`(?m)^semel_oldest_transaction_age_seconds (\S+)`).FindStringSubmatch(w.Get("/metrics").Raw)
	if gauge == nil || Must(strconv.ParseFloat(gauge[1], 64))(t) < age {
		t.Fatalf("the transaction is %.1f s old, and the metrics say %v", age, gauge)
	}
}
