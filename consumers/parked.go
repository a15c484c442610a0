package consumers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
)

const failSQL = `
insert into semel_inbox_failures as f (consumer, intent, revision, event, attempts, error, payload, created_at)
values ($1, $2, $3, $4, 1, $5, case when $6::int <= 1 then $7::bytea end, $8)
on conflict (consumer, intent, created_at, revision) do update set attempts = f.attempts + 1, error = $5, failed_at = now(), replay = false,
	payload = coalesce(f.payload, case when $6::int <= f.attempts + 1 then $7::bytea end)
returning payload is not null`

// fail counts a failure, and returns nil if that parked the event.
func (in *Inbox) fail(ctx context.Context, j *job, failure error) error {
	if errors.Is(ctx.Err(), context.Canceled) { // a shutdown is no fault of the event's, but a deadline may be
		return failure
	}
	attempts := in.config.Attempts
	if _, final := errors.AsType[permanent](failure); final {
		attempts = 1
	}
	parked, err := pg.Query(context.WithoutCancel(ctx), in.pool, pgx.RowTo[bool], failSQL, in.config.Name, j.intent, j.revision,
		payload.Message(j.msg.UUID), payload.Message(failure.Error()), attempts, append([]byte{}, j.msg.Payload...), j.created)
	if err != nil || !parked[0] {
		return errors.Join(failure, err)
	}
	in.config.Logger.Error("parked an event", "event", j.msg.UUID, "error", failure)
	return nil
}

// ParkedEvent is an event that the inbox has stopped trying. Its payload is in the table semel_inbox_failures.
type ParkedEvent struct {
	ID       string    `json:"id"`
	Attempts int       `json:"attempts"`
	Error    string    `json:"error"`
	FailedAt time.Time `json:"failed_at"`
}

// Parked lists the parked events, oldest first.
func (in *Inbox) Parked(ctx context.Context) ([]ParkedEvent, error) {
	return pg.Query(ctx, in.pool, pgx.RowToStructByPos[ParkedEvent], `select event, attempts, error, failed_at
		from semel_inbox_failures where consumer = $1 and payload is not null order by failed_at`, in.config.Name)
}

// Replay asks for parked events to be handled again, by whichever process runs Tend; with
// no ids, all of them. It returns how many it found. One that fails again stays parked.
func (in *Inbox) Replay(ctx context.Context, ids ...string) (int, error) {
	found, err := pg.Query(ctx, in.pool, pgx.RowTo[bool], `update semel_inbox_failures set replay = true
		where consumer = $1 and payload is not null and (coalesce(cardinality($2::text[]), 0) = 0 or event = any ($2)) returning true`, in.config.Name, ids)
	return len(found), err
}

// Tend handles the parked events that were asked for, and removes marks that are no longer
// needed, until ctx ends. Run includes it.
func (in *Inbox) Tend(ctx context.Context, handle message.NoPublishHandlerFunc) {
	var expiring sync.WaitGroup
	defer expiring.Wait()
	expiring.Go(func() { loop.Every(ctx, in.config.Logger, "expire the inbox's marks", time.Minute, in.expire) })
	loop.Every(ctx, in.config.Logger, "replay parked events", time.Second, func(ctx context.Context) (bool, error) { return in.replay(ctx, handle) })
}

func (in *Inbox) replay(ctx context.Context, handle message.NoPublishHandlerFunc) (more bool, err error) {
	type parked struct {
		ID       string
		Created  time.Time
		Payload  []byte
		Attempts int
	}
	asked, err := pg.Query(ctx, in.pool, pgx.RowToStructByPos[parked],
		`select event, created_at, payload, attempts from semel_inbox_failures where consumer = $1 and replay order by event, created_at limit 20`, in.config.Name)
	if err != nil {
		return false, err
	}
	for _, event := range asked {
		if err = in.handle(message.NewMessageWithContext(ctx, event.ID, event.Payload), handle); err == nil {
			// Another failure has added an attempt, and keeps its row, even if a replay has been asked for again.
			err = pg.Exec(ctx, in.pool, `delete from semel_inbox_failures where consumer = $1 and event = $2 and created_at = $3 and attempts = $4`,
				in.config.Name, event.ID, event.Created, event.Attempts)
		}
		if err != nil {
			return false, fmt.Errorf("replay %s: %w", event.ID, err)
		}
	}
	return len(asked) > 0, nil
}

const (
	// Semel forgets an intent after this long, so no event can come later.
	markMaxAge  = 400 * 24 * time.Hour
	expireLimit = 5000

	expireMarksSQL = `
delete from semel_inbox where ctid = any (array(
	select ctid from semel_inbox where handled_at < now() - $1::interval limit $2 for update skip locked))
returning true`

	// A failure is over once its revision, or a later one, is applied. One that is not
	// parked, and has not come again in a month, belongs to a group that is gone.
	clearFailuresSQL = `
delete from semel_inbox_failures f where consumer = $1 and (payload is null and failed_at < now() - interval '30 days'
	or revision <= (select revision from semel_inbox where consumer = $1 and intent = f.intent and created_at = f.created_at))`
)

func (in *Inbox) expire(ctx context.Context) (more bool, err error) {
	var expired []bool
	b := pg.Begin()
	b.Queue(clearFailuresSQL, in.config.Name)
	pg.Collect(b, &expired, pgx.RowTo[bool], expireMarksSQL, markMaxAge, expireLimit)
	err = pg.Commit(ctx, in.pool, b)
	return len(expired) == expireLimit, err
}
