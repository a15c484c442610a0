package main

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	"github.com/semel-dev/semel/internal/embedded"
)

const (
	defaultConfig = "semel.yaml"
	defaultListen = "127.0.0.1:8470"
)

func serveCommand() *cobra.Command {
	var (
		options    = app.Options{Env: os.LookupEnv, AdminToken: os.Getenv("SEMEL_ADMIN_TOKEN")}
		configPath string
		drain      time.Duration
		signals    telemetry
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the API, relay, dispatcher and reconciler",
		Long: `Run the API, relay, dispatcher and reconciler.

Without --database-url or --nats-url, Semel runs its own Postgres or NATS under the
data directory. Each flag is also a variable: --data-dir is SEMEL_DATA_DIR.
SEMEL_ADMIN_TOKEN sets the admin token, and SEMEL_KEY the key that signs the audit
trail and encrypts tenants' credentials; otherwise each is generated and kept in the
data directory.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var flush func()
			if options.Log, flush, err = signals.start(cmd.Context(), cmd.ErrOrStderr()); err != nil {
				return err
			}
			defer flush()
			if _, missing := os.Stat(configPath); missing == nil || cmd.Flags().Changed("config") {
				if options.Config, err = config.Load(configPath, options.Env); err != nil {
					return err
				}
			} else {
				options.Log.Info("there is no " + defaultConfig + " here; using the tools already in the database")
			}
			for i, role := range options.Roles {
				options.Roles[i] = strings.TrimSpace(role)
			}
			return serve(cmd.Context(), options, drain)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&configPath, "config", defaultConfig, "the tools file")
	flags.StringVar(&options.Listen, "listen", defaultListen, "the address of the API, the gateways, /healthz, /readyz and /metrics")
	flags.StringSliceVar(&options.Roles, "roles", app.Roles, "the parts to run in this process")
	flags.StringVar(&options.TLSCert, "tls-cert", "", "a certificate chain, with which --listen speaks TLS")
	flags.StringVar(&options.TLSKey, "tls-key", "", "its private key")
	signals.flags(flags)
	serverFlags(flags, &options, &drain)
	return cmd
}

func databaseFlags(flags *pflag.FlagSet, options *app.Options) {
	options.Key = os.Getenv("SEMEL_KEY") // not a flag, which would show in the list of processes
	flags.StringVar(&options.DataDir, "data-dir", embedded.DefaultDir(), "where the embedded servers and their credentials are kept")
	flags.StringVar(&options.DatabaseURL, "database-url", "", "your Postgres, 15 or later")
}

func serverFlags(flags *pflag.FlagSet, options *app.Options, drain *time.Duration) {
	databaseFlags(flags, options)
	flags.StringVar(&options.NATSURL, "nats-url", "", "your NATS, with JetStream")
	flags.StringVar(&options.NATSCA, "nats-ca", "", "the authority that signed NATS's certificate")
	flags.StringVar(&options.NATSCert, "nats-cert", "", "a client certificate for NATS")
	flags.StringVar(&options.NATSKey, "nats-key", "", "its private key")
	flags.StringVar(&options.NATSCreds, "nats-creds", "", "a NATS credentials file")
	flags.IntVar(&options.StreamReplicas, "stream-replicas", 1, "the least replicas of each stream")
	flags.DurationVar(drain, "drain", 35*time.Second, "how long calls under way may take to finish at shutdown")
}

func serve(ctx context.Context, options app.Options, drain time.Duration) error {
	server, err := app.Start(ctx, options)
	if err != nil {
		return err
	}
	facts := []any{"url", server.URL, "roles", strings.Join(options.Roles, ",")}
	if server.TokenFile != "" {
		facts = append(facts, "admin_token_file", server.TokenFile)
	}
	options.Log.Info("serving", facts...)
	<-ctx.Done()
	options.Log.Info("draining; a second signal cuts the calls under way short")
	stopWithin(ctx, server, drain)
	options.Log.Info("stopped")
	return nil
}

// stopWithin drains until the time is up, or a second signal comes. The first ends
// signaled: an MCP host sends it only after it has closed the input.
func stopWithin(signaled context.Context, server *app.App, drain time.Duration) {
	draining, cancel := context.WithTimeout(context.Background(), drain)
	defer cancel()
	defer context.AfterFunc(signaled, func() {
		again, stop := interruptible(draining)
		defer stop()
		<-again.Done()
		cancel()
	})()
	server.Stop(draining)
}
