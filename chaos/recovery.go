package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/loop"
)

const (
	flowGoal     = 5 * time.Second
	takeoverGoal = lease + 5*time.Second
	// Work that has not flowed by then has stopped, and the run goes on to its verdict.
	longestWait = 2 * time.Minute
)

// inflict strikes as soon as work flows again, so each fault meets the retries, probes and redeliveries of the last.
func (w *world) inflict(ctx context.Context, faults []*fault) error {
	if _, err := w.timeFlow(ctx); err != nil {
		return err
	}
	for _, f := range faults {
		w.log.Info("striking", "fault", f.name)
		if err := f.strike(w, ctx); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		w.log.Info("over", "fault", f.name)
		took, err := w.timeFlow(ctx)
		if err != nil {
			return err
		}
		w.log.Info("work flows", "fault", f.name, "calls", took.calls, "results", took.results)
		took.fault = f
		w.report.recoveries = append(w.report.recoveries, took)
		if w.report.faults.Add(1); took.results >= longestWait {
			w.report.stoppedBy = f
			break
		}
	}
	return nil
}

// recovery is how long new intents took to reach the provider, and their results the consumer.
type recovery struct {
	fault          *fault
	calls, results time.Duration
}

// timeFlow sends an intent of each tool through each API, and times the slowest.
func (w *world) timeFlow(ctx context.Context) (took recovery, err error) {
	b := w.book
	began, canaries := b.now(), b.draw(2*int(toolCount))
	b.Lock()
	for i, s := range canaries {
		s.tool, s.quirk, s.lock = tool(i)%toolCount, canary, 0
	}
	b.Unlock()
	var submissions errgroup.Group
	submissions.Go(func() error { return w.caller.submit(ctx, 0, firsts(canaries[:toolCount])) })
	submissions.Go(func() error { return w.caller.submit(ctx, 1, firsts(canaries[toolCount:])) })
	if err := submissions.Wait(); err != nil {
		return took, err
	}
	for waiting := true; waiting && took.results < longestWait && loop.Sleep(ctx, 10*time.Millisecond); {
		b.Lock()
		waiting, took = false, recovery{}
		for _, s := range canaries {
			called, heard := s.first, s.heardAt
			if heard == 0 {
				waiting, heard = true, b.now()
			}
			if called == 0 { // it is yet to run, or its worker was lost first
				called = heard
			}
			took.calls, took.results = max(took.calls, called-began), max(took.results, heard-began)
		}
		b.Unlock()
	}
	return took, ctx.Err()
}

// timeTakeover times the attempts that were running when a dispatcher died. The survivor's are among them, and end sooner.
func (w *world) timeTakeover(ctx context.Context) error {
	began := time.Now()
	var leases []int64
	err := w.admin.QueryRow(ctx, `select array(select distinct lease from semel.outbox where state = 'running')`).Scan(&leases)
	for running := len(leases) > 0; err == nil && running; {
		loop.Sleep(ctx, 50*time.Millisecond)
		err = w.admin.QueryRow(ctx, `select exists (select from semel.outbox where state = 'running' and lease = any ($1))`, leases).Scan(&running)
		if took := time.Since(began); !running || took > longestWait {
			w.report.takeovers = append(w.report.takeovers, took)
			break
		}
	}
	return err
}
