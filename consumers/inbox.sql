-- The highest revision of each intent that each consumer has applied. A key that is used
-- again after Semel forgot it gives the same id, so created_at says which intent that was.
create table if not exists semel_inbox (
    intent     uuid not null,
    created_at timestamptz not null default now(),
    handled_at timestamptz not null default now(),
    revision   integer not null,
    consumer   text collate "C" not null,
    primary key (consumer, intent)
);
create index if not exists semel_inbox_by_age on semel_inbox (handled_at);

-- Events whose handler has failed. One with a payload is parked.
create table if not exists semel_inbox_failures (
    consumer   text collate "C" not null,
    intent     uuid not null,
    created_at timestamptz not null,
    revision   integer not null,
    event      text not null,
    attempts   integer not null,
    error      text not null,
    failed_at  timestamptz not null default now(),
    payload    bytea,
    replay     boolean not null default false,
    primary key (consumer, intent, created_at, revision)
);
create index if not exists semel_inbox_replays on semel_inbox_failures (consumer, event) where replay;

-- The one group that feeds each consumer.
create table if not exists semel_inbox_groups (
    consumer   text collate "C" primary key,
    group_name text not null
);
