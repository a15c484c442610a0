-- +goose Up

-- One row, which names this installation in stream names and result events.
create table semel.installation (
    only_row boolean primary key default true constraint installation_has_one_row check (only_row),
    id       uuid not null default gen_random_uuid()
);
insert into semel.installation default values;

-- Makes ids and provider keys differ between installations. As a function, the
-- constant is folded into plans and costs no lookup.
-- +goose StatementBegin
do $$ begin
    execute format('create function semel.salt() returns bytea language sql immutable parallel safe return %L::bytea',
                   uuid_send(gen_random_uuid()));
end $$;
-- +goose StatementEnd

create type semel.state as enum
    ('pending', 'awaiting_approval', 'running', 'committed', 'failed', 'unknown', 'canceled');

-- Immutable: an intent runs under the definition that accepted it.
create table semel.tool_versions (
    id         integer primary key generated always as identity,
    tool       text collate "C" not null,
    digest     bytea not null,
    definition json  not null, -- ${VAR} stays unexpanded
    identity   jsonb not null, -- the parts that semel.submit applies, already parsed
    created_at timestamptz not null default now(),
    constraint tool_versions_are_distinct unique (tool, digest)
);

-- The version that new intents get.
create table semel.tools (
    name    text collate "C" primary key,
    version integer not null references semel.tool_versions,
    owner   text    not null, -- 'file' or 'program'
    retired boolean not null default false,
    keyless boolean not null,
    derives boolean not null, -- whether submitting has to look inside the arguments
    identity jsonb  not null  -- the version's
);

create sequence semel.intent_seq;

-- What was asked; written once. The hot tables have no foreign keys, which would
-- cost a lookup and a row lock per row; one transaction writes both sides.
create table semel.intents (
    seq              bigint primary key,
    created_at       timestamptz not null,
    version          integer not null,
    -- Derived from tenant and key, so this one index serves both lookups.
    id               uuid not null constraint one_intent_per_key unique,
    tenant           text collate "C" not null,
    key              text collate "C" not null,
    tool             text collate "C" not null,
    args             json,
    metadata         json,
    lock             text,
    workflow         text collate "C",
    step             text,
    workflow_version text,
    source           text,
    on_behalf_of     text,
    subject          text,
    token            uuid,
    repeat_of        uuid,
    guard            uuid,
    run_at           timestamptz,
    lock_id          bigint,
    -- Set when a unique rule absorbed this key into another intent.
    alias_of         bigint
);
create index intents_by_tool on semel.intents (tenant, tool, seq);
create index intents_by_workflow on semel.intents (workflow, seq) where workflow is not null;

-- One narrow row per unfinished intent. A claim changes no indexed column, and the
-- fillfactor leaves it room, so that it is a heap-only update.
create table semel.outbox (
    seq        bigint primary key,
    version    integer not null,
    state      semel.state not null,
    revision   integer not null,
    attempts   integer not null,
    dispatch   integer not null, -- how often it was published
    target     integer,          -- digest of where, and as whom, the running attempt is sent
    -- A pending row is due (to be published), sent (in the broker), or neither (behind its lock).
    due        timestamptz,
    sent_at    timestamptz,
    probe_at   timestamptz,      -- set on every unknown (infinity if it has no probe) and followed task
    lease      bigint,
    started_at timestamptz,
    deadline   timestamptz,
    lock_id    bigint,
    turn       bigint,           -- place in the lock's queue, once it is ready to run
    tool       text collate "C" not null
) with (fillfactor = 45, autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000,
        vacuum_truncate = false);
create index outbox_due on semel.outbox (due, seq) where due is not null;
create index outbox_sent on semel.outbox (tool, sent_at) where sent_at is not null;
create index outbox_probes on semel.outbox (tool, probe_at) where probe_at is not null;
create index outbox_queues on semel.outbox (lock_id, turn) where turn is not null;

-- What happened; append-only. An intent's last row is its state once it leaves the outbox.
create table semel.transitions (
    intent           bigint  not null,
    at               timestamptz not null,
    started_at       timestamptz, -- of the attempt that this row ends
    revision         integer not null,
    attempts         integer not null,
    state            semel.state not null,
    result_truncated boolean not null,
    cause            text not null,
    result           json,
    result_encoding  text,
    error            json,
    detail           json,
    memory           jsonb, -- what the next decision needs; null after a plain success
    -- The tool and the target, if the tool's probe should find this intent.
    witness          text collate "C",
    primary key (intent, revision)
);
create index transitions_unsuccessful on semel.transitions (intent) where state in ('failed', 'canceled');
create index transitions_witnesses on semel.transitions (witness, at) where witness is not null;

-- Duplicates and conflicts; append-only.
create table semel.resubmissions (
    intent   bigint not null,
    at       timestamptz not null,
    conflict boolean not null,
    key      text, -- if not the intent's own
    source   text,
    subject  text,
    fields   text[]
);
create index resubmissions_by_intent on semel.resubmissions (intent, at);

-- Counts conflicts that semel.enqueue raised: a sequence survives the rollback.
create sequence semel.conflicts_raised;

-- Unknown intents that were submitted again. A row here, rather than an update of
-- the outbox, keeps a caller's transaction from blocking the reconciler.
create table semel.nudges (intent bigint not null);

-- The latest intent for each value of a tool's unique fields.
create table semel.guards (
    id     uuid primary key,
    intent bigint not null
);

-- One row per lock in use. Admission and release both lock it first.
create table semel.locks (
    id         bigint primary key,
    holder     bigint,
    held_until timestamptz -- the last holder's unanswered call may land until then
) with (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000,
        vacuum_truncate = false);
create index locks_cooling on semel.locks (held_until) where held_until is not null;

-- One row per claim, however many intents it took.
create table semel.leases (
    id         bigint primary key,
    expires_at timestamptz not null,
    intents    bigint[] not null
) with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000);

-- Transitions that the results stream has yet to acknowledge, one row per commit.
create table semel.result_outbox (
    id         bigint primary key generated always as identity,
    created_at timestamptz not null default now(),
    due        timestamptz not null,
    weight     integer not null, -- bounds how much a relay reads at once
    intents    bigint[]  not null,
    revisions  integer[] not null
) with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000);
create index result_outbox_due on semel.result_outbox (due);

-- Results that the stream acknowledged, with the first and last message among them.
-- If either is no longer where it was, the broker lost them.
create table semel.result_receipts (
    id          bigint primary key generated always as identity,
    created_at  timestamptz not null default now(),
    broker      text not null,
    checked     boolean not null default false,
    first_seq   bigint not null,
    first_event text   not null,
    last_seq    bigint not null,
    last_event  text   not null,
    intents     bigint[]  not null,
    revisions   integer[] not null
);
create index result_receipts_by_position on semel.result_receipts (broker, checked, last_seq);

-- Processes that each embed a NATS have a results stream each, and must not take
-- one another's receipts for losses. An external NATS has the empty name.
create table semel.brokers (
    name    text primary key,
    seen_at timestamptz not null
);

create table semel.tokens (
    id         uuid primary key default gen_random_uuid(),
    hash       bytea not null constraint tokens_are_distinct unique,
    subject    text not null,
    tenant     text not null,
    role       text not null,
    bootstrap  boolean not null default false, -- given to, or generated by, semel serve
    created_at timestamptz not null default now(),
    revoked_at timestamptz
);

-- The tenants for which a database role may call semel.enqueue.
create table semel.role_tenants (
    role   name not null,
    tenant text not null,
    primary key (role, tenant)
);

-- The default compression is several times slower, on large values and on a batch's arrays.
-- +goose StatementBegin
do $$ begin
    alter table semel.intents alter args set compression lz4;
    alter table semel.transitions alter result set compression lz4;
    alter table semel.leases alter intents set compression lz4;
    alter table semel.result_outbox alter intents set compression lz4, alter revisions set compression lz4;
    alter table semel.result_receipts alter intents set compression lz4, alter revisions set compression lz4;
exception when feature_not_supported then
    null;
end $$;
-- +goose StatementEnd

-- The relay's poll: one cheap statement, whatever the session's settings.
-- +goose StatementBegin
create function semel.due(out work boolean, out results boolean)
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    select exists (select from semel.outbox where due <= now()), exists (select from semel.result_outbox where due <= now())
    into work, results;
end $$;
-- +goose StatementEnd
