package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

// With this variable set to a configuration file, the program is a NATS server.
const brokerVariable = "SEMEL_CHAOS_BROKER"

func serveBroker(config string) error {
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		return err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return nil
}

type broker struct {
	*process
	address, store string
}

// Without no_advertise, clients would learn a way around their proxies.
const brokerConfig = `
server_name: %s
listen: %q
http: %q
jetstream: {store_dir: %q}
cluster: {name: chaos, listen: %q, routes: ["nats://%s"], no_advertise: true}
`

func (c *cluster) startBrokers(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var urls []string
	routes := []string{freeAddress(), freeAddress(), freeAddress()}
	for i, route := range routes {
		name, monitor := fmt.Sprint("nats-", i+1), freeAddress()
		b := &broker{c.process(name, "http://"+monitor+"/healthz?js-server-only=true", self), freeAddress(), filepath.Join(c.dir, name)}
		config := b.store + ".conf"
		text := fmt.Appendf(nil, brokerConfig, name, b.address, monitor, b.store, route, strings.Join(routes, `", "nats://`))
		if err := os.WriteFile(config, text, 0o600); err != nil {
			return err
		}
		b.env = []string{brokerVariable + "=" + config}
		c.brokers, urls = append(c.brokers, b), append(urls, "nats://"+b.address)
	}
	if err := c.reviveBrokers(ctx); err != nil {
		return err
	}
	conn, err := nats.Connect(strings.Join(urls, ","), nats.MaxReconnects(-1), nats.ReconnectWait(pause/10))
	if err != nil {
		return err
	}
	if c.js, err = jetstream.New(conn); err != nil {
		return err
	}
	return c.awaitLeaders(ctx)
}

func (c *cluster) reviveBrokers(ctx context.Context) error {
	var starts errgroup.Group
	for _, b := range c.brokers {
		starts.Go(func() error { return b.start(ctx) })
	}
	return starts.Wait()
}

// awaitLeaders waits out JetStream's elections, which no client can hasten.
func (c *cluster) awaitLeaders(ctx context.Context) error {
	return await(ctx, "JetStream's leaders", func(ctx context.Context) error {
		names := c.js.StreamNames(ctx) // the cluster's leader answers this
		var err error
		for name := range names.Name() {
			err = errors.Join(err, c.led(ctx, name))
		}
		return errors.Join(err, names.Err())
	})
}

func (c *cluster) led(ctx context.Context, name string) error {
	s, err := c.js.Stream(ctx, name)
	if err != nil {
		return err
	} else if s.CachedInfo().Cluster.Leader == "" {
		return fmt.Errorf("%s has no leader", name)
	}
	names := s.ConsumerNames(ctx)
	for name := range names.Name() {
		if consumer, failure := s.Consumer(ctx, name); failure != nil {
			err = failure
		} else if group := consumer.CachedInfo().Cluster; group == nil || group.Leader == "" {
			err = fmt.Errorf("%s has no leader", name)
		}
	}
	return errors.Join(err, names.Err())
}
