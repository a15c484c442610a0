package main

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/loop"
)

const (
	submitters = 6
	// With more unfinished than this, callers wait: a backlog would pass for slow recovery.
	maxOpen = 4000
	// Once the intents are all in, this many a second are enough for the remaining faults.
	tailRate = 250
)

// caller is the agents: it submits through both APIs and in SQL.
type caller struct {
	book *book
	apis []*node
	pool *pgxpool.Pool
}

func newCaller(ctx context.Context, c *cluster, b *book) (*caller, error) {
	if _, err := c.admin.Exec(ctx, `create table orders (n int primary key)`); err != nil {
		return nil, err
	}
	databaseURL, err := c.databaseThrough(&c.callers)
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	return &caller{book: b, apis: c.inRole("api"), pool: pool}, err
}

// load submits until there are enough intents and the faults are over.
func (c *caller) load(ctx context.Context, s scenario, faultsOver func() bool) error {
	var drawn atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for i := range submitters {
		dice := rand.New(rand.NewPCG(s.seed, uint64(2+i)))
		group.Go(func() (err error) {
			var earlier []*story
			rate, since, before := s.rate, time.Now(), int64(0)
			for moved := time.Now(); err == nil && ctx.Err() == nil; {
				accepted, open := c.book.progress()
				if accepted >= s.intents && rate > tailRate {
					rate, since, before = tailRate, time.Now(), drawn.Load()
				}
				if stuck := open > maxOpen && time.Since(moved) > s.patience; faultsOver() && (accepted >= s.intents || stuck) {
					return nil
				} else if open > maxOpen || float64(drawn.Load()-before) > time.Since(since).Seconds()*float64(rate) {
					loop.Sleep(ctx, 20*time.Millisecond)
					continue
				}
				size, door := 1+dice.IntN(1+rate/10), dice.IntN(10)
				if door == 0 {
					size = 1
				}
				stories := c.book.draw(size)
				if moved = time.Now(); door >= 8 {
					c.enqueue(ctx, stories, dice.IntN(4) > 0)
				} else {
					err = c.submit(ctx, dice.IntN(2), append(firsts(stories), again(dice, earlier)...))
					// Some are asked for again at once, and some long after they have settled.
					if earlier = append(earlier, stories[0]); len(earlier) > 200 {
						earlier = earlier[100:]
					}
				}
				drawn.Add(int64(size))
			}
			return cmp.Or(err, ctx.Err())
		})
	}
	return group.Wait()
}

func again(dice *rand.Rand, earlier []*story) (requests []submission) {
	for range min(len(earlier), dice.IntN(4)) {
		requests = append(requests, submission{earlier[dice.IntN(len(earlier))], []purpose{repeat, repeat, conflict}[dice.IntN(3)]})
	}
	return requests
}

func (s *story) lockName() string {
	if s.lock == 0 {
		return ""
	}
	return strconv.Itoa(s.lock)
}

// enqueue writes orders and their intents in one transaction, and never tries again: if the
// commit goes unconfirmed, the orders say whether the intents must exist.
func (c *caller) enqueue(ctx context.Context, stories []*story, commit bool) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var (
		numbers      []int
		tools, locks []string
		ids          []string
		known        = rolledBack
	)
	for _, s := range stories {
		numbers, tools, locks = append(numbers, s.n), append(tools, s.tool.String()), append(locks, s.lockName())
	}
	err := pgx.BeginFunc(ctx, c.pool, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, `with ordered as (insert into orders select unnest($1::int[]))
			select array_agg(e.id::text order by n) from unnest($1::int[], $2::text[], $3::text[]) r (n, tool, lock),
				semel.enqueue(tool => r.tool, key => n::text, args => jsonb_build_object('n', n), lock => nullif(r.lock, '')) e`,
			numbers, tools, locks).Scan(&ids)
		if err == nil && !commit {
			return errors.New("the caller changed its mind")
		} else if err == nil {
			known = unconfirmed
		}
		return err
	})
	if err == nil {
		known = accepted
	} else if commit {
		defer loop.Sleep(ctx, 100*time.Millisecond) // Postgres may be away
	}
	c.book.Lock()
	defer c.book.Unlock()
	for i, s := range stories {
		if c.book.change(s, func() { s.inSQL, s.fate = true, known }); known == accepted {
			s.confirmed = c.book.now()
			c.book.identify(s, ids[i])
		}
	}
}
