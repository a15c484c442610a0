package outbox

import (
	"fmt"
	"strings"
	"sync"
)

// Most requests are new, and leave semel.submit nothing to work out: they have a key, and
// neither they nor their tool ask for a lock, a time or a guard. This statement stores
// those at half its cost, and leaves to it every request that it does not return.
const plainSQL = `
with inserted as (
	insert into semel.intents (seq, id, created_at, version, tool, %s)
	%s
	on conflict (id) do nothing
	returning seq, id, version, tool, tenant, key, created_at
), queued as (
	insert into semel.outbox (seq, version, tool, state, revision, attempts, dispatch, due, sent_at)
	select seq, version, tool, 'pending', 1, 0, 1, case when not $2::bool then created_at end, case when $2 then created_at end from inserted
), unsealed as (
	insert into semel.unsealed (kind, intents) %s
)
select tenant, key, seq, id::text, version, created_at from inserted`

const numberedSQL = `select nextval('semel.intent_seq') as seq, semel.digest_uuid(semel.digest(tenant, key)) as id,
	statement_timestamp(), t.version, t.name, given.*
from semel.tools t, (select %s) given where t.name = $1 and not t.retired and not t.derives`

// copied are the columns of semel.intents that take a value as it is, and their types.
var copied = [columns]struct{ name, kind string }{
	colTenant: {"tenant", "text"}, colKey: {"key", "text"}, colArgs: {"args", "json"}, colMetadata: {"metadata", "json"},
	colWorkflow: {"workflow", "text"}, colStep: {"step", "text"}, colWorkflowVersion: {"workflow_version", "text"},
	colSource: {"source", "text"}, colOnBehalfOf: {"on_behalf_of", "text"}, colSubject: {"subject", "text"}, colToken: {"token", "uuid"},
	colTraceparent: {"traceparent", "text"},
}

// plainForm picks a form of plainSQL, which leaves out what it can, since each part costs time to set up.
type plainForm struct {
	used           [columns]bool
	single, sorted bool
}

var plainStatements sync.Map

func (r *row) plain() bool {
	v := &r.values
	return v[colKey] > "!" && v[colKey] < "~" && !strings.HasPrefix(v[colKey], "semel:") &&
		v[colLock] == "" && v[colRunAt] == "" && v[colRepeatOf] == "" && r.extras == extras{Traceparent: v[colTraceparent]}
}

func (c *Client) allPlain(rows []*row) bool {
	tool := rows[0].values[colTool]
	for _, r := range rows {
		if r.values[colTool] != tool || !r.plain() {
			return false
		}
	}
	_, derives := c.deriving.Load(tool)
	return !derives
}

func submitPlain(rows []*row, how manner, query queryFunc) error {
	form := plainForm{single: len(rows) == 1, sorted: !how.hasty && len(rows) > 1}
	args := []any{rows[0].values[colTool], how.direct}
	for n, column := range copied {
		if column.name == "" {
			continue
		} else if values := columnOf(rows, n); values != nil && form.single {
			args, form.used[n] = append(args, values[0]), true
		} else if values != nil {
			args, form.used[n] = append(args, values), true
		}
	}
	statement, known := plainStatements.Load(form)
	if !known {
		statement = form.statement()
		plainStatements.Store(form, statement)
	}
	// Of two requests with one key, the first is stored.
	byKey := make(map[[2]string]*row, len(rows))
	for i := range rows {
		r := rows[len(rows)-1-i]
		byKey[[2]string{r.values[colTenant], r.values[colKey]}] = r
	}
	return query(statement.(string), args, func(stored cursor) error {
		r, tenant := receipt{outcome: created}, ""
		dest := []any{&tenant, &r.key, &r.seq, &r.id, &r.version, &r.at}
		for stored.Next() {
			if err := stored.Scan(dest...); err != nil {
				return err
			}
			byKey[[2]string{tenant, r.key}].receipt = r
		}
		return stored.Err()
	})
}

func (f plainForm) statement() string {
	value, unsealed := `nullif(unnest($%d::text[]), '')::%s as %s`, `select 1, array_agg(seq) from inserted having count(*) > 0`
	if f.single {
		value, unsealed = `$%d::%s as %s`, `select 1, array[seq] from inserted`
	}
	var names, values []string
	for n, column := range copied {
		if f.used[n] {
			names = append(names, column.name)
			values = append(values, fmt.Sprintf(value, len(names)+2, column.kind, column.name))
		}
	}
	numbered := fmt.Sprintf(numberedSQL, strings.Join(values, ", "))
	if f.sorted {
		numbered = `select * from (` + numbered + ` offset 0) numbered order by id, seq`
	}
	return fmt.Sprintf(plainSQL, strings.Join(names, ", "), numbered, unsealed)
}
