package webhook

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

const registerSQL = `
insert into semel.webhooks (name, tenants, tools, states) values ($1, $2, $3, $4)
on conflict (name) do update set tenants = $2, tools = $3, states = $4, seen_at = now(), missing_since = null`

// Register has the relays queue results for the endpoints from here on.
func Register(ctx context.Context, pool *pgxpool.Pool, endpoints []*Endpoint) error {
	b := pg.Begin()
	for _, e := range endpoints {
		b.Queue(registerSQL, e.Name, e.Filter.Tenants, e.Filter.Tools, pg.Texts(e.Filter.States))
	}
	if err := pg.Commit(ctx, pool, b); err != nil {
		return fmt.Errorf("register the webhooks: %w", err)
	}
	return nil
}

// registration is a webhook as the last process to start has described it.
type registration struct {
	schemas.ResultFilter
	Retries int32
}

const registrationSQL = `select tenants, tools, states, retries from semel.webhooks where name = $1`

// Renew tells the relays that a process still has the endpoints in its tools file.
func Renew(ctx context.Context, pool *pgxpool.Pool, endpoints []*Endpoint) error {
	b := pg.Begin()
	for _, e := range endpoints {
		b.Queue(`update semel.webhooks set seen_at = now(), missing_since = null where name = $1`, e.Name)
	}
	return pg.Commit(ctx, pool, b)
}

const statusSQL = `
select name, disabled, pending, parked, (
	select coalesce(json_agg(f), '[]') from (
		select (select id from semel.intents where seq = intent) || ':' || revision as event, attempts, due is null as parked, error
		from semel.webhook_deliveries where webhook = name and error is not null order by due nulls first, intent limit 20) f)
from semel.webhooks, lateral (select count(due) as pending, count(*) - count(due) as parked
	from semel.webhook_deliveries where webhook = name) totals
order by name`

// List describes every registered webhook.
func List(ctx context.Context, pool *pgxpool.Pool) ([]schemas.WebhookStatus, error) {
	return pg.Query(ctx, pool, pgx.RowToStructByPos[schemas.WebhookStatus], statusSQL)
}

// Exists returns a refusal unless a webhook of that name is registered.
func Exists(ctx context.Context, pool *pgxpool.Pool, name string) error {
	if err := payload.CheckName("webhook", name, schemas.MaxNameLength); err != nil {
		return err
	}
	found, err := pg.Query(ctx, pool, pgx.RowTo[bool], `select true from semel.webhooks where name = $1`, name)
	if err == nil && len(found) == 0 {
		return schemas.Errorf(schemas.CodeNotFound, "there is no webhook named %q", name)
	}
	return err
}

const retrySQL = `
with retried as (
	update semel.webhook_deliveries set due = now(), attempts = 0, error = null, created_at = now()
	where webhook = $1 and error is not null returning true
)
select count(*) from retried`

// Retry enables a webhook, and makes every delivery that has failed due now, with all its attempts.
func Retry(ctx context.Context, pool *pgxpool.Pool, subject, name string) (int64, error) {
	if err := Exists(ctx, pool, name); err != nil {
		return 0, err
	}
	var counts []int64
	b := pg.Begin()
	pg.Collect(b, &counts, pgx.RowTo[int64], retrySQL, name)
	b.Queue(`update semel.webhooks set disabled = false, retries = retries + 1 where name = $1`, name)
	b.Queue(`select semel.note('webhook_retried', $1, '', json_build_object('webhook', $2::text))`, subject, name)
	if err := pg.Commit(ctx, pool, b); err != nil {
		return 0, fmt.Errorf("retry the webhook's deliveries: %w", err)
	}
	return counts[0], nil
}
