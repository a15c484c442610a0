// Package app is a whole Semel server, as serve, demo and the tests run it.
package app

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"

	"github.com/semel-dev/semel/internal/a2adoor"
	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/config"
	"github.com/semel-dev/semel/internal/console"
	"github.com/semel-dev/semel/internal/doctor"
	"github.com/semel-dev/semel/internal/embedded"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/internal/httpapi"
	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/internal/mcpdoor"
	"github.com/semel-dev/semel/internal/metrics"
	"github.com/semel-dev/semel/internal/node"
	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/internal/triage"
)

// Roles are the parts that a server can run.
var Roles = []string{"api", "relay", "dispatcher", "reconciler"}

// Options are the settings of semel serve and semel mcp.
type Options struct {
	// Config is the tools file; without one, the tools already in the database are used.
	Config               *config.File
	Env                  expr.Env
	DataDir, Listen      string
	DatabaseURL, NATSURL string
	Roles                []string
	AdminToken           string
	// Key is SEMEL_KEY. Without it, the data directory keeps one.
	Key string
	Security
	StreamReplicas int
	Log            *slog.Logger
	// ClientTimeout is how long a request may take to arrive, and an answer may lie unread; 30 s by default.
	ClientTimeout time.Duration
	// Stdio, if set, takes the place of Listen.
	Stdio *Stdio
}

func (o *Options) clientTimeout() time.Duration { return cmp.Or(o.ClientTimeout, 30*time.Second) }

func (o *Options) runs(role string) bool { return slices.Contains(o.Roles, role) }

// App is a running server.
type App struct {
	URL string
	// AdminToken is empty without the api role. TokenFile is where it is kept, if it was generated.
	AdminToken, TokenFile string

	pool     *pgxpool.Pool
	nats     *nats.Conn
	node     *node.Node
	server   *http.Server
	stopping context.Context
	stop     context.CancelFunc
	closers  []func()
}

// Start brings the server up. ctx bounds only that.
func Start(ctx context.Context, o Options) (*App, error) {
	for _, role := range o.Roles {
		if !slices.Contains(Roles, role) {
			return nil, fmt.Errorf("%q is not a role; use any of %s", role, strings.Join(Roles, ","))
		}
	}
	if len(o.Roles) == 0 {
		return nil, fmt.Errorf("no role is given; use any of %s", strings.Join(Roles, ","))
	}
	if o.StreamReplicas < 0 || o.StreamReplicas > 5 {
		return nil, errors.New("--stream-replicas must be from 1 to 5")
	}
	a := &App{}
	a.stopping, a.stop = context.WithCancel(context.Background())
	if err := a.start(ctx, &o); err != nil {
		a.Stop(ctx)
		return nil, err
	}
	return a, nil
}

func (a *App) start(ctx context.Context, o *Options) (err error) {
	var listener net.Listener
	if o.Stdio == nil {
		// First, so that a busy port is reported before anything is created.
		if listener, err = net.Listen("tcp", o.Listen); err != nil {
			return fmt.Errorf("%w; choose another address with --listen", err)
		}
		a.URL, a.closers = "http://"+listener.Addr().String(), append(a.closers, func() { _ = listener.Close() })
		if secure, err := o.serverTLS(); err != nil {
			return err
		} else if secure != nil {
			a.URL, listener = "https://"+listener.Addr().String(), tls.NewListener(listener, secure)
		}
	}
	c := node.Config{Log: o.Log, Replicas: o.StreamReplicas, Relay: o.runs("relay"), Dispatcher: o.runs("dispatcher"), Reconciler: o.runs("reconciler")}
	if o.Config != nil {
		c.Settings = o.Config.Settings
	}
	if o.Stdio != nil {
		c.Vacant = func(route string) func() { return embedded.VacantSlot(o.DataDir, route) }
	}
	if c.Tools, err = a.tools(ctx, o); err != nil {
		return err
	}
	if c.Keys, c.Checkpoints, err = o.keys(); err != nil {
		return err
	}
	if err := a.connect(ctx, o); err != nil {
		return err
	}
	c.Pool, c.NATS = a.pool, a.nats
	if a.node, err = node.Start(ctx, c); err != nil || listener == nil {
		return err
	}
	if err := a.startWebhooks(ctx, o); err != nil {
		return err
	}
	return a.serve(ctx, o, listener, c.Keys)
}

func (a *App) tools(ctx context.Context, o *Options) (catalog.Source, error) {
	switch {
	case o.Stdio != nil:
		return o.Stdio.tools(ctx, a, o)
	case o.Config == nil:
		return catalog.Source{Host: catalog.Host{Env: o.Env}, RunsFileTools: true}, nil
	}
	source, err := o.Config.Open(ctx, o.Env)
	a.closers = append(a.closers, source.Close)
	return source, err
}

func (a *App) serve(ctx context.Context, o *Options, listener net.Listener, keys keyring.Ring) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := a.ready(r.Context(), o); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	mux.Handle("GET /metrics", metrics.Handler(a.node.Meter, a.node.Tools, o.Roles))
	if o.runs("api") {
		tokens := auth.New(a.pool)
		if err := a.bootstrap(ctx, o, tokens); err != nil {
			return err
		}
		a.announce(o)
		examiner := &doctor.Doctor{Pool: a.pool, Keys: keys, Listen: listener.Addr().(*net.TCPAddr), TLS: o.TLSCert != ""}
		if o.NATSURL != "" {
			examiner.Dial = func() (*nats.Conn, error) { return nats.Connect(o.NATSURL, o.natsOptions()...) }
		}
		operations := &service.Service{
			Node: a.node, Tokens: tokens, Credentials: auth.Credentials{Pool: a.pool, Keys: keys}, Doctor: examiner, Stopping: a.stopping,
		}
		guard := httpapi.Mount(mux, operations, o.Log)
		mux.Handle("/mcp", guard(mcpdoor.Handler(o.Log)))
		a2adoor.Mount(mux, guard, o.Log)
		console.Mount(mux, operations, o.Log)
		var sampling sync.WaitGroup
		sampling.Go(func() { triage.Record(a.stopping, a.pool, o.Log) })
		a.closers = append(a.closers, sampling.Wait)
	}
	a.server = &http.Server{
		Handler: dropNonReaders(mux, o.clientTimeout()), IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		// net/http lifts ReadTimeout once the body is in, so it does not cut a wait short.
		ReadHeaderTimeout: o.clientTimeout() / 3, ReadTimeout: o.clientTimeout(), HTTP2: &http.HTTP2Config{WriteByteTimeout: o.clientTimeout()},
		ErrorLog: slog.NewLogLogger(o.Log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := a.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			o.Log.Error("the HTTP server stopped", "error", err)
		}
	}()
	return nil
}

func (a *App) bootstrap(ctx context.Context, o *Options, tokens *auth.Tokens) (err error) {
	a.AdminToken = strings.TrimSpace(o.AdminToken)
	given := a.AdminToken != ""
	if !given {
		a.TokenFile = filepath.Join(o.DataDir, "admin-token")
		if a.AdminToken, err = embedded.Secret(a.TokenFile, auth.NewSecret()); err != nil {
			return fmt.Errorf("keep a generated admin token: %w; or set SEMEL_ADMIN_TOKEN", err)
		}
	}
	return tokens.Bootstrap(ctx, a.AdminToken, given)
}

// announce leaves the API's address where the command line looks for it. Without the file, that needs --url.
func (a *App) announce(o *Options) {
	path := filepath.Join(o.DataDir, "api-url")
	_ = os.WriteFile(path, []byte(a.URL+"\n"), 0o644)
	a.closers = append(a.closers, func() {
		if stored, _ := os.ReadFile(path); strings.TrimSpace(string(stored)) == a.URL {
			_ = os.Remove(path)
		}
	})
}

// ready ignores NATS where the API runs: intents are accepted, and kept, without it.
func (a *App) ready(ctx context.Context, o *Options) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	switch {
	case a.pool.Ping(ctx) != nil:
		return errors.New("no connection to Postgres")
	case a.nats != nil && !o.runs("api") && !a.nats.IsConnected():
		return errors.New("no connection to NATS")
	}
	return nil
}

// Stop drains: calls under way finish, and whoever waits for them gets the answer.
// When ctx ends, the rest are cut short and recorded as in doubt.
func (a *App) Stop(ctx context.Context) {
	closed := make(chan struct{})
	answering, stopAnswering := context.WithCancel(context.WithoutCancel(ctx))
	defer stopAnswering()
	go func() {
		defer close(closed)
		if a.server != nil && a.server.Shutdown(answering) != nil {
			_ = a.server.Close()
		}
	}()
	if a.node != nil {
		a.node.Stop(ctx)
	}
	a.stop()
	defer time.AfterFunc(3*time.Second, stopAnswering).Stop()
	<-closed
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
	a.closers = nil
}
