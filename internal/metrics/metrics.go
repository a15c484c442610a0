// Package metrics exports each stage's backlog. It reads Postgres at every scrape,
// so the figures stay true when the stage that they measure is dead.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/semel-dev/semel/internal/pg"
)

// It reads only unfinished work, so its cost does not grow with the ledger.
const backlogSQL = `
with waiting (stage, since, size) as (
	select stage, case stage
		when 'outbox' then due when 'broker' then sent_at
		when 'lock' then (select greatest(created_at, run_at) from semel.intents i where i.seq = o.seq)
		when 'scheduled' then null when 'paced' then held
		when 'approval' then (select max(at) from semel.transitions t where t.intent = o.seq and t.cause = 'approval_requested')
		else coalesce(started_at, (select max(at) from semel.transitions t where t.intent = o.seq and t.started_at is not null)) end, 1
	from semel.outbox o, lateral (select case
		when state = 'awaiting_approval' then 'approval' when held is not null then 'paced'
		when state <> 'pending' then state::text when due > now() then 'scheduled' when due is not null then 'outbox'
		when sent_at is not null then 'broker' else 'lock' end) s (stage)
	union all
	select 'results', created_at, cardinality(intents) from semel.result_outbox
	union all
	select 'webhooks', created_at, 1 from semel.webhook_deliveries
	union all
	select 'audit', at, cardinality(intents) from semel.unsealed
), totals as (
	select stage, sum(size) as depth, min(since) as since from waiting group by stage
)
select stage, coalesce(depth, 0)::float8, greatest(extract(epoch from now() - since), 0)::float8
from unnest('{scheduled,outbox,broker,lock,paced,approval,running,unknown,results,webhooks,audit}'::text[]) stage left join totals using (stage)`

var (
	depth = prometheus.NewDesc("semel_depth", "Intents, or results, in a stage.", []string{"stage"}, nil)
	age   = prometheus.NewDesc("semel_oldest_age_seconds", "How long the oldest in a stage has waited.", []string{"stage"}, nil)
	up    = prometheus.NewDesc("semel_database_up", "Whether this scrape could read Postgres.", nil, nil)
)

type backlog struct{ pool *pgxpool.Pool }

// Handler serves the metrics. They show nothing of any tenant.
func Handler(pool *pgxpool.Pool) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(backlog{pool}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// Scrapes need no token, so they must not be able to take every connection.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 3})
}

func (backlog) Describe(out chan<- *prometheus.Desc) {
	out <- depth
	out <- age
	out <- up
}

func (b backlog) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
	defer cancel()
	type stage struct {
		Name       string
		Depth, Age float64
	}
	stages, err := pg.Query(ctx, b.pool, pgx.RowToStructByPos[stage], backlogSQL)
	if err != nil {
		out <- prometheus.MustNewConstMetric(up, prometheus.GaugeValue, 0)
		return
	}
	out <- prometheus.MustNewConstMetric(up, prometheus.GaugeValue, 1)
	for _, s := range stages {
		out <- prometheus.MustNewConstMetric(depth, prometheus.GaugeValue, s.Depth, s.Name)
		out <- prometheus.MustNewConstMetric(age, prometheus.GaugeValue, s.Age, s.Name)
	}
}
