// Package relay publishes the outbox to JetStream, work and results alike, and
// publishes again whatever the broker loses. Any number may run. Programs start
// one through semel.Start.
package relay

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/stream"
)

// Relay implements handoff.Relay.
type Relay struct {
	pool   *pgxpool.Pool
	broker *stream.Broker
	log    *slog.Logger

	work    chan []handoff.Work
	results chan resultRow
	// notified starts a scan at once; expecting only shortens the pause before it.
	notified, expecting loop.Signal
	resultsDue          loop.Signal
	// ready mirrors the connection's state, whose own lock a stuck socket can hold.
	ready atomic.Bool
}

// New creates the streams if they are missing.
func New(ctx context.Context, pool *pgxpool.Pool, broker *stream.Broker, log *slog.Logger) (*Relay, error) {
	if _, err := broker.EnsureWork(ctx); err != nil {
		return nil, err
	}
	if _, err := broker.EnsureResults(ctx); err != nil {
		return nil, err
	}
	r := &Relay{
		pool: pool, broker: broker, log: log,
		work: make(chan []handoff.Work, 1024), results: make(chan resultRow, 16),
		notified: loop.NewSignal(), expecting: loop.NewSignal(), resultsDue: loop.NewSignal(),
	}
	r.ready.Store(true)
	return r, nil
}

// Run relays until ctx ends, then publishes what it was already handed.
func (r *Relay) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	tasks.Go(func() { r.publishWork(ctx) })
	tasks.Go(func() { r.publishResults(ctx) })
	tasks.Go(func() { r.scanOutbox(ctx) })
	tasks.Go(func() { loop.When(ctx, r.log, "read results", r.resultsDue, r.takeResults) })
	tasks.Go(func() { loop.Every(ctx, r.log, "listen for new intents", 5*time.Second, r.listen) })
	tasks.Go(func() { loop.Every(ctx, r.log, "look for lost work", time.Second, r.repairWork) })
	tasks.Go(func() { loop.Every(ctx, r.log, "look for lost results", 2*time.Second, r.repairResults) })
	tasks.Go(func() { loop.Every(ctx, r.log, "answer consumers", time.Second, r.answerConsumers) })
	tasks.Go(func() { loop.Every(ctx, r.log, "expire the results log", time.Minute, r.expireLog) })
	tasks.Go(func() { loop.Every(ctx, r.log, "expire consumer groups", time.Hour, r.expireGroups) })
	tasks.Go(func() { loop.Every(ctx, r.log, "expire webhook deliveries", time.Hour, r.expireWebhooks) })
	tasks.Wait()
}

// Ready reports whether the relay is running and has a broker.
func (r *Relay) Ready() bool { return r.ready.Load() }

// SendWork never blocks: enqueueing must not depend on the broker.
func (r *Relay) SendWork(work []handoff.Work) {
	select {
	case r.work <- work:
	default:
	}
}

// SendResults waits a moment for room, which paces dispatchers to the broker.
func (r *Relay) SendResults(results handoff.Results) {
	select {
	case r.results <- resultRow{Results: results}:
	case <-time.After(250 * time.Millisecond):
	}
}

// Expect makes the next scans come sooner.
func (r *Relay) Expect() { r.expecting.Raise() }
