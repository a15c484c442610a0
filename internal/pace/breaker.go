package pace

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/internal/transition"
	"github.com/semel-dev/semel/schemas"
)

// An outage is this many failures in a row, of this many intents: one bad request, however
// often it is retried, holds up no other. After a false alarm it takes more, for a while.
const (
	failuresInOutage = 5
	intentsInOutage  = 3
	failuresIfFlaky  = 50
	flakyFor         = time.Second
)

// With more tenants than this, a breaker forgets who was answered when.
const maxProven = 10_000

// Breaker watches one process's calls to one tool, and tells all processes of an outage.
type Breaker struct {
	// Window is fed with what the breaker sees.
	Window

	pacer   Pacer
	name    string
	log     *slog.Logger
	trouble *loop.Trouble

	mu                sync.Mutex
	streaks           map[string]*streak // by tenant; the empty one is the whole tool
	answered, falsely time.Time
	// proven is when the latest call that was answered left, by tenant.
	proven  map[string]time.Time
	writing sync.Mutex
}

type streak struct {
	began    time.Time // when the first failed call did
	failures int
	intents  []int64
	// One tenant's failures hold up only that tenant, until they have spread to another.
	tenant     string
	widespread bool
}

// NewBreaker returns the breaker of the tool with the given stored name.
func NewBreaker(pacer Pacer, name string, log *slog.Logger) *Breaker {
	return &Breaker{
		Window: Window{freed: loop.NewSignal()},
		pacer:  pacer, name: name, log: log, trouble: loop.NewTrouble(log, "record the provider's health"), streaks: map[string]*streak{},
		proven: map[string]time.Time{},
	}
}

// Call is an attempt that reached for the provider.
type Call struct {
	Tool *catalog.Tool
	*record.Record
	// Controls are those of its claim, which began at Started.
	Controls *catalog.Controls
	Started  time.Time
}

// Observe takes in a call's answer, and adds to it what is known of the provider.
func (b *Breaker) Observe(ctx context.Context, call *Call, answer *rules.Answer) {
	reply := &answer.Reply
	if !rules.Failing(reply) {
		b.succeeded(ctx, call, "")
		b.succeeded(ctx, call, call.Request.Tenant)
		return
	}
	// A 401 or a 429 to a tenant's own credentials is about that tenant's account.
	scopes := []string{"", call.Request.Tenant}
	if call.Tool.Signed > 0 && (reply.Status == http.StatusUnauthorized || reply.Status == http.StatusTooManyRequests) {
		scopes = scopes[1:]
		b.succeeded(ctx, call, "")
	}
	for _, scope := range scopes {
		if _, trial := b.outage(call.Controls, scope); trial {
			b.trouble.Report(b.postpone(ctx, call.Tool, scope, reply))
		} else if !answer.Outage && b.count(call, scope) {
			b.trouble.Report(b.begin(ctx, call, scope, reply))
		}
		_, down := b.outage(b.pacer.Tools.Controls(), scope)
		answer.Outage = answer.Outage || down
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	answer.Silence = time.Since(b.answered)
}

func (b *Breaker) outage(controls *catalog.Controls, scope string) (catalog.Hold, bool) {
	for _, hold := range controls.Holds(b.name) {
		if hold.Cause == schemas.HoldOutage && hold.Tenant == scope && !hold.Recovering {
			return hold, true
		}
	}
	return catalog.Hold{}, false
}

func (b *Breaker) streak(scope string) *streak {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.streaks[scope]
}

func (b *Breaker) count(call *Call, scope string) (tripped bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Calls that hang time out together, long after later ones have shown that the provider is up.
	if call.Started.Before(b.proven[scope]) {
		return false
	}
	s := b.streaks[scope]
	if s == nil {
		s = &streak{began: call.Started, tenant: call.Request.Tenant}
		b.streaks[scope] = s
	}
	if s.failures++; len(s.intents) < intentsInOutage && !slices.Contains(s.intents, call.Seq) {
		s.intents = append(s.intents, call.Seq)
	}
	if s.widespread = s.widespread || s.tenant != call.Request.Tenant; len(s.intents) == intentsInOutage && scope == "" {
		b.shrink()
	}
	needed := failuresInOutage
	if time.Since(b.falsely) < flakyFor {
		needed = failuresIfFlaky
	}
	return s.failures >= needed && len(s.intents) == intentsInOutage && (scope != "" || s.widespread)
}

func (b *Breaker) succeeded(ctx context.Context, call *Call, scope string) {
	_, trial := b.outage(call.Controls, scope)
	b.mu.Lock()
	_, down := b.outage(b.pacer.Tools.Controls(), scope) // under the lock, so that this sees the outage or begin sees this
	if call.Started.After(b.proven[scope]) {
		if len(b.proven) > maxProven {
			clear(b.proven)
		}
		b.proven[scope] = call.Started
	}
	s := b.streaks[scope]
	// A call that left before the trouble began says nothing about it.
	news := trial || s == nil && !down || s != nil && !call.Started.Before(s.began)
	if news {
		if delete(b.streaks, scope); scope == "" {
			b.answered = time.Now()
			b.grow(b.answered, b.answered.Sub(call.Started))
		}
		if down && !trial {
			b.falsely = time.Now()
		}
	}
	b.mu.Unlock()
	if news && (down || trial) {
		b.trouble.Report(b.end(ctx, scope, trial))
	}
}

// begin makes failing calls wait for it, so that their workers start no more meanwhile.
// While probes keep finding the effects, the provider is at work and only its replies are lost.
func (b *Breaker) begin(ctx context.Context, call *Call, scope string, reply *tool.Reply) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	cause := b.streak(scope)
	if _, known := b.outage(b.pacer.Tools.Controls(), scope); known || cause == nil {
		return nil
	}
	err := b.pacer.change(ctx, `with begun as (
			insert into semel.outages as o (tool, tenant, trial_at) select $1::text, $2::text, now() + $3::interval
			where (select true from semel.transitions where witness = $4 and at > now() - interval '2 seconds' and cause = 'probe' limit 1) is null
			on conflict (tool, tenant) do update set since = now(), trials = 0, trial_at = excluded.trial_at, recovered_at = null
			where o.recovered_at is not null returning *)
		select semel.note('outage_began', 'semel', tenant, json_build_object('tool', tool)) from begun`,
		b.name, scope, rules.TrialAfter(call.Tool.Spec.Effect, reply, 0, 0), transition.Witness(call.Request.Tool, call.Progress.Target))
	_, begun := b.outage(b.pacer.Tools.Controls(), scope)
	if begun && b.streak(scope) == cause {
		b.log.Warn("the provider is failing; holding its intents, and trying one at a time", "tenant", scope, "cause", reply.Message)
		return err
	} else if begun { // a call succeeded while that was being written
		err = b.pacer.endOutage(ctx, `delete from semel.outages`, b.name, scope)
	}
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.streaks, scope)
		b.falsely = time.Now()
	}
	return err
}

func (b *Breaker) postpone(ctx context.Context, t *catalog.Tool, scope string, reply *tool.Reply) error {
	hold, _ := b.outage(b.pacer.Tools.Controls(), scope)
	var pauses []time.Duration // by the number of trials so far, which only Postgres knows
	for trials := range int32(10) {
		pauses = append(pauses, rules.TrialAfter(t.Spec.Effect, reply, trials+1, time.Since(hold.Since)))
	}
	return pg.Exec(ctx, b.pacer.Pool, `update semel.outages set trials = trials + 1, trial_at = now() + ($3::interval[])[least(trials + 1, 10)]
		where tool = $1 and tenant = $2 and recovered_at is null`, b.name, scope, pauses)
}

// end lets calls back slowly after a trial. Any other success shows that there was no outage.
func (b *Breaker) end(ctx context.Context, scope string, trial bool) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	if _, down := b.outage(b.pacer.Tools.Controls(), scope); !down {
		return nil
	}
	b.log.Info("the provider is answering again", "tenant", scope)
	if trial {
		return b.pacer.Recovered(ctx, b.name, scope)
	}
	return b.pacer.endOutage(ctx, `delete from semel.outages`, b.name, scope)
}

// Recovered ends an outage, and lets calls back slowly.
func (p Pacer) Recovered(ctx context.Context, name, tenant string) error {
	return p.endOutage(ctx, `update semel.outages set recovered_at = now()`, name, tenant)
}

func (p Pacer) endOutage(ctx context.Context, statement, name, tenant string) error {
	return p.change(ctx, `with ended as (`+statement+` where tool = $1 and tenant = $2 and recovered_at is null returning *)
		select semel.note('outage_ended', 'semel', tenant, json_build_object('tool', tool)) from ended`, name, tenant)
}
