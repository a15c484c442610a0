package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/internal/stream"
)

// resultRow is a row of semel.result_outbox. Retention may have left it short of records, or with none.
type resultRow struct {
	handoff.Results
	repeat bool
}

// Takes rows until they weigh about $2, and leases them by moving due. Lost results, which
// may be a week's worth, are due at -infinity and come last, one row at a time.
const takeResultsSQL = `
with timely as (
	select id, due, weight from semel.result_outbox where due > '-infinity' and due <= now() order by due limit $2 for update skip locked
), lost as (
	select id, 'infinity'::timestamptz, weight from semel.result_outbox where due = '-infinity' order by due limit 1 for update skip locked
), taken as (
	update semel.result_outbox set due = now() + $1::interval
	where id = any (array(
		select id from (
			select id, sum(weight) over (order by due, id) - weight as before from (table timely union all table lost) due) running
		where before < $2))
	returning id, repeat, intents, revisions
)
select * from taken order by id`

// takeResults hands the publisher the results that no writer has published itself.
func (r *Relay) takeResults(ctx context.Context) (more bool, err error) {
	type taken struct {
		ID        int64
		Repeat    bool
		Intents   []int64
		Revisions []int32
	}
	var (
		rows []taken
		all  taken
	)
	b := pg.Begin()
	b.Queue(unhurried)
	pg.Collect(b, &rows, pgx.RowToStructByPos[taken], takeResultsSQL, handoff.ResultGrace, scanLimit)
	if err := pg.Commit(ctx, r.pool, b); err != nil || len(rows) == 0 {
		return false, err
	}
	for _, row := range rows {
		more = more || row.Repeat
		all.Intents, all.Revisions = append(all.Intents, row.Intents...), append(all.Revisions, row.Revisions...)
	}
	records, err := results.Read(ctx, r.pool, all.Intents, all.Revisions)
	if err != nil {
		return false, err
	}
	for _, row := range rows {
		kept := slices.DeleteFunc(records[:len(row.Intents)], func(rec *record.Record) bool { return rec == nil })
		records = records[len(row.Intents):]
		select {
		case r.results <- resultRow{handoff.Results{Row: row.ID, Records: kept}, row.Repeat}:
		case <-ctx.Done():
		}
	}
	return more, nil
}

func (r *Relay) publishResults(ctx context.Context) {
	publishing, recording := loop.NewTrouble(r.log, "publish results"), loop.NewTrouble(r.log, "record published results")
	var (
		open    receipt
		closing <-chan time.Time
		closed  time.Time
		watch   continuity
	)
	closeReceipt := func() {
		recording.Report(r.store(context.WithoutCancel(ctx), &open))
		open, closing, closed = receipt{}, nil, time.Now()
	}
	for ctx.Err() == nil || len(r.results) > 0 && r.broker.Conn().IsConnected() {
		select {
		case first := <-r.results:
			rows := []resultRow{first}
			for n := len(first.Records); n < 4*scanLimit && len(r.results) > 0; n += len(rows[len(rows)-1].Records) {
				rows = append(rows, <-r.results)
			}
			publishing.Report(r.publishWatched(context.WithoutCancel(ctx), &watch, rows, &open))
			// Server-sent events and webhooks wait for the receipt, so the first after a pause closes at once.
			if closing == nil {
				closing = time.After(receiptSpan - time.Since(closed))
			}
		case <-closing:
			closeReceipt()
		case <-ctx.Done():
		}
	}
	closeReceipt()
}

// What a stream's leader takes with it is never acknowledged, and newer results must not wait for that.
const ackSilence = 2 * time.Second

// publishRows adds to the receipt each row whose events were all acknowledged, and
// returns the others, which stay in the outbox and fall due again.
func (r *Relay) publishRows(rows []resultRow, limit int, into *receipt) (left []resultRow, failure error) {
	source := r.broker.Source()
	futures := make([][]jetstream.PubAckFuture, len(rows))
	for i, row := range rows {
		for _, rec := range row.Records {
			message, err := row.message(source, rec, limit)
			if err != nil {
				failure = err
				break
			}
			future, err := r.broker.PublishMsgAsync(message)
			if err != nil {
				failure = err
				break
			}
			futures[i] = append(futures[i], future)
		}
	}
	waiting, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	silence := time.AfterFunc(ackSilence, giveUp)
	defer silence.Stop()
	for i, row := range rows {
		acknowledged := 0
		for _, future := range futures[i] {
			select {
			case ack := <-future.Ok():
				into.anchor(ack.Sequence, future.Msg().Header.Get(jetstream.MsgIDHeader))
				acknowledged++
				silence.Reset(ackSilence)
			case failure = <-future.Err():
			case <-waiting.Done():
				failure = jetstream.ErrAsyncPublishTimeout
			}
		}
		if acknowledged == len(row.Records) {
			into.add(row)
		} else {
			left = append(left, row)
		}
	}
	if errors.Is(failure, jetstream.ErrNoStreamResponse) {
		return left, fmt.Errorf("the stream %s is missing or has no leader: %w", stream.Results, failure)
	}
	return left, failure
}

func (row *resultRow) message(source string, rec *record.Record, limit int) (*nats.Msg, error) {
	event := results.Event(source, rec)
	in := &event.Data
	body, err := results.Encode(event)
	if err == nil && len(body) > limit {
		event.DataRef = "/v1/intents/" + in.ID
		if in.Args, in.Metadata, in.Result = nil, nil, nil; in.Error != nil {
			in.Error = new(*in.Error)
			in.Error.Body = nil
		}
		body, err = results.Encode(event)
	}
	id := event.ID
	if row.repeat { // the broker remembers an id for two minutes, whatever became of its message
		id += stream.IDMark + strconv.FormatInt(row.Row, 10)
	}
	return &nats.Msg{Subject: stream.ResultSubject(in.Tenant, record.Bare(in.Tool), in.State), Data: body, Header: nats.Header{
		jetstream.MsgIDHeader: {id}, "Content-Type": {results.ContentType},
	}}, err
}
