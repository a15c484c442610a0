package outbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// The arguments travel as text: a driver may decode and re-encode a json parameter.
const submitSQL = `
select n, outcome, coalesce(message, ''), fields, seq, coalesce(id::text, ''), coalesce(key, ''), coalesce(version, 0),
	coalesce(lock, ''), lock_id, coalesce(repeat_of::text, ''), created_at, coalesce(masked, '')
from semel.submit($1::text[], $2::text[], $3::text[], $4::text[]::json[], $5::text[], $6::text[], $7::text[], $8::text[],
	$9::text[], $10::text[], $11::text[], $12::text[], $13::text[], $14::text[], $15::text[], $16::text[], $17)`

const firstsSQL = record.Select + `where seq = any ($1::bigint[])`

const (
	created   = "created"
	duplicate = "duplicate"
)

// receipt is semel.submit's answer to one request.
type receipt struct {
	outcome, message        string
	fields                  []byte
	seq                     int64
	id, key, lock, repeatOf string
	masked                  string
	version                 int32
	lockID                  *int64
	at                      time.Time
}

func (r *receipt) metFirst() bool {
	return r.outcome == duplicate || r.outcome == string(schemas.CodeKeyConflict)
}

// manner is how rows are submitted.
type manner struct {
	// direct says that the new ones go straight to this process's relay.
	direct bool
	// hasty lets them go in as they come, which is cheaper. Otherwise they go in id order, so that two batches cannot deadlock.
	hasty bool
}

// submit gives a receipt to each row that has none yet.
func (c *Client) submit(rows []*row, how manner, query queryFunc) error {
	answered := func(r *row) bool { return r.receipt.outcome != "" }
	rows = slices.DeleteFunc(slices.Clone(rows), answered)
	plain := len(rows) > 0 && c.allPlain(rows)
	if plain {
		if err := orNone(rows, submitPlain(rows, how, query)); err != nil {
			return err
		}
		rows = slices.DeleteFunc(rows, answered)
	}
	if len(rows) == 0 {
		return nil
	}
	args := make([]any, 0, columns)
	for column := range colExtras + 1 {
		args = append(args, columnOf(rows, column))
	}
	err := orNone(rows, query(submitSQL, append(args, how.direct), func(receipts cursor) error { return readReceipts(receipts, rows) }))
	if plain && rows[0].receipt.outcome == created {
		c.deriving.Store(rows[0].values[colTool], true)
	}
	return err
}

// orNone takes back the receipts of a statement that failed.
func orNone(rows []*row, err error) error {
	for i := 0; err != nil && i < len(rows); i++ {
		rows[i].receipt = receipt{}
	}
	return err
}

func readReceipts(receipts cursor, rows []*row) error {
	var (
		n int32
		r receipt
	)
	dest := []any{&n, &r.outcome, &r.message, &r.fields, &r.seq, &r.id, &r.key, &r.version, &r.lock, &r.lockID, &r.repeatOf, &r.at, &r.masked}
	for receipts.Next() {
		r = receipt{}
		if err := receipts.Scan(dest...); err != nil {
			return err
		}
		rows[n-1].receipt = r
	}
	return receipts.Err()
}

// workOf lists the rows that were marked as sent, and have not been listed before.
func workOf(rows []*row) []handoff.Work {
	work := make([]handoff.Work, 0, len(rows))
	for _, row := range rows {
		if r := &row.receipt; r.outcome == created && !row.runAt.After(r.at) && !row.extras.Hold && !row.listed {
			row.listed = true
			work = append(work, handoff.Work{Seq: r.seq, Dispatch: 1, Version: r.version, Tool: row.values[colTool], LockID: r.lockID, SentAt: r.at})
		}
	}
	return work
}

// finish turns receipts into outcomes. Only duplicates and conflicts need a read.
func finish(rows []*row, read func(seqs []int64) ([]*record.Record, error)) error {
	var seqs []int64
	for _, row := range rows {
		if row.receipt.metFirst() {
			seqs = append(seqs, row.receipt.seq)
		}
	}
	firsts := map[int64]*record.Record{}
	if len(seqs) > 0 {
		records, err := read(seqs)
		if err != nil {
			return err
		}
		for _, first := range records {
			firsts[first.Seq] = first
		}
	}
	for _, row := range rows {
		r := &row.receipt
		switch first := firsts[r.seq]; {
		case r.outcome == created:
			row.outcome.Intent = row.accepted()
		case !r.metFirst():
			row.outcome.Err = &schemas.Error{Code: schemas.Code(r.outcome), Message: r.message}
		case first == nil:
			return fmt.Errorf("intent %s was removed while it was being read", r.id)
		case r.outcome == duplicate:
			row.outcome.Intent = first.Intent()
			row.outcome.Intent.Duplicate = true
		default:
			conflict := &schemas.Error{Code: schemas.CodeKeyConflict, Message: r.message, Intent: new(first.Intent())}
			if err := json.Unmarshal(r.fields, &conflict.Fields); err != nil {
				return err
			}
			row.outcome.Err = conflict
		}
	}
	return nil
}

// accepted is the intent that a new row became, without reading it back.
func (row *row) accepted() schemas.Intent {
	r, v := &row.receipt, &row.values
	stored := record.Record{UpdatedAt: r.at, Request: schemas.Intent{
		ID: r.id, Key: r.key, Tenant: v[colTenant], Tool: v[colTool], Args: json.RawMessage(cmp.Or(r.masked, v[colArgs])), Lock: r.lock,
		Workflow: v[colWorkflow], Step: v[colStep], WorkflowVersion: v[colWorkflowVersion], Source: v[colSource],
		OnBehalfOf: v[colOnBehalfOf], Subject: v[colSubject], RepeatOf: r.repeatOf, RunAt: row.runAt, CreatedAt: r.at,
		UndoOf: row.extras.UndoOf, ExpectCount: row.extras.ExpectCount, Traceparent: row.extras.Traceparent,
	}}
	if v[colMetadata] != "" {
		stored.Request.Metadata = json.RawMessage(v[colMetadata])
	}
	stored.Progress.State, stored.Progress.Revision = schemas.Pending, 1
	return stored.Intent()
}
