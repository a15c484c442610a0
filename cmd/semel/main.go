// Command semel makes AI agents' tool calls take effect once.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The exit codes.
const (
	exitFailure     = 1 // it was refused, in whole or in part
	exitUsage       = 2
	exitUndone      = 3 // the intent that was waited for failed, or was canceled
	exitUnsettled   = 4 // it is still unfinished, or unknown
	exitUnreachable = 5 // the server gave no answer
)

// exit is an error with its own exit code.
type exit struct {
	error
	code int
}

func (e exit) Unwrap() error { return e.error }

func usage(format string, args ...any) error { return exit{fmt.Errorf(format, args...), exitUsage} }

func main() { os.Exit(run()) }

func run() int {
	understood := false
	root := &cobra.Command{
		Use:           "semel",
		Short:         "Semel makes AI agents' tool calls take effect once",
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(flagsFromEnv(cmd), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			understood = err == nil
			return err
		},
	}
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{serving, []*cobra.Command{initCommand(), checkCommand(), serveCommand(), mcpCommand(), demoCommand(), migrateCommand()}},
		{"Intents:", []*cobra.Command{enqueueCommand(), getCommand(), listCommand(), timelineCommand(), tailCommand()}},
		{"Orders:", slices.Concat(bulkCommands(), orderCommands())},
		{"Operations:", slices.Concat([]*cobra.Command{statusCommand(), doctorCommand(), recoverCommand()}, pauseCommands(), []*cobra.Command{
			tokenCommand(), credentialCommand(), auditCommand(), resultsCommand(), webhooksCommand(), inboxCommand(),
		})},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			if cmd.GroupID = group.title; !cmd.Runnable() {
				cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() } // so that a misspelt subcommand fails
			}
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(versionCommand(), keeperCommand())
	ctx, stop := interruptible(context.Background())
	defer stop()
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "semel:", err)
	if coded, ok := errors.AsType[exit](err); ok {
		return coded.code
	} else if !understood {
		return exitUsage
	}
	return exitFailure
}

const serving = "Running Semel:"

func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}

// flagsFromEnv gives each flag that was not passed the value of its SEMEL_* variable. Of a client's
// flags only those that find the server are read so: SEMEL_KEY must never become an intent's --key.
func flagsFromEnv(cmd *cobra.Command) (err error) {
	flags := cmd.Flags()
	flags.VisitAll(func(flag *pflag.Flag) {
		if cmd.GroupID != serving && !slices.Contains([]string{"url", "token", "data-dir", "database-url"}, flag.Name) {
			return
		}
		name := "SEMEL_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed && err == nil {
			if err = flags.Set(flag.Name, value); err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
		}
	})
	return err
}
