package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/semel-dev/semel/internal/triage"
	"github.com/semel-dev/semel/schemas"
)

const defaultPeriod = "15m"

var (
	periodNames = []string{defaultPeriod, "1h", "6h"}
	periods     = map[string]time.Duration{defaultPeriod: 15 * time.Minute, "1h": time.Hour, "6h": triage.Keep}
)

// stages say what each waits for, and past what age that is worth a colour. Zero is never.
var stages = map[string]struct {
	waitsFor string
	slow     time.Duration
}{
	"scheduled": {"Its time, or a retry", 0},
	"outbox":    {"A relay", 30 * time.Second},
	"broker":    {"A dispatcher", 30 * time.Second},
	"lock":      {"Its lock", 5 * time.Minute},
	"paced":     {"A limit, a pause or an outage", 5 * time.Minute},
	"approval":  {"An approver", time.Hour},
	"running":   {"The provider", 5 * time.Minute},
	"unknown":   {"A probe or a person", 5 * time.Minute},
	"escalated": {"A person (among the unknown)", time.Millisecond},
	"results":   {"The results stream", 30 * time.Second},
	"webhooks":  {"An endpoint", 5 * time.Minute},
	"audit":     {"A seal", 5 * time.Minute},
	"consumers": {"A consumer", 5 * time.Minute},
}

// stage is a row of the table of stages, or a tile that sums some.
type stage struct {
	schemas.Stage
	WaitsFor, Tone, URL string
}

type total struct {
	Name  string
	Count int64
}

type overviewPage struct {
	Rewind        *schemas.Rewind
	Tools         []schemas.ToolInfo
	Tiles, Stages []stage
	Period        string
	Periods       []string
	Charts        []chart
	Groups        []group
	Totals        []total
}

func (v *visit) overview() error {
	p := overviewPage{Period: v.query("period"), Periods: periodNames}
	if periods[p.Period] == 0 {
		p.Period = defaultPeriod
	}
	status, err := v.session.Status(v.ctx)
	if err != nil {
		return err
	}
	history, err := v.session.History(v.ctx, periods[p.Period])
	if err != nil {
		return err
	}
	groups, err := v.session.Inbox(v.ctx, "")
	if err != nil {
		return err
	}
	if p.Tools, err = v.session.Tools(v.ctx); err != nil {
		return err
	}
	p.Rewind = status.Rewind
	const mostUrgent = 4
	p.Charts, p.Groups = charts(history, periods[p.Period], time.Now()), listed(groups, "", mostUrgent)
	for _, s := range status.Stages {
		known := stages[s.Name]
		row := stage{Stage: s, WaitsFor: known.waitsFor}
		if known.slow > 0 && s.OldestSeconds >= known.slow.Seconds() {
			row.Tone = doubt
		}
		p.Stages = append(p.Stages, row)
	}
	p.Tiles = []stage{
		p.tile("Unknown", doubt, link("inbox", "state", string(schemas.Unknown)), "unknown"),
		p.tile("Awaiting approval", human, link("inbox", "state", string(schemas.AwaitingApproval)), "approval"),
		p.tile("Queued", "", link("intents", "state", string(schemas.Pending)), "outbox", "broker", "lock", "paced"),
		p.tile("Running", "", link("intents", "state", string(schemas.Running)), "running"),
	}
	if status.Totals != nil {
		for _, name := range []string{"accepted", "committed", "duplicates", "failed", "canceled"} {
			p.Totals = append(p.Totals, total{capital(name), status.Totals[name]})
		}
		p.Totals = append(p.Totals, total{"Became unknown", status.Totals["unknown"]})
	}
	return show(v, "overview", frame{Title: "Overview", Section: "overview", Live: true}, p)
}

// tile sums stages. It has the given tone unless it is empty, or else that of a slow one.
func (p *overviewPage) tile(title, tone, address string, names ...string) stage {
	t := stage{Stage: schemas.Stage{Name: title}, URL: address}
	for _, s := range p.Stages {
		if s.Depth > 0 && slices.Contains(names, s.Name) {
			t.Depth, t.OldestSeconds, t.Tone = t.Depth+s.Depth, max(t.OldestSeconds, s.OldestSeconds), cmp.Or(tone, s.Tone, t.Tone)
		}
	}
	return t
}
