package console

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/triage"
	"github.com/semel-dev/semel/schemas"
)

func TestASummaryClaimsOnlyWhatIsKnown(t *testing.T) {
	for want, c := range map[string]struct {
		in     schemas.Intent
		events string
	}{
		"Ran once, retried twice, both absorbed.":                      {schemas.Intent{State: schemas.Committed, Attempts: 1}, "committed duplicate duplicate"},
		"Sent 3 times, committed, 1 conflict refused.":                 {schemas.Intent{State: schemas.Committed, Attempts: 3}, "committed conflict"},
		"Sent once, outcome unknown, being probed.":                    {schemas.Intent{State: schemas.Unknown, Attempts: 1}, "unknown"},
		"Sent once, took effect more than once.":                       {schemas.Intent{State: schemas.Committed, Attempts: 1, DoubleEffect: true}, "committed"},
		"Not sent yet, retried 3 times, all absorbed.":                 {schemas.Intent{State: schemas.Pending}, "duplicate duplicate duplicate"},
		"Sent once, done only in part.":                                {failure(schemas.EffectPartial), "failed"},
		"Sent once, failed, but may have acted.":                       {failure(schemas.EffectUnconfirmed), "failed"},
		"Sent twice, committed, took effect more than once.":           {schemas.Intent{State: schemas.Committed, Attempts: 2, DoubleEffect: true}, "committed"},
		"Sent once, waiting to be sent again, retried once, absorbed.": {schemas.Intent{State: schemas.Pending, Attempts: 1}, "duplicate"},
	} {
		var events []schemas.Event
		for kind := range strings.FieldsSeq("submitted " + c.events) {
			events = append(events, schemas.Event{Type: schemas.EventType(kind)})
		}
		if got := summarize(&c.in, events); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func failure(effect schemas.FailureEffect) schemas.Intent {
	return schemas.Intent{State: schemas.Failed, Attempts: 1, Error: &schemas.Failure{Effect: effect}}
}

func TestARetryStormLeavesAShortTimeline(t *testing.T) {
	storm := slices.Repeat([]schemas.Event{{Type: schemas.EventDuplicate}}, 10_000)
	if lines := tell(storm, "k"); len(lines) != 1 || lines[0].Repeats != 10_000 {
		t.Errorf("%d lines, the first for %d events", len(lines), lines[0].Repeats)
	}
	for i := range storm {
		storm[i].Source = fmt.Sprint(i)
	}
	if lines := tell(storm, "k"); len(lines) != 301 || lines[150].Title != "9,700 more entries" || lines[300].Notes[0] != "source 9999" {
		t.Errorf("%d lines, the last %+v", len(lines), lines[len(lines)-1])
	}
}

func TestChartsKeepASpikeAndLeaveAGapOpen(t *testing.T) {
	const step = 5 * time.Second
	now := time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	var points []triage.Point
	for i := range 720 {
		points = append(points, triage.Point{At: now.Add(time.Duration(i-719) * step), Span: step, Accepted: 50, Settled: 25})
	}
	points[100].QueueLag, points[400].Span = 95, 0
	drawn := charts(slices.Delete(points, 300, 400), time.Hour, now)
	throughput, lag := drawn[0], drawn[1]
	got := fmt.Sprintln(throughput.Series[0].Peak, throughput.Series[1].Latest, lag.Series[0].Peak, lag.Top, strings.Count(lag.Series[0].Line, "M"))
	if want := "10/s 5/s 1 min 35 s 2 min 2\n"; got != want || len(lag.Columns) > maxColumns {
		t.Errorf("got %q in %d columns, want %q", got, len(lag.Columns), want)
	}
	if empty := charts(nil, time.Hour, now)[0]; empty.Top != "1/s" || empty.Series[0].Line != "" {
		t.Errorf("with no history: %+v", empty)
	}
}
