package service

import (
	"context"
	"errors"
	"strings"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// sign makes a request the session's own.
func (s *Session) sign(request *schemas.Request) (err error) {
	switch end := s.token.ExpiresAt; {
	case strings.Contains(request.Tool, "@"):
		return schemas.Errorf(schemas.CodeUnknownTool, "there is no tool named %.200q", request.Tool) // it is another process's own
	case !s.hasTool(request.Tool):
		return schemas.Errorf(schemas.CodeForbidden, "this token may not use the tool %.200q", request.Tool)
	case !end.IsZero() && !request.RunAt.Before(end):
		return schemas.Errorf(schemas.CodeForbidden, "this token expires before run_at, and an intent runs only while its token is valid")
	}
	request.Tool = s.service.Node.Tools.Stored(request.Tool)
	request.Subject, request.Token, request.Role = s.token.Subject, s.token.ID, s.token.Role
	request.Tenant, err = s.tenant(request.Tenant)
	return err
}

// discreet keeps a conflict from showing an intent of a tool that the token lacks.
func (s *Session) discreet(err error) error {
	if conflict, ok := errors.AsType[*schemas.Error](err); ok && conflict.Intent != nil && !s.hasTool(conflict.Intent.Tool) {
		return &schemas.Error{Code: conflict.Code, Message: "this key already names an intent of another tool", Fields: conflict.Fields}
	}
	return err
}

// Submit enqueues a request.
func (s *Session) Submit(ctx context.Context, request schemas.Request) (schemas.Intent, error) {
	if err := s.may(auth.Submit); err != nil {
		return schemas.Intent{}, err
	} else if err := s.sign(&request); err != nil {
		return schemas.Intent{}, err
	}
	in, err := s.client().Enqueue(ctx, request)
	return in, s.discreet(err)
}

// SubmitBatch enqueues requests, and returns an outcome for each.
func (s *Session) SubmitBatch(ctx context.Context, requests []schemas.Request) ([]outbox.Outcome, error) {
	if err := s.may(auth.Submit); err != nil {
		return nil, err
	}
	outcomes := make([]outbox.Outcome, len(requests))
	allowed := make([]schemas.Request, 0, len(requests))
	for i, request := range requests {
		if outcomes[i].Err = s.sign(&request); outcomes[i].Err == nil {
			allowed = append(allowed, request)
		}
	}
	stored, err := s.client().EnqueueBatch(ctx, allowed)
	if err != nil {
		return nil, err
	}
	for i := range outcomes {
		if outcomes[i].Err == nil {
			outcomes[i], stored = outbox.Outcome{Intent: stored[0].Intent, Err: s.discreet(stored[0].Err)}, stored[1:]
		}
	}
	return outcomes, nil
}

// Get returns an intent. One of another tenant or tool is not found.
func (s *Session) Get(ctx context.Context, id string) (schemas.Intent, error) {
	if err := s.may(auth.Read); err != nil {
		return schemas.Intent{}, err
	}
	in, err := s.client().Get(ctx, id)
	if err == nil && !s.sees(in.Tenant, in.Tool) {
		return schemas.Intent{}, record.NotFound()
	}
	return in, err
}

// List returns a page of one tenant's intents, or with allTenants of every tenant that the token has.
func (s *Session) List(ctx context.Context, filter outbox.Filter, allTenants bool) (intents []schemas.Intent, next string, err error) {
	switch filter.Tools, err = s.token.Tools, s.may(auth.Read); {
	case err != nil:
	case allTenants && (filter.Tenant != "" || filter.Key != ""):
		err = schemas.Errorf(schemas.CodeInvalidRequest, "all_tenants goes with neither tenant nor key, since keys are per tenant")
	case !allTenants || !s.token.AllTenants:
		filter.Tenant, err = s.tenant(filter.Tenant)
	}
	if err != nil {
		return nil, "", err
	}
	return s.client().List(ctx, filter)
}

// Timeline returns an intent's events.
func (s *Session) Timeline(ctx context.Context, id string) ([]schemas.Event, error) {
	if _, err := s.Get(ctx, id); err != nil {
		return nil, err
	}
	return s.client().Timeline(ctx, id)
}

// Foreign reports whether an intent went to a private tool with other settings than
// this process's, and so perhaps to another account.
func (s *Session) Foreign(in *schemas.Intent) bool {
	_, route, private := strings.Cut(in.Tool, "@")
	return private && !s.service.Node.Tools.Sibling(route)
}
