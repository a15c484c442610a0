package pg

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/loop"
)

// Application is the application_name of Semel's own connections.
const Application = "semel"

const (
	// Silence is how long a connection may wait before Postgres is asked about it. Whoever
	// waits on purpose, as for a notification, must begin again sooner than this.
	Silence = time.Second
	// An answer that Postgres has sent gets this long to arrive.
	transit        = 500 * time.Millisecond
	inquiryTimeout = 3 * time.Second
)

// watch finds dead connections. No timeout can tell one from a slow statement, but Postgres
// can: if it is not at work for a connection that is waiting for it, no answer will come.
type watch struct {
	pool   *pgxpool.Pool
	direct *pgx.ConnConfig
	log    *slog.Logger

	mu       sync.Mutex
	backends map[*socket]uint32
	// stop ends the watching, which lasts while there are connections.
	stop context.CancelFunc
}

// NewPool returns a pool that drops connections which have died without a word, as they do in a
// failover, and ends the transactions of frozen Semel processes that hold it up. It takes over
// config's AfterConnect.
func NewPool(ctx context.Context, config *pgxpool.Config, log *slog.Logger) (_ *pgxpool.Pool, err error) {
	w := &watch{direct: config.ConnConfig.Copy(), log: log, backends: map[*socket]uint32{}}
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := w.direct.DialFunc(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: conn, watch: w}, nil
	}
	config.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
		if s, ok := socketOf(conn.PgConn().Conn()); ok {
			w.add(s, conn.PgConn().PID())
		}
		return nil
	}
	w.mu.Lock() // a pool with a minimum size connects at once
	defer w.mu.Unlock()
	w.pool, err = pgxpool.NewWithConfig(ctx, config)
	return w.pool, err
}

func (w *watch) add(s *socket, pid uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.backends[s] = pid; len(w.backends) == 1 {
		var ctx context.Context
		ctx, w.stop = context.WithCancel(context.Background())
		go w.run(ctx)
	}
}

func (w *watch) forget(s *socket) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.backends, s); len(w.backends) == 0 && w.stop != nil {
		w.stop()
	}
}

func (w *watch) those(that func(*socket, uint32) bool) map[*socket]uint32 {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := maps.Clone(w.backends)
	maps.DeleteFunc(found, func(s *socket, pid uint32) bool { return !that(s, pid) })
	return found
}

func (w *watch) run(ctx context.Context) {
	for loop.Sleep(ctx, Silence/4) {
		since := time.Now().Add(-Silence)
		suspects := w.those(func(s *socket, _ uint32) bool { return s.silentSince(since) })
		// If Postgres cannot be asked, a new connection would do no better than these.
		if len(suspects) > 0 && w.inquire(ctx, suspects, since) {
			return
		}
	}
}

const (
	workingSQL = `select pg_backend_pid(), array(select pid from pg_stat_activity where pid = any ($1) and wait_event_type is distinct from 'Client')`

	// Semel sends each transaction whole, so one that is active and waits for its client has lost that client
	// halfway, and no timeout of Postgres's covers it. Reading a large answer may take as long as Commit allows.
	endStalledSQL = `
select pg_terminate_backend(pid) from pg_stat_activity
where application_name = $1 and usename = session_user and datname = current_database() and state = 'active' and wait_event_type = 'Client'
	and (pid = any ($2) or now() - query_start > case when wait_event = 'ClientRead' then interval '2 seconds' else $3::interval end
		and pid in (select unnest(pg_blocking_pids(pid)) from pg_stat_activity where wait_event_type = 'Lock'))`
)

// inquire closes the suspects that are dead. It gives up for good behind a pooler, whose process ids mean nothing to Postgres.
func (w *watch) inquire(ctx context.Context, suspects map[*socket]uint32, since time.Time) (pooled bool) {
	ctx, cancel := context.WithTimeout(ctx, inquiryTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, w.direct)
	if err != nil {
		return false
	}
	defer conn.Close(ctx)
	var (
		self    uint32
		working []uint32
	)
	if conn.QueryRow(ctx, workingSQL, pgx.QueryExecModeExec, slices.Collect(maps.Values(suspects))).Scan(&self, &working) != nil {
		return false
	} else if self != conn.PgConn().PID() {
		return true
	}
	loop.Sleep(ctx, transit)
	maps.DeleteFunc(suspects, func(s *socket, pid uint32) bool {
		return ctx.Err() != nil || slices.Contains(working, pid) || !s.silentSince(since)
	})
	if ended, err := conn.Exec(ctx, endStalledSQL, pgx.QueryExecModeExec, Application, slices.Collect(maps.Values(suspects)), timeout); err == nil && ended.RowsAffected() > 0 {
		w.log.Warn("ended transactions whose process had stopped halfway", "transactions", ended.RowsAffected())
	}
	if len(suspects) > 0 {
		// Connections die together, and finding each one out in turn would take as long again.
		w.pool.Reset()
		suspects = w.those(func(s *socket, pid uint32) bool { return s.unansweredSince(since) && !slices.Contains(working, pid) })
		w.log.Warn("dropping connections to Postgres that have died", "connections", len(suspects))
	}
	for s := range suspects {
		_ = s.Close()
	}
	return false
}
