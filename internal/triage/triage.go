// Package triage holds the console's queries: what waits for a person, what that
// blocks, the recent load and lag, and who has signed in.
package triage

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/pg"
)

// View reads the intents of one tenant, or with none named of all, and of some tools, or with nil of all.
type View struct {
	Pool   *pgxpool.Pool
	Tenant string
	Tools  []string
}

// args returns what hasTenant and hasTool need, and more.
func (v View) args(more pgx.NamedArgs) pgx.NamedArgs {
	more["tenant"], more["tools"] = v.Tenant, v.Tools
	return more
}

func hasTenant(column string) string { return `(@tenant::text = '' or ` + column + ` = @tenant)` }

func hasTool(column string) string {
	return `(@tools::text[] is null or semel.bare(` + column + `) = any (@tools))`
}

// TenantsOf returns up to limit tenants that know a key. It asks each in turn, since
// a key is indexed only as a digest with its tenant.
func (v View) TenantsOf(ctx context.Context, key string, limit int) ([]string, error) {
	tenants, err := pg.Query(ctx, v.Pool, pgx.RowTo[string], `
		select tenant from semel.tenants() tenant where `+hasTenant("tenant")+` and semel.find_key(tenant, @key) is not null limit @limit`,
		v.args(pgx.NamedArgs{"key": key, "limit": limit}))
	if err != nil {
		return nil, fmt.Errorf("find a key's tenants: %w", err)
	}
	return tenants, nil
}
