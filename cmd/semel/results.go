package main

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/schemas"
)

func resultsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "results", Short: "Publish results again"}
	var (
		c      = newClient(cmd.PersistentFlags())
		replay results.Replay
		since  string
		states []string
	)
	again := &cobra.Command{
		Use: "replay", Short: "Send results again from the ledger, under the same event ids", Args: cobra.NoArgs,
		Example: "  semel results replay --since 2h\n  semel results replay --since 2027-03-01 --webhook billing",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if replay.Since, err = moment(since, -1); err != nil {
				return fmt.Errorf("--since %w", err)
			}
			for _, state := range states {
				replay.States = append(replay.States, schemas.State(state))
			}
			return queue(cmd, c, "/v1/results/replay", &replay)
		},
	}
	flags := again.Flags()
	flags.StringVar(&since, "since", "", "how far back, up to 90 days: a duration such as 2h, or a date or time")
	flags.StringArrayVar(&replay.Tenants, "tenant", nil, "only this tenant's; may be repeated")
	flags.StringSliceVar(&replay.Tools, "tool", nil, "only these tools'")
	flags.StringSliceVar(&states, "state", nil, "only those in these states")
	flags.StringVar(&replay.Webhook, "webhook", "", "send them to this webhook, instead of the stream")
	cmd.AddCommand(again)
	return cmd
}

// queue posts a request to send events again, and prints how many that is.
func queue[In any](cmd *cobra.Command, c *client, path string, body *In) error {
	answer, err := call[queued](cmd.Context(), c, http.MethodPost, path, body)
	if err != nil {
		return err
	}
	return answer.print(cmd, c.json)
}

type queued struct {
	Queued int `json:"queued"`
}

func (q queued) print(cmd *cobra.Command, asJSON bool) error {
	if asJSON {
		return printJSON(cmd.OutOrStdout(), q)
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "Queued %d event(s).\n", q.Queued)
	return err
}

func webhooksCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "webhooks", Short: "Show and retry what webhooks have yet to accept"}
	c := newClient(cmd.PersistentFlags())
	cmd.AddCommand(&cobra.Command{
		Use: "list", Short: "List the webhooks and their queues", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := call[struct {
				Webhooks []schemas.WebhookStatus `json:"webhooks"`
			}](cmd.Context(), c, http.MethodGet, "/v1/webhooks", noBody)
			if err != nil {
				return err
			}
			return printWebhooks(cmd, c, list.Webhooks)
		},
	}, &cobra.Command{
		Use: "retry NAME", Short: "Enable a webhook, and send its failed deliveries now", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return queue(cmd, c, "/v1/webhooks/"+url.PathEscape(args[0])+"/retry", noBody)
		},
	})
	return cmd
}

func printWebhooks(cmd *cobra.Command, c *client, webhooks []schemas.WebhookStatus) error {
	if c.json {
		return printLines(cmd, webhooks)
	}
	t := newTable(cmd.OutOrStdout(), "WEBHOOK", "DISABLED", "PENDING", "PARKED", "A FAILURE")
	for _, w := range webhooks {
		failure := ""
		if len(w.Failures) > 0 {
			failure = w.Failures[0].Error
		}
		t.row(w.Name, strconv.FormatBool(w.Disabled), fmt.Sprint(w.Pending), fmt.Sprint(w.Parked), failure)
	}
	return t.Flush()
}
