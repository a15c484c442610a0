package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// Outcome is what became of one request in a batch: an intent, or a refusal.
type Outcome struct {
	Intent schemas.Intent
	Err    error
}

// Enqueue stores a request and returns its intent. If the key is known it returns
// that intent, flagged Duplicate, or refuses with schemas.CodeKeyConflict.
// Concurrent calls share one commit.
//
// An error that is not a refusal leaves it open whether the request was stored.
// Send it again, with the same key.
func (c *Client) Enqueue(ctx context.Context, request schemas.Request) (schemas.Intent, error) {
	if request.DryRun {
		return c.rehearse(ctx, request)
	}
	return only(c.EnqueueBatch(ctx, []schemas.Request{request}))
}

// rehearse submits in a transaction that it rolls back, so the answer is the real one.
func (c *Client) rehearse(ctx context.Context, request schemas.Request) (schemas.Intent, error) {
	tx, err := c.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: "begin isolation level read committed; set local lock_timeout = '1s'"})
	if err != nil {
		return schemas.Intent{}, fmt.Errorf("dry run: %w", err)
	}
	in, err := only(c.enqueueIn(ctx, []schemas.Request{request}, rehearsal, pgxQuery(ctx, tx)))
	_ = tx.Rollback(ctx) // if this fails, the connection is dropped
	if in.DryRun = err == nil; err != nil || c.link.Gate == nil {
		return in, err
	}
	args, _ := payload.Args(request.Args) // they have just passed
	if err := c.link.Gate.Plan(ctx, &request, args, &in); err != nil {
		return schemas.Intent{}, fmt.Errorf("dry run: %w", err)
	}
	return in, nil
}

// EnqueueBatch stores requests in one transaction, and returns an outcome for
// each, in order. One that is refused does not stop the others.
func (c *Client) EnqueueBatch(ctx context.Context, requests []schemas.Request) ([]Outcome, error) {
	s, err := c.prepare(ctx, requests, shared)
	if err != nil || len(s.rows) == 0 {
		return s.outcomes, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err = c.shared.Do(ctx, s, s.weight); pg.Contended(err) || pg.BadData(err) {
		err = c.commitAlone(ctx, s)
	}
	if err != nil {
		return nil, fmt.Errorf("enqueue: %w", err)
	}
	var asked []handoff.Asked
	for _, r := range s.rows {
		if r.extras.Hold && r.receipt.outcome == created {
			asked = append(asked, handoff.Asked{Intent: &r.outcome.Intent, Role: r.role})
		}
	}
	if asked != nil {
		c.link.Gate.Ask(ctx, asked)
	}
	return s.outcomes, nil
}

// commitAlone waits out a transaction that holds one of the keys, mostly without a connection.
func (c *Client) commitAlone(ctx context.Context, s *submission) error {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		select {
		case c.alone <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		err := c.commit([]*submission{s}, false)
		<-c.alone
		if !pg.Contended(err) {
			return err
		}
		if !loop.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// The timeout keeps a key in someone's open transaction from stalling the whole
// batch, or deadlocking that caller. Postgres restores the setting at commit.
const impatient = `set local lock_timeout = '50ms'`

// commit stores submissions in a transaction of Semel's own.
func (c *Client) commit(submissions []*submission, hasty bool) error {
	var rows []*row
	for _, s := range submissions {
		rows = append(rows, s.rows...)
	}
	ctx, direct := context.Background(), c.link.Direct()
	err := c.submit(rows, manner{direct, hasty}, func(statement string, args []any, read func(cursor) error) error {
		b := pg.Begin()
		b.Queue(impatient)
		b.Queue(statement, args...).Query(func(receipts pgx.Rows) error { return read(receipts) })
		if !direct {
			b.Queue(handoff.Notify)
		}
		return pg.Commit(ctx, c.pool, b)
	})
	if direct {
		c.link.Relay.SendWork(workOf(rows))
	}
	if err != nil {
		return err
	}
	return finish(rows, func(seqs []int64) ([]*record.Record, error) {
		return pg.Query(ctx, c.pool, record.Row, firstsSQL, seqs)
	})
}

// EnqueueTx stores a request in the caller's transaction: the intent exists if and
// only if tx commits. A refusal leaves tx usable.
func (c *Client) EnqueueTx(ctx context.Context, tx pgx.Tx, request schemas.Request) (schemas.Intent, error) {
	return only(c.EnqueueBatchTx(ctx, tx, []schemas.Request{request}))
}

// EnqueueBatchTx is EnqueueBatch in the caller's transaction.
func (c *Client) EnqueueBatchTx(ctx context.Context, tx pgx.Tx, requests []schemas.Request) ([]Outcome, error) {
	return c.enqueueIn(ctx, requests, callers, pgxQuery(ctx, tx))
}

// EnqueueSQLTx is EnqueueTx for database/sql, with any Postgres driver.
func (c *Client) EnqueueSQLTx(ctx context.Context, tx *sql.Tx, request schemas.Request) (schemas.Intent, error) {
	return only(c.enqueueIn(ctx, []schemas.Request{request}, callers, sqlQuery(ctx, tx)))
}

func (c *Client) enqueueIn(ctx context.Context, requests []schemas.Request, m mode, query queryFunc) ([]Outcome, error) {
	s, err := c.prepare(ctx, requests, m)
	if err != nil || len(s.rows) == 0 {
		return s.outcomes, err
	}
	if err = c.submit(s.rows, manner{}, query); err == nil {
		err = finish(s.rows, func(seqs []int64) (firsts []*record.Record, err error) {
			err = query(firstsSQL, []any{seqs}, func(rows cursor) error {
				for rows.Next() {
					first, err := record.Scan(rows)
					if err != nil {
						return err
					}
					firsts = append(firsts, first)
				}
				return rows.Err()
			})
			return firsts, err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("enqueue: %w", err)
	}
	if c.link.Relay != nil {
		c.link.Relay.Expect()
	}
	return s.outcomes, nil
}

func only(outcomes []Outcome, err error) (schemas.Intent, error) {
	if err != nil {
		return schemas.Intent{}, err
	}
	return outcomes[0].Intent, outcomes[0].Err
}
