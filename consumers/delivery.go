package consumers

import (
	"context"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/stream"
)

const (
	firstRetry, longestRetry = 100 * time.Millisecond, 30 * time.Second
	// How long a closing subscription waits for a handler that may be about to succeed.
	closingGrace = time.Second
)

// delivery is a message from the broker.
type delivery struct {
	jetstream.Msg
	// since is when the group began. A repaired stream brings back what is older.
	since      time.Time
	reconnects uint64
}

// deliver hands a message to the handler and its answer to the broker. It reports
// false if the subscription ended before there was an answer.
func (s *subscription) deliver(ctx context.Context, d *delivery, trouble *loop.Trouble) (answered bool) {
	if ctx.Err() != nil {
		return false
	}
	body := d.Data()
	id, _, _ := strings.Cut(d.Headers().Get(jetstream.MsgIDHeader), stream.IDMark)
	if head, ok := stream.ReadHead(body); ok {
		// The subject has settled the tenant and the tool.
		if head.Time.Before(d.since) || !stream.Selects(Filter{States: s.group.Filter.States}, "", "", head.State(), head.Alert) {
			return s.ack(d)
		}
		if id = head.ID; head.DataRef != "" {
			whole, err := s.fetch(ctx, &head)
			if ctx.Err() != nil {
				return false
			} else if trouble.Report(err); err != nil {
				return d.retryLater()
			} else if sameIntent(body, whole) {
				body = whole
			}
		}
	}

	handling, cancel := context.WithCancel(context.WithValue(ctx, groupKey{}, s.group.Name))
	defer cancel()
	msg := message.NewMessageWithContext(handling, id, body)
	for name := range d.Headers() {
		msg.Metadata.Set(name, d.Headers().Get(name))
	}
	select {
	case s.out <- msg:
	case <-ctx.Done():
		return false
	}
	select {
	case <-msg.Acked():
		return s.ack(d)
	case <-msg.Nacked():
		return ctx.Err() == nil && d.retryLater()
	case <-ctx.Done():
	}
	select {
	case <-msg.Acked():
		return s.ack(d)
	case <-msg.Nacked():
	case <-time.After(closingGrace):
	}
	return false
}

// sameIntent is false if the ledger has lost an event's intent, or has a later one under its id.
func sameIntent(event, fetched []byte) bool {
	want, _ := stream.CreatedAt(event)
	got, ok := stream.CreatedAt(fetched)
	return ok && got.Equal(want)
}

// ack is withheld if the broker may have restarted since the message came: it
// could have given the message's number to another.
func (s *subscription) ack(d *delivery) bool {
	if conn := s.js.Conn(); conn.IsConnected() && conn.Stats().Reconnects == d.reconnects {
		_ = d.Ack() // a lost answer means another delivery
	} else {
		_ = d.Nak()
	}
	return true
}

func (d *delivery) retryLater() bool {
	pause := longestRetry
	if about, err := d.Metadata(); err == nil {
		pause = min(firstRetry<<min(about.NumDelivered-1, 16), longestRetry)
	}
	_ = d.NakWithDelay(pause)
	return true
}

// fetch gets from a relay an event that was too large for the stream.
func (s *subscription) fetch(ctx context.Context, head *stream.Head) ([]byte, error) {
	select {
	case s.fetching <- struct{}{}:
		defer func() { <-s.fetching }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	return stream.Ask(ctx, s.js.Conn(), stream.EventSubject(head.Source), []byte(head.ID))
}
