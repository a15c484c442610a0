package main

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/demo"
)

func demoCommand() *cobra.Command {
	var options demo.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Refund through a provider that loses replies, with and without Semel",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			outliveReader()
			options.Out = cmd.OutOrStdout()
			options.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelInfo}))
			if !options.Stay && !cmd.Flags().Changed("listen") {
				options.Listen = "127.0.0.1:0"
			}
			return demo.Run(cmd.Context(), options)
		},
	}
	cmd.Flags().BoolVar(&options.Stay, "stay", false, "keep serving afterwards, until interrupted")
	cmd.Flags().StringVar(&options.Listen, "listen", defaultListen, "the address of the API, with --stay")
	return cmd
}
