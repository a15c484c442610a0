// Package rewind notices a database that has lost commits, holds dispatch, and recovers.
//
// Dispatchers keep marks in JetStream: the latest attempts that Postgres confirmed. A claim
// names the site (semel.site) at which its process has found every mark in the ledger, and
// takes nothing at any other. So marks are checked once after each restart, failover or
// restore, before any call, and cost no statement in between.
package rewind

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/stream"
)

const (
	// A busy process publishes its marks this often.
	markInterval = 50 * time.Millisecond
	// Several, since tools' claims are not confirmed in the order of their commits.
	ownMarks      = 8
	brokerTimeout = 2 * time.Second
)

// Mark is an attempt whose claim Postgres confirmed.
type Mark struct {
	Intent  int64     `json:"intent"`
	Started time.Time `json:"started"`
	// Until is when retention may first remove the intent.
	Until time.Time `json:"until"`
}

// Watch is one process's part.
type Watch struct {
	pool    *pgxpool.Pool
	broker  *stream.Broker
	tools   *catalog.Catalog
	log     *slog.Logger
	process string

	checking sync.Mutex
	marked   loop.Signal

	mu    sync.Mutex
	marks []Mark
	// noted counts the marks, and checked is the site at which all of them were looked for.
	noted   uint64
	checked string

	// Only Run uses these.
	published, reconnects uint64
	ensured               bool
}

// NewWatch sends nothing.
func NewWatch(pool *pgxpool.Pool, broker *stream.Broker, tools *catalog.Catalog, log *slog.Logger) *Watch {
	return &Watch{pool: pool, broker: broker, tools: tools, log: log, process: rand.Text(), marked: loop.NewSignal()}
}

// Note takes the mark of a claim that was made at a site.
func (w *Watch) Note(site string, mark Mark) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.marks) == ownMarks {
		w.marks = slices.Delete(w.marks, 0, 1)
	}
	if w.marks, w.noted = append(w.marks, mark), w.noted+1; site != w.checked {
		w.checked = "" // the confirmation outlasted its server
	}
	w.marked.Raise()
}

// Clear returns controls under which claims may be made. It waits while dispatch is held.
func (w *Watch) Clear(ctx context.Context) (*catalog.Controls, error) {
	for {
		if controls, err := w.check(ctx); err != nil || controls.Rewind() == nil {
			return controls, err
		} else if !loop.Sleep(ctx, markInterval) {
			return nil, ctx.Err()
		}
	}
}

// check returns controls that were read at a site whose marks have been looked for.
func (w *Watch) check(ctx context.Context) (*catalog.Controls, error) {
	if controls := w.current(); controls != nil {
		return controls, nil
	}
	w.checking.Lock()
	defer w.checking.Unlock()
	for {
		if controls := w.current(); controls != nil {
			return controls, nil
		} else if err := w.compare(ctx, w.tools.Controls()); err != nil {
			return nil, fmt.Errorf("check that the database has lost nothing: %w", err)
		}
	}
}

func (w *Watch) current() *catalog.Controls {
	w.mu.Lock()
	defer w.mu.Unlock()
	if controls := w.tools.Controls(); controls.Site == w.checked {
		return controls
	}
	return nil
}

// An attempt's start stays in the ledger until retention takes the intent's payloads, and no
// later write can forge it. A standby may only be behind, so it is not judged.
const compareSQL = `
with lost as (
	select max(m.started) as at from json_to_recordset($1::text::json) m (intent bigint, started timestamptz, until timestamptz)
	where m.until > clock_timestamp() and (m.started <= (select greatest(lost_at, recovered_at) from semel.installation)) is not true
		and (select true from semel.outbox o where o.seq = m.intent and o.started_at = m.started) is null
		and (select true from semel.transitions t where t.intent = m.intent and t.started_at = m.started limit 1) is null
		and (select true from semel.intents i where i.seq = m.intent and i.args is null and i.created_at <= m.started) is null
)
select pg_is_in_recovery(), semel.site(),
	(select semel.hold_rewound(at, null, 'semel') is not null from lost where at is not null and not pg_is_in_recovery()) is not null`

// compare holds dispatch if the ledger lacks any mark. The marks are read after the
// controls were, and so after whatever brought their site about.
func (w *Watch) compare(ctx context.Context, controls *catalog.Controls) error {
	if controls.Moved && !loop.Sleep(ctx, 3*markInterval) { // for other processes' last marks
		return ctx.Err()
	}
	asking, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	bodies, err := w.broker.Marks(asking)
	if err != nil {
		return err
	}
	marks, noted := w.own()
	for _, body := range bodies {
		var theirs []Mark
		if json.Unmarshal(body, &theirs) == nil { // a stray message proves nothing
			marks = append(marks, theirs...)
		}
	}
	encoded, err := json.Marshal(marks)
	if err != nil {
		return err
	}
	type finding struct {
		Standby bool
		Site    string
		Lost    bool // the controls will say so
	}
	found, err := pg.Query(ctx, w.pool, pgx.RowToStructByPos[finding], compareSQL, string(encoded))
	if err != nil {
		return err
	}
	if err := w.tools.Refresh(ctx); err != nil {
		return err
	} else if found[0].Standby {
		return errors.New("the server is a standby")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if found[0].Site == controls.Site && noted == w.noted {
		w.checked = controls.Site
	}
	return nil
}

func (w *Watch) own() ([]Mark, uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.marks), w.noted
}

// Run publishes marks until ctx ends, and checks each new site without waiting for a claim.
func (w *Watch) Run(ctx context.Context) {
	var checks sync.WaitGroup
	defer checks.Wait()
	var reported time.Time
	checks.Go(func() {
		loop.Every(ctx, w.log, "check the database", loop.RetryInterval, func(ctx context.Context) (bool, error) {
			w.marked.Raise() // the broker may have restarted
			controls, err := w.check(ctx)
			if err == nil && controls.Rewind() != nil && time.Since(reported) > time.Minute {
				reported = time.Now()
				w.log.Error("the database has lost commits, so dispatch is held; see semel recover", "whole_until", controls.Rewind().WholeUntil)
			}
			return false, err
		})
	})
	loop.When(ctx, w.log, "publish marks", w.marked, func(ctx context.Context) (bool, error) {
		defer loop.Sleep(ctx, markInterval)
		return false, w.publish(ctx)
	})
	if w.broker.Conn().IsConnected() {
		_ = w.publish(context.WithoutCancel(ctx)) // if this fails, the marks before stand
	}
}

func (w *Watch) publish(ctx context.Context) error {
	marks, noted := w.own()
	reconnects := w.broker.Conn().Stats().Reconnects
	if noted == 0 || w.ensured && noted == w.published && reconnects == w.reconnects {
		return nil
	}
	body, err := json.Marshal(marks)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	if !w.ensured || reconnects != w.reconnects {
		err = w.broker.EnsureMarks(ctx)
	}
	if err == nil {
		err = w.broker.PutMark(ctx, w.process, body)
	}
	w.published, w.reconnects, w.ensured = noted, reconnects, err == nil
	return err
}
