-- Pacing across processes. A scope is a tool, or a tool and a tenant; its limits arrive
-- as {concurrency, spacing: seconds between calls, burst}.

-- +goose Up
-- +goose StatementBegin

-- room calls may start now. The rate has been open since opens, and each call moves that
-- by spacing. trial counts from 1 while a failing provider gets one call at a time.
create type semel.allowance as (tenant text, room integer, opens timestamptz, spacing interval, trial integer);

-- What takes up a scope's concurrency: calls, tasks that a provider works on by itself, and lookups.
create function semel.busy(tool text, tenant text, out calls bigint, out tasks bigint, out lookups bigint)
language plpgsql stable as $$
#variable_conflict use_variable
begin
    if tenant = '' then
        select count(*) - count(o.probe_at), count(o.probe_at) into calls, tasks
        from semel.outbox o where o.tool = tool and o.queue is not null and o.held is null;
    else
        select count(*) - count(o.probe_at), count(o.probe_at) into calls, tasks
        from semel.outbox o where o.tool = tool and o.queue = tenant and o.held is null;
    end if;
    select count(*) into lookups from semel.lookups l where l.tool = tool and tenant in ('', l.tenant) and l.until > now();
end $$;

create function semel.allowance_of(tool text, tenant text, limits jsonb, want integer, moment timestamptz) returns semel.allowance
language plpgsql stable as $$
#variable_conflict use_variable
declare
    a      semel.allowance := row(tenant, want, null, make_interval(secs => (limits ->> 'spacing')::float8), null);
    burst  integer := coalesce((limits ->> 'burst')::integer, 1);
    outage semel.outages;
    busy   record;
begin
    if exists (select from semel.pauses p where p.tool = tool and p.tenant = tenant) then
        a.room := 0;
        return a;
    end if;
    select * into outage from semel.outages o where o.tool = tool and o.tenant = tenant;
    if outage.recovered_at is not null then
        -- A provider that has just come back gets 8 calls a second, and twice as many each second after.
        a.spacing := greatest(a.spacing, interval '125 ms' / 2 ^ least(extract(epoch from moment - outage.recovered_at), 16));
        burst := 1;
    elsif outage.since is not null then
        a.trial := outage.trials + 1;
    end if;

    if limits ? 'concurrency' or a.trial is not null then
        busy := semel.busy(tool, tenant);
        a.room := least(a.room, (limits ->> 'concurrency')::integer - busy.calls - busy.tasks - busy.lookups,
                        case when a.trial is not null then (busy.calls = 0 and outage.trial_at <= moment)::integer end);
    end if;

    if a.spacing is not null then
        -- Nothing is booked further ahead than this, unless under a lower rate that no longer holds.
        select least(p.next_at, p.served_at + 2 * a.spacing + interval '5 seconds') into a.opens
        from semel.paces p where p.tool = tool and p.tenant = tenant and p.next_at is not null;
        -- 20 ms of slack, so that a late round costs none of the rate.
        a.opens := greatest(a.opens, moment - interval '20 ms' - a.spacing * (burst - 1));
        a.room := least(a.room, floor(extract(epoch from moment - a.opens) / extract(epoch from a.spacing)) + 1);
    end if;
    a.room := greatest(a.room, 0);
    return a;
end $$;

create function semel.spend(tool text, a semel.allowance, calls integer, moment timestamptz) returns void
language sql
begin atomic
    insert into semel.paces select spend.tool, (a).tenant, (a).opens + (a).spacing * calls, moment where (a).spacing is not null
    on conflict (tool, tenant) do update set next_at = excluded.next_at, served_at = excluded.served_at;
end;

-- One process at a time decides for a tool. Returns the time after any wait.
create function semel.begin_pacing(tool text) returns timestamptz
language sql
begin atomic
    insert into semel.paces (tool, tenant) values (begin_pacing.tool, '')
    on conflict (tool, tenant) do update set next_at = null where false;
    select clock_timestamp();
end;

-- Releases up to want held intents, with tenants taking turns. They are marked as sent,
-- so if the caller dies before it claims them, the relay sends them again. wait is when
-- to come back, and null if nothing is held.
create function semel.release_held(tool text, want integer, limits jsonb, tenant_limits jsonb,
                                   out seqs bigint[], out versions integer[], out wait interval)
language plpgsql as $$
#variable_conflict use_variable
declare
    moment timestamptz := semel.begin_pacing(tool);
    whole  semel.allowance := semel.allowance_of(tool, '', limits, want, moment);
    a      semel.allowance;
    ready  semel.allowance[] := '{}';
    start  text := coalesce((select p.turn from semel.paces p where p.tool = tool and p.tenant = ''), '');
    tenant text := start;
    lapped boolean := false;
    share  integer;
    picked bigint[];
begin
    delete from semel.outages o where o.tool = tool and o.recovered_at < moment - interval '10 seconds';
    if found then
        update semel.installation set epoch = epoch + 1;
    end if;

    -- Once round the tenants, from the one served last, or until the room is spoken for.
    loop
        tenant := (select o.queue from semel.outbox o where o.tool = tool and o.held is not null and o.queue > tenant order by o.queue limit 1);
        if tenant is null and not lapped then
            lapped := true;
            tenant := '';
            continue;
        end if;
        exit when tenant is null or lapped and tenant > start collate "C";
        a := case when whole.room = 0 then whole else semel.allowance_of(tool, tenant, tenant_limits, whole.room, moment) end;
        wait := least(wait, interval '250 ms', case when a.opens > moment then a.opens - moment end);
        if a.room > 0 then
            ready := ready || a;
        end if;
        exit when cardinality(ready) = whole.room;
    end loop;

    seqs := '{}';
    foreach a in array ready loop
        share := least(a.room, ceil(whole.room::float8 / cardinality(ready)), whole.room - cardinality(seqs));
        exit when share = 0;
        -- Every other trial takes the newest that has not been tried, or a run of bad requests would pass for a dead provider.
        if coalesce(whole.trial, a.trial) % 2 = 0 then
            picked := array(select o.seq from semel.outbox o where num_nonnulls(o.held) = 1 and o.seq = (
                                select latest.seq from (
                                    select l.seq, l.revision from semel.outbox l where l.tool = tool and l.queue = a.tenant and l.held is not null
                                    order by l.held desc, l.seq desc limit 1000) latest
                                order by latest.revision, latest.seq desc limit 1)
                            for update skip locked);
        else
            picked := array(select o.seq from semel.outbox o where o.tool = tool and o.queue = a.tenant and o.held is not null
                            order by o.held, o.seq limit share for update skip locked);
        end if;
        perform semel.spend(tool, a, cardinality(picked), moment);
        seqs := seqs || picked;
        tenant := a.tenant;
    end loop;

    if cardinality(seqs) > 0 then
        perform semel.spend(tool, whole, cardinality(seqs), moment);
        update semel.paces p set turn = tenant where p.tool = tool and p.tenant = '' and p.turn is distinct from tenant;
        with released as (update semel.outbox o set held = null, sent_at = now() where o.seq = any (seqs) returning o.seq, o.version)
        select array_agg(r.seq), array_agg(r.version) into seqs, versions from released r;
        wait := '0';
    end if;
end $$;

-- Books a probe or a preview, and returns how long it must wait for the rates. It returns null if
-- the scope is paused or that is longer than patience, and a negative time if it must ask again for
-- a place. Lookups take up to half the places, and keep theirs while they wait, or calls would starve them.
create function semel.book_lookup(tool text, tenant text, limits jsonb, tenant_limits jsonb, patience interval,
                                  id bigint, lease interval) returns interval
language plpgsql as $$
#variable_conflict use_variable
declare
    moment timestamptz := semel.begin_pacing(tool);
    whole  semel.allowance := semel.allowance_of(tool, '', limits, 1, moment);
    own    semel.allowance := semel.allowance_of(tool, tenant, tenant_limits, 1, moment);
    wait   interval := greatest(whole.opens, own.opens, moment) - moment;
    placed integer := (select count(*) from semel.lookups l where l.id = id);
    places record;
begin
    if wait > patience or exists (select from semel.pauses p where p.tool = tool and p.tenant in ('', tenant)) then
        return null;
    end if;
    select bool_and(placed = 1 or b.lookups < greatest(most / 2, 1)) as queues, bool_and(b.calls + b.lookups - placed < most) as starts into places
    from (values ('', (limits ->> 'concurrency')::integer), (tenant, (tenant_limits ->> 'concurrency')::integer)) s (scope, most),
         semel.busy(tool, scope) b
    where most is not null;
    if places.queues and placed = 0 then
        delete from semel.lookups l where l.tool = tool and l.until < moment;
        insert into semel.lookups values (id, tool, tenant, moment + patience + lease);
    end if;
    if not (places.queues and places.starts) then
        return '-1 second';
    end if;
    perform semel.spend(tool, whole, 1, moment), semel.spend(tool, own, 1, moment);
    return wait;
end $$;

revoke all on all functions in schema semel from public;
-- +goose StatementEnd
