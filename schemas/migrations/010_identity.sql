-- Identity: what a key, an equal request, a lock name and a unique action are.
-- A tool's rules arrive as tool_versions.identity:
--   {ignore: [part], timestamps: [part], requires: [part], lock: [part], unique: [part], within: seconds,
--    sensitive: [part], erase_after: seconds, exact: whether a request must state its count}
-- where a part is {text}, {name} of a request field, or {name, path} of an argument.
-- The loops go over subscripts because PL/pgSQL runs those without starting a query.

-- +goose Up
-- +goose StatementBegin

create function semel.digest(tenant text, name text) returns bytea
language sql stable parallel safe
return sha256(semel.salt() || convert_to(tenant, 'UTF8') || '\x00'::bytea || convert_to(name, 'UTF8'));

-- A version 8 UUID. It names its argument once, so that it is inlined.
create function semel.digest_uuid(digest bytea) returns uuid
language sql immutable parallel safe
return encode(set_byte(set_byte(substr(digest, 1, 16), 6, 128), 8, 128), 'hex')::uuid;

create function semel.is_blank(value text) returns boolean
language sql immutable parallel safe
return value is null
    or value !~ '[^\s\u00a0\u2000-\u200d\u202f\u2060\u3000\ufeff]';

-- The caller's key, else one derived from workflow and step, else a fresh one if
-- the tool needs none, else null.
create function semel.key_of(key text, workflow text, step text, tool text, keyless boolean) returns text
language plpgsql as $$
begin
    return case
        when not semel.is_blank(key) then key
        when not (semel.is_blank(workflow) or semel.is_blank(step)) then
            'step:' || left(encode(sha256(convert_to(array[workflow, step, tool]::text, 'UTF8')), 'hex'), 40)
        when keyless then 'read:' || gen_random_uuid()
    end;
end $$;

-- A tool's name without the "@route" that ties it to one process's MCP server.
create function semel.bare(tool text) returns text
language sql immutable parallel safe
return split_part(tool, '@', 1);

-- The intent that a key names, through its alias if it has one.
create function semel.find_key(tenant text, key text) returns bigint
language sql stable
return (select coalesce(i.alias_of, i.seq) from semel.intents i
        where i.id = semel.digest_uuid(semel.digest(find_key.tenant, find_key.key)));

-- The number from which intents were submitted at or after a time, by binary search.
create function semel.first_since(at timestamptz) returns bigint
language plpgsql stable as $$
declare
    low    bigint := 0;
    high   bigint := coalesce((select max(seq) from semel.intents), 0) + 1;
    middle bigint;
begin
    while low < high loop
        middle := (low + high) / 2;
        if (select created_at from semel.intents where seq >= middle order by seq limit 1) < at then
            low := middle + 1;
        else
            high := middle;
        end if;
    end loop;
    return low;
end $$;

-- An RFC 3339 time in UTC, with every digit of its fraction; other text as it is.
create function semel.instant(value text) returns text
language plpgsql stable strict as $$
declare
    part text[] := regexp_match(value,
        '^(\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d(?::\d\d)?)(\.\d+)?([Zz]|[+-]\d\d(?::?\d\d)?)$');
begin
    if part is null then
        return value;
    end if;
    return to_char(upper(part[1] || part[3])::timestamptz at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS')
        || coalesce(rtrim(rtrim(part[2], '0'), '.'), '') || 'Z';
exception when data_exception then
    return value;
end $$;

create function semel.with_instants(args jsonb, identity jsonb) returns jsonb
language plpgsql stable as $$
declare
    path text[];
begin
    for n in 0 .. coalesce(jsonb_array_length(identity -> 'timestamps'), 0) - 1 loop
        path := identity -> 'timestamps' -> n ->> 'path';
        if jsonb_typeof(args #> path) = 'string' then
            args := jsonb_set(args, path, to_jsonb(semel.instant(args #>> path)));
        end if;
    end loop;
    return args;
end $$;

-- The arguments as equality sees them. jsonb already disregards order, white
-- space, escapes and the spelling of numbers.
create function semel.comparable(args jsonb, identity jsonb) returns jsonb
language plpgsql stable as $$
declare
    path text[];
begin
    for n in 0 .. coalesce(jsonb_array_length(identity -> 'ignore'), 0) - 1 loop
        path := identity -> 'ignore' -> n ->> 'path';
        if args #> path is not null then
            args := args #- path;
        end if;
    end loop;
    return semel.with_instants(args, identity);
end $$;

-- The dotted paths at which two objects differ, at most 20; null if they are equal.
create function semel.differences(a jsonb, b jsonb) returns text[]
language plpgsql immutable as $$
begin
    if a = b then
        return null;
    end if;
    return array(
        with recursive pair (path, x, y) as (
            select null::text, a, b
            union all
            select concat_ws('.', p.path, left(name, 100)), p.x -> name, p.y -> name
            from pair p,
                 lateral (select jsonb_object_keys(p.x) union select jsonb_object_keys(p.y)) names (name)
            where jsonb_typeof(p.x) = 'object' and jsonb_typeof(p.y) = 'object'
              and p.x -> name is distinct from p.y -> name
        )
        select path from pair
        where jsonb_typeof(x) is distinct from 'object' or jsonb_typeof(y) is distinct from 'object'
        order by path collate "C" limit 20);
end $$;

-- One spelling per value. 4471 and "4471" share it: taking two things for one
-- only makes a lock wait or a guard refuse, while the reverse doubles an effect.
create function semel.spelling(value jsonb) returns text
language plpgsql stable as $$
declare
    members jsonb;
begin
    case jsonb_typeof(value)
    when 'number' then
        return trim_scale(value::numeric)::text;
    when 'array' then
        members := (select jsonb_agg(semel.spelling(e) order by n) from jsonb_array_elements(value) with ordinality x (e, n));
    when 'object' then
        members := (select jsonb_object_agg(k, semel.spelling(e)) from jsonb_each(value) x (k, e));
    else
        return value #>> '{}';
    end case;
    -- A digest, because quoting the text again at each level would double its escapes.
    return encode(sha256(convert_to(coalesce(members, value)::text, 'UTF8')), 'hex');
end $$;

-- Replaces what a path leads to. A path goes on into every element of a list, unless it names one.
create function semel.mask(value jsonb, path text[]) returns jsonb
language plpgsql immutable as $$
begin
    if cardinality(path) = 0 then
        return case when value = 'null' then value else '"***"' end;
    elsif jsonb_typeof(value) = 'object' and value ? path[1] then
        return jsonb_set(value, path[1:1], semel.mask(value -> path[1], path[2:]));
    elsif jsonb_typeof(value) = 'array' then
        return (select coalesce(jsonb_agg(case when path[1] !~ '^\d+$' then semel.mask(e, path)
                                               when path[1] = (n - 1)::text then semel.mask(e, path[2:]) else e end order by n), '[]')
                from jsonb_array_elements(value) with ordinality x (e, n));
    end if;
    return value;
end $$;

create function semel.masked(args jsonb, identity jsonb) returns jsonb
language plpgsql immutable as $$
begin
    for n in 0 .. coalesce(jsonb_array_length(identity -> 'sensitive'), 0) - 1 loop
        args := semel.mask(args, (identity -> 'sensitive' -> n ->> 'path')::text[]);
    end loop;
    return args;
end $$;

-- Equal for equal arguments of one intent. jsonb prints equal values alike, but for zeros
-- at the end of a fraction; the pattern takes strings whole, so that it drops only those.
create function semel.fingerprint(intent uuid, args json, identity jsonb) returns uuid
language plpgsql stable as $$
declare
    value   jsonb := semel.comparable(args::jsonb, identity);
    written text := value;
begin
    if jsonb_path_query_array(value, 'strict $.** ? (@.type() == "number")')::text ~ '\.\d*0[],]' then
        written := regexp_replace(written, '("(?:[^"\\]|\\.)*")|\.0+([],}])|(\.\d*[1-9])0+([],}])', '\1\2\3\4', 'g');
    end if;
    return semel.digest_uuid(semel.digest(intent::text, written));
end $$;

-- Where arguments differ from an intent's, as exactly as what is left of those allows; null if they are equal.
create function semel.mismatch(intent bigint, args json) returns text[]
language plpgsql stable as $$
declare
    first record;
begin
    select i.id, i.args, i.fingerprint, (select v.identity from semel.tool_versions v where v.id = i.version),
           case when i.fingerprint is null then i.args else (select s.args from semel.secrets s where s.intent = i.seq) end as whole
    into first from semel.intents i where i.seq = mismatch.intent;
    if first.whole is not null then
        -- The names inside a sensitive argument may be sensitive too.
        return (select array_agg(distinct coalesce(
                    (select min(part ->> 'name') from jsonb_array_elements(first.identity -> 'sensitive') part where starts_with(path, (part ->> 'name') || '.')),
                    path) collate "C")
                from unnest(semel.differences(semel.comparable(first.whole::jsonb, first.identity), semel.comparable(args::jsonb, first.identity))) path);
    elsif first.fingerprint = semel.fingerprint(first.id, args, first.identity) then
        return null;
    elsif first.args is null then
        return '{args}';
    end if;
    return coalesce(
        semel.differences(semel.comparable(first.args::jsonb, first.identity),
                          semel.comparable(semel.masked(args::jsonb, first.identity), first.identity)),
        array(select part ->> 'name' from jsonb_array_elements(first.identity -> 'sensitive') part));
end $$;

-- Before a failed intent runs again: checks that its arguments are whole, or that given are the same.
create function semel.restore_args(intent bigint, given json) returns void
language plpgsql as $$
declare
    differ text[] := case when given is not null then semel.mismatch(intent, given) end;
begin
    if differ is not null then
        raise invalid_parameter_value using message = 'args differ from the intent''s in: ' || array_to_string(differ, ', ');
    elsif (select i.fingerprint is null from semel.intents i where i.seq = restore_args.intent)
          or exists (select from semel.secrets s where s.intent = restore_args.intent) then
        return;
    elsif given is null then
        raise invalid_parameter_value using message = 'the intent''s sensitive arguments have been erased; give all its arguments again, as args';
    end if;
    insert into semel.secrets values (restore_args.intent, now(), given);
end $$;

-- The name of a lock, or why the arguments do not give one.
create function semel.lock_name(parts jsonb, args jsonb, tenant text, tool text, workflow text, out name text, out missing text)
language plpgsql stable as $$
declare
    part jsonb;
begin
    name := '';
    for n in 0 .. jsonb_array_length(parts) - 1 loop
        part := parts -> n;
        name := name || case
            when part ? 'text' then part ->> 'text'
            when part ? 'path' then semel.spelling(args #> (part ->> 'path')::text[])
            else case part ->> 'name' when 'tool' then tool when 'tenant' then tenant else workflow end
        end;
        if name is null then
            missing := part ->> 'name';
            return;
        end if;
    end loop;
end $$;

-- masked and shown_lock are set only if the request has sensitive arguments.
create type semel.derived as (refusal text, message text, lock text, guard uuid, repeat_of uuid, masked jsonb, shown_lock text);

create function semel.refusal(code text, message text) returns semel.derived
language sql immutable
return row(code, message, null, null, null, null, null)::semel.derived;

-- What a request's arguments imply under its tool's rules, or why it is refused.
create function semel.derive(identity jsonb, tenant text, tool text, workflow text,
                             raw_args json, lock text, repeat_of text, invented_key boolean) returns semel.derived
language plpgsql stable as $$
declare
    result semel.derived;
    given  jsonb := raw_args;
    args   jsonb := semel.with_instants(given, identity);
    part   jsonb;
    action text[];
    named  record;
begin
    for n in 0 .. coalesce(jsonb_array_length(identity -> 'requires'), 0) - 1 loop
        part := identity -> 'requires' -> n;
        if coalesce(jsonb_typeof(args #> (part ->> 'path')::text[]), 'null') = 'null' then
            return semel.refusal('invalid_args', format('the tool %s needs the argument %s', tool, part ->> 'name'));
        end if;
    end loop;

    if identity ? 'sensitive' then
        result.masked := nullif(semel.masked(given, identity), given);
    end if;

    if lock is null and identity ? 'lock' then
        named := semel.lock_name(identity -> 'lock', args, tenant, tool, workflow);
        if named.name is null then
            return semel.refusal('invalid_args', format('the tool %s needs %s to name its lock', tool, named.missing));
        elsif length(named.name) > 255 then
            return semel.refusal('invalid_args', 'the arguments make a lock name longer than the limit of 255 characters');
        end if;
        result.lock := named.name;
        if result.masked is not null then
            named := semel.lock_name(identity -> 'lock', semel.masked(args, identity), tenant, tool, workflow);
            result.shown_lock := coalesce(named.name, '***');
        end if;
    end if;

    if identity ? 'unique' then
        for n in 0 .. jsonb_array_length(identity -> 'unique') - 1 loop
            part := identity -> 'unique' -> n;
            action := action || semel.spelling(args #> (part ->> 'path')::text[]);
        end loop;
        if array_remove(action, null) = '{}' then
            return semel.refusal('invalid_args', format('the tool %s needs the argument %s to tell one action from another', tool, part ->> 'name'));
        end if;
        result.guard := semel.digest_uuid(semel.digest(tenant, (semel.bare(tool) || action)::text));
    elsif invented_key then
        result.guard := semel.digest_uuid(semel.digest(tenant, semel.bare(tool) || semel.spelling(semel.comparable(args, identity))));
    end if;

    if repeat_of is not null then
        select i.id into result.repeat_of from semel.intents i
        where i.seq = coalesce(
            (select first.seq from semel.intents first
             where first.id = case when derive.repeat_of ~* '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' then derive.repeat_of::uuid end
               and first.tenant = derive.tenant and first.alias_of is null),
            semel.find_key(derive.tenant, derive.repeat_of));
        if not found then
            return semel.refusal('invalid_request', 'repeat_of is neither the id nor the key of an intent that was submitted before this call');
        end if;
    end if;
    return result;
end $$;

-- Locks a guard and returns the intent that holds it: the latest of its chain of
-- repeats that is unfinished, or that may have acted within its tool's window
-- (ten minutes, for the guard of an invented key).
create function semel.guard_holder(guard uuid) returns bigint
language plpgsql as $$
declare
    candidate bigint;
    holder    record;
begin
    select g.intent into candidate from semel.guards g where g.id = guard_holder.guard for update;
    loop
        select l.state, l.error, l.updated_at, l.repeat_of,
               (select coalesce((v.identity ->> 'within')::float8, 600) from semel.tool_versions v where v.id = l.version) as within
        into holder from semel.ledger l where l.seq = candidate and l.guard = guard_holder.guard;
        if not found then
            return null;
        end if;
        if holder.state not in ('committed', 'failed', 'canceled')
           or ((holder.state = 'committed' or holder.error ->> 'effect' <> 'none')
               and holder.updated_at + make_interval(secs => holder.within) > clock_timestamp()) then
            return candidate;
        end if;
        candidate := (select i.seq from semel.intents i where i.id = holder.repeat_of);
    end loop;
end $$;

-- A failed intent gave up its guard. Before it runs again it takes the guard back,
-- unless the same action has since been accepted under another key.
create function semel.retake_guard(intent bigint) returns void
language plpgsql as $$
declare
    mine   record;
    holder uuid;
begin
    select i.id, i.guard, i.repeat_of into mine from semel.intents i where i.seq = retake_guard.intent;
    if mine.guard is null then
        return;
    end if;
    holder := (select i.id from semel.intents i where i.seq = (select semel.guard_holder(mine.guard)));
    if holder <> mine.id and holder is distinct from mine.repeat_of then
        raise exclusion_violation using message = format('intent %s has since taken up the same action', holder);
    end if;
    update semel.guards g set intent = retake_guard.intent where g.id = mine.guard;
end $$;
-- +goose StatementEnd
