package consumers

import (
	"bytes"
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-json-experiment/json"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// Event is an intent at one revision, with its arguments and result decoded as by
// encoding/json. Either is nil if the intent has none, or retention has removed it.
type Event[Args, Result any] struct {
	schemas.Intent
	Args   *Args
	Result *Result
}

// Handle turns a typed function into a Watermill handler. An event that does not fit the types is a Permanent failure.
func Handle[Args, Result any](handle func(context.Context, Event[Args, Result]) error) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		var received schemas.ResultEvent
		if err := json.Unmarshal(msg.Payload, &received, payload.Lenient); err != nil {
			return Permanent(fmt.Errorf("decode the event: %w", err))
		} else if received.Data.ID == "" {
			return Permanent(errNotAnEvent)
		}
		event := Event[Args, Result]{Intent: received.Data}
		if err := errors.Join(decode("args", received.Data.Args, &event.Args), decode("result", received.Data.Result, &event.Result)); err != nil {
			return Permanent(err)
		}
		return handle(msg.Context(), event)
	}
}

var errNotAnEvent = errors.New("the message is not a result event")

func decode[T any](name string, value []byte, into **T) error {
	if len(value) == 0 {
		return nil
	}
	decoder := stdjson.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber() // an amount never passes through a float unasked
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("decode the event's %s: %w", name, err)
	}
	return nil
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks a failure that trying again will not mend, so that an Inbox parks the event at once.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

// Run is for a service without a Watermill router. It calls handle until ctx ends or the
// subscriber is closed, and waits for the calls under way. An event whose handler fails or
// panics comes again, after a pause that doubles from 100 ms to 30 s.
func (s *Subscriber) Run(ctx context.Context, filter Filter, handle message.NoPublishHandlerFunc) error {
	messages, err := s.Subscribe(ctx, Topic(filter))
	if err != nil {
		return err
	}
	var workers sync.WaitGroup
	for range s.config.Concurrency {
		workers.Go(func() {
			for msg := range messages {
				err := call(handle, msg)
				if err == nil {
					msg.Ack()
					continue
				} else if msg.Context().Err() == nil {
					s.config.Logger.Warn("a handler failed; its event will come again", "event", msg.UUID, "error", err)
				}
				msg.Nack()
			}
		})
	}
	if workers.Wait(); ctx.Err() == nil && s.closed.Err() == nil {
		return errors.New("the NATS connection was closed")
	}
	return nil
}

func call(handle message.NoPublishHandlerFunc, msg *message.Message) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("panic: %v\n%s", reason, debug.Stack())
		}
	}()
	return handle(msg)
}
