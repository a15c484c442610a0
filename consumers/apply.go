package consumers

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/stream"
)

// job is an event on its way through the inbox.
type job struct {
	msg      *message.Message
	handle   message.NoPublishHandlerFunc
	intent   string
	created  time.Time
	revision int32
	// applied says that a lookup found its mark, and called that its handler ran.
	applied, called bool
}

func columns(jobs []*job) (intents []string, created []time.Time, revisions []int32) {
	for _, j := range jobs {
		intents, created, revisions = append(intents, j.intent), append(created, j.created), append(revisions, j.revision)
	}
	return intents, created, revisions
}

// identify reports false for a message that is not a result event.
func (j *job) identify() (ok bool) {
	if j.intent, j.revision, ok = stream.SplitEventID(strings.ToLower(j.msg.UUID)); !ok || len(j.intent) != 36 || uuid.Validate(j.intent) != nil {
		return false
	}
	j.created, ok = stream.CreatedAt(j.msg.Payload)
	return ok
}

// handle returns nil once the event is applied, by this call or an earlier one, or parked.
func (in *Inbox) handle(msg *message.Message, handle message.NoPublishHandlerFunc) error {
	ctx, j := msg.Context(), &job{msg: msg, handle: handle}
	if !j.identify() {
		j.intent = uuid.NewSHA1(uuid.Nil, msg.Payload).String()
		return in.fail(ctx, j, Permanent(errNotAnEvent))
	}
	if in.repeating.Load() > 0 && in.lookups.Do(context.WithoutCancel(ctx), j, 1) == nil && j.applied {
		return nil
	}
	if in.batches != nil && in.batches.Do(context.WithoutCancel(ctx), j, 1) == nil {
		return nil
	}
	// Until its handler runs, a failure is not the event's: it waits here, and uses up no attempt.
	var failure error
	if err := loop.Retry(ctx, in.trouble, func() error {
		j.called = false
		if failure = in.apply(ctx, []*job{j}); j.called {
			return nil
		}
		return failure
	}); err != nil || failure == nil {
		return err
	}
	return in.fail(ctx, j, failure)
}

// After a repeat, events are looked up first, until this many in a row have been new.
const repeatsExpected = 100

// OFFSET 0 keeps each lookup an index probe, also under a plan made while the table was empty.
const appliedSQL = `
select n from unnest($2::uuid[], $3::timestamptz[], $4::int[]) with ordinality e (intent, created_at, revision, n),
	lateral (select created_at, revision from semel_inbox where consumer = $1 and intent = e.intent offset 0) mark
where (mark.created_at, mark.revision) >= (e.created_at, e.revision)`

// lookUp spares a transaction for each of the many repeats that follow a repair or a replay.
func (in *Inbox) lookUp(jobs []*job) error {
	intents, created, revisions := columns(jobs)
	applied, err := pg.Query(context.Background(), in.pool, pgx.RowTo[int], appliedSQL, in.config.Name, intents, created, revisions)
	for _, n := range applied {
		jobs[n-1].applied = true
	}
	if len(applied) > 0 {
		in.repeating.Store(repeatsExpected)
	} else {
		in.repeating.Add(-int64(len(jobs)))
	}
	return err
}

var errSameIntent = errors.New("two events of one intent")

func (in *Inbox) applyTogether(jobs []*job) error {
	// In one order, so that two processes' marks cannot deadlock.
	slices.SortFunc(jobs, func(a, b *job) int { return strings.Compare(a.intent, b.intent) })
	for i := 1; i < len(jobs); i++ {
		if jobs[i].intent == jobs[i-1].intent {
			return errSameIntent
		}
	}
	return in.apply(jobs[0].msg.Context(), jobs)
}

// The mark comes first: its row lock makes a rival with the same intent wait, and then see it.
const markSQL = `
insert into semel_inbox as mark (consumer, intent, created_at, revision)
select $1, unnest($2::uuid[]), unnest($3::timestamptz[]), unnest($4::int[])
on conflict (consumer, intent) do update set created_at = excluded.created_at, revision = excluded.revision, handled_at = now()
where (mark.created_at, mark.revision) < (excluded.created_at, excluded.revision)
returning intent::text`

func (in *Inbox) apply(ctx context.Context, jobs []*job) error {
	if err := in.open.Acquire(ctx, 1); err != nil {
		return err
	}
	defer in.open.Release(1)
	return pgx.BeginFunc(ctx, in.pool, func(tx pgx.Tx) error {
		intents, created, revisions := columns(jobs)
		rows, _ := tx.Query(ctx, markSQL, in.config.Name, intents, created, revisions)
		marked, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return err
		}
		if len(marked) < len(jobs) {
			in.repeating.Store(repeatsExpected)
		}
		lent := &transaction{tx: tx}
		for _, j := range jobs {
			if j.called = slices.Contains(marked, j.intent); j.called {
				// A copy, since a context with a finished transaction must not outlive this call.
				msg := j.msg.Copy()
				msg.SetContext(context.WithValue(j.msg.Context(), transactionKey{}, lent))
				if err := call(j.handle, msg); err != nil {
					return err
				}
			}
		}
		if lent.queued.Len() == 0 {
			return nil
		}
		return tx.SendBatch(ctx, &lent.queued).Close()
	})
}
