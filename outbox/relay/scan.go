package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
)

const (
	scanLimit = 1000
	// A caller's transaction sends no notice, so the outbox is polled: quickly after
	// activity, and at idlePoll otherwise.
	busyPoll = time.Millisecond
	idlePoll = 35 * time.Millisecond
)

// Losing a relay's bookkeeping only means publishing again, so it does not wait for the disk.
const unhurried = `set local synchronous_commit = off`

// Rows are picked by state, never by a cursor, so a late commit is not skipped.
// A scheduled intent joins its lock's queue here.
const takeWorkSQL = `
with picked as materialized (
	select seq, case when lock_id is not null and turn is null then nextval('semel.intent_seq') end as turn
	from (select seq, lock_id, turn from semel.outbox where due <= now() order by due, seq limit $1 for update skip locked) due
)
update semel.outbox o set due = null, sent_at = now(), dispatch = dispatch + 1,
	turn = case when lock_id is not null then coalesce(turn, (select p.turn from picked p where p.seq = o.seq)) end
where seq = any (array(select seq from picked))
returning ` + handoff.WorkColumns

func (r *Relay) scanOutbox(ctx context.Context) {
	defer r.ready.Store(false)
	trouble := loop.NewTrouble(r.log, "scan the outbox")
	for pause := busyPoll; ctx.Err() == nil; {
		found, more, err := r.scan(ctx)
		if ctx.Err() != nil {
			return
		}
		trouble.Report(err)
		switch {
		case err != nil:
			loop.Sleep(ctx, loop.RetryInterval)
			continue
		case more:
			continue
		case found:
			pause = busyPoll
		default:
			pause = min(2*pause, idlePoll)
		}
		select {
		case <-time.After(pause):
		case <-r.notified:
		case <-r.expecting:
			pause = busyPoll
			loop.Sleep(ctx, pause)
		case <-ctx.Done():
		}
	}
}

// scan hands the publisher one batch of the work that is due.
func (r *Relay) scan(ctx context.Context) (found, more bool, err error) {
	connected := r.broker.Conn().IsConnected()
	if r.ready.Store(connected); !connected {
		return false, false, fmt.Errorf("the connection to NATS is %s", r.broker.Conn().Status())
	}
	var workDue, resultsDue bool
	peek, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if err := r.pool.QueryRow(peek, `select * from semel.due()`).Scan(&workDue, &resultsDue); err != nil {
		return false, false, err
	}
	if workDue {
		var work []handoff.Work
		b := pg.Begin()
		b.Queue(unhurried)
		pg.Collect(b, &work, handoff.ScanWork, takeWorkSQL, scanLimit)
		if err := pg.Commit(ctx, r.pool, b); err != nil {
			return false, false, err
		}
		select {
		case r.work <- work:
		case <-ctx.Done():
		}
		more = len(work) == scanLimit
	}
	// Results are taken elsewhere, so that a stalled results stream holds up no work.
	if resultsDue = resultsDue && len(r.resultsDue) == 0; resultsDue {
		r.resultsDue.Raise()
	}
	return workDue || resultsDue, more, nil
}

// listen turns notices from other processes into scans. Behind a pooler they would pile
// up at whichever client had the session next, so there polling finds the same rows.
func (r *Relay) listen(ctx context.Context) (bool, error) {
	if pooling, err := pg.PoolingOf(ctx, r.pool); err != nil {
		return false, err
	} else if pooling.Shared {
		<-ctx.Done()
		return false, nil
	}
	pooled, err := r.pool.Acquire(ctx)
	if err != nil {
		return false, err
	}
	conn := pooled.Hijack()
	defer conn.Close(context.WithoutCancel(ctx))
	_, err = conn.Exec(ctx, "listen "+pgx.Identifier{handoff.Channel}.Sanitize())
	for err == nil {
		waiting, cancel := context.WithTimeout(ctx, pg.Silence/2)
		if _, err = conn.WaitForNotification(waiting); err == nil {
			r.notified.Raise()
		} else if pgconn.Timeout(err) && !conn.IsClosed() {
			err = ctx.Err()
		}
		cancel()
	}
	return false, err
}
