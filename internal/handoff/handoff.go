// Package handoff lets the stages of one process pass on what they have just
// committed. It only saves time: whatever is dropped here, a scan finds in Postgres.
package handoff

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// Channel is the NOTIFY channel on which a process without a relay wakes one.
const Channel = "semel_outbox"

// Notify is the statement that does so. It belongs only in Semel's own transactions.
const Notify = "notify " + Channel

// Work is an outbox row that was marked as sent, and now has to be.
type Work struct {
	Seq      int64
	Dispatch int32
	Version  int32
	Tool     string
	LockID   *int64
	SentAt   time.Time
}

// WorkColumns is what ScanWork reads from semel.outbox.
const WorkColumns = "seq, dispatch, version, tool, lock_id, sent_at"

// ScanWork reads WorkColumns.
func ScanWork(row pgx.CollectableRow) (w Work, err error) {
	err = row.Scan(&w.Seq, &w.Dispatch, &w.Version, &w.Tool, &w.LockID, &w.SentAt)
	return w, err
}

// ResultGrace is how long relays leave a result_outbox row to the process that wrote it.
const ResultGrace = 3 * time.Second

// Results is a row of semel.result_outbox, with its intents.
type Results struct {
	Row     int64
	Records []*record.Record
}

// Relay is the relay of this process.
type Relay interface {
	// Ready reports whether it is running and has a broker.
	Ready() bool
	SendWork(work []Work)
	SendResults(results Results)
	// Expect says that rows may soon be committed that nobody will hand over.
	Expect()
}

// Gate is the gate of this process, as submissions use it.
type Gate interface {
	// Screen takes a request's arguments as the object that they are or hold.
	Screen(request *schemas.Request, args []byte) Screening
	Ask(ctx context.Context, asked []Asked)
	Plan(ctx context.Context, request *schemas.Request, args []byte, in *schemas.Intent) error
}

// Screening is what the gate says of a request before it is stored.
type Screening struct {
	Refusal *schemas.Error
	// Denial is set if the policy is what refuses.
	Denial *schemas.Decision
	// Ask says that it will need approval.
	Ask bool
}

// Asked is a new intent that needs approval, and the role of its submitter.
type Asked struct {
	Intent *schemas.Intent
	Role   schemas.Role
}

// Link joins the stages of one process.
type Link struct {
	// Relay is nil if this process runs none.
	Relay Relay
	// Gate is nil in a bare client, whose intents meet the gate only at a dispatcher.
	Gate Gate

	mu       sync.RWMutex
	watchers map[string]map[chan *record.Record]struct{}
}

// Direct reports whether new outbox rows can go straight to this process's relay.
func (l *Link) Direct() bool { return l.Relay != nil && l.Relay.Ready() }

// Watch delivers the intent's final record, if this process writes it, until stop is called.
func (l *Link) Watch(id string) (final <-chan *record.Record, stop func()) {
	watcher := make(chan *record.Record, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers == nil {
		l.watchers = map[string]map[chan *record.Record]struct{}{}
	}
	if l.watchers[id] == nil {
		l.watchers[id] = map[chan *record.Record]struct{}{}
	}
	l.watchers[id][watcher] = struct{}{}
	return watcher, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if delete(l.watchers[id], watcher); len(l.watchers[id]) == 0 {
			delete(l.watchers, id)
		}
	}
}

// Settled tells watchers of the records that are final.
func (l *Link) Settled(records []*record.Record) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, r := range records {
		if !r.Progress.State.Final() {
			continue
		}
		for watcher := range l.watchers[r.Request.ID] {
			select {
			case watcher <- r:
			default:
			}
		}
	}
}
