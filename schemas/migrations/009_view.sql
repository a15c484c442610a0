-- +goose Up

-- Every intent as it stands. OFFSET 0 keeps each lookup an index probe, whatever
-- the statistics say about an outbox that swings between empty and huge.
create view semel.ledger as
select i.seq, i.version, i.id, i.tenant, i.key, i.tool, i.args, i.metadata, i.lock, i.lock_id, i.guard,
       i.workflow, i.step, i.workflow_version, i.source, i.on_behalf_of, i.subject, i.repeat_of,
       i.run_at, i.created_at, i.expect_count, i.undo_of, i.fingerprint, i.traceparent,
       coalesce(o.state, t.state)                 as state,
       coalesce(o.revision, t.revision)           as revision,
       coalesce(o.attempts, t.attempts)           as attempts,
       coalesce(o.started_at, t.at, i.created_at) as updated_at,
       o.lease, o.started_at, o.deadline, o.target,
       t.result, t.result_encoding, t.result_truncated, t.error, t.memory
from semel.intents i
left join lateral (select * from semel.outbox o where o.seq = i.seq offset 0) o on true
left join lateral (select * from semel.transitions t where t.intent = i.seq
                   order by t.revision desc limit 1) t on true
where i.alias_of is null;
