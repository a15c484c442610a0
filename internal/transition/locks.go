package transition

import (
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/pg"
)

// Creates or locks each row, in one order everywhere. WHERE FALSE locks without writing.
const lockRowsSQL = `
insert into semel.locks (id) select distinct unnest($1::bigint[]) order by 1
on conflict (id) do update set holder = null where false`

// Gives each vacant lock to the head of its queue, and wakes the head if it was
// parked. $2 are holders that have just left the queue, and $3 when their calls can no longer land.
const admitSQL = `
with vacant as (
	select id, case when holder is null then held_until
		else ($3::timestamptz[])[array_position($2::bigint[], holder)] end as held_until
	from semel.locks l
	where id = any ($1::bigint[]) and (holder is null or (select true from semel.outbox o where o.seq = l.holder and num_nonnulls(o.turn) = 1) is null)
	offset 0
), next as materialized (
	select id, case when held_until > now() then held_until end as held_until,
		case when held_until > now() then null
			else (select seq from semel.outbox o where o.lock_id = v.id and o.turn is not null order by turn limit 1) end as holder
	from vacant v
), dropped as (
	delete from semel.locks where id = any (array(select id from next where holder is null and held_until is null))
), handed as (
	insert into semel.locks (id, holder, held_until)
	select id, holder, held_until from next where holder is not null or held_until is not null
	on conflict (id) do update set holder = excluded.holder, held_until = excluded.held_until
), woken as (
	update semel.outbox set dispatch = dispatch + 1, sent_at = case when $4 then now() end, due = case when not $4 then now() end
	where seq = any (array(select holder from next)) and state = 'pending' and num_nonnulls(due, sent_at, held) = 0
	returning *
)
select ` + handoff.WorkColumns + ` from woken where $4`

// Admission is the part of a transaction that passes locks on. Whoever changes who
// holds or waits for a lock takes its row first, so no wake-up is lost.
type Admission struct {
	batch *pgx.Batch
	link  *handoff.Link
	locks []int64
	woken []handoff.Work
}

// BeginAdmission takes the rows of the given locks. With none, it costs no statement.
func BeginAdmission(b *pgx.Batch, link *handoff.Link, locks []int64) *Admission {
	if len(locks) > 0 {
		b.Queue(lockRowsSQL, locks)
	}
	return &Admission{batch: b, link: link, locks: locks}
}

// Admit gives each vacant lock to the intent that has waited longest.
func (a *Admission) Admit() { a.admit(nil, nil) }

func (a *Admission) admit(finished []int64, landsBy pgtype.FlatArray[pgtype.Timestamptz]) {
	if len(a.locks) > 0 {
		pg.Collect(a.batch, &a.woken, handoff.ScanWork, admitSQL, a.locks, finished, landsBy, a.link.Direct())
	}
}

// Committed publishes the intents that were woken.
func (a *Admission) Committed() {
	if len(a.woken) > 0 {
		a.link.Relay.SendWork(a.woken)
	}
}
