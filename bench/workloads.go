package main

import (
	"context"
	"encoding/base64"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

type workload struct {
	name    string
	size    int
	run     measurement
	systems []peer
	// long ones run once, and only with -long.
	long bool
}

type measurement func(context.Context, *trial) ([]figure, error)

var (
	large   = padded(100_000)
	largest = padded(1_000_000)
	bulk    = throughput(2, 500, newRefund, direct)
)

var comparedWorkloads = []workload{
	{name: "single", size: 50_000, run: throughput(64, 1, newRefund, direct), systems: peers},
	{name: "bulk", size: 100_000, run: bulk, systems: peers[:2]}, // DBOS has no batch call
	{name: "tx", size: 30_000, run: throughput(64, 1, newRefund, inTransaction), systems: peers},
	{name: "tx-floor", size: 30_000, run: throughput(64, 1, newRefund, inTransaction), systems: alone(startBareTable)},
	{name: "latency", size: 100, run: latency, systems: peers},
	{name: "large", size: 1_000, run: throughput(8, 1, large, direct), systems: peers},
	{name: "largest", size: 100, run: throughput(8, 1, largest, direct), systems: peers},
}

var doorWorkloads = []workload{
	{name: "duplicates", size: 50_000, run: duplicates, systems: peers[:1]},
	{name: "http", size: 20_000, run: throughput(64, 1, newRefund, direct), systems: overHTTP},
	{name: "http-large", size: 1_000, run: throughput(8, 1, large, direct), systems: overHTTP},
	{name: "http-batch", size: 30_000, run: throughput(2, 500, newRefund, direct), systems: overHTTP},
	{name: "http-batch-large", size: 1_000, run: throughput(2, 50, large, direct), systems: overHTTP},
	{name: "http-latency", size: 100, run: added, systems: overHTTPWaiting},
	{name: "sql", size: 10_000, run: throughput(16, 1, newRefund, direct), systems: overSQL},
	{name: "sql-large", size: 500, run: throughput(8, 1, large, direct), systems: overSQL},
	{name: "sql-latency", size: 100, run: latency, systems: overSQL},
	{name: "mcp", size: 4_000, run: throughput(64, 1, newRefund, direct), systems: overMCP},
	{name: "mcp-large", size: 200, run: throughput(8, 1, large, direct), systems: overMCP},
	{name: "mcp-latency", size: 100, run: added, systems: overMCP},
	{name: "a2a", size: 4_000, run: throughput(64, 1, newRefund, direct), systems: overA2A},
	{name: "a2a-large", size: 200, run: throughput(8, 1, large, direct), systems: overA2A},
	{name: "a2a-latency", size: 100, run: added, systems: overA2A},
}

// noise is text that does not compress.
var noise = sync.OnceValue(func() string {
	random := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	return base64.StdEncoding.EncodeToString(random)
})

// padded gives a refund n bytes of noise.
func padded(n int) func() refund {
	return func() refund {
		r := newRefund()
		r.Note = noise()[rand.IntN(len(noise())-n):][:n]
		return r
	}
}

func direct(ctx context.Context, t *trial, batch []refund) error { return t.enqueue(ctx, batch) }

func inTransaction(ctx context.Context, t *trial, batch []refund) error {
	return pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error { return t.enqueueTx(ctx, tx, batch[0]) })
}

// startBareTable is what no queue can beat: one insert under a unique key, and nothing that reads it.
func startBareTable(ctx context.Context, t *trial) error {
	t.enqueueTx = func(ctx context.Context, tx pgx.Tx, args refund) error {
		_, err := tx.Exec(ctx, `insert into bare values ($1, $2)`, args.Key, args)
		t.tool(args)
		t.finished()
		return err
	}
	_, err := t.pool.Exec(ctx, `create table bare (key text primary key, args json)`)
	return err
}

// share splits intents among callers, perCall at a time.
func share(total, callers, perCall int, call func(from, count int) error) error {
	var (
		group errgroup.Group
		taken atomic.Int64
	)
	for range callers {
		group.Go(func() error {
			for {
				from := int(taken.Add(int64(perCall))) - perCall
				if from >= total {
					return nil
				}
				if err := call(from, min(perCall, total-from)); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// throughput times from the first enqueue to the last result.
func throughput(callers, perCall int, next func() refund, send func(context.Context, *trial, []refund) error) measurement {
	return func(ctx context.Context, t *trial) ([]figure, error) {
		before, err := diskBytes(ctx, t)
		if err != nil {
			return nil, err
		}
		began, spent := time.Now(), watchCPU()
		if err := submit(ctx, t, t.size, callers, perCall, next, send); err != nil {
			return nil, err
		}
		if err := t.wait(ctx); err != nil {
			return nil, err
		}
		n, rate := float64(t.size), t.rate(began)
		ours, postgres := spent()
		after, err := diskBytes(ctx, t)
		return []figure{
			rate, {"CPU per intent, this process", ours * 1e6 / n, " µs"}, {"CPU per intent, Postgres", postgres * 1e6 / n, " µs"},
			{"Postgres disk per intent", (after - before) / n, " B"},
		}, err
	}
}

func submit(ctx context.Context, t *trial, total, callers, perCall int, next func() refund, send func(context.Context, *trial, []refund) error) error {
	return share(total, callers, perCall, func(_, count int) error {
		batch := make([]refund, count)
		for i := range batch {
			batch[i] = next()
		}
		return send(ctx, t, batch)
	})
}

func (t *trial) rate(began time.Time) figure {
	return figure{"throughput", float64(t.size) / time.Since(began).Seconds(), "/s"}
}

func diskBytes(ctx context.Context, t *trial) (size float64, err error) {
	err = t.pool.QueryRow(ctx, "select pg_database_size(current_database())::float8").Scan(&size)
	return size, err
}

// duplicates times only the second submission of intents that have committed.
func duplicates(ctx context.Context, t *trial) ([]figure, error) {
	refunds := make([]refund, t.size)
	for i := range refunds {
		refunds[i] = newRefund()
	}
	send := func(from, count int) error { return t.enqueue(ctx, refunds[from:from+count]) }
	if err := share(t.size, 2, 500, send); err != nil {
		return nil, err
	}
	if err := t.wait(ctx); err != nil {
		return nil, err
	}
	began := time.Now()
	err := share(t.size, 64, 1, send)
	return []figure{t.rate(began)}, err
}

// timed lets the system go idle, and adds the milliseconds of one call to samples.
func timed(samples *[]float64, call func() error) error {
	time.Sleep(10 * time.Millisecond)
	began := time.Now()
	err := call()
	*samples = append(*samples, time.Since(began).Seconds()*1000)
	return err
}

// added compares calls through an idle system with calls that go straight to the tool.
func added(ctx context.Context, t *trial) ([]figure, error) {
	var straight, through []float64
	for range t.size {
		if err := errors.Join(timed(&straight, func() error { return t.bypass(ctx, newRefund()) }),
			timed(&through, func() error { return t.enqueue(ctx, []refund{newRefund()}) })); err != nil {
			return nil, err
		}
	}
	return []figure{{"time added", median(through) - median(straight), " ms"}}, nil
}

// latency sends one intent at a time to an idle system.
func latency(ctx context.Context, t *trial) ([]figure, error) {
	steps := make(chan time.Time, 2)
	t.steps.Store(&steps)
	var toStart, toResult []float64
	for range t.size {
		// A random pause keeps the samples from falling in step with anyone's timer.
		time.Sleep(20*time.Millisecond + rand.N(30*time.Millisecond))
		batch, began := []refund{newRefund()}, time.Now()
		if err := t.enqueue(ctx, batch); err != nil {
			return nil, err
		}
		for _, samples := range []*[]float64{&toStart, &toResult} {
			select {
			case at := <-steps:
				*samples = append(*samples, at.Sub(began).Seconds()*1000)
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
	return []figure{{"enqueue to tool start", median(toStart), " ms"}, {"enqueue to result", median(toResult), " ms"}}, nil
}
