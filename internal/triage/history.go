package triage

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
)

const (
	// Keep is how far back the history goes.
	Keep = 6 * time.Hour
	// MaxGap is the longest time between samples across which anything is known.
	MaxGap = 3 * time.Minute

	sampleEvery = 5 * time.Second
	// A sample reads the whole backlog, so under a large one they come more rarely.
	restPerWork = 30
)

// Any number of processes may run it: two that follow the same sample collide on n.
const sampleSQL = `
with last as (
	select coalesce(n, 0) as n, at, last_seq, coalesce((select max(seq) from semel.intents), 0) as top
	from (select) one left join (select n, at, last_seq from semel.samples order by n desc limit 1) s on true
), expired as (
	delete from semel.samples where at < now() - @keep::interval
)
insert into semel.samples
select n + 1, now(), top, coalesce(tenants, '{}'), coalesce(tools, '{}'), coalesce(accepted, '{}'), coalesce(unfinished, '{}'),
	coalesce(queue_lag, '{}'), coalesce(unknown_lag, '{}')
from (select * from last where at is null or at <= now() - @every::interval offset 0) last, lateral (
	select array_agg(tenant) as tenants, array_agg(tool) as tools, array_agg(accepted) as accepted, array_agg(unfinished) as unfinished,
		array_agg(greatest(extract(epoch from now() - queued), 0)) as queue_lag,
		array_agg(greatest(extract(epoch from now() - doubted), 0)) as unknown_lag
	from (
		select tenant, tool, count(*) filter (where new) as accepted, count(*) filter (where not new) as unfinished,
			min(queued) as queued, min(doubted) as doubted
		from (
			select tenant, tool, true, null::timestamptz, null::timestamptz from semel.intents
			where seq > last.last_seq and alias_of is null and last.at > now() - @gap::interval
			union all
			select (select tenant from semel.intents i where i.seq = o.seq), o.tool, false,
				case when o.state = 'pending' and o.held is null then coalesce(o.due, o.sent_at) end,
				case when o.state = 'unknown' then (select ` + waitingSince + ` from ` + lastStep + `) end
			from semel.outbox o where o.seq > 0
		) work (tenant, tool, new, queued, doubted)
		group by tenant, tool
	) pairs
) sample
on conflict (n) do nothing`

// Sample notes the load and the lag of every tenant and tool, unless that was done within every.
func Sample(ctx context.Context, pool *pgxpool.Pool, every time.Duration) error {
	if err := pg.Exec(ctx, pool, sampleSQL, pgx.NamedArgs{"keep": Keep, "gap": MaxGap, "every": every}); err != nil {
		return fmt.Errorf("sample the load: %w", err)
	}
	return nil
}

// Record samples until ctx ends.
func Record(ctx context.Context, pool *pgxpool.Pool, log *slog.Logger) {
	loop.Every(ctx, log, "record the console's history", sampleEvery, func(ctx context.Context) (bool, error) {
		began := time.Now()
		err := Sample(ctx, pool, sampleEvery-time.Second)
		loop.Sleep(ctx, min(restPerWork*time.Since(began), MaxGap/2)-sampleEvery)
		return false, err
	})
}

// Point is one sample, as a view sees it.
type Point struct {
	At time.Time
	// Span is the time since the sample before, in which Accepted intents came and Settled
	// ones reached a final state. It is zero after a gap.
	Span              time.Duration
	Accepted, Settled int64
	// QueueLag is the age of the oldest intent that is ready and not yet claimed, and
	// UnknownLag that of the oldest unknown, both in seconds.
	QueueLag, UnknownLag float64
}

// History returns the samples of a recent period, oldest first. What settled is what
// came in, less the growth of the backlog: that spares the ledger an index by time.
func (v View) History(ctx context.Context, period time.Duration) ([]Point, error) {
	points, err := pg.Query(ctx, v.Pool, pgx.RowToStructByPos[Point], `
		select at, case when at - lag(at) over w < @gap::interval then at - lag(at) over w else '0' end,
			s.accepted, greatest(s.accepted + lag(s.unfinished) over w - s.unfinished, 0), s.queue_lag, s.unknown_lag
		from semel.samples, lateral (
			select coalesce(sum(p.accepted), 0)::bigint, coalesce(sum(p.unfinished), 0)::bigint, coalesce(max(p.queue_lag), 0), coalesce(max(p.unknown_lag), 0)
			from unnest(tenants, tools, accepted, unfinished, queue_lag, unknown_lag) p (tenant, tool, accepted, unfinished, queue_lag, unknown_lag)
			where `+hasTenant("p.tenant")+` and `+hasTool("p.tool")+`
		) s (accepted, unfinished, queue_lag, unknown_lag)
		where at >= now() - @period::interval
		window w as (order by at) order by at`, v.args(pgx.NamedArgs{"period": period, "gap": MaxGap}))
	if err != nil {
		return nil, fmt.Errorf("read the history: %w", err)
	}
	return points, nil
}
