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
	insert into semel.intents (seq, created_at, version, tool, id, %[1]s)
	select seq, statement_timestamp(), t.version, t.name, id, %[1]s
	from semel.tools t, (
		select nextval('semel.intent_seq') as seq, semel.digest_uuid(semel.digest(tenant, key)) as id, * from (select %[2]s) given) numbered
	where t.name = $1 and not t.retired and not t.derives
	%[3]s
	on conflict (id) do nothing
	returning seq, id, version, tool, tenant, key, created_at
), queued as (
	insert into semel.outbox (seq, version, tool, state, revision, attempts, dispatch, due, sent_at)
	select seq, version, tool, 'pending', 1, 0, 1, case when not $2::bool then created_at end, case when $2 then created_at end from inserted
), unsealed as (
	insert into semel.unsealed (kind, intents) select 1, array_agg(seq) from inserted having count(*) > 0
)
select tenant, key, seq, id::text, version, created_at from inserted`

// copied are the columns of semel.intents that take a value as it is, and their types.
var copied = [columns]struct{ name, kind string }{
	colTenant: {"tenant", "text"}, colKey: {"key", "text"}, colArgs: {"args", "json"}, colMetadata: {"metadata", "json"},
	colWorkflow: {"workflow", "text"}, colStep: {"step", "text"}, colWorkflowVersion: {"workflow_version", "text"},
	colSource: {"source", "text"}, colOnBehalfOf: {"on_behalf_of", "text"}, colSubject: {"subject", "text"}, colToken: {"token", "uuid"},
	colTraceparent: {"traceparent", "text"},
}

// plainForm picks a form of plainSQL, which leaves out what it can, since each part costs time to set up.
type plainForm struct {
	used   [columns]bool
	sorted bool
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
	form := plainForm{sorted: !how.hasty && len(rows) > 1}
	args := []any{rows[0].values[colTool], how.direct}
	for n, column := range copied {
		if column.name == "" {
			continue
		} else if values := columnOf(rows, n); values != nil {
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
	var names, values []string
	for n, column := range copied {
		if f.used[n] {
			names = append(names, column.name)
			values = append(values, fmt.Sprintf(`nullif(unnest($%d::text[]), '')::%s as %s`, len(names)+2, column.kind, column.name))
		}
	}
	order := ""
	if f.sorted {
		order = "order by id, seq"
	}
	return fmt.Sprintf(plainSQL, strings.Join(names, ", "), strings.Join(values, ", "), order)
}
