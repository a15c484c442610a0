// Package tally keeps the running totals behind the metrics. They are counted from the
// ledger's records as those are sealed, so that they cover every way in, survive a
// restart, and cost the hot path nothing.
package tally

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/pg"
)

// Each of these gives three columns for a record r of the intent i: its tool and the
// counters that it adds to, each as name or name:label; an attempt's seconds; an intent's.
const (
	Request = `case when r.repeat_of is null then r.tool || ' intents' else r.tool || ' intents repeat_overrides' end, null::float8, null::float8`

	Transition = `concat_ws(' ', i.tool,
		case r.cause when 'attempt_succeeded' then 'attempts:succeeded' when 'task_started' then 'attempts:succeeded'
			when 'attempt_refused' then 'attempts:refused' when 'attempt_in_doubt' then 'attempts:in_doubt'
			when 'attempt_deferred' then case when r.detail ->> 'status' = '401' then 'attempts:unauthorized' else 'attempts:deferred' end
			when 'lease_lapsed' then 'attempts:lapsed' when 'attempt_blocked' then 'attempts:blocked'
			when 'probe' then 'probes:' || (r.detail ->> 'verdict') end,
		case when r.state in ('committed', 'failed', 'canceled') and r.cause <> 'double_effect' then 'settled:' || r.state end,
		case when r.memory is not null then (select concat_ws(' ',
				case when r.state = 'unknown' and (r.started_at is not null or p.state is distinct from 'unknown') then 'settled:unknown' end,
				case when r.memory ? 'escalated' and (p.memory ? 'escalated') is not true then 'escalations' end,
				case when r.memory ? 'double_effect' and (p.memory ? 'double_effect') is not true then 'double_effects' end)
			from (select) one left join lateral (select state, memory from semel.transitions
				where intent = r.intent and revision < r.revision order by revision desc limit 1) p on true) end),
		case when r.cause not in ('attempt_blocked', 'approval_requested', 'lease_lapsed') then date_part('epoch', r.at - r.started_at) end,
		case when r.state in ('committed', 'failed', 'canceled') and r.cause <> 'double_effect' then date_part('epoch', r.at - greatest(i.created_at, i.run_at)) end`

	Resubmission = `concat_ws(' ', i.tool,
		case when r.denied is not null then 'denied_replays' when r.conflict then 'conflicts'
			when (select state in ('committed', 'failed', 'canceled') from semel.transitions
				where intent = r.intent and at <= r.at order by revision desc limit 1) then 'replays'
			else 'duplicates' end,
		case when not r.conflict and r.denied is null and i.args is not null and r.source is distinct from i.source then 'cross_source_duplicates' end,
		case when r.key is not null then 'unique_hits' end), null::float8, null::float8`

	Nothing = `null::text, null::float8, null::float8`
)

// The histograms. A row's label is a bucket's upper bound, or Sum.
const (
	AttemptSeconds = "attempt_duration_seconds"
	IntentSeconds  = "intent_duration_seconds"
	Sum            = "sum"
)

// Bounds are the upper bounds of a histogram's buckets, but for the last, which has none.
var Bounds = []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21600, 86400}

// Sheet adds records up, by what they have in common.
type Sheet map[string]*line

type line struct {
	records int
	// Each has a count for every bucket, and then the sum.
	histograms [2][]float64
}

// Add takes the three columns of one record.
func (s Sheet) Add(counters []byte, attempt, intent pgtype.Float8) {
	l := s[string(counters)]
	if l == nil {
		l = &line{histograms: [2][]float64{make([]float64, len(Bounds)+2), make([]float64, len(Bounds)+2)}}
		s[string(counters)] = l
	}
	l.records++
	for i, took := range [...]pgtype.Float8{attempt, intent} {
		if seconds := max(took.Float64, 0); took.Valid {
			bucket, _ := slices.BinarySearch(Bounds, seconds)
			l.histograms[i][bucket]++
			l.histograms[i][len(Bounds)+1] += seconds
		}
	}
}

// Queue adds the sheet to the totals, in b's transaction.
func (s Sheet) Queue(b *pgx.Batch) {
	var (
		names, tools, labels []string
		values               []float64
	)
	for counters, l := range s {
		tool, rest, _ := strings.Cut(counters, " ")
		add := func(name, label string, value float64) {
			if value > 0 {
				names, tools, labels, values = append(names, name), append(tools, tool), append(labels, label), append(values, value)
			}
		}
		for counter := range strings.FieldsSeq(rest) {
			name, label, _ := strings.Cut(counter, ":")
			add(name, label, float64(l.records))
		}
		for i, name := range [...]string{AttemptSeconds, IntentSeconds} {
			for bucket, bound := range Bounds {
				add(name, strconv.FormatFloat(bound, 'g', -1, 64), l.histograms[i][bucket])
			}
			add(name, "+Inf", l.histograms[i][len(Bounds)])
			add(name, Sum, l.histograms[i][len(Bounds)+1])
		}
	}
	b.Queue(`insert into semel.counters as c
		select name, semel.bare(tool), label, sum(value) from unnest($1::text[], $2::text[], $3::text[], $4::float8[]) x (name, tool, label, value)
		where tool <> '' group by 1, 2, 3
		on conflict (name, tool, label) do update set value = c.value + excluded.value`, names, tools, labels, values)
}

// Total is one running total.
type Total struct {
	Name, Tool, Label string
	Value             float64
}

// Read returns them all.
func Read(ctx context.Context, pool *pgxpool.Pool) ([]Total, error) {
	return pg.Query(ctx, pool, pgx.RowToStructByPos[Total], `select name, tool, label, value from semel.counters`)
}
