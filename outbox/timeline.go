package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// A retry storm can leave any number of duplicates; the latest tell the story.
const maxResubmissions = 10000

// step is a row of semel.transitions.
type step struct {
	At                time.Time
	Started           *time.Time
	Attempts          int32
	State             schemas.State
	Cause             schemas.EventType
	Detail            *schemas.Detail
	Escalated, Double bool
}

// Timeline returns everything that happened to an intent, oldest first.
func (c *Client) Timeline(ctx context.Context, id string) ([]schemas.Event, error) {
	if err := record.CheckID(id); err != nil {
		return nil, err
	}
	const seq = `(select seq from semel.intents where id = $1)`
	var (
		records       []*record.Record
		steps         []step
		resubmissions []schemas.Event
	)
	b := pg.Begin()
	pg.Collect(b, &records, record.Row, record.Select+`where id = $1`, id)
	pg.Collect(b, &steps, pgx.RowToStructByPos[step], `
		select at, started_at, attempts, state::text, cause, detail,
			coalesce(memory ? 'escalated', false), coalesce(memory ? 'double_effect', false)
		from semel.transitions where intent = `+seq+` order by revision`, id)
	pg.Collect(b, &resubmissions, func(row pgx.CollectableRow) (e schemas.Event, err error) {
		err = row.Scan(&e.At, &e.Type, &e.Key, &e.Source, &e.Subject, &e.Fields, &e.Policy)
		return e, err
	}, `select at, case when denied is not null then 'replay_denied' when conflict then 'conflict' else 'duplicate' end,
			coalesce(key, ''), coalesce(source, ''), coalesce(subject, ''), case when denied is null then fields end, denied
		from semel.resubmissions where intent = `+seq+` order by n desc limit $2`, id, maxResubmissions)
	pg.Collect(b, &resubmissions, func(row pgx.CollectableRow) (e schemas.Event, err error) {
		e.Type = schemas.EventUndoRequested
		err = row.Scan(&e.At, &e.Subject, &e.Intent)
		return e, err
	}, `select u.created_at, coalesce(u.subject, ''), (select id::text from semel.intents where seq = coalesce(u.alias_of, u.seq))
		from semel.intents u where u.id = semel.digest_uuid(semel.digest((select tenant from semel.intents where id = $1), $2))`,
		id, record.UndoKey(strings.ToLower(id)))
	if err := pg.Commit(ctx, c.pool, b); err != nil {
		return nil, fmt.Errorf("read the timeline of %s: %w", id, err)
	}
	if len(records) == 0 {
		return nil, record.NotFound()
	}
	slices.Reverse(resubmissions)
	slices.SortStableFunc(resubmissions, func(a, b schemas.Event) int { return a.At.Compare(b.At) })
	return merge(narrate(records[0], steps), resubmissions), nil
}

// narrate spells out what the ledger keeps in one row: an attempt's start, its
// end, and the state that it led to.
func narrate(r *record.Record, steps []step) []schemas.Event {
	in := &r.Request
	events := []schemas.Event{{
		Type: schemas.EventSubmitted, At: in.CreatedAt, State: schemas.Pending,
		Detail: schemas.Detail{Subject: in.Subject, Source: in.Source, Key: in.Key, Intent: in.UndoOf},
	}}
	started := func(at time.Time, attempt int32, gate schemas.Detail) {
		events = append(events, schemas.Event{Type: schemas.EventAttemptStarted, At: at, State: schemas.Running, Attempt: attempt, Detail: gate})
	}
	before := step{State: schemas.Pending}
	for _, s := range steps {
		event := schemas.Event{Type: s.Cause, At: s.At, State: s.State, Detail: *cmp.Or(s.Detail, &schemas.Detail{})}
		if s.Started != nil && s.Cause != schemas.EventAttemptBlocked && s.Cause != schemas.EventApprovalRequested {
			attempt := max(s.Attempts, before.Attempts+1) // retention may have taken the steps before
			started(*s.Started, attempt, schemas.Detail{Policy: event.Policy, Count: event.Count})
			if event.Policy, event.Count = nil, nil; !event.Late {
				event.Attempt = attempt
			}
		}
		events = append(events, event)
		if s.State != before.State && (s.State.Final() || s.State == schemas.Unknown) {
			events = append(events, schemas.Event{Type: schemas.EventType(s.State), At: s.At, State: s.State})
		}
		if s.Escalated && !before.Escalated {
			events = append(events, schemas.Event{Type: schemas.EventEscalated, At: s.At, State: s.State})
		}
		if s.Double && !before.Double && s.Cause != schemas.EventDoubleEffect {
			events = append(events, schemas.Event{Type: schemas.EventDoubleEffect, At: s.At, State: s.State})
		}
		before = s
	}
	// The steps were read later than the record, and may already include this attempt's end.
	if p := &r.Progress; p.State == schemas.Running && before.At.Before(p.Started) {
		started(p.Started, p.Attempts, schemas.Detail{})
	}
	return events
}

// merge slots resubmissions in by time, and keeps the story in its own order.
func merge(story, resubmissions []schemas.Event) []schemas.Event {
	events := make([]schemas.Event, 0, len(story)+len(resubmissions))
	for i, event := range story {
		for i > 0 && len(resubmissions) > 0 && resubmissions[0].At.Before(event.At) {
			events, resubmissions = append(events, resubmissions[0]), resubmissions[1:]
		}
		events = append(events, event)
	}
	events = append(events, resubmissions...)
	for i := range events {
		events[i].At = events[i].At.UTC()
	}
	return events
}
