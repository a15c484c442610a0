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
}

func (c Cursor) String() string { return fmt.Sprintf("%s-%d-%d", c.log, c.position, c.skip) }

func (l *Log) at(position int64, skip int) Cursor { return Cursor{l.installation[:8], position, skip} }

// past is the cursor after event i of the n in an entry.
func (l *Log) past(position int64, i, n int) Cursor {
	if i+1 == n {
		return l.at(position+1, 0)
	}
	return l.at(position, i+1)
}

// bounds are the positions that the log holds: from First, up to but not including End.
type bounds struct{ First, End int64 }

const boundsSQL = `select coalesce(min(position), 1), coalesce(max(position), 0) + 1 from semel.result_log`

func (l *Log) bounds(ctx context.Context) (bounds, error) {
	kept, err := pg.Query(ctx, l.pool, pgx.RowToStructByPos[bounds], boundsSQL)
	if err != nil {
		return bounds{}, fmt.Errorf("read the results log: %w", err)
	}
	return kept[0], nil
}

// check refuses a cursor that could only go on with a gap.
func (b bounds) check(c Cursor) error {
	switch {
	case c.position < b.First:
		return schemas.Errorf(schemas.CodeInvalidRequest, "the results after this cursor are past the limit of 90 days; start again without it")
	case c.position > b.End || c.position == b.End && c.skip > 0:
		return schemas.Errorf(schemas.CodeInvalidRequest, "this cursor is ahead of the ledger, which may have been restored from a backup; start again with since")
	}
	return nil
}

// Resume reads a cursor that a reader saved.
func (l *Log) Resume(ctx context.Context, saved string) (Cursor, error) {
	c := l.at(0, 0)
	if _, err := fmt.Sscanf(saved, c.log+"-%d-%d", &c.position, &c.skip); err != nil || c.String() != saved || c.position < 1 || c.skip < 0 {
		return c, schemas.Errorf(schemas.CodeInvalidRequest, "%.60q is not a cursor of this Semel; send the value of the stream's last id: line", saved)
	}
	kept, err := l.bounds(ctx)
	if err != nil {
		return c, err
	}
	return c, kept.check(c)
}

// End is the cursor after all that has been published.
func (l *Log) End(ctx context.Context) (Cursor, error) {
	kept, err := l.bounds(ctx)
	return l.at(kept.End, 0), err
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
	return l.at(first[0], 0), nil
}
