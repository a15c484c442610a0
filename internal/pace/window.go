package pace

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/semel-dev/semel/internal/loop"
)

const (
	// Each call to a provider that has died becomes an unknown, and this many may be
	// under way before any has been answered. Silence adds one a second, for slow tools.
	unproven = 10
	// What an answer adds. It fades within about the time that a call takes.
	creditPerAnswer = 8
	shortestMemory  = 100 * time.Millisecond
)

// Window bounds a process's calls in flight by what the provider has lately shown that it answers.
type Window struct {
	freed loop.Signal

	mu       sync.Mutex
	inFlight int
	credit   float64
	credited time.Time
	latency  time.Duration
	silent   time.Time // since when calls have been waiting, with no answer
}

// Take waits until a call may start, and admits up to want. Unless bounded it only counts
// them. One goroutine takes.
func (w *Window) Take(ctx context.Context, want int, bounded bool) (int, error) {
	for {
		if n := w.take(want, bounded); n > 0 {
			return n, nil
		}
		select {
		case <-w.freed:
		case <-time.After(time.Second):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (w *Window) take(want int, bounded bool) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if w.inFlight == 0 {
		w.silent = now
	}
	if bounded {
		want = max(0, min(want, unproven+int(w.faded(now)+now.Sub(w.silent).Seconds())-w.inFlight))
	}
	w.inFlight += want
	return want
}

// Return gives back calls that have ended, or were never made.
func (w *Window) Return(n int) {
	w.mu.Lock()
	w.inFlight -= n
	w.mu.Unlock()
	w.freed.Raise()
}

func (w *Window) faded(now time.Time) float64 {
	return w.credit * math.Exp(-float64(max(now.Sub(w.credited), 0))/float64(max(w.latency, shortestMemory)))
}

func (w *Window) grow(now time.Time, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.credit, w.credited, w.silent = w.faded(now)+creditPerAnswer, now, now
	w.latency += (took - w.latency) / 4
}

func (w *Window) shrink() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.credit = 0
}
