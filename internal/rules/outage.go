package rules

import (
	"net/http"
	"time"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/schemas"
)

// Failing reports whether a reply is what a provider that is down, or shedding load, gives.
func Failing(reply *tool.Reply) bool {
	return reply.Outcome == tool.Deferred || reply.Outcome == tool.Unanswered ||
		reply.Outcome == tool.Unclear && reply.Status >= http.StatusInternalServerError
}

// TrialAfter is the pause before a failing provider gets its next call, after the given
// number of trials. A trial that costs an unknown comes more rarely than one that is free.
func TrialAfter(effect schemas.Effect, reply *tool.Reply, trials int32, down time.Duration) time.Duration {
	pause, limit := 500*time.Millisecond, min(max(down/30, 4*time.Second), time.Minute)
	if effect == schemas.Unsafe && reply.Outcome != tool.Deferred {
		pause, limit = 2*time.Second, time.Minute
	}
	return max(min(pause<<min(trials, 10), limit), min(reply.RetryAfter, time.Minute))
}

// ResumeAfter is when a stranded intent is tried again, if no other call has shown by then that the provider is back.
const ResumeAfter = 6 * time.Minute

// Resume sends again a repeatable intent whose attempts all met a provider that was answering nobody.
type Resume struct{}

func (Resume) apply(d *decision) error {
	if d.State != schemas.Unknown || !d.Memory.Stranded || d.Memory.Stopped || d.tool.Effect == schemas.Unsafe {
		return ErrNoChange
	}
	d.Cause, d.Detail.Message = schemas.EventResumed, "its attempts ran out while the provider was down"
	d.freshAttempts()
	d.retry(0)
	return nil
}

// freshAttempts is granted once, or an intent that the provider always chokes on would never rest.
func (d *decision) freshAttempts() {
	d.Memory.Spent, d.Memory.Stranded, d.Memory.Resumed = d.Attempts, false, true
}
