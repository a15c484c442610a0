package transition

import (
	"errors"
	"reflect"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// columns holds changes as the arrays that the statements take.
type columns struct {
	seqs, finished, moved                []int64
	revisions, attempts                  []int32
	states, causes, results, encodings   []string
	errors, details, memories, witnesses []string
	truncated, publish                   []bool
	due, started                         pgtype.FlatArray[pgtype.Timestamptz]
	weight                               int

	// Of the intents that leave a lock's queue.
	locks, holders []int64
	landsBy        pgtype.FlatArray[pgtype.Timestamptz]
}

func newColumns(n int) *columns {
	cols := &columns{
		seqs: make([]int64, 0, n), revisions: make([]int32, 0, n), attempts: make([]int32, 0, n),
		due: make([]pgtype.Timestamptz, 0, n), started: make([]pgtype.Timestamptz, 0, n),
	}
	for _, column := range []*[]string{&cols.states, &cols.causes, &cols.results} {
		*column = make([]string, 0, n)
	}
	return cols
}

// rare adds the latest row's value to a column that stays NULL while no row has one.
func (cols *columns) rare(column *[]string, value string) {
	if value != "" {
		*column = append(append(*column, make([]string, len(cols.seqs)-1-len(*column))...), value)
	}
}

func (cols *columns) add(c *change) error {
	seq, t := c.before.Seq, &c.next
	cols.seqs, cols.weight = append(cols.seqs, seq), cols.weight+c.weight()
	if t.State.Final() {
		cols.finished = append(cols.finished, seq)
	} else {
		cols.moved = append(cols.moved, seq)
	}
	if c.before.LockID != nil && (t.State.Final() || t.State == schemas.AwaitingApproval) {
		cols.locks, cols.holders = append(cols.locks, *c.before.LockID), append(cols.holders, seq)
		cols.landsBy = append(cols.landsBy, nullable(t.Memory.LandsBy))
	}
	cols.revisions, cols.attempts = append(cols.revisions, t.Revision), append(cols.attempts, t.Attempts)
	cols.states, cols.causes = append(cols.states, string(t.State)), append(cols.causes, string(t.Cause))
	cols.due, cols.started = append(cols.due, nullable(t.Due)), append(cols.started, nullable(t.Ended))
	cols.results = append(cols.results, string(t.Result.Value))
	cols.rare(&cols.encodings, string(t.Result.Encoding))
	cols.truncated, cols.publish = append(cols.truncated, t.Result.Truncated), append(cols.publish, t.Publish)
	if t.Witness != nil {
		cols.rare(&cols.witnesses, Witness(c.before.Request.Tool, *t.Witness))
	}
	return errors.Join(rareJSON(cols, &cols.errors, t.Error), rareJSON(cols, &cols.details, &t.Detail), rareJSON(cols, &cols.memories, &t.Memory))
}

// Witness labels the committed intents of a tool that were sent to one target.
func Witness(tool string, target int32) string { return tool + " " + strconv.Itoa(int(target)) }

func nullable(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()} }

// rareJSON leaves out a value with nothing in it.
func rareJSON[T any](cols *columns, column *[]string, value *T) error {
	if value == nil || reflect.ValueOf(value).Elem().IsZero() {
		return nil
	}
	encoded, err := json.Marshal(value, payload.Lenient)
	cols.rare(column, string(encoded))
	return err
}
