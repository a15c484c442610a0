package metrics

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/semel-dev/semel/internal/tally"
)

// counter is exported for every tool, and every value of its label, even at zero: an alert on an increase needs the zero.
type counter struct {
	name   string
	desc   *prometheus.Desc
	values []string
}

func plain(name, help string) counter {
	return counter{name, desc(name+"_total", help, "tool"), []string{""}}
}

func labelled(name, help, label string, values ...string) counter {
	return counter{name, desc(name+"_total", help, "tool", label), values}
}

var counters = []counter{
	plain("intents", "Intents accepted."),
	labelled("settled", "Times that an intent became final or unknown.", "state", "committed", "failed", "canceled", "unknown"),
	labelled("attempts", "Attempts, by how they ended.", "outcome", "succeeded", "refused", "deferred", "unauthorized", "in_doubt", "lapsed", "blocked"),
	plain("duplicates", "Submissions suppressed while the first was unfinished."),
	plain("replays", "Submissions answered with the first's final state."),
	plain("conflicts", "Submissions refused because the key names another request."),
	plain("denied_replays", "Submissions of a known key that the policy refused."),
	plain("cross_source_duplicates", "Duplicates and replays from another source than the first."),
	plain("unique_hits", "Submissions that met the same action under another key."),
	plain("repeat_overrides", "Intents accepted with repeat_of."),
	labelled("probes", "Probes, by what they found.", "verdict", "present", "absent", "undecided"),
	plain("escalations", "Unknown intents handed to people."),
	plain("double_effects", "Effects known to have happened more than once."),
}

var histograms = map[string]*prometheus.Desc{
	tally.AttemptSeconds: desc(tally.AttemptSeconds, "From an attempt's claim to the record of its outcome.", "tool"),
	tally.IntentSeconds:  desc(tally.IntentSeconds, "From when an intent could first run to its final state.", "tool"),
}

func (out output) totals(tools []string, totals []tally.Total) {
	type key struct{ name, tool, label string }
	values := map[key]float64{}
	for _, t := range totals {
		values[key{t.Name, t.Tool, t.Label}], tools = t.Value, append(tools, t.Tool)
	}
	slices.Sort(tools)
	for _, tool := range slices.Compact(tools) {
		for _, c := range counters {
			for _, label := range c.values {
				out <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, values[key{c.name, tool, label}], []string{tool, label}[:min(len(c.values), 2)]...)
			}
		}
		for name, d := range histograms {
			var count uint64
			buckets := map[float64]uint64{}
			for _, bound := range tally.Bounds {
				count += uint64(values[key{name, tool, strconv.FormatFloat(bound, 'g', -1, 64)}])
				buckets[bound] = count
			}
			out <- prometheus.MustNewConstHistogram(d, count+uint64(values[key{name, tool, "+Inf"}]), values[key{name, tool, tally.Sum}], buckets, tool)
		}
	}
}
