package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/embedded"
)

const (
	adminToken = "the-chaos-run's-admin-token"

	lease       = 1500 * time.Millisecond
	callTimeout = 2 * time.Second
	// Freezes and the provider's delays stay within this, since the promises end beyond it.
	probeAfter = 4 * time.Second
)

var toolsFile = fmt.Sprintf(`
lease: %s
tools:
  read:
    effect: read
    timeout: &timeout %s
    retry: &retry {attempts: 20, backoff: 100ms}
    http: &call {url: "${PROVIDER}/calls"}
  idempotent:
    effect: idempotent
    timeout: *timeout
    retry: *retry
    http: *call
    probe: &probe {after: %s, http: {url: "${PROVIDER}/effects/{key}?of={provider_key}"}}
  keyed: {effect: keyed, timeout: *timeout, retry: *retry, http: *call}
  probed: {effect: unsafe, timeout: *timeout, retry: *retry, http: *call, probe: *probe}
  unsafe: {effect: unsafe, timeout: *timeout, retry: *retry, http: *call}
`, lease, callTimeout, probeAfter)

// cluster is the servers and Semel's processes. admin and js bypass the proxies.
type cluster struct {
	dir   string
	abort func(error)

	data     *embedded.Dir
	postgres *embedded.Postgres
	admin    *pgxpool.Pool
	brokers  []*broker
	js       jetstream.JetStream
	nodes    []*node
	// callers is the way to Postgres for those who enqueue in SQL.
	callers wire
	log     *slog.Logger
	logFile *os.File
}

// node is a Semel process in one role, with its own ways to the servers.
type node struct {
	*process
	role, url          string
	toPostgres, toNATS wire
}

func (c *cluster) process(name, health string, command ...string) *process {
	return &process{name: name, log: filepath.Join(c.dir, name+".log"), command: command, health: health, died: c.abort}
}

func (c *cluster) start(ctx context.Context, binary, providerURL string) (err error) {
	if c.logFile, err = os.Create(filepath.Join(c.dir, "chaos.log")); err != nil {
		return err
	}
	c.log = slog.New(slog.NewTextHandler(c.logFile, nil))
	if c.data, err = embedded.OpenDir(c.dir); err != nil {
		return err
	}
	// Frequent checkpoints keep crash recovery short. A black hole leaves its connections behind for a while.
	c.postgres, err = c.data.StartPostgres(ctx, embedded.DefaultBinaries(), c.log, "fsync=on", "checkpoint_timeout=30s", "max_connections=600")
	if err != nil {
		return err
	}
	if c.admin, err = pgxpool.New(ctx, c.postgres.URL); err != nil {
		return err
	}
	if err := c.startBrokers(ctx); err != nil {
		return err
	}
	config := filepath.Join(c.dir, "semel.yaml")
	if err := os.WriteFile(config, []byte(toolsFile), 0o600); err != nil {
		return err
	}
	for _, role := range []string{"api", "relay", "dispatcher", "reconciler"} {
		for i := range 2 {
			if err := c.startNode(ctx, role, fmt.Sprint(role, "-", i+1), binary, config, providerURL); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cluster) startNode(ctx context.Context, role, name, binary, config, providerURL string) error {
	address := freeAddress()
	n := &node{role: role, url: "http://" + address}
	n.process = c.process(name, n.url+"/readyz", binary, "serve", "--config", config, "--roles", role, "--listen", address,
		"--data-dir", filepath.Join(c.dir, name), "--stream-replicas", "3")
	c.nodes = append(c.nodes, n)
	databaseURL, err := c.databaseThrough(&n.toPostgres)
	if err != nil {
		return err
	}
	var brokers []string
	for _, b := range c.brokers {
		proxied, err := n.toNATS.lead(b.address)
		if err != nil {
			return err
		}
		brokers = append(brokers, "nats://"+proxied)
	}
	n.env = []string{
		"SEMEL_DATABASE_URL=" + databaseURL, "SEMEL_NATS_URL=" + strings.Join(brokers, ","), "PROVIDER=" + providerURL,
		"SEMEL_ADMIN_TOKEN=" + adminToken, "SEMEL_KEY=one key for every process of the chaos run",
	}
	return n.start(ctx)
}

func (c *cluster) databaseThrough(w *wire) (string, error) {
	u, err := url.Parse(c.postgres.URL)
	if err != nil {
		return "", err
	}
	u.Host, err = w.lead(u.Host)
	return u.String(), err
}

func (c *cluster) inRole(role string) (nodes []*node) {
	for _, n := range c.nodes {
		if n.role == role {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (c *cluster) stop() {
	for _, n := range c.nodes {
		n.kill()
		n.toPostgres.cut()
		n.toNATS.cut()
	}
	if c.callers.cut(); c.js != nil {
		c.js.Conn().Close()
	}
	for _, b := range c.brokers {
		b.kill()
	}
	if c.admin != nil {
		c.admin.Close()
	}
	if c.postgres != nil {
		c.postgres.Stop()
	}
	if c.data != nil {
		_ = c.data.Close()
	}
	_ = c.logFile.Close()
}
