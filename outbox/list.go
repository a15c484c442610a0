package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// Filter picks intents. An empty field matches all.
type Filter struct {
	Tenant   string
	Key      string // looked up in Tenant, or in the default tenant
	State    schemas.State
	Tool     string
	Workflow string
	// Error is the code of its failure. Since and Until bound when it was submitted.
	Error        schemas.FailureCode
	Since, Until time.Time
	// Tools, if not nil, are the only tools to list.
	Tools []string
	// Limit is the most intents on a page: 50 by default, 1,000 at most.
	Limit int
	// Cursor is the next that the page before returned.
	Cursor string
}

// A page ends early past this size, so that large intents cannot fill the memory.
const maxPageBytes = 16 << 20

// List returns a page of intents, newest first. next is empty on the last page.
func (c *Client) List(ctx context.Context, f Filter) (intents []schemas.Intent, next string, err error) {
	query, args, err := f.query()
	if err != nil {
		return nil, "", err
	}
	intents = []schemas.Intent{}
	b := pg.Begin()
	b.Queue(query, args).Query(func(rows pgx.Rows) error {
		var last int64
		for size := 0; rows.Next(); {
			if len(intents) == f.limit() || size > maxPageBytes {
				next = strconv.FormatInt(last, 36)
				break
			}
			r, err := record.Scan(rows)
			if err != nil {
				return err
			}
			intents, last = append(intents, r.Intent()), r.Seq
			size += len(r.Request.Args) + len(r.Request.Metadata) + len(r.Progress.Result.Value)
		}
		return rows.Err()
	})
	if err := pg.Commit(ctx, c.pool, b); err != nil {
		return nil, "", fmt.Errorf("list intents: %w", err)
	}
	return intents, next, nil
}

func (f *Filter) limit() int { return cmp.Or(f.Limit, 50) }

func (f *Filter) query() (string, pgx.NamedArgs, error) {
	before, err := strconv.ParseInt(cmp.Or(f.Cursor, strconv.FormatInt(math.MaxInt64, 36)), 36, 64)
	if err != nil {
		return "", nil, schemas.Errorf(schemas.CodeInvalidRequest, "cursor must be the next of an earlier page")
	}
	if f.Limit < 0 || f.Limit > schemas.MaxBatch {
		return "", nil, schemas.Errorf(schemas.CodeInvalidRequest, "limit must be from 1 to %d", schemas.MaxBatch)
	}
	args := pgx.NamedArgs{
		"before": before, "limit": f.limit() + 1, "state": string(f.State), "key": f.Key,
		"tenant": cmp.Or(f.Tenant, schemas.DefaultTenant), "tool": f.Tool, "workflow": f.Workflow, "tools": f.Tools,
		"error": payload.Message(string(f.Error)), "since": f.Since, "until": f.Until,
	}
	where := "true"
	for _, field := range [][2]string{{"tenant", f.Tenant}, {"workflow", f.Workflow}, {"state", string(f.State)}} {
		if err = errors.Join(err, payload.CheckText(field[0], field[1], schemas.MaxNameLength)); field[1] != "" {
			where += fmt.Sprintf(" and %s::text = @%[1]s", field[0])
		}
	}
	for _, c := range []struct {
		given     bool
		condition string
	}{
		{f.Tool != "", "@tool in (tool, semel.bare(tool))"}, {f.Tools != nil, "semel.bare(tool) = any (@tools::text[])"}, {f.Error != "", "error ->> 'code' = @error"},
		{!f.Since.IsZero(), "created_at >= @since::timestamptz"}, {!f.Until.IsZero(), "created_at < @until::timestamptz"},
	} {
		if c.given {
			where += " and " + c.condition
		}
	}
	if err = errors.Join(err, payload.CheckText("tool", f.Tool, schemas.MaxNameLength), payload.CheckText("key", f.Key, schemas.MaxNameLength)); err != nil {
		return "", nil, err
	}
	candidates, err := f.candidates(where)
	if err != nil {
		return "", nil, err
	}
	return `select ` + record.Columns + `
		from (select distinct candidate from (` + candidates + `) c (candidate) where candidate ` + f.span() + ` order by 1 desc) c,
			lateral (select * from semel.ledger where seq = candidate and ` + where + ` offset 0) l
		order by candidate desc limit @limit`, args, nil
}

// span bounds a sequence number, so that a short period does not cost a walk through the ledger.
// Numbers follow the time of submission to within much less than the margin.
func (f *Filter) span() string {
	first, last := "0", "@before::bigint - 1"
	if !f.Since.IsZero() {
		first = "(select semel.first_since(@since::timestamptz - interval '1 minute'))"
	}
	if !f.Until.IsZero() {
		last = "(select least(@before::bigint - 1, semel.first_since(@until::timestamptz + interval '1 minute')))"
	}
	return "between " + first + " and " + last
}

// candidates picks the narrowest index that holds every match.
func (f *Filter) candidates(where string) (string, error) {
	byState, known := map[schemas.State]string{
		"":                       `select seq from semel.intents`,
		schemas.Committed:        `select seq from semel.intents`,
		schemas.Pending:          `select seq from semel.outbox`,
		schemas.Running:          `select seq from semel.outbox where state = 'running'`,
		schemas.Unknown:          `select seq from semel.outbox where probe_at is not null offset 0`,
		schemas.AwaitingApproval: `select seq from semel.outbox where probe_at is not null offset 0`,
		schemas.Failed:           `select intent from semel.transitions where state in ('failed', 'canceled')`,
		schemas.Canceled:         `select intent from semel.transitions where state in ('failed', 'canceled')`,
	}[f.State]
	switch {
	case !known:
		return "", schemas.Errorf(schemas.CodeInvalidRequest, "state must be pending, awaiting_approval, running, committed, failed, unknown or canceled")
	case f.Key != "":
		return `select semel.find_key(@tenant, @key)`, nil
	case f.Workflow != "":
		return `select seq from semel.intents where workflow = @workflow`, nil
	case (f.Tenant != "" || f.Tool != "" || f.Tools != nil) && (f.State == "" || f.State == schemas.Committed):
		tenants := `(select @tenant::text)`
		if f.Tenant == "" {
			tenants = `semel.tenants()`
		}
		return `select seq from ` + tenants + ` k (name), semel.tools t, lateral (
			select seq from semel.ledger where tenant = k.name collate "C" and tool = t.name and seq ` + f.span() + ` and ` + where + `
			order by seq desc limit @limit) newest
			where @tool in ('', t.name, semel.bare(t.name)) and (semel.bare(t.name) = any (@tools::text[])) is not false`, nil
	default:
		return byState, nil
	}
}
