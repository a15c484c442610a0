package transition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// $1 is sorted, so width_bucket finds a row's place in the arrays by binary search.
// That spares a join, which the planner could turn inside out.
const applySQL = `
with finished as (
	delete from semel.outbox o
	where o.seq = any ($2::bigint[]) and o.revision + 1 = ($4::int[])[width_bucket(o.seq, $1::bigint[])]
	returning seq
), moved as (
	update semel.outbox o
	set (state, revision, attempts, due, probe_at, queue, turn) = (
			select n.state, o.revision + 1, n.attempts, case when n.state = 'pending' then n.due end,
				case when n.state <> 'pending' then coalesce(n.due, 'infinity') end,
				case when n.state = 'running' then o.queue end,
				-- One that waits for approval, or after it for its time, is in no lock's queue.
				case when o.lock_id is not null and n.state <> 'awaiting_approval' then
					coalesce(o.turn, case when n.state <> 'pending' or n.due <= now() then nextval('semel.intent_seq') end) end
			from (select ($6::text[])[i]::semel.state as state, ($5::int[])[i] as attempts, ($7::timestamptz[])[i] as due
				from width_bucket(o.seq, $1::bigint[]) i) n),
		held = null, sent_at = null, lease = null, started_at = null, deadline = null, target = null
	where o.seq = any ($3::bigint[]) and o.revision + 1 = ($4::int[])[width_bucket(o.seq, $1::bigint[])]
	returning seq
), appended as (
	insert into semel.transitions (intent, at, revision, attempts, state, started_at, cause,
		result, result_encoding, result_truncated, error, detail, memory, witness)
	select seq, now(), revision, attempts, state::semel.state, started_at, cause,
		nullif(result, '')::json, nullif(encoding, ''), truncated,
		nullif(error, '')::json, nullif(detail, '')::json, nullif(memory, '')::jsonb, nullif(witness, '')
	from (select unnest($1::bigint[]) as seq, unnest($4::int[]) as revision, unnest($5::int[]) as attempts, unnest($6::text[]) as state,
			unnest($8::timestamptz[]) as started_at, unnest($9::text[]) as cause, unnest($10::text[]) as result,
			unnest($11::text[]) as encoding, unnest($12::bool[]) as truncated, unnest($13::text[]) as error,
			unnest($14::text[]) as detail, unnest($15::text[]) as memory, unnest($16::text[]) as witness) t
	where seq in (select seq from finished union all select seq from moved) is true
	returning intent, revision
), unsealed as (
	insert into semel.unsealed (kind, intents, numbers) select 2, array_agg(intent), array_agg(revision) from appended having count(*) > 0
), queued as (
	insert into semel.result_outbox (due, weight, intents, revisions)
	select now() + $18::interval, $19::int, array_agg(intent), array_agg(revision) from appended
	where ($17::bool[])[width_bucket(intent, $1::bigint[])] having count(*) > 0
	returning id
)
select array(select intent from appended), (select id from queued), now()`

// A finished intent has no outbox row to fence on. This gives it one, at the
// revision that was read, unless it has moved on since.
const reopenSQL = `
insert into semel.outbox (seq, version, tool, state, revision, attempts, dispatch, lock_id)
select seq, version, tool, state, revision, attempts, revision << 16, lock_id from semel.ledger
where seq = $1 and revision = $2 on conflict do nothing`

// What semel.retake_guard and semel.restore_args raise.
var reopenRefusals = map[string]schemas.Code{"23P01": schemas.CodeWrongState, "22023": schemas.CodeInvalidArgs}

// write commits changes and fills in the ones that passed the fence.
func (w *Writer) write(ctx context.Context, changes []*change) error {
	// A second change to one intent waits for the next round, as if it had been fenced.
	changes = slices.Clone(changes)
	slices.SortStableFunc(changes, func(a, b *change) int { return cmp.Compare(a.before.Seq, b.before.Seq) })
	changes = slices.CompactFunc(changes, func(a, b *change) bool { return a.before.Seq == b.before.Seq })
	cols := newColumns(len(changes))
	for _, c := range changes {
		if err := cols.add(c); err != nil {
			return err
		}
	}

	direct, grace := w.link.Direct(), time.Duration(0)
	if direct {
		grace = handoff.ResultGrace
	}
	var (
		applied   []int64
		resultRow *int64
		at        time.Time
	)
	b := pg.Begin()
	admission := BeginAdmission(b, w.link, cols.locks)
	if only := changes[0]; only.before.Progress.State.Final() {
		b.Queue(`select from semel.intents where seq = $1 for no key update`, only.before.Seq)
		if only.next.State == schemas.Pending {
			b.Queue(`select semel.retake_guard(seq), semel.restore_args(seq, nullif($3::text, '')::json) from semel.ledger where seq = $1 and revision = $2`,
				only.before.Seq, only.before.Progress.Revision, string(only.next.Args))
		}
		b.Queue(reopenSQL, only.before.Seq, only.before.Progress.Revision)
	}
	b.Queue(applySQL, cols.seqs, cols.finished, cols.moved, cols.revisions, cols.attempts, cols.states, cols.due,
		cols.started, cols.causes, cols.results, cols.encodings, cols.truncated, cols.errors, cols.details,
		cols.memories, cols.witnesses, cols.publish, grace, cols.weight,
	).QueryRow(func(row pgx.Row) error { return row.Scan(&applied, &resultRow, &at) })
	admission.admit(cols.holders, cols.landsBy)
	if !direct {
		b.Queue(handoff.Notify)
	}
	if err := pg.Commit(ctx, w.pool, b); err != nil {
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && reopenRefusals[refusal.Code] != "" && changes[0].before.Progress.State.Final() {
			return schemas.Errorf(reopenRefusals[refusal.Code], "%s", refusal.Message)
		}
		return fmt.Errorf("record transitions: %w", err)
	}

	admission.Committed()
	published := make([]*record.Record, 0, len(applied))
	for _, seq := range applied {
		i, _ := slices.BinarySearch(cols.seqs, seq)
		after := *changes[i].before
		after.Progress, after.UpdatedAt = changes[i].next.Progress, at
		w.report(ctx, changes[i])
		if changes[i].after = &after; changes[i].next.Publish {
			published = append(published, &after)
		}
	}
	w.link.Settled(published)
	if direct && resultRow != nil {
		w.link.Relay.SendResults(handoff.Results{Row: *resultRow, Records: published})
	}
	if direct && len(cols.moved) > 0 {
		w.link.Relay.Expect()
	}
	return nil
}
