package dispatcher

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pace"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

var errUnauthorized = errors.New("the provider answers 401; its intents wait until the tool's credentials are fixed")

// launch runs a claim's attempts. Each holds its worker until its outcome is recorded.
func (l *lane) launch(c *claim) {
	if len(c.attempts) == 0 {
		l.leases.close(c.lease, false)
		return
	}
	ctx, cancel := context.WithDeadline(l.calling, c.deadline)
	var (
		remaining  atomic.Int64
		unrecorded atomic.Bool
	)
	remaining.Store(int64(len(c.attempts)))
	l.attempts.Add(1)
	finish := func() {
		cancel()
		l.leases.close(c.lease, !unrecorded.Load())
		l.attempts.Done()
	}
	for i := range c.attempts {
		go func() {
			a := &c.attempts[i]
			seen := l.attempt(ctx, c, a)
			l.breaker.Return(1)
			if !l.record(c, a.Record, seen) {
				unrecorded.Store(true)
			}
			if <-l.workers; c.released {
				l.held.Raise()
			}
			if remaining.Add(-1) == 0 {
				finish()
			}
		}()
	}
}

// attempt passes the gate, makes the call, and learns from it how the provider is.
func (l *lane) attempt(ctx context.Context, c *claim, a *claimed) rules.Observation {
	rushed := time.Until(c.deadline) < c.tool.Spec.Timeout/2
	seen, reached := l.Gate.Attempt(ctx, c.tool, a.Record, a.by, c.now())
	if !reached || l.calling.Err() != nil {
		return seen
	}
	answer := seen.(*rules.Answer)
	if rules.Failing(&answer.Reply) && !time.Now().Before(c.deadline) && (rushed || l.pulse.stalledSince(c.confirmed)) {
		return answer // a slow claim or a freeze used up the time, which says nothing about the provider
	}
	l.breaker.Observe(l.recording, &pace.Call{Tool: c.tool, Record: a.Record, Controls: c.controls, Started: c.confirmed}, answer)
	if answer.Reply.Status == http.StatusUnauthorized {
		l.credentialTrouble.Report(errUnauthorized)
	} else if answer.Reply.Status/100 == 2 {
		l.credentialTrouble.Report(nil)
	}
	if !rules.Failing(&answer.Reply) && l.stranded.Load() && l.stranded.Swap(false) {
		l.recovered.Raise()
	}
	return answer
}

// record retries the write, never the call, for as long as the process runs.
func (l *lane) record(c *claim, r *record.Record, seen rules.Observation) bool {
	return nil == loop.Retry(l.recording, l.recordTrouble, func() error {
		after, err := l.Writer.Apply(l.recording, r, seen, c.now())
		switch {
		case schemas.CodeOf(err) == schemas.CodeNotFound:
			l.Log.Error("an intent left the database during its call, so its outcome has no record", "intent", r.Request.ID, "tool", l.name)
			return nil
		case err != nil:
			return err
		case after.Progress.Memory.Stranded:
			l.stranded.Store(true)
		}
		return nil
	})
}
