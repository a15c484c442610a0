package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/schemas"
)

const (
	slowCall     = 2 * time.Second
	slowInFlight = 5000
)

// These put Semel under the strains that slow a queue down.
var strainWorkloads = []workload{
	{name: "locks", size: 50_000, run: throughput(64, 1, skewedLock, direct), systems: peers[:1]},
	{name: "one-lock", size: 100_000, run: behindOneLock, systems: peers[:1], long: true},
	{name: "slow-tool", size: 100_000, run: slowTool, long: true, systems: alone(func(ctx context.Context, t *trial) error {
		return startSemelWith(ctx, t, semel.Config{Workers: slowInFlight}, semel.Tool{})
	})},
	{name: "unknowns", size: 10_000, run: probeUnknowns, systems: running(semel.Relay)},
	{name: "snapshot", size: 100_000, run: underSnapshot, systems: peers[:1]},
	{name: "backlog", size: 1_000_000, run: withMemory(drainBacklog), systems: running(semel.Relay, semel.Reconciler), long: true},
	{name: "ledger", size: 100_000, run: withMemory(onLargeLedger), systems: peers[:1], long: true},
	{name: "idle", size: 1, run: idle, systems: overHTTP, long: true},
}

func running(roles ...semel.Role) []peer {
	return alone(func(ctx context.Context, t *trial) error {
		return startSemelWith(ctx, t, semel.Config{Roles: roles}, semel.Tool{})
	})
}

// skewedLock sends half of the intents to a quarter of 10,000 locks, and a tenth to 100 of them.
func skewedLock() refund {
	r, u := newRefund(), rand.Float64()
	r.lock = strconv.Itoa(int(10_000 * u * u))
	return r
}

// behindOneLock samples the latency of other keys with no queue, and again as a long one drains.
func behindOneLock(ctx context.Context, t *trial) ([]figure, error) {
	const samples = 100
	started := make(chan struct{}, 1)
	t.during.Store(new(func(args refund) {
		if args.Currency == "eur" {
			started <- struct{}{}
		}
	}))
	sample := func() (float64, error) {
		var took []float64
		for range samples {
			other := newRefund()
			other.Currency, other.lock = "eur", other.Key
			if err := timed(&took, func() error {
				err := t.enqueue(ctx, []refund{other})
				if err == nil {
					<-started
				}
				return err
			}); err != nil {
				return 0, err
			}
		}
		return median(took), nil
	}
	waiting := t.size
	t.size += 2 * samples
	free, err := sample()
	if err != nil {
		return nil, err
	}
	began := time.Now()
	if err := submit(ctx, t, waiting, 2, 500, func() refund {
		r := newRefund()
		r.lock = "hot"
		return r
	}, direct); err != nil {
		return nil, err
	}
	beside, err := sample()
	if err == nil {
		err = t.wait(ctx)
	}
	return []figure{t.rate(began), {"other keys, to tool start", beside, " ms"}, {"the same with no queue", free, " ms"}}, err
}

// slowTool leaves out the first third of the results, which covers the ramp.
func slowTool(ctx context.Context, t *trial) ([]figure, error) {
	t.during.Store(new(func(refund) { time.Sleep(slowCall) }))
	if err := submit(ctx, t, t.size, 2, 500, newRefund, direct); err != nil {
		return nil, err
	}
	for t.results.Load() < int64(t.size/3) && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	began, before := time.Now(), t.results.Load()
	err := t.wait(ctx)
	return []figure{
		{"throughput", float64(int64(t.size)-before) / time.Since(began).Seconds(), "/s"}, {"ideal", slowInFlight / slowCall.Seconds(), "/s"},
	}, err
}

// probeUnknowns stops a worker in the middle of all its calls, and times the reconciler that starts next.
func probeUnknowns(ctx context.Context, t *trial) ([]figure, error) {
	refunds := semel.Tool{
		// Without a limit, the calls would ramp up.
		Spec: schemas.Tool{Limits: schemas.Limits{Limit: schemas.Limit{Concurrency: int32(t.size)}}},
		Run: tool.Func(func(ctx context.Context, _ tool.Call, args refund) (receipt, error) {
			answer := t.tool(args)
			<-ctx.Done()
			return answer, ctx.Err()
		}),
		Probe: tool.Probe(func(_ context.Context, _ tool.Call, args refund) (receipt, error) {
			return receipt{Refund: args.Invoice}, nil
		}),
	}
	worker, err := startNode(ctx, t, semel.Config{Workers: t.size, Roles: []semel.Role{semel.Relay, semel.Dispatcher}}, refunds)
	if err == nil {
		err = submit(ctx, t, t.size, 2, 500, newRefund, direct)
	}
	if err != nil {
		return nil, err
	}
	for t.calls.Load() < int64(t.size) && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	now, cancel := context.WithCancel(ctx)
	cancel()
	worker.Stop(now)

	began := time.Now()
	refunds.Spec = schemas.Tool{}
	if _, err = startNode(ctx, t, semel.Config{}, refunds); err == nil {
		err = t.wait(ctx)
	}
	return []figure{{"until all are settled", time.Since(began).Seconds(), " s"}}, err
}

// underSnapshot is bulk, while a transaction keeps Postgres from removing dead rows.
func underSnapshot(ctx context.Context, t *trial) ([]figure, error) {
	conn, err := pgx.Connect(ctx, t.databaseURL)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, `begin isolation level repeatable read; select count(*) from semel.outbox`); err != nil {
		return nil, err
	}
	return bulk(ctx, t)
}

// drainBacklog starts the first dispatcher once everything is enqueued. Its rate counts both phases.
func drainBacklog(ctx context.Context, t *trial) ([]figure, error) {
	began := time.Now()
	if err := submit(ctx, t, t.size, 2, 500, newRefund, direct); err != nil {
		return nil, err
	}
	draining := time.Now()
	if _, err := startNode(ctx, t, semel.Config{}, semel.Tool{}); err != nil {
		return nil, err
	}
	err := t.wait(ctx)
	return []figure{t.rate(began), {"draining alone", t.rate(draining).value, "/s"}}, err
}

// onLargeLedger is bulk, after a hundred times as many finished intents have been written straight into the tables.
func onLargeLedger(ctx context.Context, t *trial) ([]figure, error) {
	const fill = `
with old as (
	insert into semel.intents (seq, created_at, version, id, tenant, key, tool, args)
	select nextval('semel.intent_seq'), now(), version, gen_random_uuid(), 'default', gen_random_uuid(), name, $2
	from semel.tools, generate_series(1, $1) returning seq
)
insert into semel.transitions (intent, at, started_at, revision, attempts, state, result_truncated, cause, result)
select seq, now(), now(), 3, 1, 'committed', false, 'attempt_succeeded', $3 from old`
	if err := share(100*t.size, 2, t.size, func(_, count int) error {
		_, err := t.pool.Exec(ctx, fill, count, newRefund(), receipt{Refund: "re_in_123456789", Amount: 12345})
		return err
	}); err != nil {
		return nil, err
	}
	for _, statement := range []string{"vacuum analyze", "checkpoint"} {
		if _, err := t.pool.Exec(ctx, statement); err != nil {
			return nil, err
		}
	}
	return bulk(ctx, t)
}

func idle(ctx context.Context, t *trial) ([]figure, error) {
	const span = 20 * time.Second
	if _, err := bulk(ctx, t); err != nil {
		return nil, err
	}
	time.Sleep(3 * time.Second)
	spent := watchCPU()
	time.Sleep(span)
	ours, postgres := spent()
	return []figure{{"of a core, this process", 100 * ours / span.Seconds(), "%"}, {"of a core, Postgres", 100 * postgres / span.Seconds(), "%"}}, nil
}
