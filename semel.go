// Package semel runs Semel's stages inside a Go program, with the program's own
// functions as tools. A program that only submits intents needs just package outbox.
package semel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/internal/migrate"
	"github.com/semel-dev/semel/internal/node"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// Role is a stage that a process can run. Each may run in any number of processes.
type Role string

// The stages.
const (
	Relay      Role = "relay"
	Dispatcher Role = "dispatcher"
	Reconciler Role = "reconciler"
)

// Tool is a tool that this program runs: a function in Run, or Spec.HTTP or Spec.A2A.
type Tool struct {
	Name string
	Spec schemas.Tool
	// Run makes the call; see tool.Func.
	Run tool.Caller
	// Probe looks for the effect of a call in doubt; see tool.Probe.
	Probe tool.Caller
	// Preview says what a call would do, without doing it; see tool.Func.
	Preview tool.Caller
}

// Config says what to run. The pool and the connection stay the caller's.
type Config struct {
	Pool *pgxpool.Pool
	// NATS is needed by the relay and the dispatcher. Connect it with nats.MaxReconnects(-1).
	NATS *nats.Conn
	// Tools are published for every client of the database. This process's
	// dispatcher calls these and no others, and its reconciler probes them.
	Tools []Tool
	// Roles are the stages to run; nil means all.
	Roles []Role
	// Lease is how long a silent worker keeps its intents; 15 s by default.
	Lease time.Duration
	// Workers is the most calls in flight for each tool; 1,000 by default.
	Workers int
	// StreamReplicas is how many replicas the streams have; 1 by default.
	StreamReplicas int
	// Key signs the audit trail and opens tenants' credentials; SEMEL_KEY by default.
	Key string
	// Logger is slog.Default() by default.
	Logger *slog.Logger
}

// Node is Semel running in this process. Its client hands intents straight to its relay.
type Node struct {
	*outbox.Client
	node *node.Node
}

// Migrate creates or upgrades the semel schema. Start calls it too.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error { return migrate.Up(ctx, pool) }

// Start migrates the database, publishes the tools and starts the stages, which run
// until Stop. ctx bounds only the start.
func Start(ctx context.Context, config Config) (*Node, error) {
	if config.Pool == nil {
		return nil, errors.New("semel.Config needs a Pool")
	}
	for _, role := range config.Roles {
		if role != Relay && role != Dispatcher && role != Reconciler {
			return nil, fmt.Errorf("%q is not a role; use relay, dispatcher or reconciler", role)
		}
	}
	runs := func(role Role) bool { return config.Roles == nil || slices.Contains(config.Roles, role) }
	source := catalog.Source{Host: catalog.Host{Env: os.LookupEnv}}
	for _, t := range config.Tools {
		source.Definitions = append(source.Definitions, catalog.Definition(t))
	}
	keys, err := keyring.Parse(cmp.Or(config.Key, os.Getenv("SEMEL_KEY")))
	if err != nil {
		return nil, err
	}
	n, err := node.Start(ctx, node.Config{
		Settings: node.Settings{Lease: config.Lease, Workers: config.Workers},
		Pool:     config.Pool, NATS: config.NATS, Tools: source, Keys: keys, Replicas: config.StreamReplicas, Log: cmp.Or(config.Logger, slog.Default()),
		Relay: runs(Relay), Dispatcher: runs(Dispatcher), Reconciler: runs(Reconciler),
	})
	if err != nil {
		return nil, err
	}
	return &Node{Client: n.Outbox, node: n}, nil
}

// Stop takes no more work and waits for the calls under way. When ctx ends they are
// cut short and recorded as in doubt.
func (n *Node) Stop(ctx context.Context) { n.node.Stop(ctx) }
