// Package loop repeats a stage's single pass, and keeps an outage to a few log lines.
package loop

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Every calls pass until ctx ends: again at once while it reports more work,
// otherwise after interval.
func Every(ctx context.Context, log *slog.Logger, name string, interval time.Duration, pass func(context.Context) (more bool, err error)) {
	trouble := NewTrouble(log, name)
	for ctx.Err() == nil {
		more, err := pass(ctx)
		if ctx.Err() != nil {
			return
		}
		trouble.Report(err)
		switch {
		case err != nil:
			Sleep(ctx, max(interval, RetryInterval))
		case !more:
			Sleep(ctx, interval)
		}
	}
}

// When calls pass each time that signal is raised, until it reports neither more work nor an error.
func When(ctx context.Context, log *slog.Logger, name string, signal Signal, pass func(context.Context) (more bool, err error)) {
	again := false
	Every(ctx, log, name, 0, func(ctx context.Context) (more bool, err error) {
		if !again {
			select {
			case <-signal:
			case <-ctx.Done():
				return false, nil
			}
		}
		more, err = pass(ctx)
		again = more || err != nil
		return more, err
	})
}

// RetryInterval is the longest pause between tries while a server is away.
const RetryInterval = 500 * time.Millisecond

// Retry calls try until it succeeds or ctx ends, and returns its last error.
func Retry(ctx context.Context, trouble *Trouble, try func() error) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, RetryInterval) {
		err := try()
		if ctx.Err() != nil {
			return err
		}
		trouble.Report(err)
		if err == nil || !Sleep(ctx, pause) {
			return err
		}
	}
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Trouble logs a recurring error once a minute, and the recovery from it.
type Trouble struct {
	log  *slog.Logger
	name string

	mu     sync.Mutex
	logged time.Time
	open   bool
}

// NewTrouble returns a Trouble for the named activity.
func NewTrouble(log *slog.Logger, name string) *Trouble { return &Trouble{log: log, name: name} }

// Report takes the outcome of one try.
func (t *Trouble) Report(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil && t.open:
		t.open = false
		t.log.Info("working again", "task", t.name)
	case err != nil && time.Since(t.logged) > time.Minute:
		t.open, t.logged = true, time.Now()
		t.log.Warn("failing; will keep trying", "task", t.name, "error", err)
	}
}

// Signal wakes one receiver. Raising it again before that has no further effect.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
