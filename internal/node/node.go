// Package node wires the stages of one process together.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"

	"github.com/semel-dev/semel/dispatcher"
	"github.com/semel-dev/semel/internal/audit"
	"github.com/semel-dev/semel/internal/backlog"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/gate"
	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/migrate"
	"github.com/semel-dev/semel/internal/pace"
	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/internal/rewind"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/internal/transition"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/outbox/relay"
	"github.com/semel-dev/semel/reconciler"
)

// Settings tune a dispatcher. Zero means the default.
type Settings struct {
	Lease   time.Duration `json:"lease"`
	Workers int           `json:"workers"`
}

// Check returns a *catalog.SettingError for a value out of range.
func (s Settings) Check() error {
	switch {
	case s.Lease != 0 && (s.Lease < 100*time.Millisecond || s.Lease > time.Hour):
		return &catalog.SettingError{Path: []string{"lease"}, Err: errors.New("must be from 100ms to 1h")}
	case s.Workers < 0 || s.Workers > 100_000:
		return &catalog.SettingError{Path: []string{"workers"}, Err: errors.New("must be from 1 to 100000")}
	}
	return nil
}

// Config says what a node runs, and on what.
type Config struct {
	Settings
	Pool  *pgxpool.Pool
	NATS  *nats.Conn
	Tools catalog.Source
	Log   *slog.Logger
	Keys  keyring.Ring
	// Checkpoints, if set, is a directory for the audit trail's latest checkpoint.
	Checkpoints string
	// Replicas, if set, is how many each stream has.
	Replicas int

	Relay, Dispatcher, Reconciler bool
	// Vacant goes with Tools.Route.
	Vacant reconciler.Vacancy
}

// Node is a running set of stages.
type Node struct {
	Outbox *outbox.Client
	Tools  *catalog.Catalog
	Writer *transition.Writer
	Gate   *gate.Gate

	Pool    *pgxpool.Pool
	Results *results.Log
	Meter   *backlog.Meter

	stopWork, abortCalls, stopRelay context.CancelFunc
	working, relaying               sync.WaitGroup
}

// Start migrates the database, publishes the tools and starts the stages. ctx bounds only that.
func Start(ctx context.Context, c Config) (*Node, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	if err := migrate.Up(ctx, c.Pool); err != nil {
		return nil, err
	}
	var (
		broker    *stream.Broker
		publisher *relay.Relay
		err       error
		link      = &handoff.Link{}
	)
	if c.Relay || c.Dispatcher {
		if broker, err = openBroker(ctx, c); err != nil {
			return nil, err
		}
	}
	if c.Relay {
		if publisher, err = relay.New(ctx, c.Pool, broker, c.Log); err != nil {
			return nil, err
		}
		link.Relay = publisher
	}
	tools, err := catalog.Open(ctx, c.Pool, c.Tools)
	if err != nil {
		return nil, err
	}
	n := &Node{Outbox: outbox.Linked(c.Pool, link), Tools: tools, Writer: transition.NewWriter(c.Pool, tools, link, c.Log)}
	n.Gate = gate.New(pace.Pacer{Pool: c.Pool, Tools: tools}, n.Writer, c.Keys)
	link.Gate = n.Gate
	n.Pool, n.Meter = c.Pool, &backlog.Meter{Pool: c.Pool, Broker: broker}
	if n.Results, err = results.Open(ctx, c.Pool); err != nil {
		return nil, err
	}

	var working, calling, relaying context.Context
	ctx = context.WithoutCancel(ctx)
	working, n.stopWork = context.WithCancel(ctx)
	calling, n.abortCalls = context.WithCancel(ctx)
	relaying, n.stopRelay = context.WithCancel(ctx)
	// For doors and probes. A claim finds out by itself that the controls have changed.
	n.working.Go(func() {
		loop.Every(working, c.Log, "read the controls", 500*time.Millisecond, func(ctx context.Context) (bool, error) { return false, tools.Refresh(ctx) })
	})
	if broker != nil {
		n.Gate.Watch = rewind.NewWatch(c.Pool, broker, tools, c.Log)
		n.relaying.Go(func() { n.Gate.Watch.Run(relaying) })
	}
	if c.Relay {
		n.relaying.Go(func() { publisher.Run(relaying) })
	}
	if c.Dispatcher {
		d := &dispatcher.Dispatcher{
			Pool: c.Pool, Broker: broker, Tools: tools, Writer: n.Writer, Gate: n.Gate, Link: link, Log: c.Log,
			Lease: cmp.Or(c.Lease, 15*time.Second), Workers: cmp.Or(c.Workers, 1000),
		}
		n.working.Go(func() { d.Run(working, calling) })
	}
	if c.Reconciler {
		sealer := &audit.Sealer{Pool: c.Pool, Keys: c.Keys, Keep: tools.Keep, Checkpoints: c.Checkpoints}
		r := &reconciler.Reconciler{Pool: c.Pool, Tools: tools, Writer: n.Writer, Gate: n.Gate, Sealer: sealer, Link: link, Log: c.Log, Vacant: c.Vacant}
		n.working.Go(func() { r.Run(working) })
	}
	return n, nil
}

func openBroker(ctx context.Context, c Config) (*stream.Broker, error) {
	if c.NATS == nil {
		return nil, errors.New("the relay and the dispatcher need a NATS connection")
	}
	installation, err := results.Installation(ctx, c.Pool)
	if err != nil {
		return nil, err
	}
	broker, err := stream.Open(c.NATS, installation)
	if err != nil {
		return nil, err
	}
	broker.Replicas = c.Replicas
	if _, err := broker.AccountInfo(ctx); err != nil {
		return nil, fmt.Errorf("reach JetStream (is nats-server running with -js?): %w", err)
	}
	return broker, nil
}

// Stop takes no more work and lets the calls under way finish. When ctx ends they
// are cut short, and recorded as in doubt. The relay goes last, to publish their results.
func (n *Node) Stop(ctx context.Context) {
	n.stopWork()
	defer context.AfterFunc(ctx, n.abortCalls)()
	n.working.Wait()
	n.abortCalls()
	n.stopRelay()
	n.relaying.Wait()
}
