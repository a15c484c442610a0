package reconciler

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// Vacancy takes hold of a route whose process has gone. release is nil if it has not.
type Vacancy func(route string) (release func())

const strangersSQL = `
select distinct split_part(tool, '@', 2) from semel.outbox
where tool <> semel.bare(tool) and tool <> all ($1) and (state = 'pending' or isfinite(probe_at))`

const adoptSQL = `
update semel.outbox set tool = semel.bare(tool) || '@' || $2, due = coalesce(due, case when state = 'pending' then coalesce(sent_at, held) end),
	sent_at = null, held = null, queue = null
where split_part(tool, '@', 2) = $1 and semel.bare(tool) || '@' || $2 = any ($3) and lease is null`

// sweepRoutes looks after the intents of private tools whose process has gone.
func (r *Reconciler) sweepRoutes(ctx context.Context) (more bool, err error) {
	own, _ := r.Tools.Probed()
	routes, err := pg.Query(ctx, r.Pool, pgx.RowTo[string], strangersSQL, own)
	for _, route := range routes {
		if release := r.Vacant(route); release != nil {
			err = errors.Join(err, r.inherit(ctx, route, own))
			release()
		}
	}
	return false, err
}

// inherit runs them here if this process has the same settings. If it has not, and no
// such process comes within their window, it cancels them: they would hold their keys for ever.
func (r *Reconciler) inherit(ctx context.Context, route string, own []string) error {
	if r.Tools.Sibling(route) {
		return pg.Exec(ctx, r.Pool, adoptSQL, route, r.Tools.Route(), own)
	}
	records, now, err := r.Writer.Read(ctx,
		`where seq = any (array(select seq from semel.outbox where split_part(tool, '@', 2) = $1 and state = 'pending' limit 1000))`, route)
	for _, rec := range records {
		t, err := r.Tools.Tool(ctx, rec.Version)
		if err == nil && now.After(rules.WindowCloses(&t.Spec, &rec.Progress)) {
			_, err = r.Writer.Apply(ctx, rec, rules.Cancel{Order: rules.Order{Subject: "semel", Reason: "the process that accepted it has gone"}}, now)
		}
		if err != nil && schemas.CodeOf(err) == "" {
			return err
		}
	}
	return err
}
