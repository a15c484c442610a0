package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/policy"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// Controls is what decides whether a call may be sent, as of one epoch.
type Controls struct {
	Epoch int64
	// Site is semel.site() of the database that they were read from, and Moved says that this process has known another.
	Site  string
	Moved bool
	// Recovered is the last rewind, once it no longer holds dispatch.
	Recovered Recovered

	rewind        *schemas.Rewind
	catalog       *Catalog
	policy        []policy.Rule
	policyVersion int32
	newest        map[string]int32
	holds         map[string][]Hold
	inForce       sync.Map // int32 → *Tool
}

// Recovered is a rewind that ended At. The intents up to Through had been accepted by then.
type Recovered struct {
	schemas.Rewind
	At      time.Time
	Through int64
}

// Rewind returns the loss of commits that holds all dispatch, or nil.
func (c *Controls) Rewind() *schemas.Rewind { return c.rewind }

// Hold is a pause or an outage. Recovering says that the outage is over, and calls are being let back slowly.
type Hold struct {
	schemas.Hold
	Recovering bool
}

// Controls returns the controls as last read.
func (c *Catalog) Controls() *Controls { return c.controls.Load() }

// Refresh reads the controls again if they have changed.
func (c *Catalog) Refresh(ctx context.Context) error {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	next, err := c.readEpoch(ctx)
	if err != nil {
		return fmt.Errorf("read the controls: %w", err)
	}
	switch known := c.Controls(); {
	case known == nil:
	case known.Site != next.Site:
		next.Moved = true
		c.versions.Clear() // a restored database gives their numbers out again
	case known.Epoch == next.Epoch:
		return nil
	default:
		next.Moved = known.Moved
	}
	// These are read after the epoch, so they are never older than it.
	next.catalog, next.newest, next.holds = c, map[string]int32{}, map[string][]Hold{}
	var (
		name    string
		version int32
		hold    Hold
		rules   []schemas.PolicyRule
		each    = func(dest []any, do func()) func(pgx.Rows) error {
			return func(rows pgx.Rows) error {
				_, err := pgx.ForEachRow(rows, dest, func() error { do(); return nil })
				return err
			}
		}
	)
	b := pg.Begin()
	b.Queue(`select id, rules from semel.policies order by id desc limit 1`).Query(each([]any{&next.policyVersion, &rules}, func() {}))
	b.Queue(`select name, version from semel.tools`).Query(each([]any{&name, &version}, func() { next.newest[name] = version }))
	b.Queue(`select tool, 'paused', tenant, since, subject, reason, false from semel.pauses
		union all select tool, 'outage', tenant, since, '', '', recovered_at is not null from semel.outages order by 3, 2`,
	).Query(each([]any{&name, &hold.Cause, &hold.Tenant, &hold.Since, &hold.Subject, &hold.Reason, &hold.Recovering}, func() {
		hold.Since = hold.Since.UTC()
		next.holds[name] = append(next.holds[name], hold)
	}))
	if err := pg.Commit(ctx, c.pool, b); err != nil {
		return fmt.Errorf("read the controls: %w", err)
	}
	if next.policy, err = CompilePolicy(rules); err != nil {
		next.policy = policy.Broken(err)
	}
	// Loaded now, so that a door needs no connection to check a request.
	for name, version := range next.newest {
		if name == record.Bare(name) || c.own[name] != nil {
			if _, err := next.Tool(ctx, version); err != nil {
				return err
			}
		}
	}
	c.controls.Store(next)
	return nil
}

func (c *Catalog) readEpoch(ctx context.Context) (*Controls, error) {
	var (
		next                             Controls
		detected, whole, lost, recovered pgtype.Timestamptz
	)
	b := pg.Begin()
	b.Queue(`select epoch, semel.site(), rewound_at, whole_until, lost_at, recovered_at, coalesce(doubted_through, 0) from semel.installation`).QueryRow(func(row pgx.Row) error {
		return row.Scan(&next.Epoch, &next.Site, &detected, &whole, &lost, &recovered, &next.Recovered.Through)
	})
	err := pg.Commit(ctx, c.pool, b)
	rewind := schemas.Rewind{DetectedAt: detected.Time.UTC(), WholeUntil: whole.Time.UTC(), LostAt: lost.Time.UTC()}
	if recovered.Valid {
		next.Recovered.Rewind, next.Recovered.At = rewind, recovered.Time
	} else if detected.Valid {
		next.rewind = &rewind
	}
	return &next, err
}

// Newest returns the tool that a new intent would get, or nil if this process knows of none.
func (c *Controls) Newest(name string) *Tool {
	t, _ := c.inForce.Load(c.newest[name])
	found, _ := t.(*Tool)
	return found
}

// Names returns the tools that every process shares, retired ones too.
func (c *Controls) Names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.newest)), func(name string) bool { return name != record.Bare(name) })
}

// Holds returns a tool's pauses and outages.
func (c *Controls) Holds(name string) []Hold { return c.holds[name] }

// Holding reports whether a hold of the given cause keeps a tenant's intents of a tool waiting.
// The empty tenant asks about the tool as a whole.
func (c *Controls) Holding(name, tenant string, cause schemas.HoldCause) bool {
	return slices.ContainsFunc(c.holds[name], func(h Hold) bool {
		return h.Cause == cause && !h.Recovering && (h.Tenant == "" || h.Tenant == tenant)
	})
}

// Tool returns a version as it is to be run: with its own request, under the newest version's guards.
func (c *Controls) Tool(ctx context.Context, id int32) (*Tool, error) {
	if t, ok := c.inForce.Load(id); ok {
		return t.(*Tool), nil
	}
	pinned, err := c.catalog.version(ctx, id)
	if err != nil {
		return nil, err
	}
	newestID := cmp.Or(c.newest[pinned.stored], id)
	newest, err := c.catalog.version(ctx, newestID)
	if err != nil {
		return nil, err
	}
	t := *pinned
	t.tighten(newest)
	t.rules = [][]policy.Rule{c.policy, newest.rules[0], newest.rules[1]}
	if len(slices.Concat(t.rules...)) > 0 || t.approvals > 0 || t.Spec.Preview != nil {
		t.Versions = &schemas.Decision{Version: c.policyVersion, ToolVersion: newestID}
	}
	c.inForce.Store(id, &t)
	return &t, nil
}

var repeatability = []schemas.Effect{schemas.Read, schemas.Idempotent, schemas.Keyed, schemas.Unsafe}

// tighten takes over the newest version's guards. A tool's class only ever gets stricter
// here: whoever changed it has learnt that a repeat is not as harmless as they thought.
func (t *Tool) tighten(newest *Tool) {
	spec, now, borrows := &t.Spec, &newest.Spec, false
	if slices.Index(repeatability, now.Effect) > slices.Index(repeatability, spec.Effect) {
		if spec.Effect = now.Effect; spec.Effect == schemas.Keyed {
			spec.Effect = schemas.Unsafe // the old request may not carry the key where the provider looks for it
		}
	}
	spec.KeyTTL, spec.ApprovalTTL = min(spec.KeyTTL, now.KeyTTL), now.ApprovalTTL
	t.approvals, t.Pace = max(spec.Approvals, now.Approvals), newest.Pace
	// A probe that was added after an outage can settle that outage's unknowns, if their calls were made the same way.
	if spec.Probe == nil && now.Probe != nil && spec.Effect != schemas.Read && t.Target == newest.Target {
		t.ProbeLag = max(0, now.LandingTime()-spec.LandingTime())
		spec.Probe, t.Probe, borrows = now.Probe, newest.Probe, true
	}
	if now.Undo != nil {
		spec.Undo, t.undoArgs = now.Undo, newest.undoArgs
	}
	if now.Preview != nil {
		// The intent's own version knows how to count from its arguments.
		if spec.Preview = now.Preview; t.count == nil {
			t.Preview, t.count, t.previewIsMCP, borrows = newest.Preview, newest.count, newest.previewIsMCP, true
		}
	}
	if borrows {
		t.Credentials, t.secrets = slices.Concat(t.Credentials, newest.Credentials), slices.Concat(t.secrets, newest.secrets)
	}
}

// Decide rules on a request. It returns nil if nothing guards the tool.
func (t *Tool) Decide(r *policy.Request) *schemas.Decision {
	if t.Versions == nil {
		return nil
	}
	r.Tool, r.Spec = record.Bare(t.stored), &t.Spec
	decision := policy.Decide(r, t.approvals, t.rules...)
	decision.Version, decision.ToolVersion = t.Versions.Version, t.Versions.ToolVersion
	return &decision
}
