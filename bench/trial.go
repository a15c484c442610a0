package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/app"
)

// refund is about 200 bytes of arguments.
type refund struct {
	Key      string `json:"key" river:"unique"`
	Invoice  string `json:"invoice"`
	Amount   int    `json:"amount"`
	Currency string `json:"currency"`
	Note     string `json:"note"`

	lock string
}

type receipt struct {
	Refund string `json:"refund"`
	Amount int    `json:"amount"`
}

var note = strings.Repeat("customer reported damage ", 3)

// Keys are random, as real ones are: sequential keys would flatter every index.
func newRefund() refund {
	return refund{Key: uuid.NewString(), Invoice: "in_" + strconv.Itoa(rand.IntN(1e9)), Amount: rand.IntN(1e5), Currency: "usd", Note: note}
}

// peer is a system under test. start sets the trial's enqueue functions, and has
// the system call its tool and finished.
type peer struct {
	name  string
	start func(context.Context, *trial) error
}

var peers = []peer{{"Semel", startSemel}, {"River", startRiver}, {"DBOS", startDBOS}}

// alone is a way to run Semel that has no peer.
func alone(start func(context.Context, *trial) error) []peer { return []peer{{peers[0].name, start}} }

// trial is one run of a workload on a system.
type trial struct {
	pool *pgxpool.Pool
	size int
	// databaseURL is for a system that opens its own pool.
	databaseURL string
	natsURL     string
	// server is set if Semel runs as semel serve does.
	server *app.App

	enqueue func(context.Context, []refund) error
	// bypass makes the call that enqueue makes and waits for, without Semel.
	bypass    func(context.Context, refund) error
	enqueueTx func(context.Context, pgx.Tx, refund) error

	// during, if set, is the tool's work.
	during atomic.Pointer[func(refund)]

	closers        []func()
	calls, results atomic.Int64
	done           chan struct{}
	// steps, if set, gets the time of each tool start and each result.
	steps atomic.Pointer[chan time.Time]
}

func (t *trial) atEnd(closer func()) { t.closers = append(t.closers, closer) }

func (t *trial) end() {
	for _, closer := range slices.Backward(t.closers) {
		closer()
	}
}

func (t *trial) tool(args refund) receipt {
	t.calls.Add(1)
	t.step()
	if work := t.during.Load(); work != nil {
		(*work)(args)
	}
	return receipt{Refund: "re_" + args.Invoice, Amount: args.Amount}
}

func (t *trial) finished() {
	if t.step(); t.results.Add(1) == int64(t.size) {
		close(t.done)
	}
}

// wait returns when the last result has arrived.
func (t *trial) wait(ctx context.Context) error {
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// until polls for a condition in SQL.
func (t *trial) until(ctx context.Context, condition string) error {
	for {
		var holds bool
		if err := t.pool.QueryRow(ctx, "select "+condition).Scan(&holds); err != nil || holds {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (t *trial) step() {
	if steps := t.steps.Load(); steps != nil {
		*steps <- time.Now()
	}
}
