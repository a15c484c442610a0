-- +goose Up

-- The last time that this database was found to have lost commits. Dispatch is held
-- from rewound_at until recovered_at.
alter table semel.installation
    add rewound_at      timestamptz,
    add whole_until     timestamptz, -- nothing before this is missing
    add lost_at         timestamptz, -- the latest attempt that is known to be
    add recovered_at    timestamptz,
    add doubted_through bigint;      -- the last intent that was accepted before the recovery

-- Names this server's run and this copy of the schema. No restore or failover keeps both,
-- so while it stays the same, nothing has been lost.
create function semel.site() returns text
language sql stable
return date_part('epoch', pg_postmaster_start_time())::text || ' ' || pg_relation_filepath('semel.installation');

-- Holds dispatch. A null whole is worked out from the trail.
-- +goose StatementBegin
create function semel.hold_rewound(lost timestamptz, whole timestamptz, subject text) returns void
language plpgsql as $$
declare
    held boolean := (select rewound_at is not null and recovered_at is null from semel.installation for update);
begin
    whole := coalesce(whole, (select at from semel.seals where at < lost order by n desc limit 1),
                      (select max(at) from semel.journal where at < lost), 'epoch');
    if held then
        -- More is missing than was thought, so a recovery that has begun must begin again.
        update semel.installation
        set rewound_at = now(), lost_at = greatest(lost_at, lost), whole_until = least(whole_until, whole), epoch = epoch + 1
        where lost > lost_at or whole < whole_until;
        return;
    end if;
    update semel.installation set rewound_at = now(), lost_at = lost, whole_until = whole, recovered_at = null, doubted_through = null;
    -- The broker, and processes that ran on, still know the lost numbers.
    perform setval(numbers, nextval(numbers) + 1000000000)
    from unnest(array['semel.intent_seq', pg_get_serial_sequence('semel.result_outbox', 'id')]::regclass[]) numbers;
    perform semel.note('rewind_detected', subject, null, json_build_object('whole_until', whole, 'lost_at', lost));
end $$;

-- Ends the hold that began at detected, and reports whether that one was still in force.
create function semel.resume_rewound(detected timestamptz, subject text, detail json) returns boolean
language plpgsql as $$
begin
    update semel.installation set recovered_at = clock_timestamp(), doubted_through = nextval('semel.intent_seq')
    where rewound_at = detected and recovered_at is null;
    if not found then
        return false;
    end if;
    perform semel.note('rewind_recovered', subject, null, detail);
    return true;
end $$;
-- +goose StatementEnd

revoke all on function semel.site, semel.hold_rewound, semel.resume_rewound from public;
