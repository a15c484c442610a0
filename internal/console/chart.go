package console

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/semel-dev/semel/internal/triage"
)

// Charts are drawn in a box of this size, which the page stretches.
const (
	chartWidth, chartHeight = 1000.0, 100.0
	maxColumns              = 120
)

// chart is an SVG's shapes, and the labels that go around it.
type chart struct {
	Title, About  string
	Top, Middle   string
	From, To      string
	Series        []series
	Columns       []column
	Width, Height float64
}

type series struct{ Name, Tone, Line, Area, Latest, Peak string }

// column is the strip that shows one point's values under the pointer.
type column struct{ X, Width, Title string }

// measure is one line of a chart. read reports false where nothing is known.
type measure struct {
	name, tone string
	read       func(*triage.Point) (float64, bool)
}

// scale rounds an axis up, and words its values.
type scale struct {
	steps []float64
	word  func(float64) string
}

var (
	rates = scale{nil, func(perSecond float64) string {
		if perSecond >= 100 {
			return count(int64(math.Round(perSecond))) + "/s"
		}
		return strconv.FormatFloat(math.Round(perSecond*100)/100, 'f', -1, 64) + "/s"
	}}
	ages = scale{[]float64{1, 2, 4, 10, 20, 40, 60, 120, 240, 600, 1200, 2400, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 12 * 3600, 24 * 3600}, seconds}
)

// top is the first round value that holds peak, and whose half is round too.
func (s scale) top(peak float64) float64 {
	unit := 1.0
	for _, unit = range s.steps {
		if peak <= unit {
			return unit
		}
	}
	for ; ; unit *= 10 {
		for _, factor := range []float64{1, 2, 4, 6} {
			if peak <= unit*factor {
				return unit * factor
			}
		}
	}
}

// thin merges neighbours until at most maxColumns are left. Counts add up, and the worst lag stays.
func thin(points []triage.Point, from, to time.Time) (merged []triage.Point) {
	width := to.Sub(from) / maxColumns
	for _, p := range points {
		if p.Span == 0 {
			p.Accepted, p.Settled = 0, 0
		}
		n := len(merged) - 1
		// Columns start at multiples of their width, so that they hold still between refreshes.
		if n < 0 || p.Span == 0 || merged[n].Span == 0 || !p.At.Truncate(width).Equal(merged[n].At.Truncate(width)) {
			merged = append(merged, p)
			continue
		}
		m := &merged[n]
		m.At, m.Span, m.Accepted, m.Settled = p.At, m.Span+p.Span, m.Accepted+p.Accepted, m.Settled+p.Settled
		m.QueueLag, m.UnknownLag = max(m.QueueLag, p.QueueLag), max(m.UnknownLag, p.UnknownLag)
	}
	return merged
}

// charts draws throughput and lag. A young history fills the width, rather than one corner.
func charts(points []triage.Point, period time.Duration, now time.Time) []chart {
	if len(points) > 0 {
		period = min(period, max(now.Sub(points[0].At), time.Minute))
	}
	from := now.Add(-period)
	points = thin(points, from, now)
	rate := func(n int64, p *triage.Point) (float64, bool) { return float64(n) / p.Span.Seconds(), p.Span > 0 }
	return []chart{
		draw("Throughput", "Intents that came in, and that reached a final state", points, from, now, rates,
			measure{"Accepted", "plain", func(p *triage.Point) (float64, bool) { return rate(p.Accepted, p) }},
			measure{"Settled", good, func(p *triage.Point) (float64, bool) { return rate(p.Settled, p) }}),
		draw("Queue lag", "The oldest intent that waits for a relay or a dispatcher", points, from, now, ages,
			measure{"Oldest", human, func(p *triage.Point) (float64, bool) { return p.QueueLag, true }}),
		draw("Reconciliation lag", "The oldest unknown outcome", points, from, now, ages,
			measure{"Oldest", doubt, func(p *triage.Point) (float64, bool) { return p.UnknownLag, true }}),
	}
}

func draw(title, about string, points []triage.Point, from, to time.Time, s scale, measures ...measure) chart {
	c := chart{Title: title, About: about, From: clock(from), To: clock(to) + " UTC", Width: chartWidth, Height: chartHeight}
	x := func(at time.Time) float64 {
		return chartWidth * min(max(at.Sub(from).Seconds()/to.Sub(from).Seconds(), 0), 1)
	}
	peaks := make([]float64, len(measures))
	for i := range points {
		p := &points[i]
		left := x(p.At.Add(-p.Span))
		strip := column{X: fmt.Sprintf("%.1f", left), Width: fmt.Sprintf("%.1f", x(p.At)-left), Title: clock(p.At)}
		for j, m := range measures {
			if value, known := m.read(p); known {
				peaks[j], strip.Title = max(peaks[j], value), strip.Title+" · "+m.name+" "+s.word(value)
			}
		}
		c.Columns = append(c.Columns, strip)
	}
	top := s.top(slices.Max(peaks))
	c.Top, c.Middle = s.word(top), s.word(top/2)
	for j, m := range measures {
		drawn := series{Name: m.name, Tone: m.tone, Latest: "–", Peak: s.word(peaks[j])}
		var run []string // the corners since the last gap
		var left, right float64
		end := func() {
			if len(run) > 0 {
				corners := strings.Join(run, " ")
				drawn.Line += "M" + corners
				drawn.Area += fmt.Sprintf("M%.1f,%g %s %.1f,%gZ", left, chartHeight, corners, right, chartHeight)
			}
			run = nil
		}
		for i := range points {
			p := &points[i]
			if p.Span == 0 {
				end()
			}
			if value, known := m.read(p); known {
				y := chartHeight * (1 - value/top)
				if right, drawn.Latest = x(p.At), s.word(value); run == nil {
					left = x(p.At.Add(-p.Span))
					run = append(run, fmt.Sprintf("%.1f,%.1f", left, y))
				}
				run = append(run, fmt.Sprintf("%.1f,%.1f", right, y))
			}
		}
		end()
		c.Series = append(c.Series, drawn)
	}
	return c
}

func clock(t time.Time) string { return t.UTC().Format(time.TimeOnly) }
