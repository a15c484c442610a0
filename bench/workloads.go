package main

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// refund is about 200 bytes of arguments.
type refund struct {
	Key      string `json:"key" river:"unique"`
	Invoice  string `json:"invoice"`
	Amount   int    `json:"amount"`
	Currency string `json:"currency"`
	Note     string `json:"note"`

	lock string
}

type receipt struct {
	Refund string `json:"refund"`
	Amount int    `json:"amount"`
}

var note = strings.Repeat("customer reported damage ", 3)

// Keys are random, as real ones are: sequential keys would flatter every index.
func newRefund() refund {
	return refund{Key: uuid.NewString(), Invoice: "in_" + strconv.Itoa(rand.IntN(1e9)), Amount: rand.IntN(1e5), Currency: "usd", Note: note}
}

// peer is a system under test. start sets the trial's enqueue functions, and has
// the system call its tool and finished.
type peer struct {
	name  string
	start func(context.Context, *trial) error
}

var peers = []peer{{"semel", startSemel}, {"river", startRiver}}

// trial is one run of a workload on a system.
type trial struct {
	pool *pgxpool.Pool
	size int
	// databaseURL is for a system that opens its own pool.
	databaseURL string
	natsURL     string

	enqueue func(context.Context, []refund) error
	// bypass makes the call that enqueue makes and waits for, without Semel.
	bypass    func(context.Context, refund) error
	enqueueTx func(context.Context, pgx.Tx, refund) error

	closers        []func()
	calls, results atomic.Int64
	done           chan struct{}
	// steps, if set, gets the time of each tool start and each result.
	steps atomic.Pointer[chan time.Time]
}

func (t *trial) atEnd(closer func()) { t.closers = append(t.closers, closer) }

func (t *trial) end() {
	for _, closer := range slices.Backward(t.closers) {
		closer()
	}
}

func (t *trial) tool(args refund) receipt {
	t.calls.Add(1)
	t.step()
	return receipt{Refund: "re_" + args.Invoice, Amount: args.Amount}
}

func (t *trial) finished() {
	if t.step(); t.results.Add(1) == int64(t.size) {
		close(t.done)
	}
}

func (t *trial) step() {
	if steps := t.steps.Load(); steps != nil {
		*steps <- time.Now()
	}
}

type workload struct {
	name string
	size int
	run  func(context.Context, *trial) ([]figure, error)
	// only, if set, is the one system that runs it.
	only *peer
}

var workloads = []workload{
	{name: "single", size: 50_000, run: throughput(64, 1, newRefund, direct)},
	{name: "bulk", size: 100_000, run: throughput(2, 500, newRefund, direct)},
	{name: "tx", size: 50_000, run: throughput(64, 1, newRefund, inTransaction)},
	{name: "latency", size: 100, run: latency},
	{name: "large", size: 1_000, run: throughput(8, 1, padded(100_000), direct)},
	{name: "largest", size: 100, run: throughput(8, 1, padded(1_000_000), direct)},
	{name: "locks", size: 50_000, run: throughput(64, 1, skewedLock, direct), only: &peers[0]},
	{name: "one-lock", size: 10_000, run: throughput(2, 500, oneLock, direct), only: &peers[0]},
	{name: "duplicates", size: 50_000, run: duplicates, only: &peers[0]},
	{name: "http", size: 30_000, run: throughput(64, 1, newRefund, direct), only: &overHTTP},
	{name: "http-batch", size: 30_000, run: throughput(2, 500, newRefund, direct), only: &overHTTP},
	{name: "http-latency", size: 100, run: latency, only: &overHTTP},
	{name: "mcp", size: 10_000, run: throughput(64, 1, newRefund, direct), only: &overMCP},
	{name: "mcp-latency", size: 200, run: added, only: &overMCP},
	{name: "sql", size: 20_000, run: throughput(16, 1, newRefund, direct), only: &overSQL},
	{name: "sql-latency", size: 100, run: latency, only: &overSQL},
}

// skewedLock sends half of the intents to a quarter of 10,000 locks, and a tenth to 100 of them.
func skewedLock() refund {
	r, u := newRefund(), rand.Float64()
	r.lock = strconv.Itoa(int(10_000 * u * u))
	return r
}

// padded gives a refund about n bytes of text that does not compress.
func padded(n int) func() refund {
	return func() refund {
		r, noise := newRefund(), make([]byte, n*3/4)
		_, _ = rand.NewChaCha8(sha256.Sum256([]byte(r.Key))).Read(noise)
		r.Note = base64.StdEncoding.EncodeToString(noise)
		return r
	}
}

func oneLock() refund {
	r := newRefund()
	r.lock = "hot"
	return r
}

func direct(ctx context.Context, t *trial, batch []refund) error { return t.enqueue(ctx, batch) }

func inTransaction(ctx context.Context, t *trial, batch []refund) error {
	return pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error { return t.enqueueTx(ctx, tx, batch[0]) })
}

// share splits the trial's intents among callers, perCall at a time.
func share(t *trial, callers, perCall int, call func(from, count int) error) error {
	var (
		group errgroup.Group
		taken atomic.Int64
	)
	for range callers {
		group.Go(func() error {
			for {
				from := int(taken.Add(int64(perCall))) - perCall
				if from >= t.size {
					return nil
				}
				if err := call(from, min(perCall, t.size-from)); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// throughput times from the first enqueue to the last result.
func throughput(callers, perCall int, next func() refund, send func(context.Context, *trial, []refund) error) func(context.Context, *trial) ([]figure, error) {
	return func(ctx context.Context, t *trial) ([]figure, error) {
		before, err := diskBytes(ctx, t)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		err = share(t, callers, perCall, func(_, count int) error {
			batch := make([]refund, count)
			for i := range batch {
				batch[i] = next()
			}
			return send(ctx, t, batch)
		})
		if err != nil {
			return nil, err
		}
		select {
		case <-t.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		rate := float64(t.size) / time.Since(began).Seconds()
		after, err := diskBytes(ctx, t)
		return []figure{{"throughput", rate, "/s"}, {"Postgres disk per intent", (after - before) / float64(t.size), " B"}}, err
	}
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
	if err := share(t, 2, 500, send); err != nil {
		return nil, err
	}
	select {
	case <-t.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	began := time.Now()
	err := share(t, 64, 1, send)
	return []figure{{"throughput", float64(t.size) / time.Since(began).Seconds(), "/s"}}, err
}

// added compares calls through an idle system with calls that go straight to the tool.
func added(ctx context.Context, t *trial) ([]figure, error) {
	var straight, through []float64
	timed := func(samples *[]float64, call func() error) error {
		time.Sleep(10 * time.Millisecond)
		began := time.Now()
		err := call()
		*samples = append(*samples, time.Since(began).Seconds()*1000)
		return err
	}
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
