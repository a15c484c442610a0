package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/internal/stream"
)

const (
	expireLimit = 5000
	// A webhook outlasts a tools file that lacks it by mistake, or during a rollout.
	webhookGrace   = 7 * 24 * time.Hour
	deliveryMaxAge = 30 * 24 * time.Hour
)

// The newest entry stays, to hold the next position.
const expireLogSQL = `
delete from semel.result_log where position = any (array(
	select position from semel.result_log where at < now() - $1::interval order by at, position limit $2))
and position < (select max(position) from semel.result_log)
returning true`

func (r *Relay) expireLog(ctx context.Context) (more bool, err error) {
	expired, err := pg.Query(ctx, r.pool, pgx.RowTo[bool], expireLogSQL, results.LogMaxAge, expireLimit)
	return len(expired) == expireLimit, err
}

// expireGroups forgets the groups that have had no consumer for as long as the log reaches back.
func (r *Relay) expireGroups(ctx context.Context) (more bool, err error) {
	_, consumers, err := r.consumers(ctx)
	if err != nil {
		return false, err
	}
	var names []string
	for _, consumer := range consumers {
		name, _ := stream.GroupOf(consumer)
		names = append(names, name)
	}
	b := pg.Begin()
	b.Queue(lockGroupsSQL)
	b.Queue(`update semel.result_groups set seen_at = now() where name = any ($1)`, names)
	b.Queue(`delete from semel.result_groups where seen_at < now() - $1::interval`, results.LogMaxAge)
	return false, pg.Commit(ctx, r.pool, b)
}

const expireDeliveriesSQL = `
delete from semel.webhook_deliveries where ctid = any (array(
	select ctid from semel.webhook_deliveries
	where created_at < now() - $1::interval or webhook not in (select name from semel.webhooks)
	limit $2 for update skip locked))
returning true`

// expireWebhooks counts a webhook's grace from when a relay first missed it, so that
// time during which all of Semel was stopped does not count.
func (r *Relay) expireWebhooks(ctx context.Context) (more bool, err error) {
	var expired []bool
	b := pg.Begin()
	b.Queue(`update semel.webhooks set missing_since = now() where missing_since is null and seen_at < now() - interval '10 minutes'`)
	b.Queue(`delete from semel.webhooks where missing_since < now() - $1::interval`, webhookGrace)
	pg.Collect(b, &expired, pgx.RowTo[bool], expireDeliveriesSQL, deliveryMaxAge, expireLimit)
	if err := pg.Commit(ctx, r.pool, b); err != nil {
		return false, err
	}
	if len(expired) > 0 {
		r.log.Warn("dropped webhook deliveries that were 30 days old, or whose webhook is gone", "deliveries", len(expired))
	}
	return len(expired) == expireLimit, nil
}
