package dispatcher

import (
	"context"
	"time"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pace"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/internal/transition"
)

// hold leaves a ticket's intents to wait in Postgres: for their locks, and then in the tool's queues.
func (l *lane) hold(ctx context.Context, ticket *stream.Ticket) error {
	defer l.held.Raise()
	return loop.Retry(ctx, l.claimTrouble, func() error {
		b := pg.Begin()
		admission := transition.BeginAdmission(b, l.Link, ticket.Locks)
		if admission.Admit(); ticket.Locks != nil {
			b.Queue(parkSQL, ticket.Intents, ticket.Locks)
		}
		b.Queue(pace.HoldSQL, ticket.Intents)
		err := pg.Commit(ctx, l.Pool, b)
		if err == nil {
			admission.Committed()
		}
		return err
	})
}

// release starts the held intents that pacing lets go, and says when to look again; nil is never.
func (l *lane) release(ctx context.Context) <-chan time.Time {
	controls := l.Tools.Controls()
	newest := controls.Newest(l.name)
	if newest == nil {
		return time.After(loop.RetryInterval) // it was published a moment ago
	}
	room, err := l.reserve(ctx, newest, maxClaim)
	if err != nil {
		return nil
	}
	released, err := l.Gate.Release(ctx, l.name, newest, room)
	l.unreserve(room) // only this goroutine reserves, so the room is still there for the claims
	if ctx.Err() == nil {
		l.claimTrouble.Report(err)
	}
	if err != nil {
		return time.After(loop.RetryInterval)
	}

	byVersion := map[int32][]int64{}
	for i, seq := range released.Intents {
		byVersion[released.Versions[i]] = append(byVersion[released.Versions[i]], seq)
	}
	for version, intents := range byVersion {
		// Whatever is left released and unclaimed, the relay sends again.
		_ = l.start(ctx, &stream.Ticket{Version: version, Intents: intents}, controls)
	}
	if released.Wait == nil {
		return nil
	}
	return time.After(*released.Wait)
}

// Unknowns have probe_at set, and so does nothing else that could be stranded.
const strandedSQL = `where seq = any (array(select seq from semel.outbox where tool = $1 and probe_at is not null and state = 'unknown'))
	and memory ? 'stranded' and not memory ? 'stopped' limit 200`

// resume sends again the intents that ran out of attempts while the provider was down.
func (l *lane) resume(ctx context.Context) (more bool, err error) {
	records, now, err := l.Writer.Read(ctx, strandedSQL, l.name)
	for _, r := range records {
		after, err := l.Writer.Apply(ctx, r, rules.Resume{}, now)
		if err != nil {
			return false, err
		}
		more = more || !after.Progress.Memory.Stranded
	}
	return more, err
}
