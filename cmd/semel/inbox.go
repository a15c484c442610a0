package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/consumers"
	"github.com/semel-dev/semel/internal/pg"
)

func inboxCommand() *cobra.Command {
	var (
		databaseURL string
		asJSON      bool
	)
	cmd := &cobra.Command{Use: "inbox", Short: "Show and replay the events that a Go consumer has parked"}
	cmd.PersistentFlags().StringVar(&databaseURL, "database-url", "", "the consumer's Postgres, which holds its inbox")
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	withInbox := func(run func(cmd *cobra.Command, inbox *consumers.Inbox, ids []string) error) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, args []string) error {
			if databaseURL == "" {
				return errors.New("--database-url is missing; give that of the consumer's own database")
			}
			config, err := pgxpool.ParseConfig(databaseURL)
			if err != nil {
				return fmt.Errorf("--database-url: %w", err)
			}
			pg.FitPooler(cmd.Context(), config)
			pool, err := pgxpool.NewWithConfig(cmd.Context(), config)
			if err != nil {
				return err
			}
			defer pool.Close()
			// A wrong database or name must not pass for an inbox with nothing parked.
			var used bool
			if err := pool.QueryRow(cmd.Context(), `select exists (select from semel_inbox where consumer = $1)
				or exists (select from semel_inbox_failures where consumer = $1)`, args[0]).Scan(&used); err != nil {
				return fmt.Errorf("read the inbox: %w; check --database-url", err)
			} else if !used {
				return fmt.Errorf("no inbox named %q has had an event in this database", args[0])
			}
			inbox, err := consumers.NewInbox(cmd.Context(), pool, consumers.InboxConfig{Name: args[0]})
			if err != nil {
				return err
			}
			return run(cmd, inbox, args[1:])
		}
	}
	cmd.AddCommand(&cobra.Command{
		Use: "parked NAME", Short: "List an inbox's parked events", Args: cobra.ExactArgs(1),
		RunE: withInbox(func(cmd *cobra.Command, inbox *consumers.Inbox, _ []string) error {
			parked, err := inbox.Parked(cmd.Context())
			if err != nil {
				return err
			}
			return printParked(cmd, parked, asJSON)
		}),
	}, &cobra.Command{
		Use: "replay NAME [EVENT...]", Short: "Have the consumer handle parked events again; by default, all", Args: cobra.MinimumNArgs(1),
		RunE: withInbox(func(cmd *cobra.Command, inbox *consumers.Inbox, ids []string) error {
			found, err := inbox.Replay(cmd.Context(), ids...)
			if err != nil {
				return err
			}
			return queued{found}.print(cmd, asJSON)
		}),
	})
	return cmd
}

func printParked(cmd *cobra.Command, parked []consumers.ParkedEvent, asJSON bool) (err error) {
	if asJSON {
		for _, event := range parked {
			err = errors.Join(err, printJSON(cmd.OutOrStdout(), event))
		}
		return err
	}
	t := newTable(cmd.OutOrStdout(), "EVENT", "ATTEMPTS", "FAILED", "ERROR")
	for _, event := range parked {
		summary, _, _ := strings.Cut(event.Error, "\n")
		t.row(event.ID, fmt.Sprint(event.Attempts), stamp(event.FailedAt), summary)
	}
	return t.Flush()
}
