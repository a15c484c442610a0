package results

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/schemas"
)

// LogMaxAge is how far back a cursor or a replay reaches: as long as any payload is kept.
const LogMaxAge = 90 * 24 * time.Hour

const (
	// All readers in a process share one poll.
	pollInterval = 25 * time.Millisecond
	// A page looks at this many entries, and takes those that match until they weigh pageWeight.
	pageSpan, pageWeight = 1000, 1000
)

// Log reads semel.result_log for any number of readers.
type Log struct {
	pool         *pgxpool.Pool
	installation string
	// reading leaves most of the pool to the work, however many readers there are.
	reading *semaphore.Weighted

	mu     sync.Mutex
	end    int64
	polled time.Time
}

// Open returns the log of a migrated database.
func Open(ctx context.Context, pool *pgxpool.Pool) (*Log, error) {
	installation, err := Installation(ctx, pool)
	return &Log{pool: pool, installation: installation, reading: semaphore.NewWeighted(int64(max(1, pool.Config().MaxConns/4)))}, err
}

// Source is the CloudEvents source of the log's events.
func (l *Log) Source() string { return stream.Source(l.installation) }

// Item is an event, and the cursor just after it.
type Item struct {
	Event *schemas.ResultEvent
	After Cursor
}

const pageSQL = `
select position, at, intents, revisions, before + weight >= $6 from (
	select *, sum(weight) over (order by position) - weight as before from semel.result_log
	where position >= $1 and position < $2 and semel.selects($3, $4, $5, tenant, tool, state, alert)) running
where before < $6 order by position`

// Next returns the matching events after a cursor, and the cursor to go on from. If
// there is nothing new it waits a moment, and returns none.
func (l *Log) Next(ctx context.Context, from Cursor, filter schemas.ResultFilter) ([]Item, Cursor, error) {
	end, err := l.poll(ctx)
	if err != nil {
		return nil, from, err
	} else if from.position > end { // the poll is a moment old, or else the ledger has lost its tail
		if _, err := l.Resume(ctx, from.String()); err != nil {
			return nil, from, err
		}
	}
	if from.position >= end {
		loop.Sleep(ctx, pollInterval)
		return nil, from, ctx.Err()
	}
	if err := l.reading.Acquire(ctx, 1); err != nil {
		return nil, from, err
	}
	defer l.reading.Release(1)

	type entry struct {
		Position  int64
		At        time.Time
		Intents   []int64
		Revisions []int32
		Fills     bool
	}
	var (
		entries []entry
		all     entry
		kept    []bounds
		upTo    = min(end, from.position+pageSpan)
	)
	b := pg.Begin()
	pg.Collect(b, &entries, pgx.RowToStructByPos[entry], pageSQL, from.position, upTo, filter.Tenants, filter.Tools, pg.Texts(filter.States), pageWeight)
	pg.Collect(b, &kept, pgx.RowToStructByPos[bounds], boundsSQL, from.reached())
	pg.Collect(b, &kept, pgx.RowToStructByPos[bounds], boundsSQL, upTo-1)
	if err := pg.Commit(ctx, l.pool, b); err != nil {
		return nil, from, fmt.Errorf("read the results log: %w", err)
	} else if err := kept[0].check(from); err != nil {
		return nil, from, err
	}
	var after []Cursor
	next := l.at(upTo, 0, kept[1].Stamp)
	for _, e := range entries {
		for i := range e.Intents {
			if e.Position > from.position || i >= from.skip {
				all.Intents, all.Revisions = append(all.Intents, e.Intents[i]), append(all.Revisions, e.Revisions[i])
				after = append(after, l.past(e.Position, e.At, i, len(e.Intents)))
			}
		}
		if e.Fills {
			next = l.at(e.Position+1, 0, e.At)
		}
	}
	records, err := Read(ctx, l.pool, all.Intents, all.Revisions)
	if err != nil {
		return nil, from, fmt.Errorf("read results: %w", err)
	}
	items, source := make([]Item, 0, len(records)), l.Source()
	for i, rec := range records {
		if rec != nil {
			items = append(items, Item{Event(source, rec), after[i]})
		}
	}
	return items, next, nil
}

// poll returns the position of the next entry to be written, as of a moment ago.
func (l *Log) poll(ctx context.Context) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.polled) >= pollInterval {
		kept, err := l.bounds(ctx, 0)
		if err != nil {
			return 0, err
		}
		l.end, l.polled = kept.End, time.Now()
	}
	return l.end, nil
}
