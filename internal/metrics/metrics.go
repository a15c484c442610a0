// Package metrics exports what Postgres and the broker know, so every process shows the
// same figures. They show nothing of any tenant.
package metrics

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/semel-dev/semel/internal/backlog"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/tally"
	"github.com/semel-dev/semel/schemas"
)

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("semel_"+name, help, labels, nil)
}

var (
	role        = desc("role", "The roles that this process runs.", "role")
	databaseUp  = desc("database_up", "Whether this scrape could read Postgres.")
	brokerUp    = desc("broker_up", "Whether this process is connected to NATS.")
	depth       = desc("depth", "Intents, or results, in a stage.", "stage")
	age         = desc("oldest_age_seconds", "How long the oldest in a stage has waited.", "stage")
	held        = desc("tool_held", "Whether a tool's intents, or one tenant's, are being held back.", "tool", "cause")
	rewound     = desc("database_rewound", "Whether all dispatch is held, because the database has lost commits.")
	transaction = desc("oldest_transaction_age_seconds", "The age of the database's oldest open transaction.")
	sqlConflict = desc("sql_conflicts_total", "Conflicts that semel.enqueue raised, and whose record was rolled back.")
)

type collector struct {
	meter *backlog.Meter
	tools *catalog.Catalog
	roles []string
}

// Handler serves the metrics.
func Handler(meter *backlog.Meter, tools *catalog.Catalog, roles []string) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{meter, tools, slices.Compact(slices.Sorted(slices.Values(roles)))},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// Scrapes need no token, so they must not be able to take every connection.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 3})
}

// Describe says nothing, since a scrape that cannot reach Postgres has fewer metrics than another.
func (collector) Describe(chan<- *prometheus.Desc) {}

// output takes a scrape's metrics.
type output chan<- prometheus.Metric

func (out output) gauge(d *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}

func (out output) flag(d *prometheus.Desc, set bool, labels ...string) {
	out.gauge(d, map[bool]float64{true: 1}[set], labels...)
}

func (out output) stage(s schemas.Stage) {
	out.gauge(depth, float64(s.Depth), s.Name)
	out.gauge(age, s.OldestSeconds, s.Name)
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
	defer cancel()
	out := output(metrics)
	for _, name := range c.roles {
		out.gauge(role, 1, name)
	}
	if c.meter.Broker != nil {
		out.flag(brokerUp, c.meter.Broker.Conn().IsConnected())
	}
	if consumers, ok := c.meter.Consumers(ctx); ok {
		out.stage(consumers)
	}
	out.flag(databaseUp, c.collectStored(ctx, out) == nil)
}

func (c collector) collectStored(ctx context.Context, out output) error {
	stages, err := c.meter.Stages(ctx)
	if err != nil {
		return err
	}
	for _, s := range stages {
		out.stage(s)
	}
	totals, err := tally.Read(ctx, c.meter.Pool)
	if err != nil {
		return err
	}
	controls := c.tools.Controls()
	out.flag(rewound, controls.Rewind() != nil)
	out.totals(controls.Names(), totals)
	for _, name := range controls.Names() {
		for _, cause := range []schemas.HoldCause{schemas.HoldPaused, schemas.HoldOutage} {
			out.flag(held, slices.ContainsFunc(controls.Holds(name), func(h catalog.Hold) bool { return h.Cause == cause && !h.Recovering }), name, string(cause))
		}
	}
	oldest, err := backlog.OldestTransaction(ctx, c.meter.Pool)
	if err != nil {
		return err
	}
	out.gauge(transaction, oldest)
	raised, err := pg.Query(ctx, c.meter.Pool, pgx.RowTo[float64], `select (last_value - 1 + is_called::int)::float8 from semel.conflicts_raised`)
	if err == nil {
		out <- prometheus.MustNewConstMetric(sqlConflict, prometheus.CounterValue, raised[0])
	}
	return err
}
