package outbox

import (
	"cmp"
	"context"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/semel-dev/semel/internal/batch"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/tracing"
	"github.com/semel-dev/semel/schemas"
)

// submission is one caller's requests. rows holds the ones that passed the checks.
type submission struct {
	outcomes []Outcome
	rows     []*row
	weight   int
}

// The arrays that semel.submit takes, in its order.
const (
	colTenant = iota
	colTool
	colKey
	colArgs
	colWorkflow
	colStep
	colLock
	colRunAt
	colRepeatOf
	colMetadata
	colSource
	colWorkflowVersion
	colOnBehalfOf
	colSubject
	colToken
	colExtras
	// This one reaches it inside extras.
	colTraceparent
	columns
)

// row is one request on its way through semel.submit.
type row struct {
	values  [columns]string
	extras  extras
	role    schemas.Role
	runAt   time.Time
	receipt receipt
	listed  bool
	outcome *Outcome
}

// extras are the things that few requests have; see semel.submit.
type extras struct {
	Refusal     schemas.Code      `json:"refusal,omitempty"`
	Message     string            `json:"message,omitempty"`
	Decision    *schemas.Decision `json:"decision,omitempty"`
	InventedKey bool              `json:"invented_key,omitzero"`
	ExpectCount *int64            `json:"expect_count,omitzero"`
	UndoOf      string            `json:"undo_of,omitempty"`
	Traceparent string            `json:"traceparent,omitempty"`
	Hold        bool              `json:"hold,omitzero"`
	DryRun      bool              `json:"dry_run,omitzero"`
}

// mode is how a submission is committed.
type mode int

const (
	shared mode = iota
	callers
	rehearsal
)

func (c *Client) prepare(ctx context.Context, requests []schemas.Request, m mode) (*submission, error) {
	s, traceparent := &submission{}, tracing.Of(ctx)
	if len(requests) > schemas.MaxBatch {
		return s, schemas.Errorf(schemas.CodeTooLarge, "the batch has %d intents; the limit is %d", len(requests), schemas.MaxBatch)
	}
	outcomes, rows, total := make([]Outcome, len(requests)), make([]row, len(requests)), 0
	for i := range requests {
		r := &rows[i]
		if r.extras.Traceparent = traceparent; requests[i].Traceparent != "" {
			r.extras.Traceparent = tracing.Of(tracing.With(ctx, requests[i].Traceparent))
		}
		r.values[colTraceparent] = r.extras.Traceparent
		if outcomes[i].Err = c.fill(r, &requests[i], m); outcomes[i].Err != nil {
			continue
		}
		size := len(r.values[colArgs]) + len(r.values[colMetadata])
		if total += size; total > schemas.MaxBatchBytes {
			return &submission{}, schemas.Errorf(schemas.CodeTooLarge, "the batch is larger than the limit of %s", payload.Size(schemas.MaxBatchBytes))
		}
		r.outcome = &outcomes[i]
		s.rows, s.weight = append(s.rows, r), s.weight+batch.Weight(size)
	}
	s.outcomes = outcomes
	return s, nil
}

// fill refuses whatever would make Postgres raise an error, and so fail the batch.
func (c *Client) fill(r *row, in *schemas.Request, m mode) error {
	tenant := cmp.Or(in.Tenant, schemas.DefaultTenant)
	if err := payload.CheckName("tenant", tenant, schemas.MaxTenantLength); err != nil {
		return err
	}
	if in.DryRun && m != rehearsal {
		return schemas.Errorf(schemas.CodeInvalidRequest, "a dry run goes alone, not in a batch or a transaction")
	}
	if in.Tool == "" {
		return schemas.Errorf(schemas.CodeInvalidRequest, "tool is missing")
	}
	for _, label := range [...]struct {
		name, value string
		column      int
	}{
		{"tool", in.Tool, colTool}, {"key", in.Key, colKey}, {"workflow", in.Workflow, colWorkflow}, {"step", in.Step, colStep},
		{"lock", in.Lock, colLock}, {"repeat_of", in.RepeatOf, colRepeatOf}, {"source", in.Source, colSource},
		{"workflow_version", in.WorkflowVersion, colWorkflowVersion}, {"on_behalf_of", in.OnBehalfOf, colOnBehalfOf},
		{"subject", in.Subject, colSubject}, {"token", in.Token, colToken},
	} {
		if err := payload.CheckText(label.name, label.value, schemas.MaxNameLength); err != nil {
			return err
		}
		r.values[label.column] = label.value
	}
	if in.Token != "" && uuid.Validate(in.Token) != nil {
		return schemas.Errorf(schemas.CodeInvalidRequest, "token must be the id of an API token")
	}
	if in.UndoOf != "" && (in.Key != record.UndoKey(in.UndoOf) || record.CheckID(in.UndoOf) != nil) {
		return schemas.Errorf(schemas.CodeInvalidRequest, "UndoOf is set by Undo")
	}
	if in.ExpectCount != nil && *in.ExpectCount < 0 {
		return schemas.Errorf(schemas.CodeInvalidRequest, "expect_count cannot be negative")
	}
	if !in.RunAt.IsZero() {
		r.runAt = in.RunAt.UTC().Round(time.Microsecond)
		if year := r.runAt.Year(); year < 1 || year > 9999 {
			return schemas.Errorf(schemas.CodeInvalidRequest, "run_at must lie in the years 1 to 9999")
		}
		r.values[colRunAt] = r.runAt.Format(time.RFC3339Nano)
	}
	args, err := payload.Args(in.Args)
	if err != nil {
		return err
	}
	metadata, err := payload.Metadata(in.Metadata)
	if err != nil {
		return err
	}
	r.values[colTenant], r.values[colArgs], r.values[colMetadata] = tenant, string(args), string(metadata)
	r.role, r.extras.InventedKey, r.extras.ExpectCount, r.extras.UndoOf, r.extras.DryRun = in.Role, in.InventedKey, in.ExpectCount, in.UndoOf, in.DryRun
	if c.link.Gate != nil {
		// The database has the last word: a known key gets its answer whatever today's schema says.
		s := c.link.Gate.Screen(in, args)
		if r.extras.Hold, r.extras.Decision = s.Ask && m == shared, s.Denial; s.Refusal != nil {
			r.extras.Refusal, r.extras.Message = s.Refusal.Code, payload.Message(s.Refusal.Message)
		}
	}
	if r.extras == (extras{}) {
		return nil
	}
	encoded, err := json.Marshal(&r.extras)
	r.values[colExtras] = string(encoded)
	return err
}

// columnOf turns one value of each row into an array, which is NULL if no row has it.
func columnOf(rows []*row, column int) (values []string) {
	for i, r := range rows {
		if r.values[column] == "" {
			continue
		} else if values == nil {
			values = make([]string, len(rows))
		}
		values[i] = r.values[column]
	}
	return values
}
