package service

import (
	"cmp"
	"context"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// Cancel stops an intent.
func (s *Session) Cancel(ctx context.Context, id, reason string) (schemas.Intent, error) {
	return s.order(ctx, id, auth.Submit, rules.Cancel{Order: s.because(reason)})
}

// Resolve settles an unknown intent. An agent may not: it would be vouching for its own retry.
func (s *Session) Resolve(ctx context.Context, id string, outcome schemas.Resolution, reason string, result []byte) (schemas.Intent, error) {
	return s.order(ctx, id, auth.Administer, rules.Resolve{Order: s.because(reason), Outcome: outcome, Result: result})
}

// Retry runs a failed intent again. args are its own, for when sensitive ones have been erased.
func (s *Session) Retry(ctx context.Context, id, reason string, args []byte) (schemas.Intent, error) {
	return s.order(ctx, id, auth.Administer, rules.Retry{Order: s.because(reason), Args: args})
}

// Approve adds the token holder's approval.
func (s *Session) Approve(ctx context.Context, id, reason string) (schemas.Intent, error) {
	return s.order(ctx, id, auth.Approve, rules.Approve{Order: s.because(reason), Token: s.token.ID})
}

// Reject fails an intent that awaits approval.
func (s *Session) Reject(ctx context.Context, id, reason string) (schemas.Intent, error) {
	return s.order(ctx, id, auth.Approve, rules.Reject{Order: s.because(reason)})
}

// Undo submits an intent's compensation, as the token's own, and returns it.
func (s *Session) Undo(ctx context.Context, id, reason string, args []byte, expect *int64) (schemas.Intent, error) {
	if err := s.mayOrder(ctx, id, auth.Submit); err != nil {
		return schemas.Intent{}, err
	}
	return s.service.Node.Undo(ctx, id, s.because(reason), args, expect, s.sign)
}

// Having returns a session whose orders hold only for an intent as it stood at that revision. Zero is any.
func (s *Session) Having(seen int32) *Session {
	fenced := *s
	fenced.seen = seen
	return &fenced
}

func (s *Session) because(reason string) rules.Order {
	return rules.Order{Subject: s.token.Subject, Reason: reason, Seen: s.seen}
}

// mayOrder says "not found" before "forbidden", which would show that the intent exists.
func (s *Session) mayOrder(ctx context.Context, id string, action auth.Action) error {
	_, err := s.Get(ctx, id)
	return cmp.Or(err, s.may(action))
}

func (s *Session) order(ctx context.Context, id string, action auth.Action, order rules.Observation) (schemas.Intent, error) {
	if err := s.mayOrder(ctx, id, action); err != nil {
		return schemas.Intent{}, err
	}
	return s.service.Node.Writer.Order(ctx, id, order)
}
