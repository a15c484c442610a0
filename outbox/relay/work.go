package relay

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/stream"
)

const (
	// Small enough that several dispatchers share one large batch.
	maxTicket = 250
	// How long a row may be marked as sent before its message has to be in the stream.
	sendGrace = 2 * time.Second
)

func (r *Relay) publishWork(ctx context.Context) {
	trouble := loop.NewTrouble(r.log, "publish work")
	for {
		select {
		case work := <-r.work:
			trouble.Report(r.publishTickets(work))
		case <-ctx.Done():
			for len(r.work) > 0 {
				trouble.Report(r.publishTickets(<-r.work))
			}
			return
		}
	}
}

// publishTickets does not wait for acknowledgements: repairWork has to cope with a
// broker that acknowledges and then forgets, and so covers one that never answers.
func (r *Relay) publishTickets(work []handoff.Work) (err error) {
	type kind struct {
		version int32
		locked  bool
	}
	groups := map[kind][]handoff.Work{}
	for _, w := range work {
		k := kind{w.Version, w.LockID != nil}
		if groups[k] = append(groups[k], w); len(groups[k]) == maxTicket {
			err = errors.Join(err, r.publishTicket(groups[k]))
			delete(groups, k)
		}
	}
	for _, group := range groups {
		err = errors.Join(err, r.publishTicket(group))
	}
	return err
}

func (r *Relay) publishTicket(work []handoff.Work) error {
	first := work[0]
	ticket := stream.Ticket{Version: first.Version, SentAt: first.SentAt, Intents: make([]int64, len(work))}
	for i, w := range work {
		if ticket.Intents[i] = w.Seq; w.LockID != nil {
			ticket.Locks = append(ticket.Locks, *w.LockID)
		}
	}
	body, err := json.Marshal(ticket)
	if err != nil {
		return err
	}
	// Each dispatch of an intent is on one ticket, so the first names it. A new dispatch
	// needs a new id: the broker remembers ids after their messages are gone.
	id := strconv.FormatInt(first.Seq, 10) + "." + strconv.Itoa(int(first.Dispatch))
	_, err = r.broker.PublishAsync(r.broker.WorkSubject(first.Tool), body, jetstream.WithMsgID(id))
	return err
}

const stalledToolsSQL = `
select name, now() from semel.tools t
where (select true from semel.outbox o
	where o.tool = t.name and o.sent_at < now() - $1::interval and o.state = 'pending' limit 1)`

const resendSQL = `
update semel.outbox set due = sent_at, sent_at = null
where seq = any (array(select seq from semel.outbox where tool = $1 and sent_at < $2 and state = 'pending'
	limit $3 for update skip locked))
returning true`

// repairWork makes due again the intents that were sent before the oldest ticket
// still in the broker. A backlog, however deep, is therefore never sent twice.
func (r *Relay) repairWork(ctx context.Context) (more bool, err error) {
	type stalled struct {
		Tool string
		Now  time.Time
	}
	tools, err := pg.Query(ctx, r.pool, pgx.RowToStructByPos[stalled], stalledToolsSQL, sendGrace)
	if err != nil || len(tools) == 0 || !r.Ready() {
		return false, err
	}
	work, err := r.broker.EnsureWork(ctx)
	if err != nil {
		return false, err
	}
	for _, t := range tools {
		oldest, err := stream.Hedge(ctx, func(ctx context.Context) (time.Time, error) { return r.oldestTicket(ctx, work, t.Tool) })
		if err != nil {
			return false, fmt.Errorf("find the oldest work for %s: %w", t.Tool, err)
		} else if oldest.IsZero() || oldest.After(t.Now) {
			oldest = t.Now
		}
		lost, err := pg.Query(ctx, r.pool, pgx.RowTo[bool], resendSQL, t.Tool, oldest.Add(-sendGrace), 10*scanLimit)
		if err != nil {
			return false, err
		}
		if len(lost) > 0 {
			r.log.Info("publishing again work that the broker no longer has", "tool", t.Tool, "intents", len(lost))
			r.notified.Raise()
		}
		more = more || len(lost) == 10*scanLimit
	}
	return more, nil
}

// oldestTicket returns when the first ticket that can still be delivered was sent; zero if there is none.
func (r *Relay) oldestTicket(ctx context.Context, work jetstream.Stream, tool string) (time.Time, error) {
	from := uint64(1)
	if consumer, err := work.Consumer(ctx, stream.Worker(tool)); err == nil {
		from += consumer.CachedInfo().AckFloor.Stream
	} else if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return time.Time{}, err
	}
	message, err := work.GetMsg(ctx, from, jetstream.WithGetMsgSubject(r.broker.WorkSubject(tool)))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, err
	}
	var ticket stream.Ticket
	_ = json.Unmarshal(message.Data, &ticket) // a stray message vouches for nothing
	return ticket.SentAt, nil
}
