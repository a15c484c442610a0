package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/loop"
)

// world is one run.
type world struct {
	*cluster
	book     *book
	provider *provider
	caller   *caller
	report   *report
	// dice belongs to the faults, so that the load's pace does not change them.
	dice *rand.Rand
}

// run returns an error only if it could not reach a verdict.
func run(ctx context.Context, dir, binary string, s scenario) (_ *report, err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
		abort(nil)
	}()
	w := &world{book: newBook(s.seed), report: &report{}, dice: rand.New(rand.NewPCG(s.seed, 1))}
	w.provider = startProvider(w.book)
	defer w.provider.Close()
	w.cluster = &cluster{dir: dir, abort: abort}
	defer w.stop()
	if err := w.start(ctx, binary, w.provider.URL); err != nil {
		return nil, err
	}
	if w.caller, err = newCaller(ctx, w.cluster, w.book); err != nil {
		return nil, err
	}
	defer w.caller.pool.Close()

	var watchers sync.WaitGroup
	watching, stopWatching := context.WithCancel(ctx)
	defer watchers.Wait()
	defer stopWatching()
	if err := w.consume(watching, &watchers); err != nil {
		return nil, err
	}
	began := time.Now()
	watchers.Go(func() {
		for loop.Sleep(watching, 15*time.Second) {
			accepted, open := w.book.progress()
			fmt.Printf("%6s  %d intents, %d unfinished; %d of %d faults\n", time.Since(began).Round(time.Second), accepted, open, w.report.faults.Load(), len(s.faults))
		}
	})

	work, working := errgroup.WithContext(ctx)
	var faultsOver atomic.Bool
	work.Go(func() error {
		defer faultsOver.Store(true)
		return w.inflict(working, s.faults)
	})
	work.Go(func() error { return w.caller.load(working, s, faultsOver.Load) })
	if err := work.Wait(); err != nil {
		return nil, err
	}
	if err := w.drain(ctx, s.patience); err != nil {
		return nil, err
	}
	stopWatching()
	watchers.Wait()
	w.report.took = time.Since(began)
	return w.report, w.check(ctx)
}

// drain waits until Semel has nothing left to do and the consumer has heard so, or until neither moves.
func (w *world) drain(ctx context.Context, patience time.Duration) error {
	type remainder struct{ unfinished, unheard int }
	var before remainder
	for moved := time.Now(); time.Since(moved) < patience; loop.Sleep(ctx, 200*time.Millisecond) {
		var left remainder
		_, left.unheard = w.book.progress()
		err := w.admin.QueryRow(ctx, `select (select count(*) from semel.result_outbox where not repeat)
			+ (select count(*) from semel.outbox where state <> 'unknown' or tool <> $1)`, unsafeTool.String()).Scan(&left.unfinished)
		if err != nil || left == (remainder{}) {
			return err
		}
		if left != before {
			before, moved = left, time.Now()
		}
	}
	return nil
}

// await polls for what has no event, and returns the last error if that takes too long.
func await(ctx context.Context, what string, try func(context.Context) error) error {
	for began := time.Now(); ; {
		trying, cancel := context.WithTimeout(ctx, time.Second)
		err := try(trying)
		if cancel(); err == nil {
			return nil
		} else if time.Since(began) > time.Minute || !loop.Sleep(ctx, 25*time.Millisecond) {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
	}
}
