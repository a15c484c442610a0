package app_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestMain(m *testing.M) { Main(m) }

// Most tests use these tools, with waits cut short.
const standardTools = `
tools:
  unsafe:
    http: &refund {url: "${PROVIDER}/refunds"}
    retry: &quick {backoff: 10ms}
  keyed: {effect: keyed, http: *refund, retry: *quick}
  idempotent: {effect: idempotent, http: *refund, retry: *quick}
  read: {effect: read, http: *refund, retry: *quick}
  probed:
    http: *refund
    retry: *quick
    timeout: 1s
    probe: {after: 100ms, http: {url: "${PROVIDER}/lookup/{provider_key}"}}
`

// world is a database, a broker and a provider. Its client talks to the server started last.
type world struct {
	Client
	t           *testing.T
	tools, key  string
	variables   map[string]string
	databaseURL string
	pool        *pgxpool.Pool
	broker      *Broker
	provider    *Provider
}

func newWorld(t *testing.T, tools string, handle Handler) *world {
	t.Helper()
	t.Parallel()
	w := &world{t: t, tools: tools, key: "a key that every process shares", databaseURL: Migrated(t), broker: NATS(t), provider: NewProvider(t, handle)}
	w.pool, w.variables = Pool(t, w.databaseURL), map[string]string{"PROVIDER": w.provider.URL}
	return w
}

// serving is a world with one server in every role.
func serving(t *testing.T, tools string, handle Handler) *world {
	t.Helper()
	w := newWorld(t, tools, handle)
	w.start(app.Roles...)
	return w
}

func (w *world) options(roles ...string) app.Options {
	w.t.Helper()
	variables := maps.Clone(w.variables)
	env := func(name string) (string, bool) { return variables[name], variables[name] != "" }
	return app.Options{
		Config: Must(config.Parse("semel.yaml", []byte(w.tools), env))(w.t), Env: env, Roles: roles, Listen: "127.0.0.1:0",
		DatabaseURL: w.databaseURL, NATSURL: w.broker.URL, DataDir: w.t.TempDir(), AdminToken: "admin", Key: w.key, Log: Log(w.t),
	}
}

// start runs a server until the test ends, or until the returned function has drained it.
func (w *world) start(roles ...string) (stop func(context.Context)) {
	w.t.Helper()
	server := Must(app.Start(w.t.Context(), w.options(roles...)))(w.t)
	if server.AdminToken != "" {
		w.Client = Client{T: w.t, URL: server.URL, Token: server.AdminToken}
	}
	var once sync.Once
	stop = func(ctx context.Context) { once.Do(func() { server.Stop(ctx) }) }
	w.t.Cleanup(func() { stop(w.t.Context()) })
	return stop
}

func (w *world) exec(query string) {
	w.t.Helper()
	Must(w.pool.Exec(w.t.Context(), query))(w.t)
}

func (w *world) count(query string, args ...any) int {
	w.t.Helper()
	return Value[int](w.t, w.pool, "select count(*) from "+query, args...)
}

// settled waits until nothing is left that could still cause a call.
func (w *world) settled() {
	w.t.Helper()
	Eventually(w.t, "an empty outbox", func() bool { return w.count("semel.outbox") == 0 })
}

func (w *world) wantCalls(n int) {
	w.t.Helper()
	Equal(w.t, "requests at the provider", w.provider.Count(), n)
}

type result struct {
	schemas.ResultEvent
	subject, messageID string
}

// results waits until the stream holds n messages, and returns all that it holds.
func (w *world) results(n int) []result {
	w.t.Helper()
	js := w.broker.JetStream()
	var stream jetstream.Stream
	Eventually(w.t, "results", func() bool {
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
		defer cancel()
		var err error
		stream, err = js.Stream(ctx, "SEMEL_RESULTS")
		return err == nil && int(stream.CachedInfo().State.Msgs) >= n
	})
	var results []result
	for state := stream.CachedInfo().State; state.FirstSeq <= state.LastSeq; state.FirstSeq++ {
		message := Must(stream.GetMsg(w.t.Context(), state.FirstSeq))(w.t)
		r := result{subject: message.Subject, messageID: message.Header.Get(jetstream.MsgIDHeader)}
		if err := json.Unmarshal(message.Data, &r.ResultEvent); err != nil {
			w.t.Fatal(err)
		}
		results = append(results, r)
	}
	return results
}

// token returns a client with a new token, whose grant has the given members besides its subject.
func (w *world) token(subject, grant string) (Client, string) {
	w.t.Helper()
	created := w.Post("/v1/tokens", fmt.Sprintf(`{"subject":%q%s}`, subject, strings.TrimSuffix(","+grant, ",")))
	Equal(w.t, created.Raw, created.HTTP, 200)
	return Client{T: w.t, URL: w.URL, Token: created.Secret}, created.ID
}

func (w *world) do(method, path, body string) {
	w.t.Helper()
	answer := Must(w.Try(method, path, body))(w.t)
	Equal(w.t, answer.Raw, answer.HTTP, 200)
}

// enqueue submits through SQL, where no door checks anything first.
func (w *world) enqueue(tool, key, args string) string {
	w.t.Helper()
	return Value[string](w.t, w.pool, `select id from semel.enqueue($1, $2, $3::text::jsonb)`, tool, key, args)
}

// many submits n intents with the keys prefix0, prefix1 and so on. more holds further members of each.
func (w *world) many(n int, tool, prefix string, more ...string) {
	w.t.Helper()
	var requests []string
	for i := range n {
		requests = append(requests, "{"+strings.Join(append([]string{fmt.Sprintf(`"tool":%q,"key":"%s%d"`, tool, prefix, i)}, more...), ",")+"}")
	}
	w.do("POST", "/v1/intents/batch", `{"intents":[`+strings.Join(requests, ",")+`]}`)
}

func (w *world) inState(state schemas.State) int {
	return w.count("semel.ledger where state::text = $1", string(state))
}

// event returns the last event of a type on an intent's timeline.
func (w *world) event(id string, kind schemas.EventType) schemas.Event {
	w.t.Helper()
	for _, event := range slices.Backward(w.Get("/v1/intents/" + id + "/timeline").Events) {
		if event.Type == kind {
			return event
		}
	}
	w.t.Fatalf("no %s in: %s", kind, w.Story(id))
	return schemas.Event{}
}

// stored counts the rows, in all of Semel's tables, that hold text.
func (w *world) stored(text string) (rows int) {
	w.t.Helper()
	for _, table := range Value[[]string](w.t, w.pool, `select array_agg(tablename::text) from pg_tables where schemaname = 'semel'`) {
		rows += w.count("semel."+table+" t where strpos(t::text, $1) > 0 or strpos(t::text, encode($1::bytea, 'hex')) > 0", text)
	}
	return rows
}
