package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/stream"
)

// crashPostgres leaves the restart to its supervisor. SIGQUIT ends every backend where it stands.
func (w *world) crashPostgres(ctx context.Context) error {
	var before time.Time
	const started = `select pg_postmaster_start_time()`
	if err := w.admin.QueryRow(ctx, started).Scan(&before); err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(w.dir, "postgres", "data", "postmaster.pid"))
	if err != nil {
		return err
	}
	line, _, _ := strings.Cut(string(text), "\n")
	pid, err := strconv.Atoi(line)
	if err != nil {
		return err
	}
	if err := syscall.Kill(pid, pick(w.dice, []syscall.Signal{syscall.SIGKILL, syscall.SIGQUIT})); err != nil {
		return err
	}
	return await(ctx, "Postgres", func(ctx context.Context) error {
		w.admin.Reset()
		return w.admin.QueryRow(ctx, started+` where pg_postmaster_start_time() > $1`, before).Scan(new(time.Time))
	})
}

func (w *world) refuseWrites(ctx context.Context) error {
	set := func(value string) error {
		if _, err := w.admin.Exec(ctx, `alter system set default_transaction_read_only = `+value, pgx.QueryExecModeSimpleProtocol); err != nil {
			return err
		}
		_, err := w.admin.Exec(ctx, `select pg_reload_conf()`)
		return err
	}
	if err := set("on"); err != nil {
		return err
	}
	w.linger(ctx)
	w.linger(ctx)
	return set("off")
}

const workSubjects = "semel.work.>"

func (w *world) killLeader(ctx context.Context) error {
	var leader string
	subject := pick(w.dice, []string{workSubjects, stream.ResultSubject("t", "t", "committed")})
	if err := w.withStream(ctx, subject, func(_ context.Context, s jetstream.Stream) error {
		if leader = s.CachedInfo().Cluster.Leader; leader == "" {
			return errors.New("it has no leader")
		}
		return nil
	}); err != nil {
		return err
	}
	w.brokers[slices.IndexFunc(w.brokers, func(b *broker) bool { return b.name == leader })].kill()
	w.linger(ctx)
	return errors.Join(w.reviveBrokers(ctx), w.awaitLeaders(ctx))
}

func (w *world) withStream(ctx context.Context, subject string, use func(context.Context, jetstream.Stream) error) error {
	return await(ctx, "the stream of "+subject, func(ctx context.Context) error {
		name, err := w.js.StreamNameBySubject(ctx, subject)
		if err != nil {
			return err
		}
		s, err := w.js.Stream(ctx, name)
		if err != nil {
			return err
		}
		return use(ctx, s)
	})
}

func (w *world) deleteWork(ctx context.Context) error {
	return w.withStream(ctx, workSubjects, func(ctx context.Context, s jetstream.Stream) error {
		return w.js.DeleteStream(ctx, s.CachedInfo().Config.Name)
	})
}

func (w *world) wipeBrokers(ctx context.Context) (err error) {
	for _, b := range w.brokers {
		b.kill()
	}
	for _, b := range w.brokers {
		err = errors.Join(err, os.RemoveAll(b.store))
	}
	return errors.Join(err, w.reviveBrokers(ctx), w.awaitLeaders(ctx))
}

// repeatTickets publishes each work message a second time, without the id that the broker would know it by.
func (w *world) repeatTickets(ctx context.Context) error {
	conn := w.js.Conn()
	tap, err := conn.Subscribe(workSubjects, func(ticket *nats.Msg) {
		if ticket.Header.Get(jetstream.MsgIDHeader) != "" {
			_ = conn.Publish(ticket.Subject, ticket.Data) // a repeat that is lost is one fewer
		}
	})
	if err != nil {
		return err
	}
	w.linger(ctx)
	return tap.Unsubscribe()
}
