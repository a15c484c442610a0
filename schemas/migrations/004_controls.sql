-- +goose Up

-- Each function and view is written once, in a later file, whose number grows when it
-- changes. semel.enqueue stays until that file has passed on its grants.
drop view if exists semel.ledger;
drop type if exists semel.receipt, semel.derived cascade;
-- +goose StatementBegin
do $$ declare old regprocedure; begin
    for old in select oid from pg_proc where pronamespace = 'semel'::regnamespace and proname not in ('salt', 'due', 'enqueue')
               order by oid desc loop
        execute format('drop function %s', old);
    end loop;
end $$;
-- +goose StatementEnd

-- Immutable versions of the rules that hold for every tool. The last one is in force.
create table semel.policies (
    id    integer primary key generated always as identity,
    rules json not null
);

-- epoch grows with every change to what may be sent. A claim names the epoch that its
-- process has read, and takes nothing if there is a newer one.
alter table semel.installation add epoch bigint not null default 1;

alter table semel.tokens
    add all_tenants boolean not null default false,
    add tools       text[],
    add expires_at  timestamptz,
    add created_by  text,
    add replaced_at timestamptz; -- by another admin token; its intents go on
update semel.tokens set all_tenants = true where role = 'admin';

-- A tenant's own credentials, encrypted with a key that the database never sees.
create table semel.credentials (
    tenant     text collate "C" not null,
    name       text collate "C" not null,
    sealed     bytea not null,
    stamp      integer not null, -- a keyed digest, which changes only with the value
    updated_at timestamptz not null default now(),
    primary key (tenant, name)
);

-- fingerprint stands in for the arguments once args is masked or purged.
alter table semel.intents
    add expect_count bigint,
    add undo_of      uuid,
    add fingerprint  uuid;
create index intents_aliases on semel.intents (alias_of) where alias_of is not null;

-- The whole arguments of an intent that has sensitive ones. Only a call reads them, so
-- every other reader is masked by construction.
create table semel.secrets (
    intent   bigint primary key,
    check_at timestamptz not null, -- the earliest that they could be due for erasure
    args     json not null
) with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 50);
create index secrets_due on semel.secrets (check_at);
-- +goose StatementBegin
do $$ begin
    alter table semel.secrets alter args set compression lz4;
exception when feature_not_supported then
    null;
end $$;
-- +goose StatementEnd

alter table semel.resubmissions
    add n      bigint generated always as identity,
    add denied json; -- the policy's decision, if it refused this one
drop index semel.resubmissions_by_intent;
alter table semel.resubmissions add primary key (intent, n);

alter table semel.leases add policy json; -- the versions that its attempts were checked against

-- An intent of a paced tool is held in its tenant's queue, and keeps the queue's name
-- from its release to the end of its call: those rows are what a concurrency limit counts.
alter table semel.outbox
    add queue text collate "C",
    add held  timestamptz;
create index outbox_held on semel.outbox (tool, queue, held, seq) where held is not null;
create index outbox_released on semel.outbox (tool, queue) where queue is not null and held is null;

-- In pauses, outages and paces, an empty tenant means the whole tool.
create table semel.pauses (
    tool    text collate "C" not null,
    tenant  text collate "C" not null,
    since   timestamptz not null default now(),
    subject text not null,
    reason  text not null,
    primary key (tool, tenant)
);

create table semel.outages (
    tool         text collate "C" not null,
    tenant       text collate "C" not null,
    since        timestamptz not null default now(),
    trials       integer not null default 0,
    trial_at     timestamptz not null,
    recovered_at timestamptz,
    primary key (tool, tenant)
);

-- Probes and previews that hold, or wait for, a place under a concurrency limit.
create table semel.lookups (
    id     bigint primary key,
    tool   text collate "C" not null,
    tenant text collate "C" not null,
    until  timestamptz not null
) with (autovacuum_vacuum_scale_factor = 0.01);
create index lookups_by_tool on semel.lookups (tool);

create table semel.paces (
    tool      text collate "C" not null,
    tenant    text collate "C" not null,
    next_at   timestamptz, -- when the rate allows the next call
    served_at timestamptz,
    turn      text collate "C", -- the tenant that was served last
    primary key (tool, tenant)
) with (fillfactor = 20);
