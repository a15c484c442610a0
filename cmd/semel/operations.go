package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/schemas"
)

type toolList struct {
	Tools []schemas.ToolInfo `json:"tools"`
}

func (c *client) completeTools(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	_ = flagsFromEnv(cmd) // completion runs no hook, and has nobody to tell of an error
	list, _ := call[toolList](cmd.Context(), c, http.MethodGet, "/v1/tools", noBody)
	for _, tool := range list.Tools {
		if len(args) == 0 {
			names = append(names, tool.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show where work waits, and which tools are held", Args: cobra.NoArgs}
	c := newClient(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := call[schemas.Status](cmd.Context(), c, http.MethodGet, "/v1/status", noBody)
		if err != nil {
			return err
		}
		list, err := call[toolList](cmd.Context(), c, http.MethodGet, "/v1/tools", noBody)
		if err != nil {
			return err
		}
		holds := map[string][]schemas.Hold{}
		for _, tool := range list.Tools {
			if tool.Holds != nil {
				holds[tool.Name] = tool.Holds
			}
		}
		if c.json {
			return printJSON(cmd.OutOrStdout(), struct {
				schemas.Status
				Holds map[string][]schemas.Hold `json:"holds"`
			}{status, holds})
		}
		t := newTable(cmd.OutOrStdout(), "STAGE", "DEPTH", "OLDEST")
		for _, s := range status.Stages {
			t.row(s.Name, fmt.Sprint(s.Depth), when(s.OldestSeconds > 0, "%s", time.Duration(s.OldestSeconds)*time.Second))
		}
		if err := t.Flush(); err != nil {
			return err
		}
		if n := status.Totals; n != nil {
			fmt.Fprintf(cmd.OutOrStdout(), "\nSo far: %d accepted, %d committed, %d failed, %d canceled; %d duplicate(s) absorbed.\n",
				n["accepted"], n["committed"], n["failed"], n["canceled"], n["duplicates"])
		}
		for _, tool := range list.Tools {
			printHolds(cmd, &tool)
		}
		if status.Rewind != nil {
			fmt.Fprintln(cmd.OutOrStdout(), describeRewind(status.Rewind), "All dispatch is held; see semel recover --dry-run.")
		}
		return nil
	}
	return cmd
}

func printHolds(cmd *cobra.Command, tool *schemas.ToolInfo) {
	for _, h := range tool.Holds {
		fmt.Fprintln(cmd.OutOrStdout(), printable(words(" ", tool.Name+":", string(h.Cause), when(h.Tenant != "", "for the tenant %s", h.Tenant),
			"since", stamp(h.Since), when(h.Subject != "", "by %s", h.Subject), when(h.Reason != "", "(%s)", h.Reason))))
	}
}

func pauseCommands() (commands []*cobra.Command) {
	for _, verb := range [][2]string{{"pause", "Keep a tool's intents waiting"}, {"resume", "End a pause, or try a failing provider now"}} {
		var body struct {
			Tenant string `json:"tenant,omitempty"`
			Reason string `json:"reason,omitempty"`
		}
		cmd := &cobra.Command{Use: verb[0] + " TOOL", Short: verb[1], Args: cobra.ExactArgs(1)}
		c := newClient(cmd.Flags())
		cmd.Flags().StringVar(&body.Tenant, "tenant", "", "only for this tenant")
		cmd.Flags().StringVar(&body.Reason, "reason", "", "why, for the audit trail")
		cmd.ValidArgsFunction, cmd.RunE = c.completeTools, func(cmd *cobra.Command, args []string) error {
			tool, err := call[schemas.ToolInfo](cmd.Context(), c, http.MethodPost, "/v1/tools/"+url.PathEscape(args[0])+"/"+verb[0], &body)
			if err != nil {
				return err
			} else if c.json {
				return printJSON(cmd.OutOrStdout(), tool)
			}
			if printHolds(cmd, &tool); tool.Holds == nil {
				fmt.Fprintln(cmd.OutOrStdout(), tool.Name+": running")
			}
			return nil
		}
		commands = append(commands, cmd)
	}
	return commands
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "doctor", Short: "Name the settings that weaken the promises, and their fixes", Args: cobra.NoArgs}
	c := newClient(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, err := call[struct {
			Findings []schemas.Finding `json:"findings"`
		}](cmd.Context(), c, http.MethodGet, "/v1/doctor", noBody)
		if err != nil {
			return err
		}
		var verdict error
		if slices.ContainsFunc(list.Findings, func(f schemas.Finding) bool { return f.Level == schemas.LevelDanger }) {
			verdict = errors.New("a promise is at risk")
		}
		if c.json {
			return cmp.Or(printLines(cmd, list.Findings), verdict)
		}
		t := newTable(cmd.OutOrStdout(), "LEVEL", "CHECK", "FINDING")
		for _, f := range list.Findings {
			if t.row(string(f.Level), f.Check, f.Message); f.Fix != "" {
				t.row("", "", "Fix: "+f.Fix)
			}
		}
		return cmp.Or(t.Flush(), verdict)
	}
	return cmd
}
