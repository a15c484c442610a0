package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

func tailCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "tail", Short: "Follow the results, until interrupted", Args: cobra.NoArgs, Example: "  semel tail --state escalated,awaiting_approval"}
	c, flags := newClient(cmd.Flags()), cmd.Flags()
	tenants, tools := flags.StringArray("tenant", nil, "only this tenant's; may be repeated"), flags.StringSlice("tool", nil, "only these tools'")
	wanted := flags.StringSlice("state", nil, "only these states; also escalated and double_effect")
	since := flags.String("since", "", "start from then, not from now: a duration such as 2h, or a date or time")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		query := url.Values{"tenant": *tenants, "tool": *tools, "state": *wanted, "since": {"now"}}
		if *since != "" {
			at, err := moment(*since, -1)
			if err != nil {
				return usage("--since %w", err)
			}
			query.Set("since", at.Format(time.RFC3339Nano))
		}
		// Once it has a cursor, it outlasts a restart of the server.
		for {
			err := follow(cmd, c, query)
			if cmd.Context().Err() != nil {
				return nil
			} else if _, away := errors.AsType[exit](err); err != nil && (!away || !query.Has("cursor")) {
				return err
			}
			loop.Sleep(cmd.Context(), loop.RetryInterval)
		}
	}
	return cmd
}

// follow prints events until the stream ends, and keeps its place in query.
func follow(cmd *cobra.Command, c *client, query url.Values) error {
	response, err := c.send(cmd.Context(), http.MethodGet, "/v1/results?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var cursor string
	for lines := bufio.NewReader(response.Body); ; {
		line, broken := lines.ReadBytes('\n')
		switch field, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(": ")); {
		case broken != nil || string(field) == "event": // the next request is told what the problem is
			return nil
		case string(field) == "id":
			cursor = string(value)
		case string(field) == "data":
			if err := printResult(cmd, c, value); err != nil {
				return err
			}
		case cursor != "":
			query.Set("cursor", cursor)
		}
	}
}

func printResult(cmd *cobra.Command, c *client, data []byte) (err error) {
	if c.json {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", data)
		return err
	}
	var event schemas.ResultEvent
	if err = json.Unmarshal(data, &event, payload.Lenient); err == nil {
		in := &event.Data
		_, err = fmt.Fprintln(cmd.OutOrStdout(), words("  ", stamp(event.Time), in.ID, printable(in.Tenant), in.Tool, printable(in.Key), stateOf(in), printable(failureOf(in))))
	}
	return err
}
