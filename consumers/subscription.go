package consumers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/stream"
)

// A pull cannot be withdrawn without stranding what is on its way, so closing waits it out.
const pullWait = 250 * time.Millisecond

// subscription pulls only what it has room for, and renews the lease on all that it holds.
// The client's own Consume would do neither, nor notice that its consumer is gone.
type subscription struct {
	*Subscriber
	group    *stream.Group
	consumer jetstream.Consumer
	out      chan *message.Message

	// room is twice the concurrency, so that the next messages arrive while handlers run.
	room  *semaphore.Weighted
	queue chan *delivery

	heldMu sync.Mutex
	held   map[*delivery]struct{}
}

func newSubscription(s *Subscriber, group *stream.Group) *subscription {
	room := 2 * s.config.Concurrency
	return &subscription{
		Subscriber: s, group: group, out: make(chan *message.Message),
		room: semaphore.NewWeighted(int64(room)), queue: make(chan *delivery, room), held: map[*delivery]struct{}{},
	}
}

func (s *subscription) run(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	var workers, renewer sync.WaitGroup
	renewer.Go(func() { s.renew(renewing) })
	trouble := loop.NewTrouble(s.config.Logger, "fetch a large result")
	for range s.config.Concurrency {
		workers.Go(func() {
			for d := range s.queue {
				if s.deliver(ctx, d, trouble) {
					s.release(d)
				}
			}
		})
	}
	s.pullUntil(ctx)
	stop()
	close(s.queue)
	workers.Wait()
	stopRenewing()
	renewer.Wait()

	// Only now, or this subscription's last pull would get them again.
	for d := range s.held {
		_ = d.Nak() // if this is lost, the lease runs out
	}
	if s.js.Conn().IsConnected() {
		_ = s.js.Conn().FlushTimeout(time.Second)
	}
	close(s.out)
}

func (s *subscription) pullUntil(ctx context.Context) {
	trouble := loop.NewTrouble(s.config.Logger, "consume results")
	least := int64(s.config.Concurrency+1) / 2
	for !s.js.Conn().IsClosed() && s.room.Acquire(ctx, least) == nil {
		asked := least
		for s.room.TryAcquire(1) {
			asked++
		}
		got, err := s.pull(ctx, asked)
		s.room.Release(asked - got)
		if ctx.Err() != nil {
			return
		}
		if trouble.Report(err); err != nil {
			loop.Sleep(ctx, loop.RetryInterval)
		}
	}
	if ctx.Err() == nil {
		s.config.Logger.Error("the NATS connection is closed, so no more results will arrive; connect with nats.MaxReconnects(-1)")
	}
}

func (s *subscription) pull(ctx context.Context, count int64) (got int64, err error) {
	conn := s.js.Conn()
	if !conn.IsConnected() {
		return 0, fmt.Errorf("the connection to NATS is %s", conn.Status())
	}
	if s.consumer == nil {
		if s.consumer, err = s.join(ctx, s.group); err != nil {
			return 0, err
		}
	}
	_, since := stream.GroupOf(s.consumer.CachedInfo())
	began, reconnects := time.Now(), conn.Stats().Reconnects
	batch, err := s.consumer.Fetch(int(count), jetstream.FetchMaxWait(pullWait))
	if err == nil {
		for received := range batch.Messages() {
			d := &delivery{Msg: received, since: since, reconnects: reconnects}
			s.heldMu.Lock()
			s.held[d] = struct{}{}
			s.heldMu.Unlock()
			s.queue <- d
			got++
		}
		err = batch.Error()
	}
	// The broker ends even an empty pull on time, unless the consumer is gone.
	if err != nil || got == 0 && time.Since(began) > 2*pullWait {
		s.consumer = nil
	}
	if errors.Is(err, jetstream.ErrConsumerDeleted) {
		return got, nil
	}
	return got, err
}

func (s *subscription) release(d *delivery) {
	s.heldMu.Lock()
	delete(s.held, d)
	s.heldMu.Unlock()
	s.room.Release(1)
}

func (s *subscription) renew(ctx context.Context) {
	for loop.Sleep(ctx, min(s.config.Lease/4, time.Second)) {
		s.heldMu.Lock()
		held := slices.Collect(maps.Keys(s.held))
		s.heldMu.Unlock()
		for _, d := range held {
			_ = d.InProgress() // at worst, the message is delivered twice
		}
	}
}
