package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/embedded"
)

const connections = 16

// servers is the one Postgres that every system uses, with fsync on.
type servers struct {
	path     string
	dir      *embedded.Dir
	postgres *embedded.Postgres
	admin    *pgx.Conn
}

func startServers(ctx context.Context) (s *servers, err error) {
	s = &servers{}
	if s.path, err = os.MkdirTemp("", "semel-bench-"); err != nil {
		return nil, err
	}
	if s.dir, err = embedded.OpenDir(s.path); err != nil {
		return nil, err
	}
	settings := []string{"shared_buffers=1GB"}
	if *queries {
		settings = append(settings, "shared_preload_libraries=pg_stat_statements", "pg_stat_statements.track=all")
	}
	if s.postgres, err = s.dir.StartPostgres(ctx, embedded.DefaultBinaries(), slog.Default(), settings...); err != nil {
		return nil, err
	}
	s.admin, err = pgx.Connect(ctx, s.postgres.URL)
	return s, err
}

func (s *servers) stop() {
	_ = s.admin.Close(context.Background())
	s.postgres.Stop()
	_ = s.dir.Close()
	_ = os.RemoveAll(s.path)
}

// create makes a new database.
func (s *servers) create(ctx context.Context, name string) (url string, err error) {
	for _, statement := range []string{"drop database if exists " + name + " with (force)", "create database " + name, "checkpoint"} {
		if _, err := s.admin.Exec(ctx, statement); err != nil {
			return "", err
		}
	}
	return strings.Replace(s.postgres.URL, "/postgres?", "/"+name+"?", 1), nil
}

func newTrial(ctx context.Context, databaseURL string, size int) (*trial, error) {
	pool, err := pgxpool.New(ctx, databaseURL+"&pool_max_conns="+strconv.Itoa(connections))
	if err != nil {
		return nil, err
	}
	t := &trial{pool: pool, databaseURL: databaseURL, size: size, done: make(chan struct{})}
	t.atEnd(pool.Close)
	return t, nil
}

func scaled(size int) int { return max(1, int(float64(size)**scale)) }

// measure runs one workload on one system, in a new database.
func (s *servers) measure(ctx context.Context, p peer, w workload) ([]figure, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	url, err := s.create(ctx, "bench")
	if err != nil {
		return nil, err
	}
	t, err := newTrial(ctx, url, scaled(w.size))
	if err != nil {
		return nil, err
	}
	defer t.end()
	if err := p.start(ctx, t); err != nil {
		return nil, err
	}
	runtime.GC()
	if *queries {
		defer printQueries(ctx, s.admin)
	}
	figures, err := w.run(ctx, t)
	if calls := t.calls.Load(); err == nil && calls != int64(t.size) {
		err = fmt.Errorf("the tool was called %d times for %d intents", calls, t.size)
	}
	return figures, err
}

func printQueries(ctx context.Context, admin *pgx.Conn) {
	var lines string
	_, err := admin.Exec(ctx, "create extension if not exists pg_stat_statements")
	if err == nil {
		err = admin.QueryRow(ctx, `select string_agg(format('%8s ms %8s calls  %s', round(total_exec_time), calls,
				left(regexp_replace(query, '\s+', ' ', 'g'), 100)), E'\n'), pg_stat_statements_reset()::text
			from (select * from pg_stat_statements order by total_exec_time desc limit 12) top`).Scan(&lines, new(string))
	}
	fmt.Fprintln(os.Stderr, lines, err)
}
