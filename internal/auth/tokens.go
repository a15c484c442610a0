package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

const columns = `id, subject, role, tenant, all_tenants, tools, expires_at, coalesce(created_by, ''), created_at, revoked_at, replaced_at`

func scanToken(row pgx.CollectableRow) (t schemas.Token, err error) {
	err = row.Scan(&t.ID, &t.Subject, &t.Role, &t.Tenant, &t.AllTenants, &t.Tools, (*zeronull.Timestamptz)(&t.ExpiresAt),
		&t.CreatedBy, &t.CreatedAt, (*zeronull.Timestamptz)(&t.RevokedAt), (*zeronull.Timestamptz)(&t.ReplacedAt))
	t.ExpiresAt, t.CreatedAt, t.RevokedAt, t.ReplacedAt = t.ExpiresAt.UTC(), t.CreatedAt.UTC(), t.RevokedAt.UTC(), t.ReplacedAt.UTC()
	return t, err
}

// noted journals what a statement called changed did to a token. $1 is who did it.
func noted(event string) string {
	return `select ` + columns + ` from changed, semel.note('` + event + `', $1, tenant, semel.token_record(row(changed.*)::semel.tokens))`
}

// A revocation reaches other processes' doors within this time.
const cacheFor = time.Second

// Tokens is the store of tokens.
type Tokens struct {
	pool  *pgxpool.Pool
	cache sync.Map // digest → cached; known tokens only, so that guesses cannot grow it
}

type cached struct {
	token schemas.Token
	read  time.Time
}

// New returns the store in a migrated database.
func New(pool *pgxpool.Pool) *Tokens { return &Tokens{pool: pool} }

// NewSecret returns a token's secret. With 130 random bits it needs no slow hash.
func NewSecret() string { return "semel_" + rand.Text() }

// Check returns the token whose secret this is.
func (ts *Tokens) Check(ctx context.Context, secret string) (schemas.Token, error) {
	digest, now := sha256.Sum256([]byte(secret)), time.Now()
	stored, _ := ts.cache.Load(digest)
	entry, _ := stored.(cached)
	if now.Sub(entry.read) >= cacheFor {
		found, err := pg.Query(ctx, ts.pool, scanToken, `select `+columns+` from semel.tokens where hash = $1 and revoked_at is null and replaced_at is null`, digest[:])
		if err != nil {
			return schemas.Token{}, fmt.Errorf("check the token: %w", err)
		} else if len(found) == 0 {
			ts.cache.Delete(digest)
			return schemas.Token{}, schemas.Errorf(schemas.CodeUnauthorized, "the token is not known, or was revoked")
		}
		entry = cached{found[0], now}
		ts.cache.Store(digest, entry)
	}
	if end := entry.token.ExpiresAt; !end.IsZero() && !now.Before(end) {
		ts.cache.Delete(digest)
		return schemas.Token{}, schemas.Errorf(schemas.CodeUnauthorized, "the token expired at %s", end.Format(time.RFC3339))
	}
	return entry.token, nil
}

// Bootstrap makes secret an admin token. With replace, earlier bootstrap tokens
// stop working, so that changing the secret rotates it; their intents go on. A revoked one stays revoked.
func (ts *Tokens) Bootstrap(ctx context.Context, secret string, replace bool) error {
	digest := sha256.Sum256([]byte(secret))
	b := pg.Begin()
	b.Queue(`with changed as (update semel.tokens set replaced_at = now()
		where $3 and bootstrap and hash <> $2 and replaced_at is null returning *) `+
		noted("token_replaced"), "semel", digest[:], replace)
	b.Queue(`with changed as (insert into semel.tokens (hash, subject, tenant, role, all_tenants, bootstrap)
		values ($2, 'admin', $3, 'admin', true, true)
		on conflict (hash) do update set replaced_at = null where tokens.replaced_at is not null returning *) `+
		noted("token_created"), "semel", digest[:], schemas.DefaultTenant)
	if err := pg.Commit(ctx, ts.pool, b); err != nil {
		return fmt.Errorf("store the admin token: %w", err)
	}
	return nil
}

// Create issues a token, which takes from its issuer whatever bounds it leaves out.
func (ts *Tokens) Create(ctx context.Context, by *schemas.Grant, g schemas.Grant) (schemas.Token, error) {
	g.Subject, g.Role = strings.TrimSpace(g.Subject), cmp.Or(g.Role, schemas.RoleAgent)
	g.AllTenants = g.AllTenants || g.Role == schemas.RoleAdmin && g.Tenant == "" && by.AllTenants
	g.Tenant, g.ExpiresAt = cmp.Or(g.Tenant, by.Tenant), cmp.Or(g.ExpiresAt, by.ExpiresAt)
	if g.Tools == nil {
		g.Tools = by.Tools
	}
	if err := check(&g); err != nil {
		return schemas.Token{}, err
	} else if !covers(by, &g) || !by.ExpiresAt.IsZero() && g.ExpiresAt.After(by.ExpiresAt) {
		return schemas.Token{}, schemas.Errorf(schemas.CodeForbidden, "a token cannot have more tenants, tools or time than the one that creates it")
	}
	secret := NewSecret()
	digest := sha256.Sum256([]byte(secret))
	created, err := pg.Query(ctx, ts.pool, scanToken, `with changed as (
		insert into semel.tokens (created_by, hash, subject, tenant, role, all_tenants, tools, expires_at)
		values ($1, $2, $3, $4, $5, $6, $7, $8) returning *) `+noted("token_created"),
		by.Subject, digest[:], g.Subject, g.Tenant, g.Role, g.AllTenants, g.Tools, zeronull.Timestamptz(g.ExpiresAt))
	if err != nil {
		return schemas.Token{}, fmt.Errorf("create a token: %w", err)
	}
	created[0].Secret = secret
	return created[0], nil
}

func check(g *schemas.Grant) error {
	problem := ""
	switch {
	case actions[g.Role] == nil:
		problem = "role must be agent, consumer, approver or admin"
	case g.Tenant == "*" || slices.Contains(g.Tools, "*"):
		problem = "* is not a wildcard; set all_tenants for every tenant, and leave tools out for every tool"
	case g.Tools != nil && (len(g.Tools) == 0 || len(g.Tools) > schemas.MaxBatch):
		problem = "tools must list 1 to 1000 names; leave it out for every tool"
	case !g.ExpiresAt.IsZero() && !g.ExpiresAt.After(time.Now()):
		problem = "expires_at is in the past"
	}
	if problem != "" {
		return schemas.Errorf(schemas.CodeInvalidRequest, "%s", problem)
	}
	err := errors.Join(payload.CheckName("subject", g.Subject, schemas.MaxNameLength), payload.CheckName("tenant", g.Tenant, schemas.MaxTenantLength))
	for _, tool := range g.Tools {
		err = cmp.Or(err, payload.CheckName("a tool's name", tool, schemas.MaxNameLength))
	}
	return err
}

// List returns the tokens within a grant, oldest first.
func (ts *Tokens) List(ctx context.Context, by *schemas.Grant) ([]schemas.Token, error) {
	return ts.within(ctx, by, `$1 or tenant = $2`, by.AllTenants, by.Tenant)
}

func (ts *Tokens) within(ctx context.Context, by *schemas.Grant, where string, args ...any) ([]schemas.Token, error) {
	tokens, err := pg.Query(ctx, ts.pool, scanToken, `select `+columns+` from semel.tokens where `+where+` order by created_at`, args...)
	if err != nil {
		return nil, fmt.Errorf("read tokens: %w", err)
	}
	return slices.DeleteFunc(tokens, func(t schemas.Token) bool { return !covers(by, &t.Grant) }), nil
}

// Revoke ends a token within a grant, and with it the intents that it submitted and that have yet to run.
func (ts *Tokens) Revoke(ctx context.Context, by *schemas.Grant, id string) (schemas.Token, error) {
	parsed, _ := uuid.Parse(id) // the nil UUID names no token
	found, err := ts.within(ctx, by, `id = $1`, parsed.String())
	if err != nil {
		return schemas.Token{}, err
	} else if len(found) == 0 {
		return schemas.Token{}, schemas.Errorf(schemas.CodeNotFound, "there is no such token")
	}
	revoked, err := pg.Query(ctx, ts.pool, scanToken, `with changed as (
		update semel.tokens set revoked_at = now() where id = $2 and revoked_at is null returning *) `+noted("token_revoked"), by.Subject, found[0].ID)
	if err != nil {
		return schemas.Token{}, fmt.Errorf("revoke a token: %w", err)
	}
	ts.cache.Clear()
	return append(revoked, found[0])[0], nil
}
