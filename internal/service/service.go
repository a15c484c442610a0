// Package service holds the operations that every door offers, each checked
// against the caller's token.
package service

import (
	"cmp"
	"context"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/doctor"
	"github.com/semel-dev/semel/internal/node"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// Service opens sessions.
type Service struct {
	Node        *node.Node
	Tokens      *auth.Tokens
	Credentials auth.Credentials
	Doctor      *doctor.Doctor
	// Stopping ends every wait early, so that a shutdown is not held up.
	Stopping context.Context
}

// Session is the service as one token may use it.
type Session struct {
	service *Service
	token   schemas.Token
	secret  string
	seen    int32
}

// Open checks a token's secret.
func (s *Service) Open(ctx context.Context, secret string) (*Session, error) {
	token, err := s.Tokens.Check(ctx, secret)
	if err != nil {
		return nil, err
	}
	return &Session{service: s, token: token, secret: secret}, nil
}

// Local is the session of whoever started this process, as an agent of one tenant.
func (s *Service) Local(subject, tenant string) *Session {
	return &Session{service: s, token: schemas.Token{Grant: schemas.Grant{Subject: subject, Tenant: tenant, Role: schemas.RoleAgent}}}
}

// Recheck refuses a session whose token has ended since it was opened.
func (s *Session) Recheck(ctx context.Context) (err error) {
	if s.secret != "" {
		_, err = s.service.Tokens.Check(ctx, s.secret)
	}
	return err
}

type sessionKey struct{}

// Into returns a context that carries the session to a door.
func (s *Session) Into(ctx context.Context) context.Context {
	return context.WithValue(ctx, sessionKey{}, s)
}

// From returns the session that Into put in ctx.
func From(ctx context.Context) *Session { return ctx.Value(sessionKey{}).(*Session) }

func (s *Session) client() *outbox.Client { return s.service.Node.Outbox }

func (s *Session) may(action auth.Action) error { return auth.May(s.token.Role, action) }

// mayInstallation is may, for what touches every tenant and tool.
func (s *Session) mayInstallation(action auth.Action) error {
	if err := s.may(action); err != nil || s.token.AllTenants && s.token.Tools == nil {
		return err
	}
	return schemas.Errorf(schemas.CodeForbidden, "this needs a token for all tenants and tools")
}

func (s *Session) sees(tenant, tool string) bool {
	return auth.HasTenant(&s.token.Grant, tenant) && s.hasTool(tool)
}

func (s *Session) hasTool(tool string) bool { return auth.HasTool(&s.token.Grant, record.Bare(tool)) }

// tenant returns the tenant that the caller named, or else the token's.
func (s *Session) tenant(named string) (string, error) {
	tenant := cmp.Or(named, s.token.Tenant)
	if !auth.HasTenant(&s.token.Grant, tenant) {
		return "", schemas.Errorf(schemas.CodeForbidden, "this token is for the tenant %q only", s.token.Tenant)
	}
	return tenant, payload.CheckName("tenant", tenant, schemas.MaxTenantLength)
}
