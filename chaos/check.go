package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// breach is a way to break a promise.
type breach struct {
	promise int
	name    string
}

var (
	lost             = breach{1, "lost intents"}
	phantom          = breach{1, "intents without a commit"}
	doubled          = breach{2, "doubled effects"}
	falseOutcome     = breach{3, "false outcomes"}
	droppedDoubt     = breach{3, "doubts left unattended"}
	changedAnswer    = breach{4, "changed answers"}
	conflictAccepted = breach{4, "conflicts let through"}
	overlap          = breach{5, "lock overlaps"}
	outOfTurn        = breach{5, "intents out of turn"}
	unheard          = breach{6, "results never heard"}
	unstableEvent    = breach{6, "unstable event ids"}
	brokenTimeline   = breach{7, "incomplete timelines"}

	breaches = []breach{
		lost, phantom, doubled, falseOutcome, droppedDoubt, changedAnswer, conflictAccepted, overlap, outOfTurn, unheard, unstableEvent, brokenTimeline,
	}
)

type evidence struct {
	intents  map[int]struct{}
	examples []string
}

// check compares the ledger with the book, which has already judged every answer and event as it came.
func (w *world) check(ctx context.Context) error {
	b, r := w.book, w.report
	b.Lock()
	defer b.Unlock()
	var n int
	ordered, stored := make([]bool, len(b.stories)), make([]bool, len(b.stories))
	rows, _ := w.admin.Query(ctx, `select n from orders`)
	if _, err := pgx.ForEachRow(rows, []any{&n}, func() error { ordered[n] = true; return nil }); err != nil {
		return err
	}

	var (
		in       schemas.Intent
		eventful []*story
	)
	r.states = map[schemas.State]int{}
	rows, _ = w.admin.Query(ctx, `select id::text, key, state::text, revision, attempts, result, coalesce(memory ? 'escalated', false) from semel.ledger`)
	if _, err := pgx.ForEachRow(rows, []any{&in.ID, &in.Key, &in.State, &in.Revision, &in.Attempts, (*[]byte)(&in.Result), &in.Escalated}, func() error {
		if s := b.find(in.Key); s != nil {
			stored[s.n] = true
			r.states[in.State]++
			// A plain success is three revisions. Those timelines are all alike, so a sample of them is read.
			if b.checkStored(s, &in); in.Revision != 3 || s.calls != 1 || s.duplicates+s.conflicts > 0 || s.n%100 == 0 {
				eventful = append(eventful, s)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	for _, s := range b.stories {
		b.checkEffects(s, ordered[s.n], stored[s.n])
		r.count(s)
	}
	b.checkLocks()
	r.breaches, r.timelines = b.breaches, len(eventful)
	if err := w.admin.QueryRow(ctx, `select count(*) filter (where cause = 'lease_lapsed'), count(*) filter (where cause = 'probe'),
		count(*) filter (where (detail ->> 'late')::bool), (select count(*) from semel.journal where type = 'rewind_detected')
		from semel.transitions`).Scan(&r.lapses, &r.probes, &r.lateAnswers, &r.rewinds); err != nil {
		return err
	}
	return w.checkTimelines(ctx, eventful)
}

func (b *book) checkEffects(s *story, ordered, stored bool) {
	committed := s.fate == accepted || ordered
	switch {
	case committed && !stored:
		b.note(lost, s, "it was accepted, and is not in the ledger")
	case s.inSQL && !ordered && (stored || s.calls > 0):
		b.note(phantom, s, "its transaction did not commit; it had %d calls", s.calls)
	case committed && s.effects == 0 && s.quirk != refuses && s.heard.state != schemas.Unknown:
		b.note(lost, s, "it never took effect, and is not reported as in doubt")
	}
	if s.effects > 1 && s.tool != readTool && s.tool != idempotentTool {
		b.note(doubled, s, "the provider acted %d times", s.effects)
	}
}

func (b *book) checkStored(s *story, in *schemas.Intent) {
	final := b.judge(s, in)
	switch {
	case in.State == schemas.Unknown && (!in.Escalated || !s.atRest(in.State)):
		b.note(droppedDoubt, s, "it is still unknown, with escalated %t", in.Escalated)
	case !s.atRest(in.State):
		b.note(lost, s, "it is still %s", in.State)
	case s.heard != final:
		b.note(unheard, s, "it is %v, and the consumer last heard %v", final, s.heard)
	}
	if s.told.state.Final() && s.told != final {
		b.note(changedAnswer, s, "its caller was told %v, and it is %v", s.told, final)
	}
	if in.Attempts < s.calls {
		b.note(brokenTimeline, s, "it shows %d attempts for %d calls", in.Attempts, s.calls)
	}
}

// checkLocks goes by the provider's clock and the callers' alone.
func (b *book) checkLocks() {
	var ran []*story
	for _, s := range b.stories {
		if s.lock != 0 && s.calls > 0 {
			ran = append(ran, s)
		}
	}
	slices.SortFunc(ran, func(x, y *story) int { return cmp.Or(cmp.Compare(x.lock, y.lock), cmp.Compare(x.first, y.first)) })
	for i, s := range ran {
		for _, earlier := range slices.Backward(ran[:i]) {
			if earlier.lock != s.lock {
				break
			}
			if earlier.last > s.first {
				b.note(overlap, s, "it began at %s, and key %d was at work from %s to %s", s.first, earlier.n, earlier.first, earlier.last)
			}
			if cmp.Or(s.confirmed, math.MaxInt64) < earlier.sent {
				b.note(outOfTurn, s, "it ran after key %d, which was submitted after its commit", earlier.n)
			}
		}
	}
}

func (w *world) checkTimelines(ctx context.Context, stories []*story) error {
	ledger, flaws := outbox.New(w.admin), make([]string, len(stories))
	var reads errgroup.Group
	reads.SetLimit(4)
	for i, s := range stories {
		reads.Go(func() error {
			events, err := ledger.Timeline(ctx, s.id.String())
			flaws[i] = s.missingFrom(events)
			return err
		})
	}
	err := reads.Wait()
	for i, flaw := range flaws {
		if flaw != "" {
			w.book.note(brokenTimeline, stories[i], "%s", flaw)
		}
	}
	return err
}

// missingFrom allows for more than was seen: an answer may be lost, and an attempt may never reach the provider.
func (s *story) missingFrom(events []schemas.Event) string {
	counts := map[schemas.EventType]int32{}
	for _, event := range events {
		counts[event.Type]++
	}
	if counts[schemas.EventSubmitted] != 1 || events[0].Type != schemas.EventSubmitted {
		return "its timeline does not begin with its one submission"
	}
	seen := map[schemas.EventType]int32{
		schemas.EventDuplicate: s.duplicates, schemas.EventConflict: s.conflicts, schemas.EventAttemptStarted: s.calls, schemas.EventResolved: s.orders,
	}
	if s.heardAt != 0 {
		seen[schemas.EventType(s.heard.state)] = 1
	}
	if s.tool == probedTool && s.quirk == dropsReply && s.heard.state.Final() {
		seen[schemas.EventProbe] = 1
	}
	for kind, least := range seen {
		if counts[kind] < least {
			return fmt.Sprintf("its timeline has %d of %s, and %d were seen", counts[kind], kind, least)
		}
	}
	return ""
}
