package triage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

// Kind is what the intents of a group share.
type Kind struct {
	State schemas.State
	Tool  string
	// Cause is an unknown's failure code, with a space and the provider's status if
	// there was one; or the reason for which approval was asked.
	Cause string
}

// Group is the unknowns, or the requests for approval, of one Kind.
type Group struct {
	Kind
	// IDs are its intents, the most urgent first.
	IDs []string
	// Claims has, for each, the revision at which its last attempt in doubt began.
	Claims []int32
	// Escalated counts those that only a person can move, and Blocked the intents behind their locks.
	Escalated, Blocked int64
	// Landing counts those whose call could still act.
	Landing int64
	Since   time.Time
}

// Members is a digest that changes when an intent joins the group, leaves it, or has had another attempt.
func (g Group) Members() string {
	members := make([]string, len(g.IDs))
	for i, id := range g.IDs {
		members[i] = fmt.Sprint(id, ":", g.Claims[i])
	}
	slices.Sort(members)
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(members, " "))))
}

// entry is an intent in the inbox.
type entry struct {
	Kind
	ID                 string
	Claim              int32
	Escalated, Landing bool
	Blocked            int64
	Since              time.Time
}

// The fragments below read an outbox row o, and its last transition t.
const (
	// Both states have a probe_at, whose index holds little else.
	needsPerson = `o.probe_at is not null and o.state in ('unknown', 'awaiting_approval')`
	lastStep    = `lateral (select * from semel.transitions where intent = o.seq order by revision desc limit 1) t`
	// It skips the probes since the last attempt, of which a day leaves hundreds.
	waitingSince = `coalesce((select s.at from semel.transitions s
		where s.intent = o.seq and s.revision <= o.revision - coalesce((t.memory -> 'probes')::int, 0)
			and (s.cause = 'approval_requested' or o.state = 'unknown' and s.started_at is not null)
		order by s.revision desc limit 1), t.at)`
)

// behind picks the intents w that wait for o's lock.
var behind = `semel.outbox w where w.lock_id = o.lock_id and w.turn is not null and o.turn is not null and w.seq <> o.seq
	and o.state <> 'pending' and ` + hasTool("w.tool")

var entriesSQL = `
select o.state::text, semel.bare(o.tool),
	case when o.state = 'unknown' then concat_ws(' ', t.error ->> 'code', t.error ->> 'status')
		else coalesce(t.memory -> 'approval' ->> 'reason', '') end,
	i.id, coalesce((t.memory -> 'doubts' ->> -1)::int, 0), o.state <> 'unknown' or coalesce(t.memory ? 'escalated', false),
	coalesce((t.memory ->> 'absent_after')::timestamptz > now(), false),
	case when o.turn is null then 0 else (select count(*) from ` + behind + `) end, ` + waitingSince + `
from semel.outbox o,
	lateral (select id from semel.intents where seq = o.seq and ` + hasTenant("tenant") + ` offset 0) i, ` + lastStep + `
where ` + needsPerson + ` and ` + hasTool("o.tool")

// Groups returns everything that is unknown or awaits approval, the most urgent first.
func (v View) Groups(ctx context.Context) ([]Group, error) {
	entries, err := pg.Query(ctx, v.Pool, func(row pgx.CollectableRow) (e entry, err error) {
		err = row.Scan((*string)(&e.State), &e.Tool, &e.Cause, &e.ID, &e.Claim, &e.Escalated, &e.Landing, &e.Blocked, &e.Since)
		return e, err
	}, entriesSQL, v.args(pgx.NamedArgs{}))
	if err != nil {
		return nil, fmt.Errorf("read the inbox: %w", err)
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.rank(), a.rank()), cmp.Compare(b.Blocked, a.Blocked), a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID))
	})
	var groups []Group
	places := map[Kind]int{}
	for _, e := range entries {
		place, known := places[e.Kind]
		if !known {
			place, places[e.Kind] = len(groups), len(groups)
			groups = append(groups, Group{Kind: e.Kind, Since: e.Since})
		}
		g := &groups[place]
		g.Claims = append(g.Claims, e.Claim)
		if g.IDs, g.Blocked = append(g.IDs, e.ID), g.Blocked+e.Blocked; e.Escalated {
			g.Escalated++
		}
		if e.Landing {
			g.Landing++
		}
		if e.Since.Before(g.Since) {
			g.Since = e.Since
		}
	}
	return groups, nil
}

// rank puts first the unknowns that need a person, and last those that a probe may still settle.
func (e *entry) rank() int {
	switch {
	case !e.Escalated:
		return 0
	case e.State == schemas.AwaitingApproval:
		return 1
	}
	return 2
}

// Count is the number of intents in Groups, for much less work.
func (v View) Count(ctx context.Context) (int64, error) {
	counts, err := pg.Query(ctx, v.Pool, pgx.RowTo[int64], `
		select count(*) from semel.outbox o where `+needsPerson+` and `+hasTool("o.tool")+`
			and `+hasTenant("(select tenant from semel.intents i where i.seq = o.seq)"), v.args(pgx.NamedArgs{}))
	if err != nil {
		return 0, fmt.Errorf("count the inbox: %w", err)
	}
	return counts[0], nil
}
