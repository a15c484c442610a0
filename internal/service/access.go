package service

import (
	"context"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/schemas"
)

// CreateToken issues a token that reaches no further than the session's.
func (s *Session) CreateToken(ctx context.Context, grant schemas.Grant) (schemas.Token, error) {
	if err := s.may(auth.Administer); err != nil {
		return schemas.Token{}, err
	}
	return s.service.Tokens.Create(ctx, &s.token.Grant, grant)
}

// Tokens lists the tokens that reach no further than the session's.
func (s *Session) Tokens(ctx context.Context) ([]schemas.Token, error) {
	if err := s.may(auth.Administer); err != nil {
		return nil, err
	}
	return s.service.Tokens.List(ctx, &s.token.Grant)
}

// RevokeToken ends one of those.
func (s *Session) RevokeToken(ctx context.Context, id string) (schemas.Token, error) {
	if err := s.may(auth.Administer); err != nil {
		return schemas.Token{}, err
	}
	return s.service.Tokens.Revoke(ctx, &s.token.Grant, id)
}

// mayKeepCredentials needs every tool, since any of them may use a credential.
func (s *Session) mayKeepCredentials(tenant string) error {
	if err := s.may(auth.Administer); err != nil {
		return err
	} else if s.token.Tools != nil {
		return schemas.Errorf(schemas.CodeForbidden, "this needs a token for all tools")
	}
	_, err := s.tenant(tenant)
	return err
}

// SetCredential stores the value behind {tenant.NAME}.
func (s *Session) SetCredential(ctx context.Context, tenant, name, value string) (schemas.Credential, error) {
	if err := s.mayKeepCredentials(tenant); err != nil {
		return schemas.Credential{}, err
	}
	return s.service.Credentials.Set(ctx, s.token.Subject, tenant, name, value)
}

// DeleteCredential removes it.
func (s *Session) DeleteCredential(ctx context.Context, tenant, name string) (schemas.Credential, error) {
	if err := s.mayKeepCredentials(tenant); err != nil {
		return schemas.Credential{}, err
	}
	return s.service.Credentials.Delete(ctx, s.token.Subject, tenant, name)
}

// Credentials names a tenant's credentials.
func (s *Session) Credentials(ctx context.Context, tenant string) ([]schemas.Credential, error) {
	if err := s.mayKeepCredentials(tenant); err != nil {
		return nil, err
	}
	return s.service.Credentials.List(ctx, tenant)
}
