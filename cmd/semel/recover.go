package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/schemas"
)

func describeRewind(r *schemas.Rewind) string {
	return fmt.Sprintf("The database has lost commits that were made after %s.", stamp(r.WholeUntil))
}

func recoverCommand() *cobra.Command {
	var (
		order  schemas.Recovery
		backup string
	)
	cmd := &cobra.Command{Use: "recover", Short: "After a restore, put in doubt what may have run, and resume dispatch", Args: cobra.NoArgs}
	c := newClient(cmd.Flags())
	cmd.Flags().BoolVar(&order.DryRun, "dry-run", false, "only count")
	cmd.Flags().StringVar(&order.Reason, "reason", "", "why, for the audit trail")
	cmd.Flags().StringVar(&backup, "backup-time", "", "when the backup was begun (RFC 3339), if the restore went unnoticed")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if backup != "" {
			if order.BackupTime, err = time.Parse(time.RFC3339, backup); err != nil {
				return usage("write --backup-time as 2027-01-31T02:00:00Z")
			}
		}
		report, err := call[schemas.RecoveryReport](cmd.Context(), c, http.MethodPost, "/v1/recover", &order)
		if err != nil {
			return err
		} else if c.json {
			return printJSON(cmd.OutOrStdout(), report)
		}
		fmt.Fprintln(cmd.OutOrStdout(), describeRewind(&report.Rewind))
		t := newTable(cmd.OutOrStdout(), "TOOL", "UNKNOWN", "CONTINUING")
		for _, tool := range report.Tools {
			t.row(tool.Tool, fmt.Sprint(tool.Unknown), fmt.Sprint(tool.Continuing))
		}
		if err := t.Flush(); err != nil {
			return err
		}
		if report.DryRun {
			fmt.Fprintln(cmd.OutOrStdout(), "This was a dry run: nothing has changed.")
		} else {
			fmt.Fprintln(cmd.OutOrStdout(), "Dispatch has resumed. What no probe settles is in: semel list --state unknown --all-tenants")
		}
		return nil
	}
	return cmd
}
