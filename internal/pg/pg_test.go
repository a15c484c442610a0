package pg_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/pg"
	. "github.com/semel-dev/semel/internal/testenv"
)

func TestMain(m *testing.M) { Main(m) }

func watched(t *testing.T, databaseURL string) *pgxpool.Pool {
	pool := Must(pg.NewPool(t.Context(), Must(pgxpool.ParseConfig(databaseURL+"&pool_max_conns=4&application_name="+pg.Application))(t), Log(t)))(t)
	t.Cleanup(pool.Close)
	return pool
}

func TestSilentConnectionsAreAllDroppedWithoutWaitingForATimeout(t *testing.T) {
	t.Parallel()
	proxy := NewProxy(t, Database(t))
	pool := watched(t, proxy.URL)
	var conns []*pgxpool.Conn
	for range 4 {
		conns = append(conns, Must(pool.Acquire(t.Context()))(t))
	}
	for _, conn := range conns[1:] {
		conn.Release()
	}
	proxy.Silence()
	_, err := conns[0].Exec(Bounded(t), "select 1")
	conns[0].Release()
	Equal(t, "it failed, and not for want of time", err != nil && !errors.Is(err, context.DeadlineExceeded), true)
	Equal(t, "the next transaction", pg.Exec(t.Context(), pool, "select 1"), nil)
}

func TestASlowStatementKeepsItsConnection(t *testing.T) {
	t.Parallel()
	Equal(t, "error", pg.Exec(t.Context(), watched(t, Database(t)), "select pg_sleep(4)"), nil)
}

// halfway takes a lock in a transaction whose last messages never come.
func halfway(t *testing.T, databaseURL, lock string) {
	conn := Must(pgx.Connect(t.Context(), databaseURL))(t).PgConn()
	t.Cleanup(func() { _ = conn.Conn().Close() })
	for _, message := range []pgproto3.FrontendMessage{&pgproto3.Parse{Query: lock}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Flush{}} {
		conn.Frontend().Send(message)
	}
	Equal(t, "send", conn.Frontend().Flush(), nil)
	for done := false; !done; {
		_, done = Must(conn.ReceiveMessage(t.Context()))(t).(*pgproto3.CommandComplete)
	}
}

func TestOnlySemelsOwnStalledTransactionsAreEnded(t *testing.T) {
	t.Parallel()
	databaseURL := Database(t)
	own, pool := databaseURL+"&application_name="+pg.Application, watched(t, databaseURL)
	halfway(t, databaseURL+"&application_name=billing", "select pg_advisory_xact_lock(1)")
	migration := Must(pgx.Connect(t.Context(), own))(t)
	defer migration.Close(t.Context())
	Must(migration.Exec(t.Context(), "begin; select pg_advisory_xact_lock(2)"))(t)
	halfway(t, own, "select pg_advisory_xact_lock(3)")

	for lock := 1; lock <= 2; lock++ {
		go func() { _ = pg.Exec(t.Context(), pool, "select pg_advisory_xact_lock($1)", lock) }()
	}
	Equal(t, "the wait behind a frozen Semel", pg.Exec(t.Context(), pool, "select pg_advisory_xact_lock(3)"), nil)
	Equal(t, "the other two still hold their locks", Value[int](t, pool, `select count(*) from pg_locks
		where locktype = 'advisory' and granted and database = (select oid from pg_database where datname = current_database())`), 2)
}

func TestAConnectionThatRefusesWritesIsReplaced(t *testing.T) {
	t.Parallel()
	pool := Pool(t, Database(t))
	Must(pool.Exec(t.Context(), "set default_transaction_read_only = on"))(t) // as on a primary that was demoted
	Equal(t, "the first write is refused", pg.Rejected(pg.Exec(t.Context(), pool, "create table t ()")), true)
	Equal(t, "the second", pg.Exec(t.Context(), pool, "create table t ()"), nil)
}
