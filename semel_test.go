package semel_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/dispatcher/tool"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestMain(m *testing.M) { Main(m) }

type program struct {
	*semel.Node
	t    *testing.T
	pool *pgxpool.Pool
}

func start(t *testing.T, tools ...semel.Tool) *program {
	t.Helper()
	p := &program{t: t, pool: Pool(t, Migrated(t))}
	p.Node = Must(semel.Start(t.Context(), semel.Config{Pool: p.pool, NATS: NATS(t).Connect(), Tools: tools, Logger: Log(t)}))(t)
	t.Cleanup(func() { p.Stop(t.Context()) })
	return p
}

func (p *program) await(id string, want schemas.State) (in schemas.Intent) {
	p.t.Helper()
	Eventually(p.t, "the intent to be "+string(want), func() bool {
		in = Must(p.Get(p.t.Context(), id))(p.t)
		return in.State == want
	})
	return in
}

func TestWhatAFunctionReturnsDecidesTheOutcome(t *testing.T) {
	type args struct {
		Do     string `json:"do"`
		Amount any    `json:"amount"`
	}
	var (
		mu    sync.Mutex
		calls = map[string]int{}
	)
	p := start(t, semel.Tool{Name: "t", Run: tool.Func(func(_ context.Context, _ tool.Call, a args) (args, error) {
		mu.Lock()
		defer mu.Unlock()
		switch calls[a.Do]++; {
		case a.Do == "refuse":
			return a, fmt.Errorf("charge: %w", tool.Refuse(errors.New("declined\x00\xff")))
		case a.Do == "defer" && calls[a.Do] < 5:
			return a, tool.Defer(errors.New("busy"), time.Millisecond)
		case a.Do == "err":
			return a, errors.New("timeout")
		case a.Do == "panic":
			panic("oops")
		}
		return a, nil
	})})
	run := func(args string, want schemas.State) schemas.Intent {
		return p.await(Must(p.Enqueue(t.Context(), schemas.Request{Tool: "t", Key: args, Args: []byte(args)}))(t).ID, want)
	}
	Equal(t, "result", string(run(`{"do":"ok","amount":9007199254740993}`, schemas.Committed).Result), `{"do":"ok","amount":9007199254740993}`)
	Contains(t, run(`{"do":"refuse"}`, schemas.Failed).Error.Message, "charge: declined")
	Equal(t, "attempts", run(`{"do":"defer"}`, schemas.Committed).Attempts, 1)
	Equal(t, "cause", run(`{"do":1}`, schemas.Failed).Error.Code, schemas.FailureInvalidArgs)
	Contains(t, run(`{"Do":"ok"}`, schemas.Failed).Error.Message, `"Do"`)
	Contains(t, run(`{"do":"panic"}`, schemas.Unknown).Error.Message, "oops")
	unknown := run(`{"do":"err"}`, schemas.Unknown)
	Must(p.Resolve(t.Context(), unknown.ID, schemas.ResolveCommitted, semel.Order{Subject: "me", Reason: "checked"}))(t)
	mu.Lock()
	defer mu.Unlock()
	Equal(t, "calls", fmt.Sprint(calls), "map[defer:5 err:1 ok:1 panic:1 refuse:1]")
}

func TestAProbeFunctionSettlesEveryUnknown(t *testing.T) {
	var (
		paid  sync.Map
		calls atomic.Int32
	)
	p := start(t, semel.Tool{
		Name: "t",
		Run: tool.Func(func(_ context.Context, call tool.Call, _ struct{}) (string, error) {
			calls.Add(1)
			paid.Store(call.ProviderKey, true)
			return "", errors.New("the reply was lost")
		}),
		Probe: tool.Probe(func(_ context.Context, call tool.Call, _ struct{}) (string, error) {
			if _, ok := paid.Load(call.ProviderKey); !ok {
				return "", tool.ErrAbsent
			}
			return call.Key, nil
		}),
	})
	requests := make([]schemas.Request, 500)
	for i := range requests {
		requests[i] = schemas.Request{Tool: "t", Key: fmt.Sprint(i)}
	}
	for i, outcome := range Must(p.EnqueueBatch(t.Context(), requests))(t) {
		Equal(t, "result", string(Must(p.Wait(Bounded(t), outcome.Intent.ID))(t).Result), fmt.Sprintf(`"%d"`, i))
	}
	Equal(t, "calls", calls.Load(), 500)
}

func TestProgramsRunOnlyTheirOwnFunctionsAndStopWithoutLeaks(t *testing.T) {
	databaseURL, broker := Database(t), NATS(t)
	// Semel's own transactions must not depend on these.
	pool := Pool(t, databaseURL+"&default_transaction_isolation=serializable&default_query_exec_mode=simple_protocol")
	conns := []*nats.Conn{broker.Connect(), broker.Connect()}
	var nodes []*semel.Node
	for i, name := range []string{"a", "b"} {
		nodes = append(nodes, Must(semel.Start(t.Context(), semel.Config{Pool: pool, NATS: conns[i], Logger: Log(t), Tools: []semel.Tool{{
			Name: name, Spec: schemas.Tool{Lock: "shared"},
			Run: tool.Func(func(context.Context, tool.Call, struct{}) (string, error) { return name, nil }),
		}}}))(t))
	}
	for i, name := range []string{"b", "a"} {
		in := Must(nodes[i].Enqueue(t.Context(), schemas.Request{Tool: name, Key: name}))(t)
		Equal(t, "result", string(Must(nodes[i].Wait(Bounded(t), in.ID))(t).Result), `"`+name+`"`)
	}
	for i, node := range nodes {
		node.Stop(t.Context())
		conns[i].Close()
	}
	pool.Close()
	broker.Stop()
	goleak.VerifyNone(t, goleak.IgnoreAnyFunction("github.com/semel-dev/semel/internal/embedded.(*Postgres).supervise"),
		goleak.IgnoreAnyFunction("os/exec.(*Cmd).Wait"))
}

func TestSeveralProcessesMigrateAtOnceAndACurrentDatabaseIsOnlyRead(t *testing.T) {
	databaseURL := Database(t)
	var group errgroup.Group
	for range 6 {
		pool := Pool(t, databaseURL)
		group.Go(func() error { return semel.Migrate(t.Context(), pool) })
	}
	Equal(t, "error", group.Wait(), nil)
	pool := Pool(t, databaseURL)
	Equal(t, "installations", Value[int](t, pool, `select count(*) from semel.installation`), 1)
	Equal(t, "relations outside the semel schema", Value[int](t, pool, `select count(*) from pg_class where relnamespace = 'public'::regnamespace`), 0)

	err := pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		Must(tx.Exec(t.Context(), `lock semel.intents, semel.outbox, semel.transitions`))(t)
		return semel.Migrate(t.Context(), Pool(t, databaseURL+"&default_transaction_read_only=on&lock_timeout=1000"))
	})
	Equal(t, "error", err, nil)

	Must(pool.Exec(t.Context(), `insert into semel.migrations (version_id, is_applied) values (999, true)`))(t)
	Contains(t, fmt.Sprint(semel.Migrate(t.Context(), pool)), "run a newer Semel")
}
