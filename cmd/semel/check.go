package main

import (
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/config"
)

func checkCommand() *cobra.Command {
	var configPath string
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
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "TOOL\tEFFECT\tRISK\tTIMEOUT\tATTEMPTS\tPROBE\tAPPROVALS\tLOCK\tPROTOCOL")
			for _, definition := range source.Definitions {
				t := definition.Spec.WithDefaults()
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%t\t%d\t%s\t%s\n",
					definition.Name, t.Effect, t.Risk, t.Timeout, t.Retry.Attempts, t.Probe != nil || t.A2A != nil, t.Approvals, t.Lock, t.Protocol())
			}
			return table.Flush()
		},
	}
	cmd.Flags().StringVar(&configPath, "config", defaultConfig, "the tools file")
	return cmd
}
