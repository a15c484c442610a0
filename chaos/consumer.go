package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/semel-dev/semel/consumers"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/schemas"
)

// consume follows the results stream as a user's service would, until ctx ends.
func (w *world) consume(ctx context.Context, tasks *sync.WaitGroup) error {
	subscriber, err := consumers.NewSubscriber(w.js.Conn(), consumers.Config{Group: "chaos", Concurrency: 500, Lease: 2 * lease, Logger: w.log})
	if err != nil {
		return err
	}
	messages, err := subscriber.Subscribe(ctx, consumers.Topic(consumers.Filter{}))
	if err != nil {
		return err
	}
	tasks.Go(func() {
		for message := range messages {
			var event schemas.ResultEvent
			if err := json.Unmarshal(message.Payload, &event); err != nil {
				w.abort(fmt.Errorf("read a result: %w", err))
			} else if s := w.book.hear(&event); s != nil {
				revision := event.Data.Revision
				tasks.Go(func() { w.resolve(ctx, s, revision) })
			}
			message.Ack()
		}
	})
	return nil
}

// hear returns the event's story if it calls for a person.
func (b *book) hear(event *schemas.ResultEvent) *story {
	b.Lock()
	defer b.Unlock()
	in := &event.Data
	s := b.find(in.Key)
	if s == nil {
		return nil
	}
	heard := b.judge(s, in)
	if event.ID != fmt.Sprint(in.ID, ":", in.Revision) || heard.revision == s.heard.revision && heard != s.heard {
		b.note(unstableEvent, s, "the event %s says %v, after %v", event.ID, heard, s.heard)
	}
	if heard.revision <= s.heard.revision {
		return nil
	}
	b.change(s, func() { s.heard, s.heardAt = heard, cmp.Or(s.heardAt, b.now()) })
	if in.Escalated && s.getsAPerson() {
		return s
	}
	return nil
}

// resolve is a careful person, who asks the provider once the call can no longer land.
func (w *world) resolve(ctx context.Context, s *story, revision int32) {
	if !loop.Sleep(ctx, callTimeout+probeAfter) {
		return
	}
	order := struct {
		Outcome  schemas.Resolution `json:"outcome"`
		Reason   string             `json:"reason"`
		Revision int32              `json:"revision"`
	}{schemas.ResolveRetry, "asked the provider", revision}
	w.book.Lock()
	if s.effects > 0 {
		order.Outcome = schemas.ResolveCommitted
	} else if s.quirk == refuses && s.calls > 0 {
		order.Outcome = schemas.ResolveFailed
	}
	id := s.id
	s.resolved = s.resolved || s.effects > 0
	w.book.Unlock()

	var a answer
	if _, err := post(ctx, fmt.Sprint(w.caller.apis[s.n/2%2].url, "/v1/intents/", id, "/resolve"), order, &a); err != nil {
		if ctx.Err() == nil {
			w.abort(err)
		}
	} else if a.Code == "" {
		w.book.Lock()
		defer w.book.Unlock()
		s.orders++
	} else if a.Code != schemas.CodeWrongState { // that is a late answer, or this order's own first try
		w.abort(fmt.Errorf("resolve %s: %s", id, a.Code))
	}
}
