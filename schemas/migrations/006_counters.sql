-- +goose Up

-- Running totals behind the metrics. The sealer adds each record once, whichever
-- process or caller's transaction wrote it.
create table semel.counters (
    name  text not null,
    tool  text not null,
    label text not null,
    value double precision not null,
    primary key (name, tool, label)
) with (fillfactor = 30);

alter table semel.intents add traceparent text;
