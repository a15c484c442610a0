package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/semel-dev/semel/schemas"
)

// line is an event in words, or a run of events that read the same.
type line struct {
	Title, Tone string
	Notes       []string
	// Quote is a person's own words, and Intent the id of the intent that the line points to.
	Quote, Intent string
	At, Until     time.Time
	After         string // the time since the intent was submitted
	Repeats       int64
}

const (
	good  = "good"
	bad   = "bad"
	doubt = "doubt"
	human = "human"
)

// wordings gives each event its title, where # stands for the attempt, and its tone.
var wordings = map[schemas.EventType][2]string{
	schemas.EventSubmitted:               {"Submitted"},
	schemas.EventDuplicate:               {"Submitted again, and absorbed"},
	schemas.EventConflict:                {"A different request was refused", bad},
	schemas.EventReplayDenied:            {"The policy refused a repeat", bad},
	schemas.EventApprovalRequested:       {"Held for approval", human},
	schemas.EventApproved:                {"Approved", human},
	schemas.EventRejected:                {"Rejected", human},
	schemas.EventApprovalExpired:         {"The request for approval expired", bad},
	schemas.EventAttemptStarted:          {"# began"},
	schemas.EventAttemptSucceeded:        {"# succeeded", good},
	schemas.EventAttemptRefused:          {"# was refused", bad},
	schemas.EventAttemptDeferred:         {"The provider was not ready, and did not act"},
	schemas.EventAttemptInDoubt:          {"# ended in doubt", doubt},
	schemas.EventAttemptBlocked:          {"Stopped before it was sent", bad},
	schemas.EventTaskStarted:             {"The provider began a task"},
	schemas.EventLeaseLapsed:             {"# lost its worker", doubt},
	schemas.EventEscalated:               {"Escalated to a person", doubt},
	schemas.EventCancelRequested:         {"Cancellation requested", human},
	schemas.EventRetried:                 {"Run again", human},
	schemas.EventResumed:                 {"Resumed"},
	schemas.EventRewound:                 {"The database lost commits", doubt},
	schemas.EventUndoRequested:           {"Undo requested", human},
	schemas.EventDoubleEffect:            {"It took effect more than once", bad},
	schemas.EventType(schemas.Unknown):   {"Outcome unknown", doubt},
	schemas.EventType(schemas.Committed): {"Committed", good},
	schemas.EventType(schemas.Failed):    {"Failed", bad},
	schemas.EventType(schemas.Canceled):  {"Canceled"},
}

var resolutions = map[schemas.Resolution]string{
	schemas.ResolveCommitted: "marked committed", schemas.ResolveFailed: "marked failed", schemas.ResolveRetry: "sent again",
}

func verdict(v schemas.Verdict) string {
	return cmp.Or(map[schemas.Verdict]string{schemas.Present: "found it", schemas.Absent: "found no trace"}[v], "could not tell")
}

func by(subject string) string {
	if subject == "" {
		return ""
	}
	return " by " + subject
}

func word(e *schemas.Event, key string) line {
	wording, attempt := wordings[e.Type], "An earlier attempt"
	if e.Attempt > 0 {
		attempt = fmt.Sprint("Attempt ", e.Attempt)
	}
	l := line{Title: strings.Replace(wording[0], "#", attempt, 1), Tone: wording[1], Quote: e.Reason, Intent: e.Intent, At: e.At, Repeats: 1}
	note := func(when bool, text string) {
		if when {
			l.Notes = append(l.Notes, text)
		}
	}
	switch e.Type {
	case schemas.EventProbe:
		if l.Title = "A probe " + verdict(e.Verdict); e.Verdict == schemas.Present {
			l.Tone = good
		}
	case schemas.EventResolved:
		l.Title, l.Tone = capital(resolutions[e.Outcome]), human
	}
	if l.Title = cmp.Or(l.Title, string(e.Type)); l.Tone == human || e.Type == schemas.EventSubmitted {
		l.Title += by(e.Subject)
	} else {
		note(e.Subject != "", "from "+e.Subject)
	}
	note(e.Source != "", "source "+e.Source)
	note(e.Key != "" && e.Key != key, "under the key "+e.Key)
	note(len(e.Fields) > 0, "differs in "+strings.Join(e.Fields, ", "))
	note(e.Late, "the answer came late")
	note(e.Status != 0 && !strings.Contains(e.Message, fmt.Sprint(e.Status)), fmt.Sprint("HTTP ", e.Status))
	note(e.Message != "", e.Message)
	if p := e.Policy; p != nil {
		note(p.Rule != "", fmt.Sprintf("rule %s: %s", p.Rule, p.Verdict))
		note(p.Reason != "", p.Reason)
	}
	if e.Count != nil {
		note(true, "the preview counted "+count(*e.Count))
	}
	return l
}

// tell words a timeline. Of a very long one it keeps both ends.
func tell(events []schemas.Event, key string) (lines []line) {
	for i := range events {
		l := word(&events[i], key)
		if n := len(lines) - 1; n >= 0 && lines[n].Title == l.Title && lines[n].Quote == l.Quote && slices.Equal(lines[n].Notes, l.Notes) {
			lines[n].Repeats, lines[n].Until = lines[n].Repeats+1, l.At
			continue
		}
		if i > 0 {
			l.After = "+" + span(l.At.Sub(events[0].At))
		}
		lines = append(lines, l)
	}
	const eachEnd = 150
	if cut := len(lines) - 2*eachEnd; cut > 1 {
		gap := line{Title: count(cut) + " more entries", Notes: []string{"the API's timeline has them all"}, At: lines[eachEnd].At}
		return slices.Replace(lines, eachEnd, eachEnd+cut, gap)
	}
	return lines
}
