// Package backlog measures where work waits. It asks Postgres and the broker, so the
// figures stay true when the stage that they measure is dead.
package backlog

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/schemas"
)

// It reads only unfinished work, so its cost does not grow with the ledger, and it looks
// past the outbox only for the few that people or providers hold. $1 and $2 narrow it to a
// tenant and to tools, which leaves out the stages that are the whole installation's.
const stagesSQL = `
with queued as (
	select stage, count(*) as depth, (min(array[turn, seq]) filter (where stage = 'lock'))[2] as first, min(case stage
		when 'outbox' then due when 'broker' then sent_at when 'paced' then held when 'scheduled' then null when 'lock' then null
		when 'approval' then (select max(at) from semel.transitions t where t.intent = o.seq and t.cause = 'approval_requested')
		else coalesce(started_at, (select max(at) from semel.transitions t where t.intent = o.seq and t.started_at is not null)) end) as since
	from semel.outbox o, lateral (select case
		when state = 'awaiting_approval' then 'approval' when held is not null then 'paced'
		when state = 'unknown' and (select memory ? 'escalated' from semel.transitions t where t.intent = o.seq order by revision desc limit 1) then 'escalated'
		when state <> 'pending' then state::text when due > now() then 'scheduled' when due is not null then 'outbox'
		when sent_at is not null then 'broker' else 'lock' end offset 0) s (stage)
	where ($1::text = '' or (select tenant from semel.intents i where i.seq = o.seq) = $1) and ($2::text[] is null or semel.bare(tool) = any ($2))
	group by stage
), waiting (stage, depth, since) as (
	select stage, depth, case stage when 'lock' then (select greatest(created_at, run_at, (select max(at) from semel.transitions where intent = first))
		from semel.intents where seq = first) else since end from queued
	union all select 'unknown', depth, since from queued where stage = 'escalated'
	union all select 'results', sum(cardinality(intents)), min(created_at) from semel.result_outbox where $1 = '' and $2 is null
	union all select 'webhooks', count(*), min(created_at) -- a dead endpoint's queue has no bound but time
		from (select created_at from semel.webhook_deliveries order by intent limit 100000) oldest where $1 = '' and $2 is null
	union all select 'audit', sum(cardinality(intents)), min(at) from semel.unsealed where $1 = '' and $2 is null
)
select stage, coalesce(sum(depth), 0)::bigint, greatest(date_part('epoch', now() - min(since)), 0)
from unnest('{scheduled,outbox,broker,lock,paced,approval,running,unknown,escalated,results,webhooks,audit}'::text[]) with ordinality s (stage, n)
left join waiting using (stage)
where n < 10 or $1 = '' and $2 is null
group by stage, n order by n`

// Meter is safe for concurrent use.
type Meter struct {
	Pool *pgxpool.Pool
	// Broker is nil in a process that has none.
	Broker *stream.Broker

	mu    sync.Mutex
	whole []schemas.Stage
	fresh time.Time
}

// Stages measures the whole installation. Callers share a reading for ten times as long as it
// took, so that however many there are, they cannot load the database.
func (m *Meter) Stages(ctx context.Context) (stages []schemas.Stage, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if began := time.Now(); began.After(m.fresh) {
		if stages, err = m.Within(ctx, "", nil); err != nil {
			return nil, err
		}
		m.whole, m.fresh = stages, began.Add(min(10*time.Since(began), 15*time.Second))
	}
	return slices.Clone(m.whole), nil
}

// Within measures one tenant's intents, or those of some tools.
func (m *Meter) Within(ctx context.Context, tenant string, tools []string) ([]schemas.Stage, error) {
	stages, err := pg.Query(ctx, m.Pool, pgx.RowToStructByPos[schemas.Stage], stagesSQL, tenant, tools)
	if err != nil {
		return nil, fmt.Errorf("measure the backlog: %w", err)
	}
	return stages, nil
}

// Consumers measures the results' durable consumers; false if the broker cannot be asked.
func (m *Meter) Consumers(ctx context.Context) (schemas.Stage, bool) {
	if m.Broker == nil || !m.Broker.Conn().IsConnected() {
		return schemas.Stage{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	depth, oldest, err := m.Broker.ConsumerLag(ctx)
	return schemas.Stage{Name: "consumers", Depth: depth, OldestSeconds: oldest.Seconds()}, err == nil
}

// OldestTransaction is the age, in seconds, of the oldest one that holds back vacuum, as far as this role can see.
func OldestTransaction(ctx context.Context, pool *pgxpool.Pool) (float64, error) {
	age, err := pg.Query(ctx, pool, pgx.RowTo[float64], `select greatest(date_part('epoch', now() - least(
		(select min(xact_start) from pg_stat_activity where datname = current_database() and backend_type = 'client backend'),
		(select min(prepared) from pg_prepared_xacts where database = current_database()))), 0)`)
	if err != nil {
		return 0, err
	}
	return age[0], nil
}
