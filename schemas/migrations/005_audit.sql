-- +goose Up

-- Changes to tokens, credentials, tools, policy and pacing; append-only.
create table semel.journal (
    n       bigint primary key generated always as identity,
    at      timestamptz not null default now(),
    type    text not null,
    subject text not null,
    tenant  text,
    detail  json not null
);

-- Records that await a seal, one row per statement. A queue, because a cursor would skip
-- a transaction that commits late. The kinds are those of internal/audit.
create table semel.unsealed (
    id      bigint primary key generated always as identity,
    at      timestamptz not null default now(),
    kind    smallint not null,
    intents bigint[] not null,
    numbers bigint[]
) with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);
alter table semel.unsealed alter intents set storage external, alter numbers set storage external;

-- All columns but due are signed.
create table semel.seals (
    n          bigint primary key,
    at         timestamptz not null,
    previous   bytea not null,
    -- The seals before this one must stay until prior_until, and this one too until until.
    prior_until timestamptz not null,
    until      timestamptz not null,
    entries    bytea not null,
    signer     bytea not null,
    signature  bytea not null,
    -- When retention next has something to do among these entries. Seals are its index by age.
    due        timestamptz
);
alter table semel.seals alter entries set storage external;
create index seals_due on semel.seals (due) where due is not null;

insert into semel.unsealed (kind, intents)
select 1, array_agg(seq) from semel.intents where alias_of is null group by seq / 1000 order by seq / 1000;
insert into semel.unsealed (kind, intents, numbers)
select 2, array_agg(intent), array_agg(revision) from semel.transitions group by intent / 500 order by intent / 500;
insert into semel.unsealed (kind, intents, numbers)
select 3, array_agg(intent), array_agg(n) from semel.resubmissions group by n / 1000 order by n / 1000;

-- Every change to the controls ends with this call, which puts it on the record and
-- makes every process read the controls again.
-- +goose StatementBegin
create function semel.note(type text, subject text, tenant text, detail json) returns void
language sql
begin atomic
    with noted as (
        insert into semel.journal (type, subject, tenant, detail) values (note.type, note.subject, nullif(note.tenant, ''), note.detail)
        returning n
    )
    insert into semel.unsealed (kind, intents, numbers) select 4, '{0}', array[n] from noted;
    update semel.installation set epoch = epoch + 1;
end;
-- +goose StatementEnd

-- What the journal keeps of a token. Its digest is digested again, with this database's salt.
create function semel.token_record(k semel.tokens) returns json
language sql stable
return json_build_object('id', k.id, 'subject', k.subject, 'role', k.role, 'tenant', k.tenant, 'all_tenants', k.all_tenants, 'tools', k.tools,
    'expires_at', k.expires_at at time zone 'UTC', 'revoked', k.revoked_at is not null, 'replaced', k.replaced_at is not null,
    'digest', left(encode(sha256(semel.salt() || k.hash), 'hex'), 32));

-- The token, tool or policy whose state an entry gives, if it gives one.
create function semel.journal_subject(j semel.journal) returns text
language sql immutable
return case when starts_with(j.type, 'token_') then 'token ' || (j.detail ->> 'id')
            when j.type in ('tool_published', 'tool_retired') then 'tool ' || (j.detail ->> 'tool')
            when j.type = 'policy_published' then 'policy' end;

select semel.note('token_created', 'semel', tenant, semel.token_record(k)) from semel.tokens k;
select semel.note(case when retired then 'tool_retired' else 'tool_published' end, 'semel', null,
                  json_build_object('tool', name, 'tool_version', version)) from semel.tools;
revoke all on all functions in schema semel from public;
