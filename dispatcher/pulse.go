package dispatcher

import (
	"context"
	"sync"
	"time"

	"github.com/semel-dev/semel/internal/loop"
)

// A process that has not run for this long was frozen, not busy.
const stall = time.Second

// pulse notices when this process was not running, so that it blames no provider for the time lost.
type pulse struct {
	mu         sync.Mutex
	last, woke time.Time
}

func (p *pulse) run(ctx context.Context) {
	for loop.Sleep(ctx, stall/4) {
		p.stalledSince(time.Time{})
	}
}

// stalledSince is itself a beat, since after a freeze a call's timer may fire before run's.
func (p *pulse) stalledSince(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.last) > stall {
		p.woke = now
	}
	p.last = now
	return p.woke.After(t)
}
