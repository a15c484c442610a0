package triage

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// Case is an intent, with what a person needs in order to decide on it.
type Case struct {
	schemas.Intent
	// Effect and Risk are as the intent's own version of its tool has them.
	Effect schemas.Effect
	Risk   schemas.Risk
	// Since is when it became unknown, or asked for approval. Sent is when its last attempt began.
	Since, Sent time.Time
	// LandsBy is set while a call in doubt could still act, so that finding nothing proves nothing.
	LandsBy time.Time
	// Due is its next probe, or when a pending intent is sent. It is zero if there is none to come.
	Due time.Time
	// Probes counts those since the last attempt, and Verdicts are the latest, newest first.
	Probes   int32
	Verdicts []schemas.Event

	// Blocked counts the intents behind its lock, and Waiters are the first of them.
	Blocked int64
	Waiters []Link
	// Holder is the intent that holds the lock for which this one waits.
	Holder *Link
	// Guarded says that it stands for its action, so that other keys for the same one wait
	// for its outcome. Unique are the arguments that name the action; with none, all do.
	Guarded bool
	Unique  []string
	// Absorbed counts those other keys.
	Absorbed int64
}

// Link names another intent.
type Link struct {
	ID   string `json:"id"`
	Key  string `json:"key"`
	Tool string `json:"tool"`
}

const linkSQL = `(select json_build_object('id', id, 'key', key, 'tool', semel.bare(tool)) from semel.intents where seq = w.seq)`

var casesSQL = `
select ` + record.Columns + `, definition, since, sent, due, verdicts, blocked, waiters, holder, guard is not null,
	(select count(*) from semel.intents a where a.alias_of = l.seq), now()
from unnest(@ids::uuid[]) with ordinality wanted (wanted_id, place),
	lateral (select * from semel.ledger where id = wanted_id and ` + hasTenant("tenant") + ` and ` + hasTool("tool") + ` offset 0) l
	cross join lateral (select definition from semel.tool_versions v where v.id = l.version offset 0) v
	left join lateral (
		select case when ` + needsPerson + ` then (select ` + waitingSince + ` from ` + lastStep + `) end as since,
			(select started_at from semel.transitions where intent = o.seq and started_at is not null order by revision desc limit 1) as sent,
			nullif(case o.state when 'unknown' then o.probe_at when 'pending' then o.due end, 'infinity') as due,
			array(select coalesce(detail::jsonb, '{}') || jsonb_build_object('at', at) from semel.transitions
				where intent = o.seq and cause = 'probe' order by revision desc
				limit least(coalesce((l.memory -> 'probes')::int, 0), 3)) as verdicts,
			(select count(*) from ` + behind + `) as blocked,
			array(select ` + linkSQL + ` from ` + behind + ` order by w.turn limit 3) as waiters,
			(select ` + linkSQL + ` from semel.outbox w where o.turn is not null and w.seq <> o.seq and ` + hasTool("w.tool") + `
				and w.seq = (select holder from semel.locks where id = o.lock_id)) as holder
		from semel.outbox o where o.seq = l.seq offset 0) o on true
order by place`

// Cases returns the intents with the given ids, in that order, less any that the view lacks.
func (v View) Cases(ctx context.Context, ids ...string) ([]Case, error) {
	cases, err := pg.Query(ctx, v.Pool, scanCase, casesSQL, v.args(pgx.NamedArgs{"ids": ids}))
	if err != nil {
		return nil, fmt.Errorf("read the evidence: %w", err)
	}
	return cases, nil
}

func scanCase(row pgx.CollectableRow) (c Case, err error) {
	var (
		tool schemas.Tool
		now  time.Time
	)
	r, err := record.Scan(row, &tool, (*zeronull.Timestamptz)(&c.Since), (*zeronull.Timestamptz)(&c.Sent), (*zeronull.Timestamptz)(&c.Due),
		&c.Verdicts, (*zeronull.Int8)(&c.Blocked), &c.Waiters, &c.Holder, &c.Guarded, &c.Absorbed, &now)
	if err != nil {
		return c, err
	}
	tool = tool.WithDefaults()
	c.Intent, c.Effect, c.Risk, c.Probes = r.Intent(), tool.Effect, tool.Risk, r.Progress.Memory.Probes
	c.Tool, c.Guarded = record.Bare(c.Tool), c.Guarded && !c.State.Final()
	if tool.Unique != nil {
		c.Unique = tool.Unique.Fields
	}
	if until := r.Progress.Memory.AbsentAfter; c.State == schemas.Unknown && until.After(now) {
		c.LandsBy = until
	}
	return c, nil
}
