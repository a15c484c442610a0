package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/internal/webhook"
	"github.com/semel-dev/semel/schemas"
)

// Start says where a feed begins: after Cursor, or else Now, or else at Since, or else at the beginning.
type Start struct {
	Cursor string
	Now    bool
	Since  time.Time
}

// Feed is one session's view of the results.
type Feed struct {
	session *Session
	filter  schemas.ResultFilter
	checked time.Time
	// Cursor is the place after the last page.
	Cursor results.Cursor
}

// Results opens a feed of the results that the session may see.
func (s *Session) Results(ctx context.Context, filter schemas.ResultFilter, start Start) (f *Feed, err error) {
	if err := cmp.Or(s.may(auth.Consume), filter.Check()); err != nil {
		return nil, err
	}
	if filter, err = s.confine(filter); err != nil {
		return nil, err
	}
	f = &Feed{session: s, filter: filter, checked: time.Now()}
	switch log := s.service.Node.Results; {
	case start.Cursor != "":
		f.Cursor, err = log.Resume(ctx, start.Cursor)
	case start.Now:
		f.Cursor, err = log.End(ctx)
	default:
		f.Cursor, err = log.Since(ctx, start.Since)
	}
	return f, err
}

// confine keeps a filter to the session's tenants and tools.
func (s *Session) confine(filter schemas.ResultFilter) (schemas.ResultFilter, error) {
	for _, named := range filter.Tenants {
		if _, err := s.tenant(named); err != nil {
			return filter, err
		}
	}
	if slices.ContainsFunc(filter.Tools, func(tool string) bool { return !s.hasTool(tool) }) {
		return filter, schemas.Errorf(schemas.CodeForbidden, "this token is for the tools %q only", s.token.Tools)
	}
	if !s.token.AllTenants {
		filter.Tenants = []string{s.token.Tenant}
	}
	if len(filter.Tools) == 0 {
		filter.Tools = s.token.Tools
	}
	return filter, nil
}

// Next returns the next page, which is empty after a moment's wait if nothing is new.
func (f *Feed) Next(ctx context.Context) ([]results.Item, error) {
	if err := f.Check(ctx); err != nil {
		return nil, err
	}
	items, next, err := f.session.service.Node.Results.Next(ctx, f.Cursor, f.filter)
	f.Cursor = next
	return slices.DeleteFunc(items, func(item results.Item) bool {
		return !f.session.sees(item.Event.Data.Tenant, item.Event.Data.Tool)
	}), err
}

// Check returns an error once the token has ended, or the server is stopping. It is cheap enough for every event.
func (f *Feed) Check(ctx context.Context) error {
	if err := f.session.service.Stopping.Err(); err != nil || time.Since(f.checked) < 250*time.Millisecond {
		return err
	}
	f.checked = time.Now()
	return f.session.Recheck(ctx)
}

// Replay sends results again, to the stream or to one webhook. Either is the whole installation's.
func (s *Session) Replay(ctx context.Context, replay results.Replay) (int64, error) {
	err := s.mayInstallation(auth.Administer)
	if err == nil && replay.Webhook != "" {
		err = webhook.Exists(ctx, s.service.Node.Pool, replay.Webhook)
	}
	if err != nil {
		return 0, err
	}
	return s.service.Node.Results.Replay(ctx, s.token.Subject, replay)
}

// Webhooks describes the webhooks' queues.
func (s *Session) Webhooks(ctx context.Context) ([]schemas.WebhookStatus, error) {
	if err := s.mayInstallation(auth.Administer); err != nil {
		return nil, err
	}
	return webhook.List(ctx, s.service.Node.Pool)
}

// RetryWebhook enables a webhook, and sends again the deliveries that have failed.
func (s *Session) RetryWebhook(ctx context.Context, name string) (int64, error) {
	if err := s.mayInstallation(auth.Administer); err != nil {
		return 0, err
	}
	return webhook.Retry(ctx, s.service.Node.Pool, s.token.Subject, name)
}
