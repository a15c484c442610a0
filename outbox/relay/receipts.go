package relay

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/stream"
)

// A receipt covers less time than a broker needs to lose its tail and come back,
// so a loss always shows at one of its two ends.
const receiptSpan = 100 * time.Millisecond

// receipt is results that the stream acknowledged, and where it put the first and the last.
type receipt struct {
	anchors
	entries
	rows []int64
}

type anchors struct {
	ID         int64
	FirstSeq   uint64
	FirstEvent string
	LastSeq    uint64
	LastEvent  string
}

func (r *receipt) anchor(seq uint64, event string) {
	if r.FirstSeq == 0 || seq < r.FirstSeq {
		r.FirstSeq, r.FirstEvent = seq, event
	}
	if seq > r.LastSeq {
		r.LastSeq, r.LastEvent = seq, event
	}
}

// void makes the receipt count as lost, so that its results are published again.
func (r *receipt) void() { r.LastSeq = math.MaxInt64 }

func (r *receipt) add(row resultRow) {
	r.rows = append(r.rows, row.Row)
	r.entries.add(row.Results)
}

// store trades outbox rows for their receipt and their entries in the log. It waits for
// the disk, since a position that a reader has seen must never be given out again.
func (r *Relay) store(ctx context.Context, rc *receipt) error {
	if len(rc.rows) == 0 {
		return nil
	}
	b := pg.Begin()
	if len(rc.intents) > 0 {
		b.Queue(`insert into semel.result_receipts (broker, first_seq, first_event, last_seq, last_event, intents, revisions)
			values ($1, $2, $3, $4, $5, $6, $7)`, r.broker.Name, rc.FirstSeq, rc.FirstEvent, rc.LastSeq, rc.LastEvent, rc.intents, rc.revisions)
	}
	rc.queue(b, rc.rows)
	return pg.Commit(ctx, r.pool, b)
}

const (
	receiptLimit = 100
	anchorsSQL   = `select id, first_seq, first_event, last_seq, last_event from semel.result_receipts where broker = $1 `

	heartbeatSQL = `insert into semel.brokers values ($1, now()) on conflict (name) do update set seen_at = now()`
	// The results in a broker that no relay uses any more are as good as lost.
	abandonedSQL = `
select r.id from semel.brokers b, lateral (select id from semel.result_receipts where broker = b.name limit $1) r
where b.seen_at < now() - interval '1 minute'`

	expireReceiptsSQL = `
delete from semel.result_receipts where id = any (array(
	select id from (select id, created_at from semel.result_receipts order by id limit 500) oldest
	where created_at < now() - $1::interval))`

	// Their sizes are not known here, so each short row counts as a whole batch.
	requeueSQL = `
with lost as (delete from semel.result_receipts where id = any ($1) returning intents, revisions)
insert into semel.result_outbox (repeat, due, weight, intents, revisions)
select true, '-infinity', $2, intents[i:i + 49], revisions[i:i + 49] from lost, generate_series(1, cardinality(intents), 50) i`
)

// repairResults queues again the results that the stream has lost. A stream loses
// its tail or everything, so a checked receipt that is intact vouches for all before it.
func (r *Relay) repairResults(ctx context.Context) (more bool, err error) {
	if !r.Ready() {
		return false, nil
	}
	var (
		checked, fresh        []anchors
		abandoned, lost, kept []int64
	)
	b := pg.Begin()
	b.Queue(unhurried)
	b.Queue(heartbeatSQL, r.broker.Name)
	pg.Collect(b, &abandoned, pgx.RowTo[int64], abandonedSQL, receiptLimit)
	b.Queue(expireReceiptsSQL, stream.ResultsMaxAge)
	pg.Collect(b, &fresh, pgx.RowToStructByPos[anchors], anchorsSQL+`and not checked order by last_seq limit $2`, r.broker.Name, receiptLimit)
	pg.Collect(b, &checked, pgx.RowToStructByPos[anchors], anchorsSQL+`and checked order by last_seq desc limit $2`, r.broker.Name, receiptLimit)
	if err := pg.Commit(ctx, r.pool, b); err != nil {
		return false, err
	}
	results, err := r.broker.EnsureResults(ctx)
	if err != nil {
		return false, err
	}

	for _, a := range checked {
		if ok, err := intact(ctx, results, a); err != nil {
			return false, err
		} else if ok {
			break
		}
		lost = append(lost, a.ID)
	}
	if len(lost) == receiptLimit {
		fresh = nil // once checked, they would hide the older losses
	}
	for _, a := range fresh {
		if ok, err := intact(ctx, results, a); err != nil {
			return false, err
		} else if ok {
			kept = append(kept, a.ID)
		} else {
			lost = append(lost, a.ID)
		}
	}
	if lost = append(lost, abandoned...); len(lost)+len(kept) == 0 {
		return false, nil
	}
	b = pg.Begin()
	b.Queue(`update semel.result_receipts set checked = true where id = any ($1)`, kept)
	if len(lost) > 0 {
		r.log.Info("publishing again results that the broker no longer has")
		b.Queue(requeueSQL, lost, scanLimit)
	}
	return len(lost)+len(kept) >= receiptLimit, pg.Commit(ctx, r.pool, b)
}

func intact(ctx context.Context, results jetstream.Stream, a anchors) (bool, error) {
	ok, err := holds(ctx, results, a.LastSeq, a.LastEvent)
	if ok && a.FirstSeq != a.LastSeq {
		return holds(ctx, results, a.FirstSeq, a.FirstEvent)
	}
	return ok, err
}

// holds reports whether the event is still at seq, or was removed from there on
// purpose: by age, by a limit or by an operator.
func holds(ctx context.Context, results jetstream.Stream, seq uint64, event string) (bool, error) {
	if seq > results.CachedInfo().State.LastSeq {
		return false, nil
	}
	message, err := results.GetMsg(ctx, seq)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		info, err := results.Info(ctx)
		return err == nil && seq <= info.State.LastSeq, err
	}
	return err == nil && message.Header.Get(jetstream.MsgIDHeader) == event, err
}
