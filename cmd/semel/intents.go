package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

type intentPage struct {
	Intents []schemas.Intent `json:"intents"`
	Next    string           `json:"next"`
}

// pathOf finds an intent by its id, or else by its key.
func (c *client) pathOf(ctx context.Context, name, tenant string) (string, error) {
	if record.CheckID(name) == nil {
		// A key may look like an id too.
		if _, err := call[schemas.Intent](ctx, c, http.MethodGet, "/v1/intents/"+name, noBody); schemas.CodeOf(err) != schemas.CodeNotFound {
			return "/v1/intents/" + name, err
		}
	}
	if strings.TrimSpace(name) == "" {
		return "", usage("the id or key is empty")
	}
	page, err := call[intentPage](ctx, c, http.MethodGet, "/v1/intents?"+url.Values{"key": {name}, "tenant": {tenant}}.Encode(), noBody)
	if err != nil {
		return "", err
	} else if len(page.Intents) == 0 {
		return "", schemas.Errorf(schemas.CodeNotFound, "no intent has the id or key %q; a key of another tenant needs --tenant", name)
	}
	return "/v1/intents/" + page.Intents[0].ID, nil
}

// intentCommand is a command about one intent.
func intentCommand(name, short string, run func(cmd *cobra.Command, c *client, path string) error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " ID|KEY", Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions}
	c, tenant := newClient(cmd.Flags()), cmd.Flags().String("tenant", "", "whose key it is (by default your token's tenant)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := c.pathOf(cmd.Context(), args[0], *tenant)
		if err != nil {
			return err
		}
		return run(cmd, c, path)
	}
	return cmd
}

const waitUsage = "wait this long for a final state; the exit code is then 3 if it failed, and 4 if there is none"

func getCommand() *cobra.Command {
	var wait time.Duration
	cmd := intentCommand("get", "Show an intent", func(cmd *cobra.Command, c *client, path string) error {
		in, err := call[schemas.Intent](cmd.Context(), c, http.MethodGet, path+"?wait="+url.QueryEscape(wait.String()), noBody)
		if err != nil {
			return err
		}
		return cmp.Or(printIntent(cmd, c, &in), awaited(&in, wait))
	})
	cmd.Flags().DurationVar(&wait, "wait", 0, waitUsage)
	return cmd
}

func awaited(in *schemas.Intent, wait time.Duration) error {
	switch err := fmt.Errorf("the intent is %s", in.State); {
	case wait == 0 || in.DryRun || in.State == schemas.Committed:
		return nil
	case in.State.Final():
		return exit{err, exitUndone}
	default:
		return exit{err, exitUnsettled}
	}
}

// selection is the flags that pick intents.
type selection struct {
	schemas.Selection
	since, until string
}

var states = []string{"pending", "awaiting_approval", "running", "committed", "failed", "unknown", "canceled"}

func newSelection(cmd *cobra.Command, c *client) *selection {
	s, flags := &selection{}, cmd.Flags()
	flags.StringVar(&s.Tenant, "tenant", "", "only this tenant's (by default your token's tenant)")
	flags.BoolVar(&s.AllTenants, "all-tenants", false, "those of every tenant that your token has")
	flags.StringVar(&s.Tool, "tool", "", "only this tool's")
	flags.StringVar(&s.Workflow, "workflow", "", "only this workflow's")
	flags.StringVar((*string)(&s.State), "state", "", "only those in this state")
	flags.StringVar((*string)(&s.Error), "error", "", "only those whose error has this code, such as lease_lapsed")
	flags.StringVar(&s.since, "since", "", "only those submitted since: a duration such as 2h, or a date or time")
	flags.StringVar(&s.until, "until", "", "only those submitted before then")
	// These fail only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(states, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("tool", c.completeTools)
	return s
}

func (s *selection) parse() (err error) {
	for flag, bound := range map[string]struct {
		text string
		into *time.Time
	}{"since": {s.since, &s.Since}, "until": {s.until, &s.Until}} {
		if bound.text == "" {
			continue
		} else if *bound.into, err = moment(bound.text, -1); err != nil {
			return usage("--%s %w", flag, err)
		}
	}
	return nil
}

func (s *selection) query() url.Values {
	query := url.Values{
		"tenant": {s.Tenant}, "all_tenants": {strconv.FormatBool(s.AllTenants)}, "tool": {s.Tool}, "workflow": {s.Workflow},
		"state": {string(s.State)}, "error": {string(s.Error)},
	}
	for name, at := range map[string]time.Time{"since": s.Since, "until": s.Until} {
		if !at.IsZero() {
			query.Set(name, at.Format(time.RFC3339Nano))
		}
	}
	return query
}

func listCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List intents, newest first", Args: cobra.NoArgs, Example: "  semel list --state unknown --tool refund --all-tenants --limit 0 --csv"}
	c := newClient(cmd.Flags())
	where := newSelection(cmd, c)
	key, limit := cmd.Flags().String("key", "", "only the one with this key"), cmd.Flags().Uint("limit", 50, "the most to list; 0 is all")
	asCSV := cmd.Flags().Bool("csv", false, "print a file of outcomes to fill in, for resolve --file")
	cmd.MarkFlagsMutuallyExclusive("csv", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := where.parse(); err != nil {
			return err
		}
		query, out := where.query(), newIntentList(cmd, c.json, *asCSV)
		query.Set("key", *key)
		for left := cmp.Or(int(*limit), -1); ; {
			query.Set("limit", strconv.Itoa(int(min(uint(left), schemas.MaxBatch))))
			page, err := call[intentPage](cmd.Context(), c, http.MethodGet, "/v1/intents?"+query.Encode(), noBody)
			if err != nil {
				return err
			}
			for i := range page.Intents {
				err = errors.Join(err, out.add(&page.Intents[i]))
			}
			query.Set("cursor", page.Next)
			if left -= len(page.Intents); left == 0 && page.Next != "" {
				defer fmt.Fprintln(cmd.ErrOrStderr(), "There are more; --limit 0 lists them all.")
			}
			if err != nil || left == 0 || page.Next == "" {
				return errors.Join(err, out.flush())
			}
		}
	}
	return cmd
}

func timelineCommand() *cobra.Command {
	return intentCommand("timeline", "Show all that happened to an intent", func(cmd *cobra.Command, c *client, path string) error {
		timeline, err := call[struct {
			Events []schemas.Event `json:"events"`
		}](cmd.Context(), c, http.MethodGet, path+"/timeline", noBody)
		if err != nil {
			return err
		} else if c.json {
			return printLines(cmd, timeline.Events)
		}
		t := newTable(cmd.OutOrStdout(), "AT", "EVENT", "DETAIL")
		for _, e := range timeline.Events {
			t.row(e.At.Format("2006-01-02T15:04:05.000Z"), string(e.Type), detailOf(&e))
		}
		return t.Flush()
	})
}
