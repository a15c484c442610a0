package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/embedded"
	"github.com/semel-dev/semel/schemas"
)

// startSemel runs every stage with its defaults, and the tool as a function.
func startSemel(ctx context.Context, t *trial) error {
	return startSemelWith(ctx, t, semel.Config{}, semel.Tool{})
}

// startNode adds to config a tool, which is the trial's unless it has a Run.
func startNode(ctx context.Context, t *trial, config semel.Config, refunds semel.Tool) (*semel.Node, error) {
	natsURL, err := startBroker(t)
	if err != nil {
		return nil, err
	}
	conn, err := nats.Connect(natsURL)
	if err != nil {
		return nil, err
	}
	t.atEnd(conn.Close)
	if refunds.Name = "refund"; refunds.Run == nil {
		refunds.Run = tool.Func(func(_ context.Context, _ tool.Call, args refund) (receipt, error) { return t.tool(args), nil })
	}
	config.Pool, config.NATS, config.Key, config.Tools = t.pool, conn, benchKey, []semel.Tool{refunds}
	node, err := semel.Start(ctx, config)
	if err == nil {
		t.atEnd(func() { node.Stop(ctx) })
	}
	return node, err
}

// startSemelWith approves at once whatever asks for it.
func startSemelWith(ctx context.Context, t *trial, config semel.Config, refunds semel.Tool) error {
	node, err := startNode(ctx, t, config, refunds)
	if err != nil {
		return err
	}
	t.enqueue = func(ctx context.Context, batch []refund) error {
		requests := make([]schemas.Request, len(batch))
		for i := range batch {
			requests[i] = requestOf(batch[i])
		}
		outcomes, err := node.EnqueueBatch(ctx, requests)
		for _, outcome := range outcomes {
			if outcome.Intent.State == schemas.AwaitingApproval {
				_, outcome.Err = node.Approve(ctx, outcome.Intent.ID, semel.Order{Subject: "approver"})
			}
			if outcome.Err != nil {
				return outcome.Err
			}
		}
		return err
	}
	t.enqueueTx = func(ctx context.Context, tx pgx.Tx, args refund) error {
		_, err := node.EnqueueTx(ctx, tx, requestOf(args))
		return err
	}
	return consume(ctx, t.natsURL, t)
}

func requestOf(args refund) schemas.Request {
	encoded, _ := json.Marshal(args) // strings and a number always encode
	return schemas.Request{Tool: "refund", Key: args.Key, Args: encoded, Lock: args.lock}
}

// startBroker runs a file-backed NATS on loopback, unless the trial has one.
func startBroker(t *trial) (url string, err error) {
	if t.natsURL != "" {
		return t.natsURL, nil
	}
	path, err := os.MkdirTemp("", "semel-bench-nats-")
	if err != nil {
		return "", err
	}
	t.atEnd(func() { _ = os.RemoveAll(path) })
	broker, err := (&embedded.Dir{Path: path}).StartNATS(slog.Default())
	if err != nil {
		return "", err
	}
	t.atEnd(broker.Stop)
	t.natsURL = broker.URL
	return broker.URL, nil
}

// consume counts an intent when its result arrives from the results stream.
func consume(ctx context.Context, natsURL string, t *trial) error {
	conn, err := nats.Connect(natsURL)
	if err != nil {
		return err
	}
	t.atEnd(conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	consumer, err := js.OrderedConsumer(ctx, "SEMEL_RESULTS", jetstream.OrderedConsumerConfig{
		FilterSubjects: []string{"semel.results.*.*.committed"},
	})
	if err != nil {
		return err
	}
	results, err := consumer.Consume(func(jetstream.Msg) { t.finished() })
	if err == nil {
		t.atEnd(results.Stop)
	}
	return err
}
