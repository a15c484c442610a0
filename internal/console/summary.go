package console

import (
	"slices"
	"strings"

	"github.com/semel-dev/semel/schemas"
)

// summarize says in one line what became of an intent, such as "Ran once, retried twice, both absorbed."
func summarize(in *schemas.Intent, events []schemas.Event) string {
	var (
		seen      = map[schemas.EventType]int{}
		approvers []string
		decisive  schemas.Event // the one that led to the state that it is in
	)
	for i, e := range events {
		if seen[e.Type]++; e.Type == schemas.EventApproved && !slices.Contains(approvers, e.Subject) {
			approvers = append(approvers, e.Subject)
		}
		if i > 0 && e.Type == schemas.EventType(in.State) {
			decisive = events[i-1]
		}
	}
	var clauses []string
	say := func(when bool, clause string) {
		if when && clause != "" {
			clauses = append(clauses, clause)
		}
	}
	say(len(approvers) > 0, "approved by "+strings.Join(approvers, " and "))
	say(true, sends(in))
	say(true, ending(in, &decisive))
	say(in.DoubleEffect, "took effect more than once")
	if n := seen[schemas.EventDuplicate]; n > 0 {
		say(true, "retried "+times(n)+", "+[]string{"absorbed", "both absorbed", "all absorbed"}[min(n, 3)-1])
	}
	say(seen[schemas.EventConflict] > 0, plural(seen[schemas.EventConflict], "conflict", "conflicts")+" refused")
	say(seen[schemas.EventUndoRequested] > 0, "undo requested")
	return capital(strings.Join(clauses, ", ")) + "."
}

// sends says "ran" only of what is known to have run.
func sends(in *schemas.Intent) string {
	switch {
	case in.Attempts == 0 && in.State.Final():
		return "never sent"
	case in.Attempts == 0:
		return "not sent yet"
	case in.Attempts == 1 && in.State == schemas.Committed && !in.DoubleEffect:
		return "ran once"
	}
	return "sent " + times(int(in.Attempts))
}

func ending(in *schemas.Intent, decisive *schemas.Event) string {
	switch {
	case in.State == schemas.Unknown && in.Escalated:
		return "outcome unknown, needs a person"
	case in.State == schemas.Unknown:
		return "outcome unknown, being probed"
	case in.State == schemas.AwaitingApproval:
		return "awaiting approval"
	case in.State == schemas.Running:
		return "under way"
	case in.State == schemas.Pending && in.Attempts > 0:
		return "waiting to be sent again"
	case in.State == schemas.Pending:
		return ""
	case decisive.Type == schemas.EventResolved:
		return resolutions[decisive.Outcome] + by(decisive.Subject)
	case decisive.Type == schemas.EventRejected:
		return "rejected" + by(decisive.Subject)
	case in.State == schemas.Canceled:
		return "canceled" + by(decisive.Subject)
	case decisive.Verdict == schemas.Present:
		return "confirmed by a probe"
	case in.State == schemas.Committed && in.Attempts == 1:
		return ""
	case in.State == schemas.Committed:
		return "committed"
	case in.Error != nil && in.Error.Effect == schemas.EffectPartial:
		return "done only in part"
	case in.Error != nil && in.Error.Effect == schemas.EffectUnconfirmed:
		return "failed, but may have acted"
	}
	return "failed with no effect"
}
