package webhook

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
)

// delivery is a row of semel.webhook_deliveries. Attempts includes the one under way.
type delivery struct {
	Intent             int64
	Revision, Attempts int32
}

func (d delivery) unused() delivery {
	d.Attempts--
	return d
}

type deliveries struct {
	intents             []int64
	revisions, attempts []int32
}

func (ds *deliveries) add(d delivery) {
	ds.intents, ds.revisions, ds.attempts = append(ds.intents, d.Intent), append(ds.revisions, d.Revision), append(ds.attempts, d.Attempts)
}

// outcomes are what has yet to be recorded.
type outcomes struct {
	done, later deliveries
	pauses      []time.Duration
	errors      []string
	gone        bool
}

// parked is the pause of a delivery that has no attempt left.
const parked = -time.Second

func (o *outcomes) putOff(d delivery, pause time.Duration, why string) {
	o.later.add(d)
	o.pauses, o.errors = append(o.pauses, pause), append(o.errors, payload.Message(why))
}

const (
	doneSQL = `
delete from semel.webhook_deliveries
where intent = any ($2) and webhook = $1 and (intent, revision) in (select unnest($2::bigint[]), unnest($3::int[])) is true`

	laterSQL = `
update semel.webhook_deliveries d
set attempts = e.attempts, error = coalesce(nullif(e.error, ''), d.error), due = case when e.pause >= '0' then now() + e.pause end
from unnest($2::bigint[], $3::int[], $4::int[], $5::interval[], $6::text[]) e (intent, revision, attempts, pause, error)
where d.intent = any ($2) and d.webhook = $1 and d.intent = e.intent and d.revision = e.revision`

	// Moving due is the lease: a delivery whose sender dies falls due again.
	claimSQL = `
update semel.webhook_deliveries set due = now() + $3::interval, attempts = attempts + 1
where ctid = any (array(select ctid from semel.webhook_deliveries where webhook = $1 and due <= now()
		and (select not disabled from semel.webhooks where name = $1) order by due limit $2 for update skip locked))
returning intent, revision, attempts`

	// Beyond its timeout, a request needs time to be read from the ledger and recorded.
	leaseMargin = 15 * time.Second
)

// exchange records the outcomes so far, and claims up to limit deliveries.
func (s *sender) exchange(ctx context.Context, limit int) (claimed []delivery, err error) {
	o, b := &s.ended, pg.Begin()
	var registered []registration
	if len(o.done.intents) > 0 {
		b.Queue(doneSQL, s.Name, o.done.intents, o.done.revisions)
	}
	if len(o.later.intents) > 0 {
		b.Queue(laterSQL, s.Name, o.later.intents, o.later.revisions, o.later.attempts, o.pauses, o.errors)
	}
	if o.gone {
		b.Queue(`update semel.webhooks set disabled = true where name = $1`, s.Name)
	}
	if limit > 0 {
		pg.Collect(b, &claimed, pgx.RowToStructByPos[delivery], claimSQL, s.Name, limit, s.Timeout+leaseMargin)
	}
	// After the claim, so that the filter is no older than any that queued those deliveries.
	pg.Collect(b, &registered, pgx.RowToStructByPos[registration], registrationSQL, s.Name)
	b.Queue(`set local synchronous_commit = off`) // losing this only means sending again
	if err := pg.Commit(ctx, s.pool, b); err != nil {
		return nil, err
	}
	*o = outcomes{}
	if len(registered) > 0 {
		if registered[0].Retries != s.registered.Retries {
			s.away = 0
		}
		s.registered = registered[0]
	}
	return claimed, nil
}
