package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/schemas"
)

// bulk is a command that takes ids, or else filters.
type bulk struct {
	order
	verb                    schemas.Verb
	client                  *client
	where                   *selection
	file, separator, result string
	dryRun                  bool
	expect                  int64
}

func bulkCommands() []*cobra.Command {
	probe, _ := newBulk(schemas.VerbProbe, "Probe unknown intents now", "semel probe --tool refund --all-tenants")

	resolve, b := newBulk(schemas.VerbResolve, "Settle unknown intents on your word", `semel resolve ID --outcome committed --reason "re_123 is in the dashboard"
  semel resolve --tool refund --since 2h --outcome failed --dry-run
  semel resolve --tool refund --since 2h --outcome failed --reason "none is in the provider's export" --expect 412
  semel resolve --file outcomes.csv --reason "the provider's export"`)
	flags := resolve.Flags()
	b.reasonFlag(resolve)
	b.revisionFlag(resolve)
	flags.StringVar((*string)(&b.Outcome), "outcome", "", "committed or failed; for an intent that you name, also retry")
	flags.StringVar(&b.result, "result", "", "with committed, the JSON that duplicates get")
	flags.StringVar(&b.file, "file", "", "a CSV file with the columns outcome, and id, provider_key or key; perhaps also revision, reason, result and tenant")
	flags.StringVar(&b.separator, "separator", ",", `between the file's columns: ",", ";" or tab`)
	resolve.MarkFlagsOneRequired("outcome", "file")
	resolve.MarkFlagsMutuallyExclusive("outcome", "file")
	_ = resolve.RegisterFlagCompletionFunc("outcome", cobra.FixedCompletions([]string{"committed", "failed", "retry"}, cobra.ShellCompDirectiveNoFileComp))

	retry, b := newBulk(schemas.VerbRetry, "Run failed intents again; with filters, only those that provably did nothing", "semel retry --tool refund --error expired --dry-run")
	b.reasonFlag(retry)
	b.argsFlag(retry)
	b.revisionFlag(retry)

	cancel, b := newBulk(schemas.VerbCancel, "Stop intents from being sent", "semel cancel --workflow run-17 --expect 40")
	b.reasonFlag(cancel)
	return []*cobra.Command{probe, resolve, retry, cancel}
}

func newBulk(verb schemas.Verb, short, example string) (*cobra.Command, *bulk) {
	b := &bulk{verb: verb}
	cmd := &cobra.Command{Use: string(verb) + " {ID|KEY... | FILTERS}", Short: short, Example: "  " + example, RunE: b.run, ValidArgsFunction: cobra.NoFileCompletions}
	b.client = newClient(cmd.Flags())
	b.where = newSelection(cmd, b.client)
	cmd.Flags().BoolVar(&b.dryRun, "dry-run", false, "say what would be done, and do nothing")
	cmd.Flags().Int64Var(&b.expect, "expect", 0, "do nothing unless exactly this many match; filters need it, but to probe")
	return cmd, b
}

func (b *bulk) run(cmd *cobra.Command, names []string) error {
	if err := cmp.Or(b.where.parse(), b.readArgs()); err != nil {
		return err
	}
	if b.result != "" {
		if b.Result = []byte(b.result); !jsontext.Value(b.Result).IsValid() {
			return usage("--result is not JSON; put quotes around text")
		}
	}
	counted := cmd.Flags().Changed("expect")
	switch filtered := (b.where.Selection != schemas.Selection{Tenant: b.where.Tenant}); {
	case len(names) > 0 && (filtered || b.file != "" || b.dryRun || counted):
		return usage("ids go with no filter, --file, --dry-run or --expect")
	case len(names) > 0:
		return b.each(cmd, names)
	case b.Result != nil || b.Args != nil || b.Revision != 0:
		return usage("--result, --revision and --args-file are for an intent that you name")
	case b.file == "" && !b.dryRun && !counted && b.verb != schemas.VerbProbe:
		return usage("name the intents; or pick them with filters, see them with --dry-run, and then give their number as --expect")
	}
	request := schemas.Bulk{Order: b.verb, Where: b.where.Selection, Outcome: b.Outcome, Reason: b.Reason, DryRun: b.dryRun}
	if counted {
		request.ExpectCount = &b.expect
	}
	var (
		file outcomes
		err  error
	)
	if b.file != "" {
		if file, err = readOutcomes(b.file, b.separator); err != nil {
			return err
		} else if request.Outcomes = file.settlements; file.blank > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "%d line(s) have no outcome, and are left alone.\n", file.blank)
		}
	}
	report, err := call[schemas.BulkReport](cmd.Context(), b.client, http.MethodPost, "/v1/intents/bulk", &request)
	if err != nil {
		return err
	}
	return b.print(cmd, &report, file.lines)
}

func (b *bulk) each(cmd *cobra.Command, names []string) (failure error) {
	for _, name := range names {
		path, err := b.client.pathOf(cmd.Context(), name, b.where.Tenant)
		if err == nil {
			err = b.give(cmd, b.client, path, string(b.verb))
		}
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("%s: %w", printable(name), err))
		}
	}
	return failure
}

// print takes the line in the file of each outcome, if there was a file.
func (b *bulk) print(cmd *cobra.Command, report *schemas.BulkReport, lines []int) (err error) {
	out := cmd.OutOrStdout()
	if b.client.json {
		err = printJSON(out, report)
	} else {
		if report.DryRun && report.Matched > 0 {
			t := newTable(out, "ID", "TOOL", "KEY")
			for _, item := range report.Sample {
				t.row(item.ID, item.Tool, item.Key)
			}
			err = t.Flush()
		}
		for _, item := range report.Refusals {
			place := item.ID
			if lines != nil {
				place = fmt.Sprintf("%s:%d", b.file, lines[item.N-1])
			}
			fmt.Fprintf(out, "%s: %s: %s\n", place, printable(item.Key), printable(item.Detail))
		}
		fmt.Fprintf(out, "%d matched: %d %s, %d already so, %d refused.\n", report.Matched, report.Done, words(" ", when(report.DryRun, "would be"), "done"), report.Unchanged, report.Refused)
		if report.DryRun && report.Done > 0 {
			fmt.Fprintf(out, "To go ahead, replace --dry-run with --expect %d.\n", report.Matched)
		}
	}
	if report.Refused > 0 && !report.DryRun {
		return fmt.Errorf("%d of %d were refused", report.Refused, report.Matched)
	}
	return err
}
