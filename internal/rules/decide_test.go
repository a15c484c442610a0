package rules

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/schemas"
)

// intent walks one intent through decisions, on a clock of its own.
type intent struct {
	Transition
	tool schemas.Tool
	now  time.Time
}

func newIntent(spec schemas.Tool) *intent {
	in := &intent{tool: spec.WithDefaults(), now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	in.Progress = Progress{State: schemas.Pending, Revision: 1, Opened: in.now}
	return in
}

// claim does what the dispatcher's statement does.
func (in *intent) claim() int32 {
	in.now = latest(in.now, in.Due)
	in.State, in.Revision, in.Attempts = schemas.Running, in.Revision+1, in.Attempts+1
	in.Started, in.Deadline = in.now, in.now.Add(in.tool.Timeout)
	return in.Revision
}

func (in *intent) see(seen Observation) error {
	next, err := Decide(&in.tool, in.Progress, seen, in.now)
	if err == nil {
		in.Transition = next
	}
	return err
}

func (in *intent) attempt(outcome tool.Outcome) {
	_ = in.see(Answer{Checked: Checked{Claim: in.claim()}, Reply: tool.Reply{Outcome: outcome}})
}

func (in *intent) probe(outcome tool.Outcome) {
	in.now = latest(in.now, in.Due)
	_ = in.see(Probed{Of: in.Revision, At: in.now, Reply: tool.Reply{Outcome: outcome}, Proven: true})
}

func TestRetriesComeNearOneTwoAndFourSeconds(t *testing.T) {
	in := newIntent(schemas.Tool{Effect: schemas.Keyed, Retry: schemas.Retry{Attempts: 4}})
	for _, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
		if in.attempt(tool.Unclear); (in.Due.Sub(in.now) - want).Abs() > want/5 {
			t.Fatalf("waits %s, want about %s", in.Due.Sub(in.now), want)
		}
	}
}

func TestAKeyedRetryMustLandWithinTheKeysLife(t *testing.T) {
	in := newIntent(schemas.Tool{Effect: schemas.Keyed, KeyTTL: time.Hour})
	in.attempt(tool.Unanswered)
	in.now = in.now.Add(time.Hour - in.tool.Timeout)
	claim := in.claim()
	why := Gate(&in.tool, &in.Progress, in.now)
	if why == nil || in.see(Blocked{Checked{Claim: claim}, *why}) != nil || in.State != schemas.Unknown || in.Attempts != 1 {
		t.Fatalf("gate said %v, and left %+v", why, in.Progress)
	}
}

func TestACallThatOverranItsDeadlineStillGetsTimeToLand(t *testing.T) {
	in := newIntent(schemas.Tool{Probe: &schemas.Probe{}})
	claim := in.claim()
	in.now = in.now.Add(time.Hour)
	_ = in.see(Answer{Checked: Checked{Claim: claim}})
	if in.probe(tool.Refused); in.State != schemas.Unknown {
		t.Fatalf("got %s", in.State)
	}
}

func TestUndecidedProbesBackOffEscalateAndGoOn(t *testing.T) {
	in := newIntent(schemas.Tool{Probe: &schemas.Probe{}})
	in.attempt(tool.Unanswered)
	for !in.Memory.Escalated {
		in.probe(tool.Unclear)
	}
	if waited := in.now.Sub(in.Opened); waited != time.Minute || !in.Publish {
		t.Fatalf("escalated after %s; published: %t", waited, in.Publish)
	}
	if in.probe(tool.Unclear); in.Publish || in.Due.Sub(in.now) < 30*time.Second {
		t.Fatalf("the next probe is due in %s; published: %t", in.Due.Sub(in.now), in.Publish)
	}
	if in.probe(tool.Done); in.State != schemas.Committed || in.Memory.Escalated || !in.Memory.LandsBy.IsZero() {
		t.Fatalf("got %+v", in.Progress)
	}
}

func TestAnAbsentEffectEndsACanceledOrSpentIntent(t *testing.T) {
	for want, attempts := range map[schemas.State]int32{schemas.Canceled: 3, schemas.Failed: 1} {
		in := newIntent(schemas.Tool{Probe: &schemas.Probe{}, Retry: schemas.Retry{Attempts: attempts}})
		if in.attempt(tool.Unanswered); want == schemas.Canceled {
			_ = in.see(Cancel{})
		}
		for in.State == schemas.Unknown {
			in.probe(tool.Refused)
		}
		if in.State != want {
			t.Errorf("got %s, want %s", in.State, want)
		}
	}
}

func TestAnAttemptsOwnLateAnswerClearsItsDoubt(t *testing.T) {
	for outcome, want := range map[tool.Outcome]schemas.State{
		tool.Done: schemas.Committed, tool.Refused: schemas.Failed, tool.Deferred: schemas.Pending, tool.Unclear: schemas.Unknown,
	} {
		in := newIntent(schemas.Tool{})
		claim := in.claim()
		_ = in.see(Lapse{Checked{Claim: claim}})
		answer := Answer{Checked: Checked{Claim: claim}, Reply: tool.Reply{Outcome: outcome}}
		if _ = in.see(answer); in.State != want {
			t.Errorf("outcome %d: got %s, want %s", outcome, in.State, want)
		}
		if err := in.see(answer); !errors.Is(err, ErrNoChange) {
			t.Errorf("outcome %d, recorded again: got %v", outcome, err)
		}
	}
}

// The world here is truthful: probes do not lie, and no person overrides anything.
func TestNoHistoryDoublesAnUnsafeEffectOrReportsOneAsNothing(t *testing.T) {
	for seed := range uint64(5000) {
		random := rand.New(rand.NewPCG(seed, 0))
		spec := schemas.Tool{Effect: []schemas.Effect{schemas.Unsafe, schemas.Keyed}[seed%2], Probe: &schemas.Probe{}}
		in, effects := newIntent(spec), map[string]int{}
		var unheard []Answer
		for range 30 {
			switch roll := random.IntN(10); {
			case roll == 0:
				_ = in.see(Cancel{})
			case roll == 1:
				_ = in.see(Retry{})
			case roll < 4 && len(unheard) > 0:
				i := random.IntN(len(unheard))
				_ = in.see(unheard[i])
				unheard = slices.Delete(unheard, i, i+1)
			case in.State == schemas.Unknown:
				in.probe([]tool.Outcome{tool.Unclear, map[bool]tool.Outcome{true: tool.Done, false: tool.Refused}[len(effects) > 0]}[random.IntN(2)])
			case in.State == schemas.Pending:
				claim := in.claim()
				if why := Gate(&in.tool, &in.Progress, in.now); why != nil {
					_ = in.see(Blocked{Checked{Claim: claim}, *why})
					continue
				}
				outcome := tool.Outcome(random.IntN(int(tool.Invalid)))
				if outcome == tool.Done || outcome < tool.Done && random.IntN(2) == 0 {
					effect := fmt.Sprint("claim ", claim)
					if spec.Effect == schemas.Keyed {
						effect = fmt.Sprint("key ", in.Memory.KeySince)
					}
					effects[effect]++
				}
				if answer := (Answer{Checked: Checked{Claim: claim}, Reply: tool.Reply{Outcome: outcome}}); random.IntN(3) == 0 {
					_, unheard = in.see(Lapse{Checked{Claim: claim}}), append(unheard, answer)
				} else {
					_ = in.see(answer)
				}
			}
			denied := in.State == schemas.Failed || in.State == schemas.Canceled
			if len(effects) > 1 || denied && len(effects) > 0 || in.State == schemas.Committed && len(effects) == 0 ||
				in.Memory.DoubleEffect || in.State == schemas.Unknown && in.Due.IsZero() {
				t.Fatalf("seed %d: effects %v, and %+v", seed, effects, in.Transition)
			}
		}
	}
}
