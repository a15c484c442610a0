// Package dispatcher runs intents against their tools: it commits the attempt,
// makes the call, and records what came of it. Any number may run. Programs start
// one through semel.Start.
package dispatcher

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/gate"
	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/internal/transition"
)

// Dispatcher holds what a dispatcher needs. Every field is required.
type Dispatcher struct {
	Pool   *pgxpool.Pool
	Broker *stream.Broker
	Tools  *catalog.Catalog
	Writer *transition.Writer
	Gate   *gate.Gate
	Link   *handoff.Link
	Log    *slog.Logger
	// Lease is how long a silent worker keeps its intents.
	Lease time.Duration
	// Workers is the most calls in flight, for each tool.
	Workers int
}

// How long outcomes may take to record once the calls have been aborted.
const recordGrace = 5 * time.Second

// run is one Run.
type run struct {
	*Dispatcher
	calling, recording context.Context
	leases             *leases
	pulse              pulse
	attempts           sync.WaitGroup
	recordTrouble      *loop.Trouble
}

// Run dispatches until ctx ends, then drains: calls under way finish and are
// recorded. When abort ends too, they are cut short and recorded as in doubt.
func (d *Dispatcher) Run(ctx, abort context.Context) {
	recording, stopRecording := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRecording()
	r := &run{
		Dispatcher: d, calling: abort, recording: recording, pulse: pulse{last: time.Now()},
		leases: newLeases(d.Pool, d.Lease), recordTrouble: loop.NewTrouble(d.Log, "record outcomes"),
	}
	var renewal, lanes sync.WaitGroup
	renewal.Go(func() { loop.Every(recording, d.Log, "renew leases", 0, r.leases.renewWhenDue) })
	renewal.Go(func() { r.pulse.run(recording) })

	served := map[string]*lane{}
	loop.Every(ctx, d.Log, "look for new tools", 2*time.Second, func(ctx context.Context) (bool, error) {
		tools, err := d.Tools.Served(ctx)
		for _, t := range tools {
			if served[t.Name] == nil {
				l := newLane(r, t.Name)
				served[t.Name] = l
				lanes.Go(func() { l.serve(ctx) })
			}
			if t.Held {
				served[t.Name].held.Raise() // the process that held them may have gone
			}
		}
		return false, err
	})

	drained := make(chan struct{})
	go func() {
		lanes.Wait()
		r.attempts.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-abort.Done():
		select {
		case <-drained:
		case <-time.After(recordGrace):
			d.Log.Warn("stopping with outcomes unrecorded; the reconciler will take those intents over")
		}
	}
	stopRecording()
	renewal.Wait()
}
