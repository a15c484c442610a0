// Package audit seals the ledger's records in chained, signed batches, and checks them
// against those seals. The records' digests are part of the database format.
package audit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/tally"
)

// kind is what a record is, as semel.unsealed numbers it.
type kind int16

const (
	request kind = iota + 1
	transition
	resubmission
	journal
)

// key names a record. number is a transition's revision, or the n of the last two kinds.
type key struct {
	kind           kind
	intent, number int64
}

// table says how to read one kind of record, from a row called r. The envelope stays
// as long as the record does; the payload is null once retention has taken it.
type table struct {
	label, from, intent, number string
	envelope, payload           string
	// id is a request's. For the sealer alone, which also has the record's intent as i,
	// final is the tool version of a final transition, and counted is what the record adds to the totals.
	id, final, counted string
	// exported lists the columns of a line of the export.
	exported string
}

const intentOfR = `(select id from semel.intents i where i.seq = r.intent) as intent,
	(select tenant from semel.intents i where i.seq = r.intent) as tenant, `

const publishedByR = `case r.type
	when 'tool_published' then (select json_build_object('definition', definition, 'identity', identity)
		from semel.tool_versions v where v.id = (r.detail ->> 'tool_version')::int)
	when 'policy_published' then (select rules from semel.policies p where p.id = (r.detail ->> 'version')::int) end`

// Times are numbers, since their text depends on the session's settings.
var tables = map[kind]table{
	request: {
		label: "request", from: `(select * from semel.intents where alias_of is null)`, intent: "r.seq", number: "0::bigint",
		envelope: `extract(epoch from created_at), version, id, tenant, key, tool, workflow, step, subject, token,
			repeat_of, guard, extract(epoch from run_at), lock_id, expect_count, undo_of`,
		payload: `case when num_nonnulls(args, metadata, lock, source, on_behalf_of, workflow_version, traceparent) > 0 then
			row(metadata, lock, source, on_behalf_of, workflow_version, traceparent, case when fingerprint is not null then
				coalesce((select semel.fingerprint(r.id, s.args, (select identity from semel.tool_versions v where v.id = r.version))
					from semel.secrets s where s.intent = r.seq), fingerprint) end)::text || coalesce(args::text, '') end`,
		id: `r.id`, counted: tally.Request,
		exported: `id as intent, tenant, created_at as at, key, tool, version as tool_version, args, metadata, lock, workflow, step,
			workflow_version, source, on_behalf_of, subject, token, repeat_of, undo_of, expect_count, run_at`,
	},
	transition: {
		label: "transition", from: `semel.transitions`, intent: "r.intent", number: "r.revision",
		envelope: `extract(epoch from at), extract(epoch from started_at), attempts, state, cause, result_encoding, result_truncated,
			error ->> 'code', error ->> 'effect', error ->> 'status', memory, witness`,
		payload: `case when num_nonnulls(result, detail, error -> 'message', error -> 'body') > 0 then
			row(detail, error)::text || coalesce(result::text, '') end`,
		final: `case when r.state in ('committed', 'failed', 'canceled') then i.version end`, counted: tally.Transition,
		exported: intentOfR + `at, revision, cause, state, attempts, started_at, detail, result, result_encoding, error`,
	},
	resubmission: {
		label: "resubmission", from: `semel.resubmissions`, intent: "r.intent", number: "r.n",
		envelope: `extract(epoch from at), conflict, key, r.source, subject, fields, denied`, payload: `null::text`, counted: tally.Resubmission,
		exported: intentOfR + `at, conflict, key, source, subject, fields, denied`,
	},
	journal: {
		label: "journal", from: `semel.journal`, intent: "0::bigint", number: "r.n",
		envelope: `extract(epoch from at), type, subject, tenant, detail, ` + publishedByR, payload: `null::text`, counted: tally.Nothing,
		exported: `tenant, at, type, subject, detail, ` + publishedByR + ` as published`,
	},
}

var kinds = []kind{request, transition, resubmission, journal}

// byKeys selects from the records that $1 and $2 name, in that order.
func (t table) byKeys(columns string) string {
	return fmt.Sprintf(`select %s from unnest($1::bigint[], $2::bigint[]) k (k_intent, k_number)
		cross join lateral (select * from %s r where %s = k_intent and %s = k_number offset 0) r`, columns, t.from, t.intent, t.number)
}

// toSeal reads for the sealer the runs that $1 to $3 give.
func (t table) toSeal() string {
	query := fmt.Sprintf(`select %s, coalesce(%s, 0), %s from unnest($1::bigint[], $2::bigint[], $3::bigint[]) k (k_first, k_last, k_number)
		cross join lateral (select * from %s r where %s between k_first and k_last and %s = k_number offset 0) r`,
		t.sealed(), cmp.Or(t.final, "0"), t.counted, t.from, t.intent, t.number)
	if t.intent != "r.intent" {
		return query
	}
	return query + ` left join lateral (select version, tool, source, created_at, run_at, args from semel.intents where seq = r.intent offset 0) i on true`
}

// byRange selects from the records of the intents from $1 to $2.
func (t table) byRange(columns string) string {
	return fmt.Sprintf(`select %s from %s r where %s between $1::bigint and $2::bigint`, columns, t.from, t.intent)
}

func (t table) sealed() string {
	return fmt.Sprintf(`%s, %s::bigint, row(%s)::text, %s, %s`, t.intent, t.number, t.envelope, t.payload, cmp.Or(t.id, "null::uuid"))
}

// Twelve bytes resist a search for a second record with the same digest.
type digest [12]byte

// digestOf is zero for no bytes.
func digestOf(data []byte) (d digest) {
	if len(data) > 0 {
		sum := sha256.Sum256(data)
		copy(d[:], sum[:])
	}
	return d
}

// read hashes records as they arrive, so that large ones take no memory. Further columns go into more.
func read(ctx context.Context, tx pgx.Tx, k kind, each func(*entry), more []any, query string, args ...any) error {
	rows, err := tx.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	var (
		e                 = entry{key: key{kind: k}}
		envelope, payload pgtype.DriverBytes
		id                pgtype.UUID
	)
	_, err = pgx.ForEachRow(rows, append([]any{&e.intent, &e.number, &envelope, &payload, &id}, more...), func() error {
		e.envelope, e.payload, e.id = digestOf(envelope), digestOf(payload), id.Bytes
		each(&e)
		return nil
	})
	return err
}

// snapshot reads the database as of one moment.
func snapshot(ctx context.Context, pool *pgxpool.Pool, do func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: `begin isolation level repeatable read read only;
		set local enable_seqscan = off; set local enable_bitmapscan = off; set local jit = off; set local timezone = 'UTC'`}, do)
}

// queued is a row of semel.unsealed.
type queued struct {
	ID               int64
	Kind             kind
	Intents, Numbers []int64
}

const queuedSQL = `select id, kind, intents, numbers from semel.unsealed `

func keysOf(rows []queued) (keys []key) {
	for _, row := range rows {
		for i, intent := range row.Intents {
			keys = append(keys, key{kind: row.Kind, intent: intent})
			if i < len(row.Numbers) {
				keys[len(keys)-1].number = row.Numbers[i]
			}
		}
	}
	return keys
}

// runs joins keys that have one number and consecutive intents, since one scan costs much less than a lookup for each.
func runs(intents, numbers []int64) (first, last, number []int64) {
	keys := make([][2]int64, len(intents))
	for i := range keys {
		keys[i] = [2]int64{numbers[i], intents[i]}
	}
	slices.SortFunc(keys, func(a, b [2]int64) int { return slices.Compare(a[:], b[:]) })
	for _, k := range keys {
		if n := len(last) - 1; n >= 0 && k[0] == number[n] && k[1] <= last[n]+1 {
			last[n] = k[1]
		} else {
			first, last, number = append(first, k[1]), append(last, k[1]), append(number, k[0])
		}
	}
	return first, last, number
}

// byKind calls each with the arguments of byKeys, for every kind among keys.
func byKind(keys []key, each func(k kind, intents, numbers []int64) error) error {
	for _, k := range kinds {
		var intents, numbers []int64
		for _, one := range keys {
			if one.kind == k {
				intents, numbers = append(intents, one.intent), append(numbers, one.number)
			}
		}
		if intents == nil {
			continue
		} else if err := each(k, intents, numbers); err != nil {
			return fmt.Errorf("read %s records: %w", tables[k].label, err)
		}
	}
	return nil
}
