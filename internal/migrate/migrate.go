// Package migrate brings the semel schema up to date.
package migrate

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

const (
	table        = "semel.migrations"
	advisoryLock = 0x73656d656c // "semel"
)

// Up applies the migrations that the database lacks. Any number of processes may
// call it at once. On a current database it only reads.
func Up(ctx context.Context, pool *pgxpool.Pool) error {
	if err := pg.CheckPooler(ctx, pool); err != nil {
		return err
	}
	files, err := fs.Sub(schemas.Migrations, "migrations")
	if err != nil {
		return err
	}
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, db, files,
		goose.WithTableName(table), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return fmt.Errorf("read migrations: %w", err)
	}
	sources := provider.ListSources()
	latest := sources[len(sources)-1].Version

	switch current, err := version(ctx, pool); {
	case err != nil:
		return err
	case current > latest:
		return fmt.Errorf("the semel schema is at version %d and this build knows %d: run a newer Semel", current, latest)
	case current == latest:
		return nil
	}

	// goose's own lock is per session, which PgBouncer cannot keep, and it starts too
	// late to cover the schema. The connection leaves the pool, so that waiters
	// cannot take the ones that the migration needs.
	pooled, err := pool.Acquire(ctx)
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	guard := pooled.Hijack()
	defer guard.Close(context.WithoutCancel(ctx))
	if _, err := guard.Exec(ctx, fmt.Sprintf("begin; select pg_advisory_xact_lock(%d)", advisoryLock)); err != nil {
		return fmt.Errorf("wait for another process's migration: %w", err)
	}
	// Even "if not exists" needs CREATE on the database, which a prepared schema spares.
	if _, err := pool.Exec(ctx, `do $$ begin
		if not exists (select from pg_namespace where nspname = 'semel') then create schema semel; end if; end $$`); err != nil {
		return fmt.Errorf("create the semel schema: %w", err)
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

func version(ctx context.Context, pool *pgxpool.Pool) (current int64, err error) {
	var (
		exists   bool
		server   int
		encoding string
	)
	err = pool.QueryRow(ctx, `select exists (select from pg_tables where schemaname || '.' || tablename = $1),
		current_setting('server_version_num')::int, current_setting('server_encoding')`, table).Scan(&exists, &server, &encoding)
	switch {
	case err != nil:
		return 0, fmt.Errorf("reach Postgres: %w", err)
	case server < 150000:
		return 0, fmt.Errorf("this server is Postgres %d; Semel needs 15 or later", server/10000)
	case encoding != "UTF8":
		return 0, fmt.Errorf("this database's encoding is %s; Semel needs one created with ENCODING 'UTF8'", encoding)
	case !exists:
		return 0, nil
	}
	if err := pool.QueryRow(ctx, "select coalesce(max(version_id), 0) from "+table).Scan(&current); err != nil {
		return 0, fmt.Errorf("read the schema's version: %w", err)
	}
	return current, nil
}
