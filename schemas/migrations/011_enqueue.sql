-- +goose Up
-- +goose StatementBegin

-- What became of one request. outcome is 'created', 'duplicate' or an error code;
-- after a duplicate or a key_conflict, seq names the first intent.
create type semel.receipt as (
    n integer, outcome text, message text, fields text, seq bigint, id uuid, key text, version integer,
    lock text, lock_id bigint, guard uuid, repeat_of uuid, created_at timestamptz, masked text
);

-- Gives each new intent its guard, or makes its key an alias of the guard's holder.
-- Returns the intents that became aliases.
create function semel.take_guards(receipts semel.receipt[]) returns bigint[]
language plpgsql as $$
declare
    loser   record;
    holder  bigint;
    aliases bigint[] := '{}';
begin
    for loser in
        with wanted as (
            select r.guard, r.seq, r.repeat_of from unnest(receipts) r
            where r.guard is not null and (select true from semel.outbox o where o.seq = r.seq)
        ), taken as (
            insert into semel.guards select guard, seq from wanted order by guard, seq
            on conflict do nothing returning intent
        )
        select * from wanted where seq not in (select intent from taken) order by guard, seq
    loop
        holder := semel.guard_holder(loser.guard);
        if holder is null or loser.repeat_of = (select i.id from semel.intents i where i.seq = holder) then
            update semel.guards set intent = loser.seq where id = loser.guard;
        else
            delete from semel.outbox where seq = loser.seq;
            update semel.intents set alias_of = holder, args = null, metadata = null, fingerprint = null where seq = loser.seq;
            aliases := aliases || loser.seq;
        end if;
    end loop;
    return aliases;
end $$;

-- Compares each request that met an existing key with that key's intent, under
-- the rules that the intent was accepted with, and records the meeting. A refusal
-- by today's schema gives way to this: the same key gets the same answer. One by the
-- policy does not, and is recorded too; its fields hold the decision.
create function semel.compare(receipts semel.receipt[], aliases bigint[], tools text[], args json[],
                              sources text[], subjects text[]) returns setof semel.receipt
language plpgsql as $$
begin
    return query
    with compared as materialized (
        select r.*, first.seq as first_seq, first.key as first_key, first.id as first_id,
               case when first.seq is null then null
                    when semel.bare(first.tool) <> semel.bare(r.tool) then array['tool']
                    when first.fingerprint is null and first.args::text = r.args::text then null
                    else semel.mismatch(first.seq, r.args)
               end as differ,
               first.seq is null and r.outcome = 'created'
                   and (select true from semel.intents i where i.seq = r.seq) is null as vanished
        from (select (x.receipt).*, x.tool, x.args, x.source, x.subject
              from (select unnest(receipts) as receipt, unnest(tools) as tool, unnest(compare.args) as args,
                           unnest(sources) as source, unnest(subjects) as subject) x) r
        left join lateral (
            select i.seq, i.id, i.key, i.tool, i.args, i.fingerprint from semel.intents i
            where i.seq = (select nullif(coalesce(k.alias_of, k.seq), r.seq) from semel.intents k where k.id = r.id)
            offset 0) first on true
    ), recorded as (
        insert into semel.resubmissions (intent, at, conflict, key, source, subject, fields, denied)
        select first_seq, clock_timestamp(), differ is not null, nullif(key, first_key),
               nullif(source, ''), nullif(subject, ''), differ, fields::json
        from compared where first_seq is not null
        returning intent, n
    ), queued as (
        insert into semel.unsealed (kind, intents, numbers)
        select 3, array_agg(intent), array_agg(n) from recorded having count(*) > 0
    ), nudged as (
        insert into semel.nudges
        select first_seq from compared c
        where first_seq is not null and differ is null
          and (select isfinite(o.probe_at) and o.state <> 'awaiting_approval' from semel.outbox o where o.seq = c.first_seq)
    ), unused as (
        -- A refused key stays free.
        delete from semel.intents
        where seq = any (aliases) and id not in (select id from compared where first_seq is not null and differ is null)
    )
    select n,
           case when outcome = 'denied' then outcome
                when differ is not null then 'key_conflict' when first_seq is not null then 'duplicate'
                when vanished then 'unavailable' else outcome end,
           case when vanished then 'the key was being removed; submit it again'
                when first_seq is null then message
                when outcome = 'denied' then
                    message || '. This key already names an earlier intent, which may have taken effect; this refusal does not undo it'
                when differ is null then null
                when key = first_key then
                    format('this key already names intent %s, which differs in: %s. Send the first request again to get its result',
                           first_id, array_to_string(differ, ', '))
                else
                    format('intent %s is the same action under another key, and differs in: %s. If a second action is meant, name that intent in repeat_of',
                           first_id, array_to_string(differ, ', '))
           end,
           to_json(differ)::text, coalesce(first_seq, seq), coalesce(first_id, id), key, version,
           lock, lock_id, guard, repeat_of, created_at, masked
    from compared;
end $$;

-- Every way in ends here. Arrays hold one element per request; an empty string or a
-- null array means "not given". Callers have checked sizes and syntax. direct says that
-- the caller publishes the new rows itself as soon as this commits. Rare things travel
-- together, as an object with any of:
--   refusal, message, decision  why the request will not do for a new intent
--   invented_key, expect_count, undo_of, traceparent, dry_run
--   hold                        the caller is about to ask for its approval
create function semel.submit(
    tenants text[], tools text[], keys text[], args json[], workflows text[], steps text[], locks text[],
    run_ats text[], repeats text[], metadata text[], sources text[], workflow_versions text[],
    on_behalf_ofs text[], subjects text[], tokens text[], extras text[], direct boolean
) returns setof semel.receipt
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan
as $$
declare
    moment      timestamptz := clock_timestamp();
    tool        semel.tools;
    known       semel.tools[];
    known_names text[];
    derived     semel.derived;
    intent      semel.intents;
    intents     semel.intents[];
    receipt     semel.receipt;
    receipts    semel.receipt[];
    extra       jsonb;
    secrets     semel.secrets[];
    held        bigint[];
    guarded     boolean := false;
    stored      integer;
    aliases     bigint[] := '{}';
begin
    -- This loop only computes; the tables are written in one statement below. A branch
    -- that is not taken costs nothing here, whereas a query pays to set up all of its own.
    for n in 1 .. cardinality(tools) loop
        if tool.name is distinct from tools[n] then
            tool := known[array_position(known_names, tools[n])];
            if tool.name is null then
                select * into tool from semel.tools t where t.name = tools[n] and not t.retired;
                known := known || tool;
                known_names := known_names || tools[n];
            end if;
        end if;

        intent := row(nextval('semel.intent_seq'), moment, tool.version, null, tenants[n], keys[n], tools[n], args[n],
                      null, null, null, null, null, null, null, nullif(subjects[n], ''), nullif(tokens[n], '')::uuid,
                      null, null, null, null, null, null, null, null, null)::semel.intents;
        if coalesce(workflows, steps, locks, run_ats, metadata, sources, workflow_versions, on_behalf_ofs) is not null then
            intent.workflow := nullif(workflows[n], '');
            intent.step := nullif(steps[n], '');
            intent.lock := nullif(locks[n], '');
            intent.run_at := nullif(run_ats[n], '')::timestamptz;
            intent.metadata := nullif(metadata[n], '')::json;
            intent.source := nullif(sources[n], '');
            intent.workflow_version := nullif(workflow_versions[n], '');
            intent.on_behalf_of := nullif(on_behalf_ofs[n], '');
        end if;
        if extras is not null then
            extra := nullif(extras[n], '')::jsonb;
            intent.expect_count := extra ->> 'expect_count';
            intent.traceparent := extra ->> 'traceparent';
            intent.undo_of := extra ->> 'undo_of';
            if extra ? 'hold' then
                held := held || intent.seq;
            end if;
        end if;
        if (ascii(intent.key) between 33 and 126) is not true then -- so it may be blank
            intent.key := semel.key_of(intent.key, intent.workflow, intent.step, intent.tool, tool.keyless);
        end if;
        intent.id := semel.digest_uuid(semel.digest(intent.tenant, intent.key));

        if tool.name is null then
            derived := semel.refusal('unknown_tool', format('there is no tool named %s', to_json(intent.tool)));
        elsif intent.key is null then
            derived := semel.refusal('missing_key',
                'give a key that names this action, or both workflow and step; send the same one on every retry');
        elsif extra ? 'refusal' then
            derived := semel.refusal(extra ->> 'refusal', extra ->> 'message');
        elsif starts_with(intent.key, 'semel:undo:') and intent.undo_of is null then
            derived := semel.refusal('invalid_request', 'keys that start with semel:undo: are kept for undo');
        elsif tool.derives and intent.expect_count is null and tool.identity ? 'exact' and (extra ? 'dry_run') is not true then
            derived := semel.refusal('invalid_request',
                format('the tool %s needs expect_count: how many things the call should affect. A dry run tells', intent.tool));
        elsif tool.derives or repeats[n] <> '' or extra ? 'invented_key' then
            derived := semel.derive(tool.identity, intent.tenant, intent.tool, intent.workflow, intent.args, intent.lock,
                                    nullif(repeats[n], ''), extra ? 'invented_key');
            intent.lock := coalesce(intent.lock, derived.lock);
            intent.guard := derived.guard;
            intent.repeat_of := derived.repeat_of;
            if intent.repeat_of is not null then
                -- The caller was told that this key met that intent, and now says that it is meant.
                delete from semel.intents i
                where i.id = intent.id and i.alias_of = (select first.seq from semel.intents first where first.id = intent.repeat_of);
            end if;
            guarded := guarded or derived.guard is not null;
        else
            derived := null;
        end if;
        if intent.lock is not null then
            intent.lock_id := ('x' || encode(semel.digest(intent.tenant, intent.lock), 'hex'))::bit(64)::bigint;
        end if;

        if derived.masked is not null then
            secrets := secrets || row(intent.seq, moment + make_interval(secs => (tool.identity ->> 'erase_after')::float8), intent.args)::semel.secrets;
            intent.fingerprint := semel.fingerprint(intent.id, intent.args, tool.identity);
            intent.args := derived.masked;
            intent.lock := coalesce(derived.shown_lock, intent.lock);
        end if;

        if derived.refusal is null then
            intents := array_append(intents, intent);
        end if;
        receipts[n] := row(n, coalesce(derived.refusal, 'created'), derived.message, extra ->> 'decision', intent.seq, intent.id, intent.key,
                           intent.version, intent.lock, intent.lock_id, intent.guard, intent.repeat_of, moment, derived.masked::text)::semel.receipt;
    end loop;

    with inserted as (
        -- In id order, so that two batches with the same keys cannot deadlock.
        insert into semel.intents select * from unnest(intents) order by id, seq
        on conflict (id) do nothing
        -- If the caller never gets to ask for a held intent's approval, a dispatcher does.
        returning seq, version, intents.tool, lock_id,
                  greatest(case when run_at > moment then run_at end, case when seq = any (held) then moment + interval '5 seconds' end) as later
    ), queued as (
        insert into semel.outbox (seq, version, tool, state, revision, attempts, dispatch, due, sent_at, lock_id, turn)
        select seq, version, i.tool, 'pending', 1, 0, 1,
               coalesce(later, case when not direct then moment end), case when direct and later is null then moment end,
               lock_id, case when later is null and lock_id is not null then seq end
        from inserted i
    )
    insert into semel.unsealed as u (kind, intents) select 1, array_agg(seq) from inserted having count(*) > 0
    returning cardinality(u.intents) into stored;

    if guarded then
        aliases := semel.take_guards(receipts);
    end if;
    if secrets is not null then
        insert into semel.secrets select * from unnest(secrets) s where (select true from semel.outbox o where o.seq = s.intent);
    end if;
    if stored = cardinality(tools) and cardinality(aliases) = 0 then
        foreach receipt in array receipts loop
            return next receipt;
        end loop;
    else
        -- A statement of its own: only a new snapshot shows a rival that just committed.
        return query select * from semel.compare(receipts, aliases, tools, args, sources, subjects);
    end if;
end $$;

-- The tenant that a database role acts for. Semel's own role may name any.
create function semel.tenant_of(caller name, wanted text) returns text
language plpgsql stable as $$
declare
    allowed text[];
begin
    if pg_has_role(caller, current_user, 'member') then
        return coalesce(wanted, 'default');
    end if;
    select coalesce(array_agg(distinct r.tenant), '{default}') into allowed
    from semel.role_tenants r join pg_roles granted on granted.rolname = r.role
    where pg_has_role(caller, granted.oid, 'member');
    wanted := coalesce(wanted, case when cardinality(allowed) = 1 then allowed[1] else 'default' end);
    if wanted <> all (allowed) then
        raise insufficient_privilege using
            message = format('forbidden: the role %I may not enqueue for the tenant %s', caller, to_json(wanted)),
            hint = 'Add the pair to semel.role_tenants.';
    end if;
    return wanted;
end $$;

-- Raises an error unless value is an object within Semel's limits; returns its text.
create function semel.checked_object(name text, code text, value jsonb, max_bytes integer) returns text
language plpgsql immutable strict as $$
declare
    written text;
    problem text := case
        when jsonb_typeof(value) <> 'object' then 'must be a JSON object'
        when value @? 'strict $.**{64} ? (@.type() == "object" || @.type() == "array")'
            then 'is nested deeper than the limit of 64 levels'
        when value @? 'strict $.** ? (@.type() == "number" && (@.abs() >= 1e401 || (@ != 0 && @.abs() < 1e-400)))'
            then 'holds a number past the limit: exponents within ±400'
    end;
begin
    if problem is not null then
        raise invalid_parameter_value using message = format('%s: %s %s', code, name, problem);
    end if;
    written := value::text;
    if octet_length(written) > max_bytes then
        raise program_limit_exceeded using
            message = format('too_large: %s is %s bytes; the limit is %s', name, octet_length(written), max_bytes);
    end if;
    return written;
end $$;

-- Enqueues one intent inside the caller's transaction. A conflict raises
-- unique_violation, unless on_conflict is 'return': the row then names the first
-- intent, with the state 'conflict'.
create function semel.enqueue(
    tool text, key text default null, args jsonb default null, tenant text default null,
    workflow text default null, step text default null, lock text default null, run_at timestamptz default null,
    repeat_of text default null, metadata jsonb default null, source text default null,
    workflow_version text default null, on_behalf_of text default null, on_conflict text default 'raise',
    expect_count bigint default null, traceparent text default null,
    out id uuid, out state text, out duplicate boolean
)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    caller  name := coalesce(nullif(current_setting('role'), 'none'), session_user);
    receipt semel.receipt;
    problem text := case
        when on_conflict is null or on_conflict not in ('raise', 'return') then 'on_conflict must be ''raise'' or ''return'''
        when tenant is not null and (semel.is_blank(tenant) or length(tenant) > 128) then 'tenant must have 1 to 128 characters'
        when length(key) > 255 then 'key is longer than the limit of 255 characters'
        when greatest(length(tool), length(workflow), length(step), length(lock), length(repeat_of), length(source),
                      length(workflow_version), length(on_behalf_of)) > 255
            then 'tool, workflow, step, lock, repeat_of, source, workflow_version and on_behalf_of have a limit of 255 characters'
        when run_at < '0001-01-02Z' or run_at > '9999-12-30Z' then 'run_at must lie in the years 1 to 9999'
        when expect_count < 0 then 'expect_count cannot be negative'
    end;
begin
    if problem is not null then
        raise invalid_parameter_value using message = 'invalid_request: ' || problem;
    end if;
    if jsonb_typeof(args) = 'string' then
        begin
            args := nullif(btrim(args #>> '{}', E' \t\r\n'), '')::jsonb;
        exception when data_exception then
            raise invalid_parameter_value using message = 'invalid_args: args is a string that does not hold valid JSON';
        end;
    end if;

    select * into receipt from semel.submit(
        array[semel.tenant_of(caller, tenant)], array[tool], array[key],
        array[semel.checked_object('args', 'invalid_args', coalesce(nullif(args, 'null'), '{}'), 1048576)::json],
        array[workflow], array[step], array[lock], array[to_json(run_at) #>> '{}'], array[repeat_of],
        array[semel.checked_object('metadata', 'invalid_request', nullif(metadata, 'null'), 65536)],
        array[source], array[workflow_version], array[on_behalf_of], array[caller::text], null,
        case when num_nonnulls(expect_count, traceparent) > 0 then array[json_build_object(
            'expect_count', expect_count, 'traceparent', substring(traceparent from '^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$'))::text] end,
        false);

    id := receipt.id;
    duplicate := receipt.outcome = 'duplicate';
    if receipt.outcome = 'created' then
        state := 'pending';
    elsif duplicate then
        state := semel.state_of(receipt.seq);
    elsif receipt.outcome <> 'key_conflict' then
        raise invalid_parameter_value using message = receipt.outcome || ': ' || receipt.message;
    elsif on_conflict = 'return' then
        state := 'conflict';
    else
        perform nextval('semel.conflicts_raised');
        raise unique_violation using message = 'key_conflict: ' || receipt.message;
    end if;
end $$;

create function semel.state_of(intent bigint) returns text
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return (select l.state from semel.ledger l where l.seq = intent);
end $$;

-- Roles that could call an earlier semel.enqueue can call this one.
do $$
declare
    newest regprocedure := (select max(oid) from pg_proc where pronamespace = 'semel'::regnamespace and proname = 'enqueue' and 'expect_count' = any (proargnames));
    old    record;
    member oid;
begin
    for old in select oid::regprocedure as name, proacl from pg_proc
               where pronamespace = 'semel'::regnamespace and proname = 'enqueue' and oid <> newest loop
        for member in select grantee from aclexplode(old.proacl) where grantee <> 0 loop
            execute format('grant execute on function %s to %s', newest, member::regrole);
        end loop;
        execute format('drop function %s', old.name);
    end loop;
end $$;

revoke all on all functions in schema semel from public;
-- +goose StatementEnd
