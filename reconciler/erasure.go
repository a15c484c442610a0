package reconciler

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
)

// An unfinished intent is looked at again after a whole grace period, since that is the
// earliest that it could be due. So finishing an intent costs no statement here.
const eraseSQL = `
with checked as materialized (
	select seq, case when state in ('committed', 'failed', 'canceled') then updated_at else now() end + make_interval(secs =>
		(select (identity ->> 'erase_after')::float8 from semel.tool_versions v where v.id = l.version)) as erase_at
	from semel.ledger l where seq = any ($1::bigint[])
), postponed as (
	update semel.secrets s set check_at = (select erase_at from checked where seq = s.intent)
	where intent = any (array(select seq from checked where erase_at > now()))
)
delete from semel.secrets where intent = any ($1::bigint[]) and intent not in (select seq from checked where erase_at > now())`

// erase removes the sensitive arguments of intents whose grace period is over.
func (r *Reconciler) erase(ctx context.Context) (more bool, err error) {
	intents, err := pg.Query(ctx, r.Pool, pgx.RowTo[int64], `select intent from semel.secrets where check_at <= now() order by check_at limit $1`, retentionBatch)
	if err != nil || len(intents) == 0 {
		return false, err
	}
	b := pg.Begin()
	b.Queue(lockIntentsSQL, intents)
	b.Queue(eraseSQL, intents)
	return len(intents) == retentionBatch, pg.Commit(ctx, r.Pool, b)
}
