package dispatcher

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/gate"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rewind"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/internal/transition"
)

// num_nonnulls keeps the planner off the partial indexes, which it would scan whole.
//
// $4 are the leases of earlier tries whose commit was never confirmed. No call was
// made under them, so taking their intents back spares them a false doubt.
//
// The revision test skips a row that changed after this statement began: the
// memory that is read with it would be out of date, and might lack a doubt.
//
// $8 is the epoch of the controls that the attempts will be checked against, and $9 says
// that the intents must have been released from the tool's queues. $11 is the site at which
// the database was found to have lost nothing.
func claimSQL(target string) string {
	return `
with claimed as (
	update semel.outbox o
	set state = 'running', revision = revision + 1, attempts = attempts + (state = 'pending')::int,
		lease = $3, started_at = now(), deadline = now() + $5::interval, target = ` + target + `
	where seq = any ($1::bigint[]) and version = $2 and $11::text = (select semel.site())
		and (state = 'pending' and num_nonnulls(sent_at) = 1 and (not $9::bool or num_nonnulls(queue) = 1)
				and $8::bigint = (select epoch from semel.installation)
			or state = 'running' and lease = any ($4::bigint[]))
		and (revision = 1 or revision = (select seen.revision from semel.outbox seen where seen.seq = o.seq))
		and (lock_id is null or seq = (select holder from semel.locks l where l.id = o.lock_id))
	returning seq as claimed, state, revision, attempts, started_at as updated_at, deadline, target
), leased as (
	insert into semel.leases select $3, now() + $7::interval, array_agg(claimed), nullif($10::text, '')::json from claimed having count(*) > 0
)
select ` + record.Columns + `, coalesce(k.role, ''), i.token is not null and (k.role is null or k.revoked_at is not null), k.expires_at
from claimed c
cross join lateral (select * from semel.intents where seq = claimed offset 0) i
left join lateral (select role, revoked_at, expires_at from semel.tokens where i.token is not null and id = i.token offset 0) k on true
left join lateral (select result, result_encoding, result_truncated, error, memory from semel.transitions t
	where c.revision > 2 and t.intent = claimed order by t.revision desc limit 1) t on true`
}

var (
	plainClaimSQL = claimSQL(`$6::int`)
	// A tenant's credentials are part of where, and as whom, its attempt is sent.
	tenantClaimSQL = claimSQL(`$6::int # (select coalesce(bit_xor(stamp), 0) from semel.credentials
		where tenant = (select tenant from semel.intents i where i.seq = o.seq) and name = any ($12::text[]))`)
)

// An intent whose lock is taken waits in Postgres, with no message and no worker.
const parkSQL = `
update semel.outbox o set sent_at = null
where seq = any ($1::bigint[]) and state = 'pending' and num_nonnulls(sent_at) = 1
	and lock_id in (select unnest($2::bigint[])) is true
	and seq is distinct from (select holder from semel.locks l where l.id = o.lock_id)`

var errMoved = errors.New("the database has restarted, or another has taken its place")

// claim is a committed set of attempts under one lease.
type claim struct {
	tool     *catalog.Tool
	controls *catalog.Controls
	// released says that its intents come from the tool's queues.
	released bool

	lease    int64
	attempts []claimed
	// deadline is counted from before the claim was sent, so it is never later than the stored one.
	deadline time.Time
	// confirmed is when the commit was heard of; the database's clock had then passed the records' start.
	confirmed time.Time
}

type claimed struct {
	*record.Record
	by gate.Submitter
}

func scanClaimed(row pgx.CollectableRow) (a claimed, err error) {
	var expires *time.Time
	if a.Record, err = record.Scan(row, (*string)(&a.by.Role), &a.by.Revoked, &expires); expires != nil {
		a.by.Expires = *expires
	}
	return a, err
}

// now estimates the database's time.
func (c *claim) now() time.Time { return c.attempts[0].Progress.Started.Add(time.Since(c.confirmed)) }

// claim commits an attempt for each intent on the ticket that may run now. It tries
// until ctx ends, but never abandons a try, whose commit would then be in question.
func (l *lane) claim(ctx context.Context, c *claim, ticket *stream.Ticket) error {
	var (
		unconfirmed []int64
		versions    []byte
		t           = c.tool
		timeout     = t.Spec.Timeout
	)
	if t.Counts() {
		timeout *= 2 // a preview may go first
	}
	if t.Versions != nil {
		versions, _ = json.Marshal(t.Versions) // text and numbers always encode
	}
	return loop.Retry(ctx, l.claimTrouble, func() error {
		cleared, err := l.Gate.Watch.Clear(ctx)
		if err != nil {
			return err
		}
		epoch := c.controls.Epoch
		if c.controls.Site != cleared.Site {
			epoch = 0 // the same number may mean other controls there
		}
		c.lease, c.deadline = l.leases.open(), time.Now().Add(timeout)
		b := pg.Begin()
		admission := transition.BeginAdmission(b, l.Link, ticket.Locks)
		admission.Admit()
		statement, args := plainClaimSQL, []any{
			ticket.Intents, ticket.Version, c.lease, unconfirmed, timeout, t.Target, l.Lease, epoch, c.released, string(versions), cleared.Site,
		}
		if t.Signed > 0 {
			statement, args = tenantClaimSQL, append(args, t.Credentials[:t.Signed])
		}
		pg.Collect(b, &c.attempts, scanClaimed, statement, args...)
		if ticket.Locks != nil {
			b.Queue(parkSQL, ticket.Intents, ticket.Locks)
		}
		if err := pg.Commit(l.recording, l.Pool, b); err != nil {
			l.leases.close(c.lease, false)
			if c.attempts = nil; !pg.Rejected(err) {
				unconfirmed = append(unconfirmed, c.lease)
			}
			return err
		}
		c.confirmed = time.Now()
		if admission.Committed(); len(c.attempts) > 0 {
			first := c.attempts[0]
			l.Gate.Watch.Note(cleared.Site, rewind.Mark{Intent: first.Seq, Started: first.Progress.Started, Until: first.Progress.Started.Add(t.Spec.Keep.Key)})
		} else if unconfirmed != nil {
			// The crash that cost the confirmation may have changed the site too.
			if err = l.Tools.Refresh(ctx); err == nil && l.Tools.Controls().Site != cleared.Site {
				err = errMoved
			}
			if err != nil {
				l.leases.close(c.lease, false)
			}
		}
		return err
	})
}
