package main

import (
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	"github.com/semel-dev/semel/internal/embedded"
)

func mcpCommand() *cobra.Command {
	var (
		stdio   app.Stdio
		options = app.Options{Env: os.LookupEnv, Stdio: &stdio, Roles: []string{"relay", "dispatcher", "reconciler"}}
		drain   time.Duration
		signals telemetry
	)
	cmd := &cobra.Command{
		Use:   "mcp [flags] [-- COMMAND...]",
		Short: "Be an MCP server on stdio, in front of another one or of a tools file",
		Long: `Be an MCP server on stdio, in front of the MCP server that COMMAND starts, or
of the tools in --config. Each call then takes effect once.

Any number may run at once. They share the data directory's Postgres and NATS,
which stop with the last of them, and a restart remembers every key.`,
		Example: "  semel mcp --trusted -- npx -y @modelcontextprotocol/server-filesystem ~/notes",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var flush func()
			if options.Log, flush, err = signals.start(cmd.Context(), cmd.ErrOrStderr()); err != nil {
				return err
			}
			defer flush()
			stdio.Command = args
			switch {
			case len(args) == 0 && stdio.ConfigPath == "":
				return errors.New("name a server to wrap, as in semel mcp -- COMMAND, or a tools file with --config")
			case len(args) == 0:
				if options.Config, err = config.Load(stdio.ConfigPath, options.Env); err != nil {
					return err
				}
			}
			server, err := app.Start(cmd.Context(), options)
			if err != nil {
				return err
			}
			defer stopWithin(cmd.Context(), server, drain)
			if err := server.ServeStdio(cmd.Context(), options); cmd.Context().Err() == nil {
				return err
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // whatever follows the command is its own
	flags.StringVar(&stdio.ConfigPath, "config", "", "a tools file to serve, if there is no command")
	flags.BoolVar(&stdio.Trusted, "trusted", false, "believe the server when it marks a tool read-only or idempotent")
	flags.DurationVar(&stdio.Timeout, "timeout", 10*time.Minute, "the limit of one call to the server")
	flags.StringVar(&stdio.Tenant, "tenant", "", "whose keys these are (by default, this command's in this directory)")
	signals.flags(flags)
	serverFlags(flags, &options, &drain)
	return cmd
}

func keeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    embedded.KeeperCommand + " DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			outliveReader()
			return embedded.Keep(cmd.Context(), args[0], slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
}
