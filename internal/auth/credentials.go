package auth

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

const maxCredentialLength = 16 << 10

// Credentials is the store of the values behind {tenant.NAME}.
type Credentials struct {
	Pool *pgxpool.Pool
	Keys keyring.Ring
}

// CredentialLabel is what a credential's ciphertext is bound to.
func CredentialLabel(tenant, name string) string { return tenant + "\x00" + name }

func scanCredential(row pgx.CollectableRow) (c schemas.Credential, err error) {
	err = row.Scan(&c.Name, &c.UpdatedAt)
	c.UpdatedAt = c.UpdatedAt.UTC()
	return c, err
}

// Set stores a credential, without the white space that a paste leaves around it.
func (c Credentials) Set(ctx context.Context, by, tenant, name, value string) (schemas.Credential, error) {
	value = strings.TrimSpace(value)
	if len(c.Keys) == 0 {
		return schemas.Credential{}, schemas.Errorf(schemas.CodeWrongState, "this server has no key to encrypt with; start it with SEMEL_KEY")
	} else if !expr.IsName(name) {
		return schemas.Credential{}, schemas.Errorf(schemas.CodeInvalidRequest, "a credential's name is up to 128 letters, digits and underscores, such as STRIPE_KEY")
	} else if err := payload.CheckName("value", value, maxCredentialLength); err != nil {
		return schemas.Credential{}, err
	}
	sealed, stamp := c.Keys.Encrypt(CredentialLabel(tenant, name), value)
	return c.change(ctx, "credential_set", `insert into semel.credentials (tenant, name, sealed, stamp) values ($2, $3, $4, $5)
		on conflict (tenant, name) do update set sealed = excluded.sealed, stamp = excluded.stamp, updated_at = now()`, by, tenant, name, sealed, stamp)
}

// Delete removes a credential. Intents that need it wait.
func (c Credentials) Delete(ctx context.Context, by, tenant, name string) (schemas.Credential, error) {
	return c.change(ctx, "credential_deleted", `delete from semel.credentials where tenant = $2 and name = $3`, by, tenant, payload.Message(name))
}

func (c Credentials) change(ctx context.Context, event, statement string, args ...any) (schemas.Credential, error) {
	changed, err := pg.Query(ctx, c.Pool, scanCredential, `with changed as (`+statement+` returning *)
		select name, updated_at from changed, semel.note('`+event+`', $1, tenant, json_build_object('name', name))`, args...)
	if err != nil {
		return schemas.Credential{}, fmt.Errorf("change a credential: %w", err)
	} else if len(changed) == 0 {
		return schemas.Credential{}, schemas.Errorf(schemas.CodeNotFound, "there is no such credential")
	}
	return changed[0], nil
}

// List names a tenant's credentials.
func (c Credentials) List(ctx context.Context, tenant string) ([]schemas.Credential, error) {
	return pg.Query(ctx, c.Pool, scanCredential, `select name, updated_at from semel.credentials where tenant = $1 order by name`, tenant)
}
