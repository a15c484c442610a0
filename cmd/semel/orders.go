package main

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// order is the body of any order for one intent.
type order struct {
	Reason      string             `json:"reason,omitempty"`
	Revision    int32              `json:"revision,omitzero"`
	Outcome     schemas.Resolution `json:"outcome,omitempty"`
	Result      json.RawMessage    `json:"result,omitzero"`
	Args        json.RawMessage    `json:"args,omitzero"`
	ExpectCount *int64             `json:"expect_count,omitzero"`

	argsFile string
}

func (o *order) reasonFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.Reason, "reason", "", "why, for the timeline")
}

func (o *order) revisionFlag(cmd *cobra.Command) {
	cmd.Flags().Int32Var(&o.Revision, "revision", 0, "the revision that you looked at, which makes the command safe to run again")
}

// argsFlag takes a file, which keeps sensitive values out of the shell's history.
func (o *order) argsFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.argsFile, "args-file", "", "the intent's own arguments, once sensitive ones have been erased; - is standard input")
}

func (o *order) readArgs() error {
	if o.argsFile == "" {
		return nil
	}
	text, err := readText(o.argsFile, schemas.MaxArgsBytes)
	if err == nil {
		o.Args, err = payload.Args(text)
	}
	return err
}

// readText reads up to a byte past limit, which is for the caller or the server to refuse.
func readText(name string, limit int64) ([]byte, error) {
	text, done, err := openText(name)
	if err != nil {
		return nil, err
	}
	defer done()
	return io.ReadAll(io.LimitReader(text, limit+1))
}

func (o *order) give(cmd *cobra.Command, c *client, path, verb string) error {
	in, err := call[schemas.Intent](cmd.Context(), c, http.MethodPost, path+"/"+verb, o)
	if err != nil {
		return err
	}
	return printIntent(cmd, c, &in)
}

func orderCommands() (commands []*cobra.Command) {
	for _, verb := range [][2]string{
		{"approve", "Approve an intent that awaits it"}, {"reject", "Fail an intent that awaits approval"}, {"undo", "Submit a committed intent's compensation, once"},
	} {
		var (
			o      order
			expect int64
		)
		cmd := intentCommand(verb[0], verb[1], func(cmd *cobra.Command, c *client, path string) error {
			if cmd.Flags().Changed("expect-count") {
				o.ExpectCount = &expect
			}
			if err := o.readArgs(); err != nil {
				return err
			}
			return o.give(cmd, c, path, verb[0])
		})
		if o.reasonFlag(cmd); verb[0] == "undo" {
			o.argsFlag(cmd)
			cmd.Flags().Int64Var(&expect, "expect-count", 0, "for the compensating tool's preview")
		}
		commands = append(commands, cmd)
	}
	return commands
}
