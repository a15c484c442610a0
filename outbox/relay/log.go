package relay

import (
	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/batch"
	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// entries are new rows of semel.result_log, as arrays. Each has a slice of intents and revisions.
type entries struct {
	intents   []int64
	revisions []int32

	from                 []int64 // rows of the outbox
	tenants, tools       []string
	states, alerts       []string
	weights, first, last []int
}

func (e *entries) add(row handoff.Results) {
	type kind struct {
		tenant, tool string
		state, alert schemas.State
	}
	var kinds []kind
	members := map[kind][]*record.Record{}
	for _, rec := range row.Records {
		in := rec.Intent()
		k := kind{in.Tenant, record.Bare(in.Tool), in.State, in.Alert()}
		if members[k] = append(members[k], rec); len(members[k]) == 1 {
			kinds = append(kinds, k)
		}
	}
	for _, k := range kinds {
		weight := 0
		e.first = append(e.first, len(e.intents)+1)
		for _, rec := range members[k] {
			e.intents, e.revisions = append(e.intents, rec.Seq), append(e.revisions, rec.Progress.Revision)
			weight += batch.Weight(len(rec.Request.Args) + len(rec.Request.Metadata) + len(rec.Progress.Result.Value))
		}
		e.last, e.from, e.weights = append(e.last, len(e.intents)), append(e.from, row.Row), append(e.weights, weight)
		e.tenants, e.tools = append(e.tenants, k.tenant), append(e.tools, k.tool)
		e.states, e.alerts = append(e.states, string(k.state)), append(e.alerts, string(k.alert))
	}
}

// The relays' advisory locks, in a space of their own: "seml".
const (
	lockLogSQL    = `select pg_advisory_xact_lock(1936026988, 1)`
	lockGroupsSQL = `select pg_advisory_xact_lock(1936026988, 2)`
)

// Only the relay that deletes a row logs it, so each result enters the log, and each
// webhook's queue, once, however often it is published.
const logSQL = `
with published as (
	delete from semel.result_outbox where id = any ($1) returning id, repeat
), logged as (
	insert into semel.result_log (position, weight, tenant, tool, state, alert, intents, revisions)
	select (select coalesce(max(position), 0) from semel.result_log) + row_number() over (order by n),
		weight, tenant, tool, state, alert, ($2::bigint[])[first:last], ($3::int[])[first:last]
	from (select distinct on (source, tenant, tool, state, alert) *
		from unnest($4::bigint[], $5::text[], $6::text[], $7::text[], $8::text[], $9::int[], $10::int[], $11::int[])
			with ordinality e (source, tenant, tool, state, alert, weight, first, last, n)
		where source in (select id from published where not repeat) is true) e
	returning *
)
insert into semel.webhook_deliveries (webhook, intent, revision)
select w.name, unnest(l.intents), unnest(l.revisions)
from semel.webhooks w join logged l on semel.selects(w.tenants, w.tools, w.states, l.tenant, l.tool, l.state, l.alert)
on conflict do nothing`

// queue deletes rows of the outbox, and logs the entries that came from them.
func (e *entries) queue(b *pgx.Batch, rows []int64) {
	b.Queue(lockLogSQL)
	b.Queue(logSQL, rows, e.intents, e.revisions, e.from, e.tenants, e.tools, e.states, e.alerts, e.weights, e.first, e.last)
}
