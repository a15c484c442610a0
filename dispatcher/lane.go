package dispatcher

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pace"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/schemas"
)

const (
	prefetch = 32
	maxClaim = 1000
	// Until its pull expires, a frozen or cut-off dispatcher goes on getting its share of the work, redeliveries included.
	pullExpiry = 2 * time.Second
)

// lane serves one tool, with a consumer and workers of its own, so that a slow
// tool holds up no other.
type lane struct {
	*run
	name     string
	messages chan jetstream.Msg
	// workers holds a token for each call that is under way or being claimed.
	workers chan struct{}
	breaker *pace.Breaker
	// held says that the tool's queues are worth a look, and recovered that its stranded intents are.
	held, recovered loop.Signal
	stranded        atomic.Bool

	claimTrouble, versionTrouble, credentialTrouble *loop.Trouble
}

func newLane(r *run, name string) *lane {
	log := r.Log.With("tool", name)
	l := &lane{
		breaker: pace.NewBreaker(r.Gate.Pacer, name, log), held: loop.NewSignal(), recovered: loop.NewSignal(),
		run: r, name: name, messages: make(chan jetstream.Msg, prefetch), workers: make(chan struct{}, r.Workers),
		claimTrouble:      loop.NewTrouble(log, "claim intents"),
		versionTrouble:    loop.NewTrouble(log, "load the tool"),
		credentialTrouble: loop.NewTrouble(log, "authenticate to the provider"),
	}
	l.stranded.Store(true) // an earlier process may have left some
	return l
}

func (l *lane) serve(ctx context.Context) {
	log := l.Log.With("tool", l.name)
	var tasks sync.WaitGroup
	tasks.Go(func() { loop.Every(ctx, log, "receive work", 100*time.Millisecond, l.receive) })
	tasks.Go(func() { loop.When(ctx, log, "resume stranded intents", l.recovered, l.resume) })
	for due := (<-chan time.Time)(nil); ctx.Err() == nil; {
		select {
		case first := <-l.messages:
			l.dispatch(ctx, first)
		case <-l.held:
			due = l.release(ctx)
		case <-due:
			due = l.release(ctx)
		case <-ctx.Done():
		}
	}
	tasks.Wait()
	for len(l.messages) > 0 {
		_ = (<-l.messages).Nak() // spares another dispatcher the wait for redelivery
	}
}

// receive fills l.messages until the subscription falters. The client library does
// not recover from a lost stream or consumer, so any fault starts it afresh.
func (l *lane) receive(ctx context.Context) (bool, error) {
	consumer, err := l.Broker.EnsureWorker(ctx, l.name)
	if err != nil {
		return false, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	subscription, err := consumer.Consume(func(message jetstream.Msg) {
		select {
		case l.messages <- message:
		case <-ctx.Done():
			_ = message.Nak()
		}
	}, jetstream.PullMaxMessages(prefetch), jetstream.PullExpiry(pullExpiry), jetstream.PullHeartbeat(pullExpiry/2),
		jetstream.ConsumeErrHandler(func(jetstream.ConsumeContext, error) { stop() }))
	if err != nil {
		return false, err
	}
	select {
	case <-ctx.Done():
	case <-subscription.Closed():
	}
	subscription.Stop()
	return false, nil
}

// dispatch claims the intents on first, and on whatever else has arrived. A message
// is acknowledged once its intents are claimed; from then on Postgres keeps them.
func (l *lane) dispatch(ctx context.Context, first jetstream.Msg) {
	type kind struct {
		version int32
		locked  bool
	}
	var (
		messages = []jetstream.Msg{first}
		merged   []*stream.Ticket
		byKind   = map[kind]*stream.Ticket{}
	)
	for i, total := 0, 0; i < len(messages); i++ {
		ticket := new(stream.Ticket)
		if err := json.Unmarshal(messages[i].Data(), ticket); err != nil || ticket.Locks != nil && len(ticket.Locks) != len(ticket.Intents) {
			l.Log.Warn("dropping a message that is not a ticket", "subject", messages[i].Subject())
		} else if k := (kind{ticket.Version, ticket.Locks != nil}); byKind[k] == nil {
			byKind[k], merged = ticket, append(merged, ticket)
		} else {
			byKind[k].Intents, byKind[k].Locks = append(byKind[k].Intents, ticket.Intents...), append(byKind[k].Locks, ticket.Locks...)
		}
		if total += len(ticket.Intents); total < maxClaim && len(l.messages) > 0 {
			messages = append(messages, <-l.messages)
		}
	}

	var err error
	for _, ticket := range merged {
		err = errors.Join(err, l.start(ctx, ticket, nil))
	}
	// A lost acknowledgement means a redelivery, which claims nothing.
	for _, message := range messages {
		if err != nil {
			_ = message.Nak()
		} else {
			_ = message.Ack()
		}
	}
}

// start claims a ticket's intents as workers come free. It fails only when ctx ends. If they were
// released under some controls, they keep their turn unless a pause or an outage has begun since.
func (l *lane) start(ctx context.Context, ticket *stream.Ticket, releasedUnder *catalog.Controls) error {
	for len(ticket.Intents) > 0 {
		controls := l.Tools.Controls()
		t, err := controls.Tool(ctx, ticket.Version)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if l.versionTrouble.Report(err); err != nil {
			return nil // the relay sends them again
		}
		released := releasedUnder != nil && slices.Equal(releasedUnder.Holds(l.name), controls.Holds(l.name))
		if !released && pace.Applies(controls, l.name, t) {
			return l.hold(ctx, ticket)
		}
		n, err := l.reserve(ctx, t, min(len(ticket.Intents), maxClaim))
		if err != nil {
			return err
		}
		part, rest := *ticket, *ticket
		if part.Intents, rest.Intents = ticket.Intents[:n], ticket.Intents[n:]; ticket.Locks != nil {
			part.Locks, rest.Locks = ticket.Locks[:n], ticket.Locks[n:]
		}
		if stale, err := l.startReserved(ctx, &claim{tool: t, controls: controls, released: releasedUnder != nil}, &part); err != nil {
			return err
		} else if !stale {
			ticket = &rest
		}
	}
	return nil
}

// startReserved reports stale if it claimed nothing because the controls have changed.
func (l *lane) startReserved(ctx context.Context, c *claim, part *stream.Ticket) (stale bool, err error) {
	err = l.claim(ctx, c, part)
	if l.unreserve(len(part.Intents) - len(c.attempts)); err != nil {
		return false, err
	}
	if l.launch(c); len(c.attempts) > 0 {
		return false, nil
	}
	err = loop.Retry(ctx, l.claimTrouble, func() error { return l.Tools.Refresh(ctx) })
	return l.Tools.Controls() != c.controls, err
}

// reserve waits for one free worker, and takes up to want. Unless a concurrency limit says
// how many calls may be at stake, an unsafe tool gets only what its provider has earned.
func (l *lane) reserve(ctx context.Context, t *catalog.Tool, want int) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	select {
	case l.workers <- struct{}{}:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	// Only this goroutine adds tokens, so the room cannot shrink.
	n, err := l.breaker.Take(ctx, min(want, 1+cap(l.workers)-len(l.workers)), t.Spec.Effect == schemas.Unsafe && t.Pace.Concurrency == 0)
	if err != nil {
		<-l.workers
		return 0, err
	}
	for range n - 1 {
		l.workers <- struct{}{}
	}
	return n, nil
}

func (l *lane) unreserve(n int) {
	for range n {
		<-l.workers
	}
	l.breaker.Return(n)
}
