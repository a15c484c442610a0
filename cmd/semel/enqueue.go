package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

func enqueueCommand() *cobra.Command {
	var (
		request     schemas.Request
		file, runAt string
		expect      int64
		wait        time.Duration
	)
	cmd := &cobra.Command{
		Use:   "enqueue {TOOL [ARGS] | --file FILE}",
		Short: "Submit one intent, or a file of them; either is safe to run again",
		Example: `  semel enqueue refund '{"invoice": "4471"}' --key refund-4471 --wait 10s
  semel enqueue --file refunds.jsonl`,
		Args: cobra.MaximumNArgs(2),
	}
	c, flags := newClient(cmd.Flags()), cmd.Flags()
	cmd.ValidArgsFunction = c.completeTools
	flags.StringVar(&request.Key, "key", "", "names the action; a retry sends the same one")
	flags.StringVar(&request.Workflow, "workflow", "", "the run that it belongs to")
	flags.StringVar(&request.Step, "step", "", "with --workflow, stands in for --key")
	flags.StringVar(&request.Tenant, "tenant", "", "its tenant (by default your token's)")
	flags.StringVar(&request.Lock, "lock", "", "replaces the tool's lock")
	flags.StringVar(&request.RepeatOf, "repeat-of", "", "the id or key of an action that this one repeats on purpose")
	flags.StringVar(&runAt, "run-at", "", "the earliest time to run: a duration such as 2h, or a date or time")
	flags.Int64Var(&expect, "expect-count", 0, "send it only if the tool's preview counts exactly this many")
	flags.BoolVar(&request.DryRun, "dry-run", false, "show what would happen, and store nothing")
	flags.DurationVar(&wait, "wait", 0, waitUsage)
	flags.StringVar(&file, "file", "", "JSON Lines, each a whole request as the HTTP API takes it; - is standard input")
	for _, name := range []string{"key", "workflow", "step", "tenant", "lock", "repeat-of", "run-at", "expect-count", "dry-run", "wait"} {
		cmd.MarkFlagsMutuallyExclusive("file", name)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if (file == "") == (len(args) == 0) {
			return usage("give either a tool and its arguments, or --file")
		} else if file != "" {
			return enqueueFile(cmd, c, file)
		}
		if request.Args, err = payload.Args([]byte(append(args, "")[1])); err != nil {
			return err
		}
		if request.Tool = args[0]; flags.Changed("expect-count") {
			request.ExpectCount = &expect
		}
		if runAt != "" {
			if request.RunAt, err = moment(runAt, 1); err != nil {
				return usage("--run-at %w", err)
			}
		}
		in, err := call[schemas.Intent](cmd.Context(), c, http.MethodPost, "/v1/intents?wait="+url.QueryEscape(wait.String()), &request)
		if err != nil {
			return err
		}
		return cmp.Or(printIntent(cmd, c, &in), awaited(&in, wait))
	}
	return cmd
}

// openText opens a file, or standard input, as UTF-8. Its progress shows on a terminal.
func openText(name string) (text io.Reader, done func(), err error) {
	file, size := os.Stdin, int64(-1)
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return nil, nil, err
		}
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	bar := progressbar.NewOptions64(size, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionShowBytes(true), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	return payload.Decoded(io.TeeReader(file, bar)), func() { _, _ = bar.Finish(), file.Close() }, nil
}

// upload is a file of requests on its way to the server, a batch at a time and so in order.
type upload struct {
	cmd    *cobra.Command
	client *client
	name   string

	requests []jsontext.Value
	lines    []int
	bytes    int

	accepted, duplicates, refused int
}

// lineOutcome is what became of one line.
type lineOutcome struct {
	Line      int           `json:"line"`
	ID        string        `json:"id,omitempty"`
	State     schemas.State `json:"state,omitempty"`
	Duplicate bool          `json:"duplicate,omitzero"`
	Code      schemas.Code  `json:"code,omitempty"`
	Detail    string        `json:"detail,omitempty"`
}

func enqueueFile(cmd *cobra.Command, c *client, name string) error {
	text, done, err := openText(name)
	if err != nil {
		return err
	}
	u := &upload{cmd: cmd, client: c, name: name}
	err = u.read(text)
	done()
	if fmt.Fprintf(cmd.ErrOrStderr(), "%d accepted, %d duplicate(s), %d refused\n", u.accepted, u.duplicates, u.refused); err == nil && u.refused > 0 {
		return errors.New("mend the refused lines, and run the same command again")
	}
	return err
}

func (u *upload) read(text io.Reader) error {
	lines, n := bufio.NewScanner(text), 0
	for lines.Buffer(nil, schemas.MaxBodyBytes); lines.Scan(); {
		n++
		// A byte-order mark is left in the middle where files were joined.
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		var err error
		if len(line) == 0 {
			continue
		} else if line[0] != '{' || !jsontext.Value(line).IsValid(payload.Lenient) {
			detail := "it is not one whole JSON object; write one request on each line, with no commas between them, and save the file as UTF-8"
			err = u.report(lineOutcome{Line: n, Code: schemas.CodeInvalidRequest, Detail: detail})
		} else if u.requests, u.lines, u.bytes = append(u.requests, slices.Clone(line)), append(u.lines, n), u.bytes+len(line); len(u.lines) == schemas.MaxBatch || u.bytes > 4<<20 {
			err = u.send()
		}
		if err != nil {
			return err
		}
	}
	if err := u.send(); err != nil || !errors.Is(lines.Err(), bufio.ErrTooLong) {
		return cmp.Or(err, lines.Err())
	}
	return fmt.Errorf("%s:%d: the line is longer than the limit of %s; it and those after it were not sent", u.name, n+1, payload.Size(schemas.MaxBodyBytes))
}

func (u *upload) send() error {
	if len(u.lines) == 0 {
		return nil
	}
	// The lines go as they are: encoding them would mend bytes that are not UTF-8, which the server should refuse.
	body := []byte(`{"intents":[`)
	for _, request := range u.requests {
		body = append(append(body, request...), ',')
	}
	answer, err := exchange[struct {
		Intents []lineOutcome `json:"intents"`
	}](u.cmd.Context(), u.client, http.MethodPost, "/v1/intents/batch", append(body[:len(body)-1], "]}"...))
	if err != nil {
		return fmt.Errorf("stopped at line %d, and safe to run again: %w", u.lines[0], err)
	}
	for i, outcome := range answer.Intents[:min(len(answer.Intents), len(u.lines))] {
		outcome.Line = u.lines[i]
		err = cmp.Or(err, u.report(outcome))
	}
	u.requests, u.lines, u.bytes = nil, nil, 0
	return err
}

func (u *upload) report(outcome lineOutcome) error {
	switch {
	case outcome.Code != "":
		u.refused++
		fmt.Fprintf(u.cmd.ErrOrStderr(), "%s:%d: %s: %s\n", u.name, outcome.Line, outcome.Code, printable(outcome.Detail))
	case outcome.Duplicate:
		u.duplicates++
	default:
		u.accepted++
	}
	if u.client.json {
		return printJSON(u.cmd.OutOrStdout(), outcome)
	}
	return nil
}
