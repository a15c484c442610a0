package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

func (refund) Kind() string { return "refund" }

func (refund) InsertOpts() river.InsertOpts {
	return river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}}
}

// startRiver runs River unique by key, with its output recorded, and tuned as its
// own benchmark tunes it. A job counts when River reports it stored as completed.
func startRiver(ctx context.Context, t *trial) error { return startRiverWith(ctx, t, river.Config{}) }

func startRiverWith(ctx context.Context, t *trial, config river.Config) error {
	driver := riverpgxv5.New(t.pool)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: slog.Default()})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[refund]) error {
		return river.RecordOutput(ctx, t.tool(job.Args))
	}))
	config.Workers, config.Queues = workers, map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}}
	config.FetchCooldown, config.FetchPollInterval, config.Logger = 2*time.Millisecond, 20*time.Millisecond, slog.Default()
	client, err := river.NewClient(driver, &config)
	if err != nil {
		return err
	}
	completed, unsubscribe := client.SubscribeConfig(&river.SubscribeConfig{Kinds: []river.EventKind{river.EventKindJobCompleted}, ChanSize: t.size})
	go func() {
		for range completed {
			t.finished()
		}
	}()
	if err := client.Start(ctx); err != nil {
		return err
	}

	t.enqueue = func(ctx context.Context, batch []refund) error {
		params := make([]river.InsertManyParams, len(batch))
		for i := range batch {
			params[i].Args = batch[i]
		}
		_, err := client.InsertMany(ctx, params)
		return err
	}
	t.enqueueTx = func(ctx context.Context, tx pgx.Tx, args refund) error {
		_, err := client.InsertTx(ctx, tx, args, nil)
		return err
	}
	t.atEnd(func() {
		_ = client.Stop(ctx)
		unsubscribe()
	})
	return nil
}
