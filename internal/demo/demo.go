// Package demo runs a whole Semel beside a provider that loses replies, and shows
// what the provider paid.
package demo

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
)

//go:embed semel.yaml
var toolsFile []byte

// Options are the settings of semel demo.
type Options struct {
	Stay   bool
	Listen string
	Out    io.Writer
	Log    *slog.Logger
}

// Run plays the demo in a temporary directory. It fails if the provider's count
// is not what the story says.
func Run(ctx context.Context, o Options) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s := &story{out: o.Out, provider: &provider{}, providerURL: "http://" + listener.Addr().String()}
	providerServer := &http.Server{Handler: s.provider.handler(), ReadHeaderTimeout: 10 * time.Second}
	defer providerServer.Close()
	go func() { _ = providerServer.Serve(listener) }()

	env := func(name string) (string, bool) { return s.providerURL, name == "PROVIDER" }
	file, err := config.Parse("semel.yaml", toolsFile, env)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "semel-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s.say("Starting Postgres, NATS, Semel, and a payments provider that loses its first reply for each invoice.")
	if s.semel, err = app.Start(ctx, app.Options{Config: file, Env: env, DataDir: dir, Listen: o.Listen, Roles: app.Roles, Log: o.Log}); err != nil {
		return err
	}
	defer s.semel.Stop(context.WithoutCancel(ctx))
	if err := s.tell(ctx); err != nil || !o.Stay {
		return err
	}

	fmt.Fprintf(o.Out, `
Still serving; Ctrl-C stops it and removes its data. The console is at %[1]s/console/
and its token is in %[2]s. Try:

  curl '%[1]s/v1/intents?wait=10s' -H "Authorization: Bearer $(cat %[2]s)" \
    -d '{"tool": "refund", "key": "refund-3003", "args": {"invoice": "3003", "amount": 25}}'
  curl %s/refunds   # what the provider paid
  psql "$(cat %s)" -c 'select key, state, attempts from semel.ledger'
`, s.semel.URL, s.semel.TokenFile, s.providerURL, filepath.Join(dir, "database-url"))
	<-ctx.Done()
	return nil
}
