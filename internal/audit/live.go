package audit

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// These rows change, so no seal covers them; but each must be as the sealed records left it.
const liveSQL = `
with last as materialized (
	select distinct on (about) about, type, detail from semel.journal j, semel.journal_subject(j) about where about is not null order by about, n desc
)
select 'the policy in force, version ' || id from (select max(id) as id from semel.policies) p
where id is distinct from (select (detail ->> 'version')::int from last where about = 'policy')
union all
select 'the tool ' || to_json(name) from semel.tools t left join last on about = 'tool ' || name
where case when retired then type is distinct from 'tool_retired' else (detail ->> 'tool_version')::int is distinct from version end
	or identity is distinct from (select identity from semel.tool_versions v where v.id = t.version)
union all
select 'the token ' || id from semel.tokens k left join last on about = 'token ' || id
where detail::jsonb is distinct from semel.token_record(k)::jsonb
union all
select 'the state of intent ' || i.id from semel.intents i
left join semel.outbox o using (seq)
left join lateral (select state from semel.transitions where intent = i.seq order by revision desc limit 1) t on true
where alias_of is null and not case
	when t.state in ('committed', 'failed', 'canceled') then o.seq is null
	else o.seq is not null and o.version = i.version
		and (o.state = coalesce(t.state, 'pending') or o.state = 'running' and coalesce(t.state, 'pending') = 'pending') end`

func (v *verification) checkLive(ctx context.Context) error {
	var what string
	rows, _ := v.tx.Query(ctx, liveSQL)
	_, err := pgx.ForEachRow(rows, []any{&what}, func() error {
		v.problem("changed: %s is not as the trail left it", what)
		return nil
	})
	return err
}
