-- +goose Up

-- A browser that has signed in. Its token's secret is sealed with a key that only
-- its cookie holds, so neither this row nor the cookie gives the secret away.
create table semel.sign_ins (
    hash       bytea primary key,
    sealed     bytea not null,
    expires_at timestamptz not null
);

-- The last hours of load and lag, for the console's charts. The arrays have one
-- element for each tenant and tool that had any work.
create table semel.samples (
    n           bigint primary key,
    at          timestamptz not null,
    last_seq    bigint not null, -- the next sample counts the intents after this one
    tenants     text[] not null,
    tools       text[] not null,
    accepted    bigint[] not null,
    unfinished  bigint[] not null,
    queue_lag   real[] not null,
    unknown_lag real[] not null
);
create index samples_by_time on semel.samples (at);

-- Every tenant that has an intent. It steps through an index from one to the next.
-- +goose StatementBegin
create function semel.tenants() returns setof text
language sql stable as $$
    with recursive known (tenant) as (
        select min(tenant) from semel.intents
        union all
        select (select min(tenant) from semel.intents i where i.tenant > k.tenant) from known k where k.tenant is not null
    )
    select tenant from known where tenant is not null
$$;
-- +goose StatementEnd
