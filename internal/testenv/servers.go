// Package testenv gives tests real servers, and a provider that counts effects.
package testenv

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/embedded"
	"github.com/semel-dev/semel/internal/migrate"
)

// Patience bounds every wait. It is long because it only matters when a test fails.
const Patience = 45 * time.Second

var quick = []string{"max_connections=500", "fsync=off", "full_page_writes=off"}

var (
	postgresURL string
	program     func(name string) string
	databases   atomic.Int32
	migrating   sync.Once
	template    string
)

// Main runs a package's tests beside a Postgres of their own. It never crashes, so it need not wait for the disk.
func Main(m *testing.M) {
	serveMCPIfAsked()
	// These tests mostly wait, so more of them run at once than there are cores. -parallel overrides it.
	_ = flag.Set("test.parallel", "6")
	if err := withPostgres(m); err != nil {
		fmt.Fprintln(os.Stderr, "these tests need Postgres:", err)
		os.Exit(1)
	}
}

func withPostgres(m *testing.M) error {
	path, err := os.MkdirTemp("", "semel-test-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(path)
	dir, err := embedded.OpenDir(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	postgres, err := dir.StartPostgres(context.Background(), embedded.DefaultBinaries(), slog.Default(), quick...)
	if err != nil {
		return err
	}
	defer postgres.Stop()
	postgresURL, program = postgres.URL, postgres.Program
	m.Run()
	return nil
}

// Database returns the URL of a new, empty database.
func Database(t testing.TB) string { return copyOf(t, "template1") }

// Migrated is a quicker Database for a test that would migrate it first. All of them share one installation's id.
func Migrated(t testing.TB) string {
	migrating.Do(func() {
		pool := Must(pgxpool.New(t.Context(), Database(t)))(t)
		defer pool.Close()
		Equal(t, "migrate", migrate.Up(t.Context(), pool), nil)
		template = pool.Config().ConnConfig.Database
	})
	return copyOf(t, template)
}

func copyOf(t testing.TB, template string) string {
	t.Helper()
	name := fmt.Sprint("test", databases.Add(1))
	admin := Must(pgx.Connect(t.Context(), postgresURL))(t)
	defer admin.Close(t.Context())
	Must(admin.Exec(t.Context(), "create database "+name+" strategy file_copy template "+template))(t)
	return InMode(EditURL(postgresURL, func(u *url.URL) { u.Path = name }), os.Getenv("SEMEL_TEST_QUERY_MODE"))
}

// InMode returns a database's URL with pgx's default_query_exec_mode set, or without it if mode is empty.
func InMode(databaseURL, mode string) string {
	return EditURL(databaseURL, func(u *url.URL) {
		query := u.Query()
		if query.Set("default_query_exec_mode", mode); mode == "" {
			query.Del("default_query_exec_mode")
		}
		u.RawQuery = query.Encode()
	})
}

// EditURL returns a changed copy of a well-formed URL.
func EditURL(original string, edit func(*url.URL)) string {
	u, _ := url.Parse(original)
	edit(u)
	return u.String()
}

// Pool connects to a database until the test ends.
func Pool(t testing.TB, databaseURL string) *pgxpool.Pool {
	t.Helper()
	pool := Must(pgxpool.New(t.Context(), databaseURL+"&pool_max_conns=16"))(t)
	t.Cleanup(pool.Close)
	return pool
}

// Broker is a NATS server that a test may stop and start.
type Broker struct {
	URL string
	// Dir holds its data, under "nats".
	Dir    string
	t      testing.TB
	server *embedded.NATS
}

// NATS starts a broker that runs until the test ends.
func NATS(t testing.TB) *Broker {
	t.Helper()
	b := &Broker{t: t, Dir: t.TempDir()}
	b.Start()
	t.Cleanup(b.Stop)
	return b
}

// Start brings the broker back, on the same port.
func (b *Broker) Start() {
	b.server = Must((&embedded.Dir{Path: b.Dir}).StartNATS(Log(b.t)))(b.t)
	b.URL = b.server.URL
}

// Stop shuts the broker down.
func (b *Broker) Stop() { b.server.Stop() }

// Connect returns a connection that lasts until the test ends.
func (b *Broker) Connect() *nats.Conn {
	conn := Must(nats.Connect(b.URL, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond)))(b.t)
	b.t.Cleanup(conn.Close)
	return conn
}

// JetStream returns a client on a new connection.
func (b *Broker) JetStream() jetstream.JetStream { return Must(jetstream.New(b.Connect()))(b.t) }

// Log writes to the test's output.
func Log(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// Must fails the test on an error: Must(f())(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Eventually waits for a condition that has no event to wait on.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	deadline := time.After(Patience)
	for poll := time.Tick(10 * time.Millisecond); !holds(); {
		select {
		case <-poll:
		case <-deadline:
			t.Fatal("gave up waiting for " + what)
		}
	}
}

// Receive waits for a value.
func Receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		t.Fatal("gave up waiting for a signal")
	}
	return value
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Contains fails the test unless text holds every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%.2000s", part, text)
		}
	}
}

// Value returns the one value that a query selects.
func Value[T any](t testing.TB, pool *pgxpool.Pool, query string, args ...any) (value T) {
	t.Helper()
	if err := pool.QueryRow(t.Context(), query, args...).Scan(&value); err != nil {
		t.Fatal(err)
	}
	return value
}

// Servers is for examples, which have no *testing.T and so panic on failure.
func Servers() (pool *pgxpool.Pool, conn *nats.Conn, done func()) {
	dir := must(os.MkdirTemp("", "semel-example-"))
	broker := must((&embedded.Dir{Path: dir}).StartNATS(slog.Default()))
	pool, conn = must(pgxpool.New(context.Background(), postgresURL)), must(nats.Connect(broker.URL))
	return pool, conn, func() {
		conn.Close()
		pool.Close()
		broker.Stop()
		_ = os.RemoveAll(dir)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Bounded returns a context that ends with the test's patience.
func Bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}
