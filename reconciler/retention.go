package reconciler

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/audit"
	"github.com/semel-dev/semel/internal/pg"
)

// Each statement of retention and erasure touches at most this many intents.
const retentionBatch = 500

// Reopening a final intent locks its row first too, so the statement after this one sees whether it did.
const lockIntentsSQL = `select from semel.intents where seq = any ($1::bigint[]) order by seq for no key update`

// Of the intents $1, those that are still final at the revisions $2.
const stillFinalSQL = `
with due as materialized (
	select intent, revision from unnest($1::bigint[], $2::int[]) f (intent, revision)
	where (select true from semel.outbox o where o.seq = f.intent) is null
		and revision = (select max(revision) from semel.transitions t where t.intent = f.intent)
), secrets as (
	delete from semel.secrets where intent = any (array(select intent from due))
)`

// The fingerprint keeps duplicates and conflicts apart, and the last transition gives the state.
const purgeSQL = stillFinalSQL + `, purged as (
	update semel.intents i set args = null, metadata = null, lock = null, source = null, on_behalf_of = null, workflow_version = null,
		traceparent = null,
		fingerprint = coalesce(fingerprint, semel.fingerprint(id, args, (select identity from semel.tool_versions v where v.id = i.version)))
	where seq = any (array(select intent from due)) and args is not null
	returning seq
), resubmissions as (
	delete from semel.resubmissions where intent = any (array(select seq from purged))
), earlier as (
	delete from semel.transitions t where intent = any (array(select seq from purged))
		and revision < ($2::int[])[width_bucket(intent, $1::bigint[])]
)
update semel.transitions t set result = null, detail = null, error = (error::jsonb - 'message' - 'body')::json
where intent = any (array(select seq from purged)) and revision = ($2::int[])[width_bucket(intent, $1::bigint[])]
	and num_nonnulls(result, detail, error) > 0`

const forgetSQL = stillFinalSQL + `, forgotten as (
	delete from semel.intents where seq = any (array(select intent from due)) returning seq, guard
), aliases as (
	delete from semel.intents where alias_of = any (array(select intent from due))
), guards as (
	delete from semel.guards where id = any (array(select guard from forgotten where guard is not null))
		and intent in (select seq from forgotten) is true
), resubmissions as (
	delete from semel.resubmissions where intent = any (array(select intent from due))
)
delete from semel.transitions where intent = any (array(select intent from due))`

// Seals serve as the ledger's index by age, so nothing goes before it is sealed. Moving
// due leases the seal. Nothing goes while a result as old as it is unpublished, either.
const takeSealSQL = `
update semel.seals set due = now() + interval '1 minute'
where n = (select n from semel.seals where due <= now()
	and (at < (select created_at from semel.result_outbox order by id limit 1)) is not false
	order by due limit 1 for update skip locked)
returning n, at, entries, now()`

// retain applies retention to the intents of one seal.
func (r *Reconciler) retain(ctx context.Context) (more bool, err error) {
	type dueSeal struct {
		N       int64
		At      time.Time
		Entries []byte
		Now     time.Time
	}
	seals, err := pg.Query(ctx, r.Pool, pgx.RowToStructByPos[dueSeal], takeSealSQL)
	if err != nil || len(seals) == 0 {
		return false, err
	}
	var (
		s             = seals[0]
		purge, forget = map[int64]int64{}, map[int64]int64{}
		next          *time.Time
	)
	finals, _, _ := audit.Contents(s.Entries)
	for _, f := range finals {
		due := s.At.Add(f.Payloads)
		if !s.At.Add(f.Key).After(s.Now) {
			forget[f.Intent] = max(forget[f.Intent], f.Revision)
			continue
		} else if !due.After(s.Now) {
			purge[f.Intent], due = max(purge[f.Intent], f.Revision), s.At.Add(f.Key)
		}
		if next == nil || due.Before(*next) {
			next = &due
		}
	}
	if err := r.remove(ctx, purgeSQL, purge); err != nil {
		return false, err
	} else if err := r.remove(ctx, forgetSQL, forget); err != nil {
		return false, err
	}
	return true, pg.Exec(ctx, r.Pool, `update semel.seals set due = $2 where n = $1`, s.N, next)
}

// remove halves a batch that is too slow, as one of large arguments can be.
func (r *Reconciler) remove(ctx context.Context, statement string, revisions map[int64]int64) error {
	left := slices.Sorted(maps.Keys(revisions))
	for size := retentionBatch; len(left) > 0; {
		intents, at := left[:min(size, len(left))], []int64{}
		for _, intent := range intents {
			at = append(at, revisions[intent])
		}
		b := pg.Begin()
		b.Queue(`set local statement_timeout = '3s'`)
		b.Queue(lockIntentsSQL, intents)
		b.Queue(statement, intents, at)
		if err := pg.Commit(ctx, r.Pool, b); err == nil {
			left = left[len(intents):]
		} else if size /= 4; !pg.Rejected(err) || size == 0 {
			return err
		}
	}
	return nil
}

// The last seal always stays, for the next to follow from.
const firstSealSQL = `
select n, entries from (select * from semel.seals order by n limit 1) first
where until < now() and n < (select max(n) from semel.seals)`

// An entry that gives the present state of a token, a tool or the policy is made again, for verify to compare with.
const pruneSQL = `
with pruned as (
	delete from semel.seals where n = $1 and not exists (select from semel.intents where seq = any ($2::bigint[])) returning true
), dropped as (
	delete from semel.journal j where n = any ($3::bigint[]) and exists (select from pruned) returning *, semel.journal_subject(j) as about
), restated as (
	select semel.note(type, subject, tenant, detail) from dropped d
	where about is not null and (not starts_with(type, 'token_') or exists (select from semel.tokens where id = (detail ->> 'id')::uuid))
		and not exists (select from semel.journal later where later.n > d.n and semel.journal_subject(later) = d.about)
)
select (select count(*) from restated) >= 0 from pruned`

// The gate takes a token that is gone for revoked.
const dropTokensSQL = `
delete from semel.tokens where id = any (array(
	select id from semel.tokens where least(revoked_at, expires_at) < now() - interval '400 days' and not bootstrap limit $1))`

// prune drops the first seal once all that it names has gone, and tokens that ended long ago.
func (r *Reconciler) prune(ctx context.Context) (more bool, err error) {
	type firstSeal struct {
		N       int64
		Entries []byte
	}
	seals, err := pg.Query(ctx, r.Pool, pgx.RowToStructByPos[firstSeal], firstSealSQL)
	if err == nil && len(seals) > 0 {
		_, intents, journaled := audit.Contents(seals[0].Entries)
		var pruned []bool
		if pruned, err = pg.Query(ctx, r.Pool, pgx.RowTo[bool], pruneSQL, seals[0].N, intents, journaled); len(pruned) > 0 {
			return true, nil
		}
	}
	return false, cmp.Or(err, pg.Exec(ctx, r.Pool, dropTokensSQL, 10*retentionBatch))
}
