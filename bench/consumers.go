package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"

	"github.com/semel-dev/semel/consumers"
	"github.com/semel-dev/semel/schemas"
)

// These time how fast one consumer drains results that are already published.
var consumerWorkloads = []workload{
	draining("subscribe", 30_000, newRefund, subscribe),
	draining("subscribe-large", 500, large, subscribe),
	draining("subscribe-by-reference", 100, padded(schemas.MaxArgsBytes-300), subscribe),
	draining("inbox", 20_000, newRefund, throughInbox(0, false)),
	draining("inbox-batch", 20_000, newRefund, throughInbox(64, false)),
	draining("inbox-repeats", 20_000, newRefund, throughInbox(0, true)),
	draining("inbox-large", 500, large, throughInbox(0, false)),
	draining("sse", 30_000, newRefund, follow),
	draining("sse-large", 500, large, follow),
	draining("webhook", 20_000, newRefund, receive),
	draining("webhook-large", 500, large, receive),
}

// backlog is a server with a disabled webhook, and its published results.
type backlog struct {
	*trial
	taken atomic.Int64
	empty context.CancelFunc
}

// take counts a result, and ends the drain's context at the last.
func (b *backlog) take() {
	if b.taken.Add(1) == int64(b.size) {
		b.empty()
	}
}

func draining(name string, size int, next func() refund, drain func(context.Context, *backlog) error) workload {
	var b *backlog
	start := func(ctx context.Context, t *trial) error {
		b = &backlog{trial: t}
		return b.start(ctx)
	}
	return workload{name: name, size: size, systems: alone(start), run: func(ctx context.Context, t *trial) ([]figure, error) {
		if _, err := throughput(2, max(1, size/200), next, direct)(ctx, t); err != nil {
			return nil, err
		}
		if err := t.until(ctx, `not exists (select from semel.result_outbox)`); err != nil {
			return nil, err
		}
		ctx, b.empty = context.WithCancel(ctx)
		defer b.empty()
		began, took := time.Now(), make(chan time.Duration, 1)
		context.AfterFunc(ctx, func() { took <- time.Since(began) })
		if err := drain(ctx, b); b.taken.Load() != int64(t.size) {
			return nil, errors.Join(fmt.Errorf("%d of %d results arrived", b.taken.Load(), t.size), err)
		}
		return []figure{{"throughput", float64(t.size) / (<-took).Seconds(), "/s"}}, nil
	}}
}

func (b *backlog) start(ctx context.Context) (err error) {
	routes := http.NewServeMux()
	routes.HandleFunc("/hook", func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			b.take()
		}
	})
	routes.Handle("/", refundHandler(b.trial))
	listener := httptest.NewServer(routes)
	b.atEnd(listener.Close)
	err = startServer(ctx, b.trial, `
tools: {refund: {http: {url: "${PROVIDER}"}}}
webhooks: {bench: {url: "${PROVIDER}/hook", secret: whsec_dGhpcyBzZWNyZXQgaXMgb25seSBmb3IgdGVzdHM=}}`, listener.URL)
	if err != nil {
		return err
	}
	b.enqueue = func(ctx context.Context, batch []refund) error { return b.post(ctx, "", batch) }
	_, err = b.pool.Exec(ctx, `update semel.webhooks set disabled = true`)
	return err
}

type refunded = consumers.Event[refund, receipt]

func (b *backlog) subscriber(concurrency int) (*consumers.Subscriber, error) {
	conn, err := nats.Connect(b.natsURL)
	if err != nil {
		return nil, err
	}
	b.atEnd(conn.Close)
	return consumers.NewSubscriber(conn, consumers.Config{Group: "bench", Concurrency: concurrency})
}

func subscribe(ctx context.Context, b *backlog) error {
	from, err := b.subscriber(0)
	if err != nil {
		return err
	}
	return from.Run(ctx, consumers.Filter{}, consumers.Handle(func(_ context.Context, e refunded) error {
		if e.Args != nil && e.Result != nil {
			b.take()
		}
		return nil
	}))
}

// throughInbox inserts a row for each result, and counts it once that has committed.
// If they are already handled, as after a repair of the stream, marking them is timed too.
func throughInbox(batch int, handled bool) func(context.Context, *backlog) error {
	return func(ctx context.Context, b *backlog) error {
		from, err := b.subscriber(4 * batch)
		if err != nil {
			return err
		}
		inbox, err := consumers.NewInbox(ctx, b.pool, consumers.InboxConfig{Name: "bench", Batch: batch})
		if err != nil {
			return err
		}
		if _, err := b.pool.Exec(ctx, `create table refunds (key text primary key, amount integer)`); err != nil {
			return err
		}
		if _, err := b.pool.Exec(ctx, `insert into semel_inbox (consumer, intent, revision) select 'bench', id, 99 from semel.intents where $1`, handled); err != nil {
			return err
		}
		insert := consumers.HandleTx(func(ctx context.Context, tx pgx.Tx, e refunded) error {
			_, err := tx.Exec(ctx, `insert into refunds values ($1, $2)`, e.Key, e.Result.Amount)
			return err
		})
		if batch > 1 {
			insert = consumers.HandleQueued(func(_ context.Context, writes *pgx.Batch, e refunded) error {
				writes.Queue(`insert into refunds values ($1, $2)`, e.Key, e.Result.Amount)
				return nil
			})
		}
		apply := inbox.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, insert(msg) })
		return from.Run(ctx, consumers.Filter{}, func(msg *message.Message) error {
			_, err := apply(msg)
			if err == nil {
				b.take()
			}
			return err
		})
	}
}

func follow(ctx context.Context, b *backlog) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, b.server.URL+"/v1/results", nil)
	if err != nil {
		return err
	}
	response, err := b.client().RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for lines.Buffer(make([]byte, 1<<20), schemas.MaxBodyBytes); lines.Scan(); {
		if bytes.HasPrefix(lines.Bytes(), []byte(`data: {"specversion"`)) {
			b.take()
		}
	}
	return lines.Err()
}

func receive(ctx context.Context, b *backlog) error {
	_, err := b.pool.Exec(ctx, `update semel.webhooks set disabled = false`)
	if err == nil {
		<-ctx.Done()
	}
	return err
}
