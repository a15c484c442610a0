// Package record reads an intent's row, so that every stage shows the same intent.
package record

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// Columns is what Scan reads. The labels that most intents lack travel as one
// column, since each column costs on every row.
const Columns = `seq, version, id, tenant, key, tool, args, metadata, lock_id, run_at, created_at,
	case when num_nonnulls(lock, workflow, step, workflow_version, source, on_behalf_of, repeat_of, undo_of, expect_count, fingerprint, traceparent) > 0
		then json_build_array(lock, workflow, step, workflow_version, source, on_behalf_of, repeat_of, undo_of, expect_count::text,
			fingerprint, traceparent) end,
	coalesce(subject, ''), state::text, revision, attempts, updated_at, deadline, coalesce(target, 0),
	result, coalesce(result_encoding, ''), coalesce(result_truncated, false), error, memory`

// Select reads from the ledger; a WHERE clause follows.
const Select = `select ` + Columns + ` from semel.ledger `

// Record is an intent as the stages see it.
type Record struct {
	Seq     int64
	Version int32
	LockID  *int64
	// Fingerprint is set if Request.Args is masked or gone.
	Fingerprint string
	// Request holds the fields that never change; Intent fills in the others.
	Request   schemas.Intent
	Progress  rules.Progress
	UpdatedAt time.Time
}

// Scanner is a row from pgx or database/sql.
type Scanner interface{ Scan(dest ...any) error }

// Row is Scan for pgx's collectors.
func Row(row pgx.CollectableRow) (*Record, error) { return Scan(row) }

// scratch is where a row lands. It is reused, since its list of destinations is as large as a record.
type scratch struct {
	Record
	runAt, deadline         *time.Time
	labels, failure, memory []byte
	dest                    []any
}

var scratches = sync.Pool{New: func() any {
	s := new(scratch)
	in, p := &s.Request, &s.Progress
	s.dest = []any{
		&s.Seq, &s.Version, &in.ID, &in.Tenant, &in.Key, &in.Tool, (*[]byte)(&in.Args), (*[]byte)(&in.Metadata),
		&s.LockID, &s.runAt, &in.CreatedAt, &s.labels, &in.Subject,
		(*string)(&p.State), &p.Revision, &p.Attempts, &s.UpdatedAt, &s.deadline, &p.Target,
		&p.Result.Value, (*string)(&p.Result.Encoding), &p.Result.Truncated, &s.failure, &s.memory,
	}
	s.dest = slices.Grow(s.dest, 8)
	return s
}}

// Scan reads Columns, and any columns after them into more.
func Scan(row Scanner, more ...any) (*Record, error) {
	s := scratches.Get().(*scratch)
	err := row.Scan(append(s.dest, more...)...)
	r, runAt, deadline, labels, failure, memory := s.Record, s.runAt, s.deadline, s.labels, s.failure, s.memory
	*s = scratch{dest: s.dest}
	if scratches.Put(s); err != nil {
		return nil, err
	}
	in, p := &r.Request, &r.Progress
	p.Seed, p.Opened, p.Submitter, p.Expired = r.Seq, in.CreatedAt, in.Subject, in.Args == nil
	if runAt != nil {
		in.RunAt = runAt.UTC()
		if runAt.After(p.Opened) {
			p.Opened = *runAt
		}
	}
	if deadline != nil {
		p.Started, p.Deadline = r.UpdatedAt, *deadline
	}
	if labels != nil {
		var l [11]string
		err = json.Unmarshal(labels, &l)
		in.Lock, in.Workflow, in.Step, in.WorkflowVersion, in.Source, in.OnBehalfOf, in.RepeatOf = l[0], l[1], l[2], l[3], l[4], l[5], l[6]
		in.UndoOf, r.Fingerprint, in.Traceparent = l[7], l[9], l[10]
		if count, absent := strconv.ParseInt(l[8], 10, 64); absent == nil {
			in.ExpectCount = &count
		}
	}
	if failure != nil && err == nil {
		err = json.Unmarshal(failure, &p.Error, payload.Lenient)
	}
	if p.Error != nil && p.Expired {
		p.Error.Message = cmp.Or(p.Error.Message, string(p.Error.Code))
	}
	if memory != nil && err == nil {
		err = json.Unmarshal(memory, &p.Memory)
	}
	if err != nil {
		return nil, fmt.Errorf("read intent %s: %w", in.ID, err)
	}
	return &r, nil
}

// Intent is the record as users see it.
func (r *Record) Intent() schemas.Intent {
	in, p := r.Request, &r.Progress
	in.State, in.Revision, in.Attempts, in.Error = p.State, p.Revision, p.Attempts, p.Error
	in.Result, in.ResultEncoding, in.ResultTruncated = p.Result.Value, p.Result.Encoding, p.Result.Truncated
	in.Escalated, in.DoubleEffect = p.Memory.Escalated, p.Memory.DoubleEffect
	in.ResultExpired, in.Approval = p.Expired, p.Memory.Approval.View()
	in.ProviderKey, in.TaskID = r.ProviderKey(), p.Memory.Task
	in.CreatedAt, in.UpdatedAt = in.CreatedAt.UTC(), r.UpdatedAt.UTC()
	return in
}

// ProviderKey starts from the id, which is a digest of installation, tenant and key.
func (r *Record) ProviderKey() string {
	if since := r.Progress.Memory.KeySince; since != 0 {
		return r.Request.ID + "-r" + strconv.Itoa(int(since))
	}
	return r.Request.ID
}

// Bare is a tool's name without the route that ties it to one process.
func Bare(tool string) string {
	name, _, _ := strings.Cut(tool, "@")
	return name
}

// UndoKey is the key of the intent that undoes another. semel.submit keeps the prefix for it.
func UndoKey(id string) string { return "semel:undo:" + id }

// NotFound is the one answer for an intent that does not exist or may not be seen.
func NotFound() error { return schemas.Errorf(schemas.CodeNotFound, "there is no such intent") }

// CheckID returns NotFound for text that is not a UUID.
func CheckID(id string) error {
	if len(id) != 36 || uuid.Validate(id) != nil {
		return NotFound()
	}
	return nil
}

// Call is what the intent's tool, or its probe, is given.
func (r *Record) Call(effect schemas.Effect) tool.Call {
	in := &r.Request
	return tool.Call{
		ID: in.ID, Tenant: in.Tenant, Tool: in.Tool, Key: in.Key, Effect: effect,
		ProviderKey: r.ProviderKey(), Attempt: r.Progress.Attempts, Args: in.Args,
		CreatedAt: in.CreatedAt, Task: r.Progress.Memory.Task, Stop: r.Progress.Memory.Stopped,
	}
}
