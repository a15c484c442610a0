package httpapi

import (
	"context"

	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

type tokenList struct {
	Tokens []schemas.Token `json:"tokens" nullable:"false"`
}

// ByTenant names a tenant in a path.
type ByTenant struct {
	Tenant string `path:"tenant"`
}

// ByCredential names one of its credentials.
type ByCredential struct {
	ByTenant
	Name string `path:"name"`
}

type credentialValue struct {
	Value string `json:"value"`
}

type credentialList struct {
	Credentials []schemas.Credential `json:"credentials" nullable:"false"`
}

func (d *door) routeTokens() {
	routeWithBody(d, "create-token", "POST /v1/tokens", "Create a token", true,
		func(ctx context.Context, s *service.Session, _ *struct{ Content }, grant schemas.Grant) (schemas.Token, error) {
			return s.CreateToken(ctx, grant)
		})
	route(d, "list-tokens", "GET /v1/tokens", "List the tokens",
		func(ctx context.Context, s *service.Session, _ *struct{}) (*reply[tokenList], error) {
			tokens, err := s.Tokens(ctx)
			return ok(tokenList{tokens}, err)
		})
	route(d, "revoke-token", "DELETE /v1/tokens/{id}", "Revoke a token, and stop its intents that have yet to run",
		func(ctx context.Context, s *service.Session, in *ByID) (*reply[schemas.Token], error) {
			return ok(s.RevokeToken(ctx, in.ID))
		})
}

func (d *door) routeCredentials() {
	type input struct {
		ByCredential
		Content
	}
	routeWithBody(d, "set-credential", "PUT /v1/tenants/{tenant}/credentials/{name}", "Set the value of {tenant.NAME}", true,
		func(ctx context.Context, s *service.Session, in *input, body credentialValue) (schemas.Credential, error) {
			return s.SetCredential(ctx, in.Tenant, in.Name, body.Value)
		})
	route(d, "list-credentials", "GET /v1/tenants/{tenant}/credentials", "Name a tenant's credentials",
		func(ctx context.Context, s *service.Session, in *ByTenant) (*reply[credentialList], error) {
			credentials, err := s.Credentials(ctx, in.Tenant)
			return ok(credentialList{credentials}, err)
		})
	route(d, "delete-credential", "DELETE /v1/tenants/{tenant}/credentials/{name}", "Delete a tenant's credential",
		func(ctx context.Context, s *service.Session, in *ByCredential) (*reply[schemas.Credential], error) {
			return ok(s.DeleteCredential(ctx, in.Tenant, in.Name))
		})
}
