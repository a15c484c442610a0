package results

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

// Cursor is a place in one installation's log: in the entry at position, after skip events.
type Cursor struct {
	log      string
	position int64
	skip     int
	// stamp is the time of the last entry that the cursor has reached, in microseconds. A
	// ledger that was restored gives that position to another entry.
	stamp int64
}

func (c Cursor) String() string {
	return fmt.Sprintf("%s-%d-%d-%x", c.log, c.position, c.skip, c.stamp)
}

// reached is the position of the entry that stamp is from.
func (c Cursor) reached() int64 {
	if c.skip > 0 {
		return c.position
	}
	return c.position - 1
}

func (l *Log) at(position int64, skip int, stamp time.Time) Cursor {
	return Cursor{l.installation[:8], position, skip, stamp.UnixMicro()}
}

// past is the cursor after event i of the n in an entry.
func (l *Log) past(position int64, stamp time.Time, i, n int) Cursor {
	if i+1 == n {
		return l.at(position+1, 0, stamp)
	}
	return l.at(position, i+1, stamp)
}

// bounds are the positions that the log holds: from First, up to but not including End.
// Stamp is the time of one entry that was asked for.
type bounds struct {
	First, End int64
	Stamp      time.Time
}

const boundsSQL = `
select coalesce(min(position), 1), coalesce(max(position), 0) + 1, coalesce((select at from semel.result_log where position = $1), 'epoch')
from semel.result_log`

func (l *Log) bounds(ctx context.Context, stampOf int64) (bounds, error) {
	kept, err := pg.Query(ctx, l.pool, pgx.RowToStructByPos[bounds], boundsSQL, stampOf)
	if err != nil {
		return bounds{}, fmt.Errorf("read the results log: %w", err)
	}
	return kept[0], nil
}

// check refuses a cursor that could only go on with a gap. Stamp is of the entry that it has reached.
func (b bounds) check(c Cursor) error {
	switch {
	case c.position < b.First:
		return schemas.Errorf(schemas.CodeInvalidRequest, "the results after this cursor are past the limit of 90 days; start again without it")
	case c.reached() >= b.End || c.reached() >= b.First && c.stamp != b.Stamp.UnixMicro():
		return schemas.Errorf(schemas.CodeInvalidRequest, "this cursor is past results that the ledger does not have, as after a restore from a backup; start again with since")
	}
	return nil
}

// Resume reads a cursor that a reader saved.
func (l *Log) Resume(ctx context.Context, saved string) (Cursor, error) {
	c := l.at(0, 0, time.Time{})
	if _, err := fmt.Sscanf(saved, c.log+"-%d-%d-%x", &c.position, &c.skip, &c.stamp); err != nil || c.String() != saved || c.position < 1 || c.skip < 0 {
		return c, schemas.Errorf(schemas.CodeInvalidRequest, "%.60q is not a cursor of this Semel; send the value of the stream's last id: line", saved)
	}
	kept, err := l.bounds(ctx, c.reached())
	if err != nil {
		return c, err
	}
	return c, kept.check(c)
}

// End is the cursor after all that has been published.
func (l *Log) End(ctx context.Context) (Cursor, error) {
	kept, err := l.bounds(ctx, 0)
	if err != nil {
		return Cursor{}, err
	}
	return l.before(ctx, kept.End)
}

// before is the cursor before the entry at a position.
func (l *Log) before(ctx context.Context, position int64) (Cursor, error) {
	kept, err := l.bounds(ctx, position-1)
	return l.at(position, 0, kept.Stamp), err
}

const sinceSQL = `
select coalesce((select position from semel.result_log where at >= $1 order by at, position limit 1), max(position) + 1, 1)
from semel.result_log`

// Since is the cursor before the first result that was published at or after a time.
func (l *Log) Since(ctx context.Context, since time.Time) (Cursor, error) {
	first, err := pg.Query(ctx, l.pool, pgx.RowTo[int64], sinceSQL, since)
	if err != nil {
		return Cursor{}, fmt.Errorf("read the results log: %w", err)
	}
	return l.before(ctx, first[0])
}
