package rules

import (
	"encoding/json"
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/schemas"
)

// -rapid.seed=0 explores at random, and -rapid.checks for longer.
func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000") }

// request is one call, as the provider has it.
type request struct {
	claim, key int32
	// lands is when the provider handles it, and gone when it no longer could.
	lands, gone time.Time
	acts        bool
	handled     bool
	reply       tool.Reply
}

// provider counts effects. A keyed one remembers its first verdict on a key, for ttl.
type provider struct {
	ttl      time.Duration
	requests []*request
	first    map[int32]*request
	effects  int
}

func (p *provider) runUntil(now time.Time) {
	for _, r := range slices.SortedStableFunc(slices.Values(p.requests), func(a, b *request) int { return a.lands.Compare(b.lands) }) {
		if r.handled || r.lands.After(now) {
			continue
		}
		r.handled = true
		if !r.acts && r.reply.Outcome != tool.Refused {
			continue // lost, or turned away before its key was read
		}
		if first := p.first[r.key]; first == nil || r.lands.Sub(first.lands) >= p.ttl {
			if p.first[r.key] = r; r.acts {
				p.effects++
			}
		} else if r.reply.Outcome != tool.Unanswered {
			r.reply = tool.Reply{Outcome: map[bool]tool.Outcome{true: tool.Done, false: tool.Refused}[first.acts], Replayed: true}
		}
	}
}

// history drives Decide, and judges it by the manual alone: it never reads Memory to know what is true.
type history struct {
	*intent
	provider provider
	// open are the calls that may have acted, for all that Semel has been told.
	open     []*request
	probes   []Probed
	overrode bool // a person has waved a doubt away
	vouched  bool // a person has said that it committed
	canceled bool
	since    time.Time // when the window opened
}

// The table of states in the manual. A late success commits from any of them.
var legal = map[schemas.State]string{
	schemas.Pending:          "awaiting_approval canceled unknown failed",
	schemas.AwaitingApproval: "pending failed canceled",
	schemas.Running:          "failed unknown pending awaiting_approval",
	schemas.Unknown:          "failed canceled pending",
	schemas.Failed:           "pending",
}

// observe reports whether the observation was recorded.
func (h *history) observe(t *rapid.T, seen Observation) bool {
	before := h.Progress
	written, _ := json.Marshal(before)
	err := h.see(seen)
	t.Logf("%T: %s to %s (%v)", seen, before.State, h.State, err)
	_, retried := seen.(Retry)
	switch after, _ := json.Marshal(before); {
	case string(after) != string(written):
		t.Fatal("Decide changed its input")
	case err != nil && !errors.Is(err, ErrNoChange) && schemas.CodeOf(err) == "":
		t.Fatal("an error that is no refusal")
	case err != nil:
		return false
	case h.Revision != before.Revision+1 || h.Cause == "":
		t.Fatal("a change without a revision and an event of its own")
	case h.State == before.State:
	case h.State != schemas.Committed && !strings.Contains(legal[before.State], string(h.State)):
		t.Fatal("an illegal transition")
	case before.State == schemas.Failed && h.State == schemas.Pending && !retried:
		t.Fatal("only a person reopens a failure")
	case (h.State.Final() || h.State == schemas.Unknown) && !h.Publish:
		t.Fatal("consumers are not told")
	}
	return true
}

func (h *history) pass(d time.Duration) {
	h.now = h.now.Add(max(d, 0))
	h.provider.runUntil(h.now)
}

func (h *history) dispatch(t *rapid.T) {
	if h.State != schemas.Pending {
		t.Skip()
	}
	h.pass(h.Due.Sub(h.now))
	at := Checked{Claim: h.claim(), Policy: &schemas.Decision{Approvals: 1}}
	if why := Gate(&h.tool, &h.Progress, h.now); why != nil {
		h.observe(t, Blocked{at, *why})
		return
	}
	switch rapid.SampledFrom([]string{"send", "send", "send", "send", "send", "send", "deny", "ask"}).Draw(t, "gate") {
	case "deny":
		h.observe(t, Blocked{at, schemas.Failure{Code: schemas.FailureDenied}})
	case "ask":
		h.observe(t, Ask{Checked: at, TTL: time.Hour})
	default:
		h.send(t, at.Claim)
	}
}

func (h *history) send(t *rapid.T, claim int32) {
	switch {
	case h.tool.Effect == schemas.Unsafe && len(h.open) > 0:
		t.Fatal("an unsafe call is repeated with no absent probe and no person")
	case h.canceled:
		t.Fatal("a call is sent after a cancel")
	case h.now.Sub(h.since) >= h.tool.Window:
		t.Fatal("a call is sent after the window")
	}
	r := &request{claim: claim, key: h.Memory.KeySince, lands: h.now, gone: h.Deadline.Add(h.tool.LandingTime())}
	r.reply.Outcome = rapid.SampledFrom([]tool.Outcome{
		tool.Unanswered, tool.Unclear, tool.Refused, tool.Deferred, tool.Errored, tool.Failed, tool.Partial, tool.Done,
	}).Draw(t, "reply")
	switch r.reply.Outcome {
	case tool.Done, tool.Partial:
		r.acts = true
	case tool.Refused, tool.Deferred:
	default:
		r.acts = rapid.Bool().Draw(t, "acts")
	}
	if r.reply.Outcome == tool.Unanswered && rapid.Bool().Draw(t, "lands at the last moment") {
		r.lands = r.gone.Add(-time.Millisecond)
	}
	h.provider.requests, h.open = append(h.provider.requests, r), append(h.open, r)
	h.pass(0)
	if rapid.Bool().Draw(t, "answered at once") {
		h.hear(t, r)
	}
}

// answer delivers any call's answer: in time, late, or once more.
func (h *history) answer(t *rapid.T) {
	if len(h.provider.requests) == 0 {
		t.Skip()
	}
	h.hear(t, rapid.SampledFrom(h.provider.requests).Draw(t, "call"))
}

func (h *history) hear(t *rapid.T, r *request) {
	if r.reply.Outcome == tool.Refused || r.reply.Outcome == tool.Deferred {
		h.open = slices.DeleteFunc(h.open, func(o *request) bool { return o == r || r.reply.Replayed && o.key == r.key })
	}
	answer := Answer{Checked: Checked{Claim: r.claim}, Reply: r.reply, Outage: rapid.Bool().Draw(t, "outage")}
	if answer.Outage {
		answer.Silence = time.Hour
	}
	if h.observe(t, answer); r.reply.Outcome == tool.Done && h.State != schemas.Committed {
		t.Fatal("a success did not commit")
	}
}

// look starts a probe, whose answer report delivers later.
func (h *history) look(t *rapid.T) {
	if h.State != schemas.Unknown || h.tool.Probe == nil {
		t.Skip()
	}
	h.pass(rapid.SampledFrom([]time.Duration{time.Minute, 0, 45 * time.Second}).Draw(t, "after"))
	probe := Probed{Of: h.Revision, At: h.now, Proven: true, Reply: tool.Reply{Outcome: tool.Refused}}
	switch kind := rapid.SampledFrom([]string{"sound", "sound", "mistyped", "down"}).Draw(t, "probe"); {
	case kind == "mistyped":
		probe.Proven = false
	case kind == "down":
		probe.Reply.Outcome = tool.Unclear
	case h.provider.effects > 0:
		probe.Reply.Outcome = tool.Done
	}
	if h.probes = append(h.probes, probe); rapid.Bool().Draw(t, "reported at once") {
		h.report(t)
	}
}

func (h *history) report(t *rapid.T) {
	if len(h.probes) == 0 {
		t.Skip()
	}
	probe := h.probes[len(h.probes)-1]
	h.probes = h.probes[:len(h.probes)-1]
	if probe.Proven && probe.Reply.Outcome == tool.Refused && h.tool.Risk != schemas.Irreversible {
		h.open = slices.DeleteFunc(h.open, func(r *request) bool { return !probe.At.Before(r.gone) })
	}
	h.observe(t, probe)
}

func (h *history) person(t *rapid.T) {
	by := Order{Subject: "ann", Reason: "why"}
	order := rapid.SampledFrom([]Observation{
		Retry{Order: by}, Approve{Order: by}, Cancel{by}, Reject{by},
		Resolve{Order: by, Outcome: schemas.ResolveRetry}, Resolve{Order: by, Outcome: schemas.ResolveFailed}, Resolve{Order: by, Outcome: schemas.ResolveCommitted},
	}).Draw(t, "order")
	if !h.observe(t, order) {
		return
	}
	switch resolve, _ := order.(Resolve); order.(type) {
	case Cancel:
		h.canceled = true
	case Retry, Resolve:
		h.vouched = resolve.Outcome == schemas.ResolveCommitted
		h.overrode, h.open = h.overrode || len(h.open) > 0, nil
		if h.State == schemas.Pending {
			h.canceled, h.since = false, h.now
		}
	}
}

func (h *history) check(t *rapid.T) {
	effects := h.provider.effects
	write, once := h.tool.Effect != schemas.Read, h.tool.Effect == schemas.Unsafe || h.tool.Effect == schemas.Keyed
	saysNothing := h.State == schemas.Canceled || h.State == schemas.Failed && h.Error.Effect == schemas.EffectNone
	switch {
	case once && effects > 1 && !h.overrode:
		t.Fatal("a second effect that no person ordered")
	case write && saysNothing && len(h.open) > 0:
		t.Fatal("doubt is reported as nothing")
	case write && saysNothing && effects > 0 && !h.overrode:
		t.Fatal("an effect is reported as nothing")
	case h.State == schemas.Committed && effects == 0 && !h.vouched:
		t.Fatal("nothing is reported as an effect")
	case h.Memory.DoubleEffect && effects < 2 && !h.overrode:
		t.Fatal("a false alarm")
	case h.State == schemas.Unknown && h.Due.IsZero() && !h.Memory.Escalated:
		t.Fatal("neither a probe nor a person will look at this doubt")
	case h.State == schemas.Unknown && !write:
		t.Fatal("a read is in doubt")
	case h.State == schemas.Pending && h.Revision > 1 && h.Due.IsZero():
		t.Fatal("it will never be sent")
	case h.Attempts < 0:
		t.Fatal("more attempts were given back than taken")
	}
}

func TestEveryHistoryKeepsThePromisesAtAModelProvider(t *testing.T) {
	reached := map[schemas.State]bool{}
	rapid.Check(t, func(t *rapid.T) {
		spec := schemas.Tool{
			Effect: rapid.SampledFrom([]schemas.Effect{schemas.Unsafe, schemas.Keyed, schemas.Idempotent, schemas.Read}).Draw(t, "effect"),
			Risk:   rapid.SampledFrom([]schemas.Risk{schemas.Business, schemas.Business, schemas.Irreversible}).Draw(t, "risk"),
			Probe:  rapid.SampledFrom([]*schemas.Probe{{}, {}, nil}).Draw(t, "probe"),
			Retry:  schemas.Retry{Attempts: rapid.SampledFrom([]int32{3, 2, 1}).Draw(t, "attempts")}, KeyTTL: time.Hour,
		}
		if spec.Probe == nil {
			spec.Risk = schemas.Business // or else it needs approvals, which the model's gate does not enforce
		}
		h := &history{intent: newIntent(spec), provider: provider{first: map[int32]*request{}}}
		if h.since = h.now; spec.Effect == schemas.Keyed {
			h.provider.ttl = spec.KeyTTL
		}
		t.Repeat(map[string]func(*rapid.T){
			"dispatch": h.dispatch, "answer": h.answer, "look": h.look, "report": h.report, "person": h.person,
			"lapse":  func(t *rapid.T) { h.observe(t, Lapse{Checked{Claim: h.Revision}}) },
			"resume": func(t *rapid.T) { h.observe(t, Resume{}) },
			"wait": func(t *rapid.T) {
				h.pass(rapid.SampledFrom([]time.Duration{time.Second, time.Minute, 59*time.Minute + 15*time.Second, time.Hour, 24 * time.Hour}).Draw(t, "for"))
				h.observe(t, Unanswered{})
			},
			"": func(t *rapid.T) {
				reached[h.State] = true
				h.check(t)
			},
		})
	})
	if len(reached) != 7 {
		t.Errorf("the histories reached only %v", reached)
	}
}
