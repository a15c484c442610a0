package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// printLines prints JSON Lines.
func printLines[T any](cmd *cobra.Command, values []T) (err error) {
	for _, value := range values {
		err = errors.Join(err, printJSON(cmd.OutOrStdout(), value))
	}
	return err
}

// words joins the parts that are not empty.
func words(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

func when(condition bool, format string, args ...any) string {
	if !condition {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

func oneLine(raw []byte) string {
	value := jsontext.Value(slices.Clone(raw))
	_ = value.Compact(payload.Lenient) // it came out of a JSON document
	return string(value)
}

func stateOf(in *schemas.Intent) string {
	return words(", ", string(in.State), when(in.Escalated, "escalated"), when(in.DoubleEffect, "DOUBLE EFFECT"),
		when(in.Duplicate, "a duplicate"), when(in.DryRun, "a dry run"))
}

func failureOf(in *schemas.Intent) string {
	if in.Error == nil {
		return ""
	}
	return fmt.Sprintf("%s: %s", in.Error.Code, in.Error.Message) + when(in.Error.Effect != "", " (effect: %s)", in.Error.Effect)
}

func printIntent(cmd *cobra.Command, c *client, in *schemas.Intent) error {
	if c.json {
		return printJSON(cmd.OutOrStdout(), in)
	}
	fields := [][2]string{
		{"state", stateOf(in)}, {"tool", in.Tool}, {"tenant", in.Tenant}, {"key", in.Key}, {"provider key", in.ProviderKey},
		{"revision", fmt.Sprint(in.Revision)}, {"attempts", fmt.Sprint(in.Attempts)}, {"submitted", words(" by ", stamp(in.CreatedAt), in.Subject)}, {"updated", stamp(in.UpdatedAt)},
		{"runs at", when(!in.RunAt.IsZero(), "%s", stamp(in.RunAt))}, {"workflow", words(" / ", in.Workflow, in.Step)}, {"lock", in.Lock}, {"undoes", in.UndoOf},
		{"args", oneLine(in.Args)}, {"result", oneLine(in.Result) + when(in.ResultExpired, "(no longer kept)")}, {"error", failureOf(in)},
	}
	if a := in.Approval; a != nil {
		var by []string
		for _, approver := range a.Approvers {
			by = append(by, approver.Subject)
		}
		fields = append(fields, [2]string{"approval", words("; ", fmt.Sprintf("%d of %d", len(by), a.Needed), words(", ", by...), a.Reason, countOf(a.Count))})
	}
	if in.Plan != nil {
		plan, _ := json.Marshal(in.Plan, payload.Lenient) // it was just decoded
		fields = append(fields, [2]string{"blocked", in.Plan.Blocked}, [2]string{"plan", string(plan)})
	}
	t := newTable(cmd.OutOrStdout(), "id", in.ID)
	for _, field := range fields {
		if field[1] != "" {
			t.row(field[0], field[1])
		}
	}
	return t.Flush()
}

func countOf(count *int64) string {
	if count == nil {
		return ""
	}
	return fmt.Sprintf("it would affect %d", *count)
}

func detailOf(e *schemas.Event) string {
	policy := ""
	if p := e.Policy; p != nil {
		policy = words(" ", "policy", string(p.Verdict), p.Rule, fmt.Sprintf("(version %d, tool version %d)", p.Version, p.ToolVersion))
	}
	return words("; ", when(e.Attempt > 0, "attempt %d", e.Attempt), when(e.Late, "late"), string(e.Verdict), string(e.Outcome),
		when(e.Subject != "", "by %s", e.Subject), when(e.Source != "", "from %s", e.Source), when(e.Key != "", "key %s", e.Key),
		when(e.Status != 0, "HTTP %d", e.Status), e.Message, e.Reason, when(e.Fields != nil, "differs in %s", strings.Join(e.Fields, ", ")),
		policy, countOf(e.Count), when(e.Intent != "", "intent %s", e.Intent))
}

// intentList prints intents as they come.
type intentList struct {
	add   func(*schemas.Intent) error
	flush func() error
}

func newIntentList(cmd *cobra.Command, asJSON, asCSV bool) intentList {
	out := cmd.OutOrStdout()
	switch {
	case asJSON:
		return intentList{func(in *schemas.Intent) error { return printJSON(out, in) }, func() error { return nil }}
	case asCSV:
		file := csv.NewWriter(out)
		_ = file.Write([]string{"id", "outcome", "reason", "provider_key", "revision", "tool", "tenant", "key", "submitted", "args"}) // Error reports it
		return intentList{func(in *schemas.Intent) error {
			return file.Write([]string{in.ID, "", "", in.ProviderKey, fmt.Sprint(in.Revision), cell(in.Tool), cell(in.Tenant), cell(in.Key), stamp(in.CreatedAt), cell(oneLine(in.Args))})
		}, func() error { file.Flush(); return file.Error() }}
	}
	t := newTable(out, "ID", "SUBMITTED", "TENANT", "TOOL", "KEY", "STATE", "ERROR")
	return intentList{func(in *schemas.Intent) error {
		t.row(in.ID, stamp(in.CreatedAt), in.Tenant, in.Tool, in.Key, stateOf(in), fmt.Sprintf("%.70s", failureOf(in)))
		return nil
	}, t.Flush}
}

var formula = regexp.MustCompile(`(^|;)(\s*[-=+@])`)

// cell keeps a spreadsheet from running an agent's text as a formula, even one that splits at semicolons.
func cell(text string) string { return formula.ReplaceAllString(printable(text), "$1'$2") }
