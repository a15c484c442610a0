// Package consumers delivers Semel's results to Go services. A Subscriber needs only
// NATS, and delivers each result at least once. An Inbox, in the service's own
// Postgres, makes that effectively once.
package consumers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/stream"
)

// Start is where a new group begins. The zero value is the beginning of the stream.
type Start struct {
	now   bool
	since time.Time
}

// Now begins a group with the results that follow its first subscription.
func Now() Start { return Start{now: true} }

// Since begins a group with the results of a given time.
func Since(t time.Time) Start { return Start{since: t} }

// Config describes a member of a group.
type Config struct {
	// Group is required. Subscribers with the same group and filter share the results
	// between them, and carry on where the group left off.
	Group string
	// From counts only the first time that Semel hears of the group.
	From Start
	// Concurrency is the most messages of one subscription that await an answer; 32 by default.
	Concurrency int
	// Lease is how long a dead member keeps its messages; 10 s by default. A live
	// one keeps them for as long as its handlers take.
	Lease time.Duration
	// Logger is slog.Default() by default.
	Logger *slog.Logger
}

// Subscriber is a Watermill subscriber on the results stream. A message's UUID is
// the event's id, and its payload the whole CloudEvent.
type Subscriber struct {
	js     jetstream.JetStream
	config Config
	// fetching bounds the large events on their way, which the broker must buffer.
	fetching chan struct{}

	closed  context.Context
	close   context.CancelFunc
	mu      sync.Mutex // orders Close and the start of a subscription
	running sync.WaitGroup
}

var (
	_ message.Subscriber           = (*Subscriber)(nil)
	_ message.SubscribeInitializer = (*Subscriber)(nil)
)

const (
	maxConcurrency = 10_000
	requestTimeout = 5 * time.Second
	// How long Subscribe waits for a broker or a relay that is restarting.
	joinTimeout = 10 * time.Second
)

// NewSubscriber sends nothing yet. The connection stays the caller's; make it with nats.MaxReconnects(-1).
func NewSubscriber(conn *nats.Conn, config Config) (*Subscriber, error) {
	if conn == nil {
		return nil, errors.New("a subscriber needs a NATS connection")
	} else if config.Concurrency < 0 || config.Concurrency > maxConcurrency {
		return nil, fmt.Errorf("the concurrency must be from 1 to %d", maxConcurrency)
	}
	config.Concurrency, config.Lease = cmp.Or(config.Concurrency, 32), cmp.Or(config.Lease, 10*time.Second)
	config.Logger = cmp.Or(config.Logger, slog.Default()).With("group", config.Group)
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, fmt.Errorf("open JetStream: %w", err)
	}
	s := &Subscriber{js: js, config: config, fetching: make(chan struct{}, 2)}
	if err := s.group(Filter{}).Check(); err != nil {
		return nil, err
	}
	s.closed, s.close = context.WithCancel(context.Background())
	return s, nil
}

func (s *Subscriber) group(filter Filter) *stream.Group {
	c := &s.config
	return &stream.Group{Name: c.Group, Filter: filter, Now: c.From.now, Since: c.From.since, Lease: c.Lease}
}

// SubscribeInitialize creates the group, so that it misses nothing from here on.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	_, err := s.open(s.closed, topic)
	return err
}

// Subscribe takes a topic made by Topic. It outlasts any outage or loss of the broker,
// and closes the channel when ctx ends, or the subscriber or its connection is closed.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.mu.Lock()
	if s.closed.Err() != nil {
		s.mu.Unlock()
		return nil, errors.New("the subscriber is closed")
	}
	s.running.Add(1)
	s.mu.Unlock()

	ctx, cancel := context.WithCancel(ctx)
	unlink := context.AfterFunc(s.closed, cancel)
	end := func() {
		unlink()
		cancel()
		s.running.Done()
	}
	sub, err := s.open(ctx, topic)
	if err != nil {
		end()
		return nil, err
	}
	go func() {
		defer end()
		sub.run(ctx)
	}()
	return sub.out, nil
}

// Close ends every subscription, and hands unanswered messages back to the group.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.close()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

func (s *Subscriber) open(ctx context.Context, topic string) (*subscription, error) {
	filter, err := parseTopic(topic)
	if err != nil {
		return nil, err
	}
	sub := newSubscription(s, s.group(filter))
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	for {
		consumer, failure := s.join(ctx, sub.group)
		if failure == nil {
			sub.consumer = consumer
			return sub, nil
		}
		if err == nil || ctx.Err() == nil {
			err = failure
		}
		if s.js.Conn().IsClosed() || !loop.Sleep(ctx, 50*time.Millisecond) {
			return nil, fmt.Errorf("join the group %s: %w", s.config.Group, err)
		}
	}
}

// join finds the group's consumer. It needs a relay only if the broker has none.
func (s *Subscriber) join(ctx context.Context, group *stream.Group) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	consumer, err := group.Find(ctx, s.js)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		var request []byte
		if request, err = json.Marshal(group); err != nil {
			return nil, err
		}
		if _, err = stream.Ask(ctx, s.js.Conn(), stream.GroupSubject, request); err == nil {
			consumer, err = group.Find(ctx, s.js)
		}
	}
	if err != nil {
		return nil, err
	}
	if config := consumer.CachedInfo().Config; config.AckWait != group.Lease {
		config.AckWait = group.Lease
		return s.js.UpdateConsumer(ctx, stream.Results, config)
	}
	return consumer, nil
}
