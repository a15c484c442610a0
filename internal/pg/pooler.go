package pg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Pooling is what a pooler between a pool and Postgres does to its sessions.
type Pooling struct {
	// Shared says that each transaction may get another session, as in PgBouncer's transaction mode.
	Shared bool
	// Unprepared says that prepared statements are then lost, or met by other clients.
	Unprepared bool
}

// PoolingOf finds out by trying. On a direct connection that is one statement.
func PoolingOf(ctx context.Context, pool *pgxpool.Pool) (p Pooling, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pooled, err := pool.Acquire(ctx)
	if err != nil {
		return p, err
	}
	// A pooler makes up the process id that it greets a client with.
	if pid, err := backend(ctx, pooled.Conn()); err != nil || pid == pooled.Conn().PgConn().PID() {
		pooled.Release()
		return p, err
	}
	conn := pooled.Hijack() // the pool may have room for only one
	defer conn.Close(ctx)
	// First, since some poolers keep a client in its session once it has prepared anything.
	untracked, err := keepsName(ctx, conn)
	if err != nil {
		return p, err
	}
	first, err := backend(ctx, conn)
	for round := 0; round < 3 && err == nil && !p.Shared; round++ {
		err = pool.AcquireFunc(ctx, func(other *pgxpool.Conn) error {
			theirs, theirErr := backend(ctx, other.Conn())
			ours, ourErr := backend(ctx, conn)
			p.Shared = theirs == first || ours != first
			return errors.Join(theirErr, ourErr)
		})
	}
	p.Unprepared = p.Shared && untracked
	return p, err
}

func backend(ctx context.Context, conn *pgx.Conn) (pid uint32, err error) {
	err = conn.QueryRow(ctx, `select pg_backend_pid()`, pgx.QueryExecModeExec).Scan(&pid)
	return pid, err
}

// keepsName reports whether a statement reaches Postgres under its own name. A pooler that tracks them renames it.
func keepsName(ctx context.Context, conn *pgx.Conn) (kept bool, err error) {
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		name := "semel_" + rand.Text()
		if _, err := tx.Prepare(ctx, name, `select 1`); err != nil {
			return err
		}
		err := tx.QueryRow(ctx, `select exists (select from pg_prepared_statements where name = $1)`, pgx.QueryExecModeExec, name).Scan(&kept)
		return errors.Join(err, conn.Deallocate(ctx, name))
	})
	return kept, err
}

var errUnprepared = errors.New("this pool prepares statements, and the pooler in front of Postgres does not keep them: " +
	"add default_query_exec_mode=cache_describe to the database's URL, or run PgBouncer 1.21 or later with max_prepared_statements above 0")

// CheckPooler refuses a pool whose statements would fail at random.
func CheckPooler(ctx context.Context, pool *pgxpool.Pool) error {
	mode := pool.Config().ConnConfig.DefaultQueryExecMode
	if mode != pgx.QueryExecModeCacheStatement && mode != pgx.QueryExecModeDescribeExec {
		return nil
	}
	switch p, err := PoolingOf(ctx, pool); {
	case err != nil:
		return fmt.Errorf("reach Postgres: %w", err)
	case p.Unprepared:
		return errUnprepared
	}
	return nil
}

// FitPooler changes config so that it prepares no statements, if they would be lost. Any
// failure is left for whoever connects next to report.
func FitPooler(ctx context.Context, config *pgxpool.Config) {
	trial, err := pgxpool.NewWithConfig(ctx, config.Copy())
	if err != nil {
		return
	}
	defer trial.Close()
	if errors.Is(CheckPooler(ctx, trial), errUnprepared) {
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
}
