package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"
)

// startDBOS uses the key as the workflow's id. A workflow has no steps, and counts
// when its body returns, which is before DBOS has stored its result.
func startDBOS(ctx context.Context, t *trial) error {
	return startDBOSWith(ctx, t, func(_ dbos.Context, args refund) (receipt, error) {
		defer t.finished()
		return t.tool(args), nil
	})
}

func startDBOSWith(ctx context.Context, t *trial, workflow dbos.Workflow[refund, receipt], options ...dbos.WorkflowRegistrationOption) error {
	system, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", ApplicationVersion: "1", SystemDBPool: t.pool, Logger: slog.Default()})
	if err != nil {
		return err
	}
	t.atEnd(func() { _ = dbos.Shutdown(system, 10*time.Second) })
	dbos.RegisterWorkflow(system, workflow, append(options, dbos.WithWorkflowName("refund"))...)
	if _, err := dbos.RegisterQueue(system, "refunds", dbos.WithQueueBasePollingInterval(10*time.Millisecond)); err != nil {
		return err
	}
	enqueue := func(args refund, options ...dbos.EnqueueOption) error {
		_, err := dbos.Enqueue[receipt](system, "refunds", "refund", args, append(options, dbos.WithEnqueueWorkflowID(args.Key))...)
		return err
	}
	t.enqueue = func(_ context.Context, batch []refund) error { return enqueue(batch[0]) }
	t.enqueueTx = func(_ context.Context, tx pgx.Tx, args refund) error {
		return enqueue(args, dbos.WithEnqueueTransaction(tx))
	}
	return dbos.Launch(system)
}
