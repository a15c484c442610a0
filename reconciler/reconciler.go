// Package reconciler settles what no worker will: lapsed leases, unknown outcomes,
// unanswered approvals and locks held for calls that can no longer land. It also seals
// the trail, and applies erasure and retention. Any number may run. Programs start one
// through semel.Start.
package reconciler

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/audit"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/gate"
	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/internal/transition"
	"github.com/semel-dev/semel/schemas"
)

// Reconciler holds what a reconciler needs. All but Vacant is required.
type Reconciler struct {
	Pool   *pgxpool.Pool
	Tools  *catalog.Catalog
	Writer *transition.Writer
	Gate   *gate.Gate
	Sealer *audit.Sealer
	Link   *handoff.Link
	Log    *slog.Logger
	Vacant Vacancy
}

const (
	interval = 250 * time.Millisecond
	// After a database outage every lease looks lapsed. Live workers get this long to renew.
	renewalGrace = 3 * loop.RetryInterval
)

// chores says which sweeps have something to do, so that an idle pass is one statement.
type chores struct {
	Leases, Locks      []int64
	Nudges             bool
	Probes             bool
	Erasure, Retention bool
}

const choresSQL = `select
	array(select id from semel.leases where expires_at < now() limit 20),
	array(select id from semel.locks where held_until <= now() limit 1000),
	exists (select from semel.nudges),
	exists (select from semel.tools t
		where (select true from semel.outbox o where o.tool = t.name and o.probe_at <= now() limit 1)),
	exists (select from semel.secrets where check_at <= now()),
	exists (select from semel.seals where due <= now())`

const nudgeSQL = `
with nudged as (delete from semel.nudges returning intent)
update semel.outbox set probe_at = now()
where seq = any (array(select intent from nudged)) and isfinite(probe_at) and probe_at - now() > '0'`

// Run reconciles until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	p := &prober{Reconciler: r, running: map[string]int{}, due: loop.NewSignal()}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { p.run(ctx) })
	erasure, retention := loop.NewSignal(), loop.NewSignal()
	tasks.Go(func() { loop.When(ctx, r.Log, "erase sensitive arguments", erasure, r.erase) })
	tasks.Go(func() { loop.When(ctx, r.Log, "apply retention", retention, r.retain) })
	tasks.Go(func() { loop.Every(ctx, r.Log, "drop old seals", time.Hour, r.prune) })
	tasks.Go(func() { loop.Every(ctx, r.Log, "seal the trail", time.Second, r.Sealer.Pass) })
	if r.Vacant != nil {
		tasks.Go(func() { loop.Every(ctx, r.Log, "look after processes that have gone", time.Second, r.sweepRoutes) })
	}

	reachableSince := time.Now()
	loop.Every(ctx, r.Log, "reconcile", interval, func(ctx context.Context) (more bool, err error) {
		began := time.Now()
		found, err := pg.Query(ctx, r.Pool, pgx.RowToStructByPos[chores], choresSQL)
		if err == nil {
			if time.Since(began) > renewalGrace {
				reachableSince = time.Now() // a stall held up the workers too
			}
			todo := found[0]
			if time.Since(reachableSince) < renewalGrace {
				todo.Leases = nil
			}
			more, err = r.sweep(ctx, todo)
			for signal, due := range map[loop.Signal]bool{p.due: todo.Probes || todo.Nudges, erasure: todo.Erasure, retention: todo.Retention} {
				if due {
					signal.Raise()
				}
			}
		}
		if err != nil {
			reachableSince = time.Now()
		}
		return more, err
	})
}

func (r *Reconciler) sweep(ctx context.Context, todo chores) (more bool, err error) {
	if len(todo.Leases) > 0 {
		if err := r.takeOver(ctx, todo.Leases); err != nil {
			return false, err
		}
	}
	if len(todo.Locks) > 0 {
		b := pg.Begin()
		admission := transition.BeginAdmission(b, r.Link, todo.Locks)
		admission.Admit()
		if err := pg.Commit(ctx, r.Pool, b); err != nil {
			return false, err
		}
		admission.Committed()
	}
	if todo.Nudges {
		err = pg.Exec(ctx, r.Pool, nudgeSQL)
	}
	return len(todo.Leases)+len(todo.Locks) > 0, err
}

// takeOver puts in doubt the attempts of lapsed leases. A worker that finishes in
// the meantime wins at the fence.
func (r *Reconciler) takeOver(ctx context.Context, leases []int64) error {
	records, now, err := r.Writer.Read(ctx, `
		where seq = any (array(select unnest(intents) from semel.leases where id = any ($1) and expires_at < now()))
			and lease = any ($1)`, leases)
	if err != nil {
		return err
	}
	// Each attempt's lease says which policy it was checked against.
	policies := map[int64]*schemas.Decision{}
	if _, err := pg.Query(ctx, r.Pool, func(row pgx.CollectableRow) (seq int64, err error) {
		var versions *schemas.Decision
		err = row.Scan(&seq, &versions)
		policies[seq] = versions
		return seq, err
	}, `select o.seq, policy from semel.leases l, lateral (select seq from semel.outbox where seq = any (l.intents) and lease = l.id offset 0) o
		where id = any ($1) and policy is not null`, leases); err != nil {
		return err
	}
	var writes errgroup.Group
	for _, rec := range records {
		writes.Go(func() error {
			_, err := r.Writer.Apply(ctx, rec, rules.Lapse{Checked: rules.Checked{Claim: rec.Progress.Revision, Policy: policies[rec.Seq]}}, now)
			return err
		})
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	if len(records) > 0 {
		r.Log.Warn("took over intents whose worker stopped", "intents", len(records))
	}
	// A lease goes only with its last running intent, whatever happened since it was read.
	return pg.Exec(ctx, r.Pool, `
		delete from semel.leases l where id = any ($1)
			and (select true from semel.outbox o where o.seq = any (l.intents) and o.lease = l.id limit 1) is null`, leases)
}
