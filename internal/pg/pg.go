// Package pg runs Semel's own transactions, each in one round trip.
package pg

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// No transaction holds a stage for longer than this. NewPool finds a dead connection much sooner.
const timeout = 20 * time.Second

// The queue tables swing between empty and huge, so a plan made from statistics is
// often a scan of the whole table. Settings are local because the pool may be the
// user's own, or sit behind PgBouncer. An attempt that Postgres forgets would run
// twice, hence synchronous_commit.
const prepare = `select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true),
	case when current_setting('synchronous_commit') = 'off' then set_config('synchronous_commit', 'on', true) end`

// Begin returns a batch that opens a transaction; Commit sends it. Each statement
// sees what committed before it began, whatever the database's default isolation.
func Begin() *pgx.Batch {
	b := &pgx.Batch{}
	b.Queue("begin isolation level read committed")
	b.Queue(prepare)
	return b
}

// Commit sends b and commits it. Rows that its callbacks saw count only if it returns nil.
func Commit(ctx context.Context, pool *pgxpool.Pool, b *pgx.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	b.Queue("commit")
	return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		err := conn.SendBatch(ctx, b).Close()
		if readOnly(err) {
			_ = conn.Conn().Close(ctx) // after a failover, only a new connection finds the new primary
		} else if Rejected(err) {
			_, _ = conn.Exec(ctx, "rollback") // if this fails, the pool drops the connection
		}
		return err
	})
}

// Query runs one statement in such a transaction and scans its rows.
func Query[T any](ctx context.Context, pool *pgxpool.Pool, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	var out []T
	b := Begin()
	Collect(b, &out, scan, sql, args...)
	if err := Commit(ctx, pool, b); err != nil {
		return nil, err
	}
	return out, nil
}

// Exec runs one statement in such a transaction.
func Exec(ctx context.Context, pool *pgxpool.Pool, sql string, args ...any) error {
	b := Begin()
	b.Queue(sql, args...)
	return Commit(ctx, pool, b)
}

// Collect queues a statement whose rows are appended to out.
func Collect[T any](b *pgx.Batch, out *[]T, scan pgx.RowToFunc[T], sql string, args ...any) {
	b.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		*out, err = pgx.AppendRows(*out, rows, scan)
		return err
	})
}

// Rejected reports whether Postgres refused a statement, which proves that its
// transaction did not commit. Any other error leaves that open.
func Rejected(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.SeverityUnlocalized == "ERROR"
}

func readOnly(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == "25006"
}

// Contended reports whether a statement lost to another transaction's lock.
func Contended(err error) bool {
	const lockNotAvailable, deadlockDetected = "55P03", "40P01"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (refusal.Code == lockNotAvailable || refusal.Code == deadlockDetected)
}

// Collided reports whether a statement met a row with the same unique key.
func Collided(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == "23505"
}

// BadData reports whether Postgres rejected a value, rather than the moment.
func BadData(err error) bool {
	const dataException, integrityViolation, limitExceeded = "22", "23", "54"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{dataException, integrityViolation, limitExceeded}, refusal.Code[:2])
}
