package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"

	"github.com/semel-dev/semel/internal/embedded"
	"github.com/semel-dev/semel/internal/pg"
)

// One host makes few calls, and a laptop may run many of them.
const serverConnections, stdioConnections = 16, 4

// connect reaches the servers that o names, and starts those that it does not.
func (a *App) connect(ctx context.Context, o *Options) (err error) {
	needsNATS := o.runs("relay") || o.runs("dispatcher")
	if o.DatabaseURL == "" || needsNATS && o.NATSURL == "" {
		if err := a.embed(ctx, o, needsNATS); err != nil {
			return err
		}
	}
	if a.pool, err = openPool(ctx, o); err != nil {
		return err
	}
	a.closers = append(a.closers, a.pool.Close)
	if !needsNATS {
		return nil
	}
	a.nats, err = nats.Connect(o.NATSURL, append(o.natsOptions(), nats.Name("semel"), nats.MaxReconnects(-1), nats.ReconnectWait(250*time.Millisecond),
		nats.IgnoreAuthErrorAbort(), nats.PingInterval(time.Second), nats.FlusherTimeout(5*time.Second),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			o.Log.Warn("NATS reported an error", "error", err)
		}))...)
	if _, malformed := errors.AsType[*url.Error](err); malformed { // its text would show the password
		return errors.New("--nats-url is not a URL; write it as nats://user:password@host:4222")
	} else if err != nil {
		return fmt.Errorf("reach NATS: %w; check --nats-url", err)
	}
	a.closers = append(a.closers, a.nats.Close)
	return nil
}

func (a *App) embed(ctx context.Context, o *Options, needsNATS bool) error {
	if o.Stdio != nil || embedded.Kept(o.DataDir) {
		shared, err := embedded.Join(ctx, o.DataDir, o.Log)
		if err != nil {
			return err
		}
		o.DatabaseURL, o.NATSURL = cmp.Or(o.DatabaseURL, shared.DatabaseURL), cmp.Or(o.NATSURL, shared.NATSURL)
		a.closers = append(a.closers, shared.Leave)
		return nil
	}
	dir, err := embedded.OpenDir(o.DataDir)
	if err != nil {
		return err
	}
	a.closers = append(a.closers, func() { _ = dir.Close() })
	if o.DatabaseURL == "" {
		postgres, err := dir.StartPostgres(ctx, embedded.DefaultBinaries(), o.Log)
		if err != nil {
			return err
		}
		o.DatabaseURL, a.closers = postgres.URL, append(a.closers, postgres.Stop)
	}
	if needsNATS && o.NATSURL == "" {
		broker, err := dir.StartNATS(o.Log)
		if err != nil {
			return err
		}
		o.NATSURL, a.closers = broker.URL, append(a.closers, broker.Stop)
		if o.runs("relay") != o.runs("dispatcher") {
			o.Log.Warn("this process has a NATS of its own; work flows only if the other of relay and dispatcher joins it, with the URL in its nats-url file")
		}
	}
	return nil
}

func openPool(ctx context.Context, o *Options) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(o.DatabaseURL)
	if err != nil {
		return nil, fmt.Errorf("--database-url: %w", err)
	}
	if !strings.Contains(o.DatabaseURL, "pool_max_conns") {
		if config.MaxConns = serverConnections; o.Stdio != nil {
			config.MaxConns = stdioConnections
		}
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 5 * time.Second
	}
	if config.ConnConfig.RuntimeParams["application_name"] == "" {
		config.ConnConfig.RuntimeParams["application_name"] = pg.Application
	}
	pg.FitPooler(ctx, config)
	return pg.NewPool(ctx, config, cmp.Or(o.Log, slog.Default()))
}
