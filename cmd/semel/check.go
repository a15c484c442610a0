package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/config"
	"github.com/semel-dev/semel/schemas"
)

func checkCommand() *cobra.Command {
	var (
		configPath string
		asJSON     bool
	)
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the tools file, as serve would, and list its tools",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := config.Load(configPath, os.LookupEnv)
			if err != nil {
				return err
			}
			source, err := file.Open(cmd.Context(), os.LookupEnv)
			if source.Close(); err != nil {
				return err
			}
			var tools []schemas.ToolInfo
			table := newTable(cmd.OutOrStdout(), "TOOL", "EFFECT", "RISK", "TIMEOUT", "ATTEMPTS", "PROBE", "APPROVALS", "LOCK", "PROTOCOL")
			for _, definition := range source.Definitions {
				t := definition.Spec.WithDefaults()
				tools = append(tools, catalog.Info(definition.Name, &t))
				table.row(definition.Name, string(t.Effect), string(t.Risk), t.Timeout.String(), fmt.Sprint(t.Retry.Attempts),
					fmt.Sprint(t.Probe != nil || t.A2A != nil), fmt.Sprint(t.Approvals), t.Lock, string(t.Protocol()))
			}
			if asJSON {
				return printLines(cmd, tools)
			}
			return table.Flush()
		},
	}
	cmd.Flags().StringVar(&configPath, "config", defaultConfig, "the tools file")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
