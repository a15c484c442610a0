package reconciler

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pace"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/internal/transition"
	"github.com/semel-dev/semel/schemas"
)

// A provider that has just failed gets no more lookups at once than this, per process.
const (
	probesPerTool = 64
	restPerProbe  = 500 * time.Millisecond
)

// $4 is the room that the tools $3 have left; one that has not been probed yet starts with a single probe.
//
// Leases due probes by moving probe_at. Should this process die, another probes
// then; should the probe take longer, a second one is harmless.
const takeProbesSQL = `
update semel.outbox set probe_at = now() + interval '15 seconds'
where seq = any (array(
	select seq from semel.tools t, lateral (
		select seq from semel.outbox o where o.tool = t.name and o.probe_at <= now() order by probe_at
		limit coalesce(($4::int[])[array_position($3::text[], t.name)], $5) for update skip locked) due
	where t.name = any ($1) or $2 and t.owner = 'file'))
returning seq`

// A witness is a committed intent that the probe should find: of the last week's,
// the latest, and the latest that is old enough for a lagging lookup to know of.
const witnessesSQL = `where seq = any (array(
	select (select intent from semel.transitions
		where witness = $1 and at <= now() - age and at > now() - age - interval '7 days' order by at desc limit 1)
	from unnest(array['0', $2::interval]) age))`

// prober runs probes. Each tool has a share of its own, so a slow lookup delays no other.
type prober struct {
	*Reconciler
	due loop.Signal

	mu      sync.Mutex
	running map[string]int
}

func (p *prober) run(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	trouble := loop.NewTrouble(p.Log, "probe unknown intents")
	for {
		select {
		case <-p.due:
		case <-ctx.Done():
			return
		}
		records, now, err := p.take(ctx)
		if ctx.Err() != nil {
			return
		}
		if trouble.Report(err); len(records) > 0 {
			p.due.Raise() // a tool's first probe has made its share known
		}
		for _, rec := range records {
			p.count(rec, 1)
			probes.Go(func() {
				if err := p.settle(ctx, rec, now); err != nil && ctx.Err() == nil {
					trouble.Report(err)
				}
				p.count(rec, -1)
				p.due.Raise()
			})
		}
	}
}

func (p *prober) count(rec *record.Record, delta int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running[rec.Request.Tool] += delta
}

// share is how many of a tool's probes may run at once. With a rate limit they take at
// most half of it: each keeps its place in the share for as long as settle rests.
func (p *prober) share(name string) int {
	controls, n := p.Tools.Controls(), probesPerTool
	if t := controls.Newest(name); t != nil && t.Pace.Limited() {
		n = min(n, max(1, cmp.Or(t.Pace.Concurrency, 2*n)/2), max(1, int(restPerProbe/max(2*t.Pace.Spacing, 1))))
	}
	if slices.ContainsFunc(controls.Holds(name), func(h catalog.Hold) bool { return h.Cause == schemas.HoldOutage && !h.Recovering }) {
		return 1
	}
	return n
}

func (p *prober) take(ctx context.Context) ([]*record.Record, time.Time, error) {
	var (
		busy []string
		room []int
	)
	p.mu.Lock()
	for name, n := range p.running {
		busy, room = append(busy, name), append(room, max(0, p.share(name)-n))
	}
	p.mu.Unlock()
	own, fileTools := p.Tools.Probed()
	seqs, err := pg.Query(ctx, p.Pool, pgx.RowTo[int64], takeProbesSQL, own, fileTools, busy, room, 1)
	if err != nil || len(seqs) == 0 {
		return nil, time.Time{}, err
	}
	return p.Writer.Read(ctx, `where seq = any ($1) and state in ('unknown', 'running', 'awaiting_approval') and lease is null`, seqs)
}

// settle probes one intent and records the finding. began is the database's time.
func (p *prober) settle(ctx context.Context, rec *record.Record, began time.Time) error {
	started := time.Now()
	found := rules.Probed{Of: rec.Progress.Revision, At: began}
	t, err := p.Tools.Tool(ctx, rec.Version)
	if err != nil {
		return err
	} else if rec.Progress.State == schemas.AwaitingApproval {
		_, err = p.Writer.Apply(ctx, rec, rules.Unanswered{}, began)
		return err
	} else if t.Probe == nil {
		return p.unprobed(ctx, rec, began)
	} else if t.Pace.Spacing > 0 {
		defer func() { loop.Sleep(ctx, max(restPerProbe, 2*t.Pace.Spacing)-time.Since(started)) }()
	}
	found.Lag = t.ProbeLag
	found.Reply, err = p.ask(ctx, t, rec)
	if found.Reply.Outcome == tool.Refused && found.AbsenceCounts(&rec.Progress) {
		found.Proven, err = p.prove(ctx, t, rec)
	}
	if errors.Is(err, pace.ErrHeld) {
		return p.postpone(ctx, rec, 2*time.Second)
	} else if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err() // a probe cut short by shutdown says nothing about the provider
	}
	after, err := p.Writer.Apply(ctx, rec, found, began.Add(time.Since(started)))
	switch {
	case err != nil:
		return err
	case found.Reply.Outcome == tool.Done && p.Tools.Controls().Holding(rec.Request.Tool, rec.Request.Tenant, schemas.HoldOutage):
		return errors.Join(p.Gate.Recovered(ctx, rec.Request.Tool, ""), p.Gate.Recovered(ctx, rec.Request.Tool, rec.Request.Tenant))
	case after.Progress.Following():
		// A task that is still at work adds nothing to the timeline.
		return p.postpone(ctx, after, rules.PollAfter(began.Sub(after.UpdatedAt)))
	}
	return nil
}

func (p *prober) postpone(ctx context.Context, rec *record.Record, by time.Duration) error {
	return pg.Exec(ctx, p.Pool, `update semel.outbox set probe_at = now() + $3::interval where seq = $1 and revision = $2`, rec.Seq, rec.Progress.Revision, by)
}

// prove checks that the probe looks where the call went. A mistyped URL, or a token
// for another account, answers "absent" too, and would have every unknown sent again.
func (p *prober) prove(ctx context.Context, t *catalog.Tool, rec *record.Record) (bool, error) {
	witnesses, _, err := p.Writer.Read(ctx, witnessesSQL, transition.Witness(rec.Request.Tool, rec.Progress.Memory.Target), t.Spec.LandingTime())
	for _, witness := range witnesses {
		if reply, err := p.ask(ctx, t, witness); err != nil || reply.Outcome == tool.Done {
			return err == nil, err
		}
	}
	return false, err
}

func (p *prober) ask(ctx context.Context, t *catalog.Tool, rec *record.Record) (reply tool.Reply, err error) {
	held := p.Gate.Lookup(ctx, rec.Request.Tool, rec.Request.Tenant, t, max(5*time.Second, t.Pace.Spacing), func() { reply, err = p.Gate.Probe(ctx, t, rec) })
	return reply, cmp.Or(held, err)
}

// unprobed looks after an unknown whose tool has no probe. It is due only if it is stranded.
func (p *prober) unprobed(ctx context.Context, rec *record.Record, now time.Time) error {
	if wait := rec.UpdatedAt.Add(rules.ResumeAfter).Sub(now); rec.Progress.Memory.Stranded && wait > 0 {
		return p.postpone(ctx, rec, wait)
	}
	if _, err := p.Writer.Apply(ctx, rec, rules.Resume{}, now); err != nil {
		return err
	}
	return pg.Exec(ctx, p.Pool, `update semel.outbox set probe_at = 'infinity' where seq = $1 and revision = $2`, rec.Seq, rec.Progress.Revision)
}
