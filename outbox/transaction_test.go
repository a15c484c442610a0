package outbox_test

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// callerTx is a transaction of any driver.
type callerTx struct {
	enqueue          func(schemas.Request) (schemas.Intent, error)
	commit, rollback func() error
}

func TestAnIntentExistsIfAndOnlyIfItsTransactionCommits(t *testing.T) {
	viaPgx := func(mode string) func(*ledger) callerTx {
		return func(l *ledger) callerTx {
			ctx := l.t.Context()
			tx := Must(Pool(l.t, l.url+"&default_query_exec_mode="+mode).Begin(ctx))(l.t)
			return callerTx{
				func(r schemas.Request) (schemas.Intent, error) { return l.EnqueueTx(ctx, tx, r) },
				func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) },
			}
		}
	}
	for name, begin := range map[string]func(*ledger) callerTx{
		"pgx": viaPgx("cache_statement"), "simple protocol": viaPgx("simple_protocol"), "unprepared": viaPgx("exec"),
		"database/sql": func(l *ledger) callerTx {
			db := Must(sql.Open("pgx", l.url))(l.t)
			l.t.Cleanup(func() { _ = db.Close() })
			tx := Must(db.BeginTx(l.t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable}))(l.t)
			return callerTx{func(r schemas.Request) (schemas.Intent, error) { return l.EnqueueSQLTx(l.t.Context(), tx, r) }, tx.Commit, tx.Rollback}
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLedger(t)
			const key, args = `it's {a} "key"\`, `{"note": "a \"b\", \\ {c}"}`
			tx := begin(l)
			Equal(t, "first", verdict(tx.enqueue(request(key, args))), "new")
			Equal(t, "rollback", tx.rollback(), nil)
			Equal(t, "intents", l.stored(), 0)

			tx = begin(l)
			Equal(t, "first", verdict(tx.enqueue(request(key, args))), "new")
			Equal(t, "again", verdict(tx.enqueue(request(key, args))), "duplicate")
			Equal(t, "changed", verdict(tx.enqueue(request(key, `{}`))), "key_conflict note")
			Equal(t, "invalid", verdict(tx.enqueue(request("x", `{"a":"\u0000"}`))), "invalid_args")
			Equal(t, "commit, after those refusals", tx.commit(), nil)
			Equal(t, "args", string(Must(l.GetByKey(t.Context(), "", key))(t).Args), args)
			Equal(t, "intents", l.stored(), 1)
		})
	}
}

func TestAKeyInAnOpenTransactionStallsOnlyItsOwnSubmissions(t *testing.T) {
	l := newLedger(t)
	tx := Must(l.pool.Begin(t.Context()))(t)
	Must(l.EnqueueTx(t.Context(), tx, request("held", `{}`)))(t)

	// More of them than the pool has connections.
	rivals := make(chan string, 40)
	for range cap(rivals) {
		go func() { rivals <- verdict(l.Enqueue(t.Context(), request("held", `{}`))) }()
	}
	Eventually(t, "a rival to wait", func() bool {
		return Value[bool](t, l.pool, `select count(*) > 0 from pg_stat_activity where datname = current_database() and wait_event = 'transactionid'`)
	})
	for i := range 20 {
		l.enqueue(request(fmt.Sprint(i), `{}`))
	}
	Equal(t, "rivals answered while the key was held", len(rivals), 0)

	Equal(t, "rollback", tx.Rollback(t.Context()), nil)
	counts := map[string]int{}
	for range cap(rivals) {
		counts[Receive(t, rivals)]++
	}
	Equal(t, "the rivals' outcomes", fmt.Sprint(counts), "map[duplicate:39 new:1]")
}

func TestConcurrentEnqueuesShareCommits(t *testing.T) {
	l := newLedger(t)
	var callers errgroup.Group
	for i := range 500 {
		callers.Go(func() error {
			_, err := l.Enqueue(t.Context(), request(fmt.Sprint(i), `{}`))
			return err
		})
	}
	Equal(t, "error", callers.Wait(), nil)
	Equal(t, "intents", l.stored(), 500)
	if commits := Value[int](t, l.pool, `select count(distinct xmin::text) from semel.intents`); commits > 250 {
		t.Fatalf("500 concurrent enqueues took %d commits", commits)
	}
}

func TestBatchesWithTheSameKeysInOppositeOrderDoNotDeadlock(t *testing.T) {
	l := newLedger(t)
	type enqueue func([]schemas.Request) ([]outbox.Outcome, error)
	inCallers := func(requests []schemas.Request) (outcomes []outbox.Outcome, err error) {
		err = pgx.BeginFunc(t.Context(), l.pool, func(tx pgx.Tx) error {
			outcomes, err = l.EnqueueBatchTx(t.Context(), tx, requests)
			return err
		})
		return outcomes, err
	}
	// A client of its own, like another process, shares no batch with the other side.
	inSemels := func(requests []schemas.Request) ([]outbox.Outcome, error) {
		return outbox.New(l.pool).EnqueueBatch(t.Context(), requests)
	}
	pairs := [][2]enqueue{{inCallers, inCallers}, {inCallers, inSemels}, {inSemels, inSemels}}
	for round := range 5 * len(pairs) {
		var (
			callers errgroup.Group
			fresh   atomic.Int32
		)
		for side, step := range []int{1, -1} {
			callers.Go(func() error {
				requests := make([]schemas.Request, 501)
				for i := range requests {
					requests[i] = request(fmt.Sprint(round, "/", (i-250)*step), `{}`)
				}
				outcomes, err := pairs[round%len(pairs)][side](requests)
				for _, outcome := range outcomes {
					if err = cmp.Or(err, outcome.Err); !outcome.Intent.Duplicate {
						fresh.Add(1)
					}
				}
				return err
			})
		}
		Equal(t, "error", callers.Wait(), nil)
		Equal(t, "answers that are no duplicate", fresh.Load(), 501)
	}
	Equal(t, "intents", l.stored(), 5*len(pairs)*501)
}

// viaSQL returns semel.enqueue's state and duplicate, or its SQLSTATE and message.
func viaSQL(t *testing.T, conn *pgx.Conn, arguments string) string {
	var (
		id, state string
		duplicate bool
	)
	err := conn.QueryRow(t.Context(), `select * from semel.enqueue(`+arguments+`)`).Scan(&id, &state, &duplicate)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code + " " + refusal.Message
	}
	Equal(t, "error", err, nil)
	return fmt.Sprint(state, " ", duplicate)
}

func (l *ledger) connect() *pgx.Conn {
	conn := Must(pgx.Connect(l.t.Context(), l.url))(l.t)
	l.t.Cleanup(func() { _ = conn.Close(l.t.Context()) })
	return conn
}

func TestEnqueueFromSQL(t *testing.T) {
	l := newLedger(t)
	conn := l.connect()
	nested := func(n int) string { return strings.Repeat(`{"a":`, n) + `1` + strings.Repeat(`}`, n) }
	for _, c := range [][2]string{
		{`tool => 'refund', key => 'k1', args => '{"invoice":"4471"}'`, "pending false"},
		{`'refund', 'k1', jsonb_build_object('invoice', '4471')`, "pending true"},
		{`'refund', 'k1', to_jsonb('{"invoice":"4471"}'::text)`, "pending true"},
		{`'refund', 'k1', '{"invoice":"4472"}'`, "23505 key_conflict: this key already names intent"},
		{`'refund', 'k1', '{"invoice":"4472"}', on_conflict => 'return'`, "conflict false"},
		{`'refund', 'k2'`, "pending false"},
		{`'refund', 'k2', '""'`, "pending true"},
		{`'refund', workflow => 'w', step => '1', run_at => now() + '1 day', metadata => '{"a":1}', lock => 'l'`, "pending false"},
		{`'refund', 'deep', '` + nested(64) + `'`, "pending false"},
		{`'refund', 'x', '` + nested(65) + `'`, "22023 invalid_args: args is nested deeper than the limit of 64"},
		{`'refund', 'x', '"{broken"'`, "22023 invalid_args"},
		{`'refund', 'x', '[1]'`, "22023 invalid_args: args must be a JSON object"},
		{`'refund', 'x', '{"a":[1e401]}'`, "22023 invalid_args: args holds a number past the limit"},
		{`'refund', 'x', jsonb_build_object('a', repeat('x', 2000000))`, "54000 too_large: args is 2000009 bytes"},
		{`'refund', repeat('x', 256)`, "22023 invalid_request: key is longer"},
		{`'refund', 'x', run_at => 'infinity'`, "22023 invalid_request: run_at"},
		{`'refund', 'x', tenant => ''`, "22023 invalid_request: tenant"},
		{`'refund', ' '`, "22023 missing_key"},
		{`'refnud', 'x'`, `22023 unknown_tool: there is no tool named "refnud"`},
		{`null, 'x'`, "22023 unknown_tool"},
	} {
		if got := viaSQL(t, conn, c[0]); !strings.HasPrefix(got, c[1]) {
			t.Errorf("%.80s: got %q, want %q", c[0], got, c[1])
		}
	}
	Equal(t, "intents", l.stored(), 4)
	Equal(t, "conflicts recorded", Value[int](t, l.pool, `select count(*) from semel.resubmissions where conflict`), 1)
	Equal(t, "conflicts counted despite a rollback", Value[int](t, l.pool, `select pg_sequence_last_value('semel.conflicts_raised')`), 1)
	Equal(t, "the same key from Go", verdict(l.Enqueue(t.Context(), schemas.Request{Tool: "refund", Workflow: "w", Step: "1"})), "duplicate")
}

func TestARoleThatMayOnlyEnqueueKeepsToItsTenants(t *testing.T) {
	l := newLedger(t)
	conn := l.connect()
	Must(conn.Exec(t.Context(), `
		do $$ begin create role billing; exception when duplicate_object then null; end $$; -- roles outlive a test database
		grant usage on schema semel to billing;
		grant execute on function semel.enqueue to billing;
		set role billing`))(t)
	Equal(t, "no tenant", viaSQL(t, conn, `'refund', 'k'`), "pending false")
	Contains(t, viaSQL(t, conn, `'refund', 'k', tenant => 'acme'`), "42501 forbidden")

	Must(l.pool.Exec(t.Context(), `insert into semel.role_tenants values ('billing', 'acme')`))(t)
	Equal(t, "its only tenant", viaSQL(t, conn, `'refund', 'k'`), "pending false")
	Equal(t, "subject", Must(l.GetByKey(t.Context(), "acme", "k"))(t).Subject, "billing")
	Contains(t, viaSQL(t, conn, `'refund', 'k', tenant => 'default'`), "42501 forbidden")
	for _, statement := range []string{`select from semel.ledger`, `select from semel.tokens`, `select semel.find_key('default', 'k')`} {
		_, err := conn.Exec(t.Context(), statement)
		Contains(t, fmt.Sprint(err), "permission denied")
	}
}
