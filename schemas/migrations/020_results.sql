-- +goose Up

-- A repeat is for the stream alone: it is not logged again, and gets a message id of its own.
alter table semel.result_outbox add repeat boolean not null default false;

-- Every result that was published, in an order that no broker can lose or reuse. Positions
-- have no gaps, and are given out under a lock, so that they commit in order. One row holds
-- the results of one commit that a filter cannot tell apart.
create table semel.result_log (
    position  bigint primary key,
    at        timestamptz not null default clock_timestamp(),
    weight    integer not null,
    tenant    text collate "C" not null,
    tool      text collate "C" not null,
    state     text collate "C" not null,
    alert     text collate "C" not null,
    intents   bigint[]  not null,
    revisions integer[] not null
);
create index result_log_by_time on semel.result_log (at, position);

-- schemas.ResultFilter, for the log.
create function semel.selects(tenants text[], tools text[], states text[], tenant text, tool text, state text, alert text)
returns boolean language sql immutable parallel safe
return (coalesce(cardinality(tenants), 0) = 0 or tenant = any (tenants))
   and (coalesce(cardinality(tools), 0) = 0 or tool = any (tools))
   and (coalesce(cardinality(states), 0) = 0 or state = any (states) or alert = any (states));
revoke all on function semel.selects from public;

-- Where each consumer group began, for when the broker forgets the group.
create table semel.result_groups (
    name    text primary key,
    since   timestamptz, -- null for the beginning
    seen_at timestamptz not null default now()
);

-- URLs and secrets stay in the tools file.
create table semel.webhooks (
    name          text collate "C" primary key,
    tenants       text[],
    tools         text[],
    states        text[],
    disabled      boolean not null default false, -- it answered 410
    retries       integer not null default 0,     -- of an operator's; each ends the senders' pause
    seen_at       timestamptz not null default now(),
    missing_since timestamptz -- since when no process has had it in its tools file
);

-- One row per result that a webhook has yet to accept.
create table semel.webhook_deliveries (
    intent     bigint not null,
    created_at timestamptz not null default now(),
    due        timestamptz default now(), -- null once parked
    revision   integer not null,
    attempts   integer not null default 0,
    webhook    text collate "C" not null,
    error      text,
    primary key (intent, revision, webhook)
) with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);
create index webhook_deliveries_due on semel.webhook_deliveries (webhook, due) where due is not null;

-- +goose StatementBegin
do $$ begin
    alter table semel.result_log alter intents set compression lz4, alter revisions set compression lz4;
exception when feature_not_supported then
    null;
end $$;
-- +goose StatementEnd
