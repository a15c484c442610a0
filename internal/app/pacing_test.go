package app_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// meter notes when each request arrives, and how many are under way, by URI and in all.
type meter struct {
	mu         sync.Mutex
	now, peak  map[string]int
	arrivals   []time.Time
	arrivedURI []string
}

func (m *meter) around(next Handler) Handler {
	m.now, m.peak = map[string]int{}, map[string]int{}
	count := func(uri string, delta int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, scope := range []string{"", uri} {
			m.now[scope] += delta
			m.peak[scope] = max(m.peak[scope], m.now[scope])
		}
		if delta > 0 {
			m.arrivals, m.arrivedURI = append(m.arrivals, time.Now()), append(m.arrivedURI, uri)
		}
	}
	return func(w http.ResponseWriter, r Received) {
		count(r.URI, 1)
		defer count(r.URI, -1)
		next(w, r)
	}
}

func TestConcurrencyLimitsHoldAcrossProcessesAndTenantsTakeTurns(t *testing.T) {
	var m meter
	gate := NewGate(t)
	w := serving(t, `
tools:
  refund:
    http: {url: "${PROVIDER}/{tenant}"}
    limits: {concurrency: 5, per_tenant: {concurrency: 3}}`, m.around(gate.Then(Succeed)))
	w.start("dispatcher")
	w.many(60, "refund", "k", `"tenant":"big"`)
	for range 3 {
		Receive(t, gate.Arrived)
	}
	w.many(3, "refund", "k", `"tenant":"small"`)
	Eventually(t, "the rest to wait in Postgres", func() bool { return len(gate.Arrived) == 2 && w.count("semel.outbox where held is not null") == 58 })
	gate.Open()
	w.settled()
	w.wantCalls(63)
	m.mu.Lock()
	defer m.mu.Unlock()
	Equal(t, "the most at once", m.peak[""], 5)
	Equal(t, "the most of one tenant", m.peak["/big"], 3)
	Equal(t, "the small tenant waited for the big one's backlog", slices.Contains(m.arrivedURI[30:], "/small"), false)
}

func TestARateLimitHoldsAcrossProcessesForCallsAndProbes(t *testing.T) {
	var m meter
	w := serving(t, `
tools:
  refund:
    http: {url: "${PROVIDER}/{tenant}"}
    limits: {rate: 20/s, per_tenant: {rate: 600/m}}
    probe: {http: {url: "${PROVIDER}/probe?key={provider_key}"}}`, m.around(func(w http.ResponseWriter, r Received) {
		if r.N%4 == 0 && r.Method == http.MethodPost {
			LoseReply(w, r)
		}
		Succeed(w, r)
	}))
	w.start("dispatcher", "reconciler")
	began := time.Now()
	for _, tenant := range []string{"a", "b", "c"} {
		w.many(8, "refund", "k", `"tenant":"`+tenant+`"`)
	}
	w.settled()
	Equal(t, "committed", w.inState(schemas.Committed), 24)
	m.mu.Lock()
	defer m.mu.Unlock()
	Equal(t, "probes were made", len(m.arrivals) > 24, true)
	// A slow machine only makes calls later, so these bounds cannot fail by chance.
	ofTenant := map[string]int{}
	for i, at := range m.arrivals {
		earliest := time.Duration(max(i*50, ofTenant[m.arrivedURI[i]]*100)-25) * time.Millisecond
		if ofTenant[m.arrivedURI[i]]++; at.Sub(began) < earliest {
			t.Fatalf("call %d (%s) came after %s; the limits allow it after %s", i+1, m.arrivedURI[i], at.Sub(began), earliest)
		}
	}
}

func TestAPauseHoldsEveryProcessAndOutlivesThem(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	stop := w.start(app.Roles...)
	w.do("POST", "/v1/tools/unsafe/pause", `{"tenant":"acme","reason":"audit"}`)
	w.many(20, "unsafe", "k", `"tenant":"acme"`, `"lock":"in order"`)
	w.many(5, "unsafe", "free", `"tenant":"acme"`)
	w.Run("unsafe", "another tenant", `{}`, schemas.Committed)
	Contains(t, w.Get("/v1/tools").Raw, `"cause":"paused","tenant":"acme"`, `"subject":"admin","reason":"audit"`)
	stop(t.Context())

	w.start(app.Roles...)
	w.Run("keyed", "another tool", `{}`, schemas.Committed, `"tenant":"acme"`)
	canceled := w.Get("/v1/intents?tenant=acme&key=k0").Intents[0].ID
	Equal(t, "a held intent", w.Order(canceled, "cancel", ``).State, schemas.Canceled)
	w.wantCalls(2)
	w.do("POST", "/v1/tools/unsafe/resume", `{"tenant":"acme"}`)
	w.settled()
	w.wantCalls(26)
	Equal(t, "out of order", w.count(`(select seq - lag(seq) over (order by updated_at) as step from semel.ledger
		where lock is not null and state = 'committed') s where step < 0`), 0)
	Equal(t, "a tool that does not exist", w.Post("/v1/tools/nope/pause", ``).Code, schemas.CodeUnknownTool)
}

// ageOutages moves outages on by a minute, and returns once each has had its next trial.
func (w *world) ageOutages() {
	const trials = `select coalesce(sum(trials), 0) from semel.outages`
	before := Value[int](w.t, w.pool, trials)
	w.exec(`update semel.outages set since = since - interval '1 minute', trial_at = trial_at - interval '1 minute'`)
	Eventually(w.t, "a trial", func() bool { return Value[int](w.t, w.pool, trials) >= before+w.count("semel.outages") })
}

func TestAnOutageFailsNothingCostsAFewUnknownsAndEndsWithoutAStampede(t *testing.T) {
	for name, down := range map[string]Handler{"503": Status(503), "dropped": LoseRequest} {
		t.Run(name, func(t *testing.T) {
			var (
				up atomic.Bool
				m  meter
			)
			back := m.around(Succeed)
			w := serving(t, strings.ReplaceAll(standardTools, "10ms", "200ms"), func(w http.ResponseWriter, r Received) {
				map[bool]Handler{true: back, false: down}[up.Load()](w, r)
			})
			w.start("dispatcher")
			for _, tool := range []string{"unsafe", "keyed", "read"} {
				w.many(60, tool, tool)
			}
			Eventually(t, "three outages", func() bool { return w.count("semel.outages") == 3 && w.inState(schemas.Running) == 0 })
			Contains(t, w.Get("/v1/tools").Raw, `"cause":"outage"`)
			before := w.provider.Count()
			for range 5 {
				w.ageOutages()
			}
			if trials := w.provider.Count() - before; trials > 40 {
				t.Fatalf("the provider got %d calls while it was known to be down", trials)
			}

			up.Store(true)
			returned := time.Now()
			w.exec(`update semel.outages set trial_at = now()`)
			Eventually(t, "the backlog", func() bool { return w.inState(schemas.Pending)+w.inState(schemas.Running) == 0 })
			unknown := w.inState(schemas.Unknown)
			if unknown > 28 || unknown != w.count("semel.ledger where tool = 'unsafe' and state = 'unknown'") || w.inState(schemas.Committed) != 180-unknown {
				t.Fatalf("%d are unknown and %d committed; two processes may each lose 14 unsafe calls or fewer", unknown, w.inState(schemas.Committed))
			}
			m.mu.Lock()
			defer m.mu.Unlock()
			if early := slices.IndexFunc(m.arrivals, func(at time.Time) bool { return at.Sub(returned) > time.Second }); early < 0 || early > 3*15 {
				t.Fatalf("%d calls came in the first second", early)
			}
		})
	}
}

func TestAProviderThatHangsIsSentOnlyAFewUnsafeCalls(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, "tools:\n  refund: {timeout: 500ms, http: {url: '${PROVIDER}'}}", gate.Then(Succeed))
	w.many(200, "refund", "k")
	Eventually(t, "an outage", func() bool { return w.count("semel.outages") == 1 && w.inState(schemas.Running) == 0 })
	if calls := w.provider.Count(); calls > 20 || w.inState(schemas.Pending) != 200-w.inState(schemas.Unknown) {
		t.Fatalf("%d calls were sent, and %d intents are pending", calls, w.inState(schemas.Pending))
	}
}

func TestBadRequestsAndOneTenantsBadKeyHoldUpNobodyElse(t *testing.T) {
	w := serving(t, tenantTools, func(w http.ResponseWriter, r Received) {
		switch {
		case strings.Contains(r.URI, "broke"):
			Status(401)(w, r)
		case strings.Contains(r.Body, "poison"):
			Status(500)(w, r)
		default:
			Succeed(w, r)
		}
	})
	w.setCredentials("broke", "sk_revoked_key")
	w.setCredentials("default", "sk_working_key")
	w.many(30, "refund", "k", `"tenant":"broke"`)
	Eventually(t, "the tenant's outage", func() bool { return w.count("semel.outages") == 1 })
	Equal(t, "its scope", Value[string](t, w.pool, `select tenant from semel.outages`), "broke")
	w.Run("refund", "meanwhile", `{}`, schemas.Committed)

	w.many(40, "refund", "bad", `"args":{"poison":true}`)
	Eventually(t, "a second outage", func() bool { return w.count("semel.outages where tenant = 'default'") == 1 })
	w.Run("refund", "after them", `{}`, schemas.Committed)
}

func TestFailuresHoldOneTenantUntilTheySpreadToAnother(t *testing.T) {
	w := serving(t, standardTools, func(w http.ResponseWriter, r Received) {
		map[bool]Handler{true: Status(500), false: Succeed}[strings.Contains(r.Body, "fails")](w, r)
	})
	scopes := func() string {
		return Value[string](t, w.pool, `select coalesce(string_agg('[' || tenant || ']', '' order by tenant), '') from semel.outages`)
	}
	w.many(30, "unsafe", "k", `"tenant":"a"`, `"args":{"fails":1}`)
	Eventually(t, "the tenant's outage", func() bool { return scopes() == "[a]" })
	w.Run("unsafe", "fine", `{}`, schemas.Committed, `"tenant":"b"`)
	for _, tenant := range []string{"b", "c", "d", "e", "f"} {
		w.many(1, "unsafe", "k", `"tenant":"`+tenant+`"`, `"args":{"fails":1}`)
	}
	Eventually(t, "the tool's outage", func() bool { return scopes() == "[][a]" })
}

func TestPreviewsAndProbesCountTowardsTheConcurrencyLimit(t *testing.T) {
	var m meter
	w := serving(t, `
tools:
  refund:
    http: {url: "${PROVIDER}/act"}
    limits: {concurrency: 2}
    probe: {http: {url: "${PROVIDER}/find/{provider_key}"}}
    preview: {http: {url: "${PROVIDER}/count"}, count: body.refund}
    policy: [{when: has(args.large), then: approve}]`, m.around(func(w http.ResponseWriter, r Received) {
		<-time.After(5 * time.Millisecond) // the provider's work
		map[bool]Handler{true: Status(409), false: Succeed}[r.URI == "/act"](w, r)
	}))
	w.start("dispatcher", "reconciler")
	w.many(20, "refund", "probed")
	w.many(20, "refund", "previewed", `"args":{"large":1}`)
	Eventually(t, "the probes", func() bool { return w.inState(schemas.Committed) == 20 })
	m.mu.Lock()
	defer m.mu.Unlock()
	Equal(t, "previews were made", m.peak["/count"] > 0, true)
	Equal(t, "the most at once", m.peak[""], 2)
}

func TestARaisedRateTakesEffectAtOnce(t *testing.T) {
	const tools = "tools:\n  refund: {http: {url: '${PROVIDER}'}, limits: {rate: 1/d}}"
	w := serving(t, tools, Succeed)
	w.Run("refund", "first", `{}`, schemas.Committed)
	second := w.Submit("refund", "second", `{}`)
	w.exec(`update semel.paces set served_at = served_at - interval '1 minute'`)
	w.tools = strings.Replace(tools, "1/d", "100/s", 1)
	w.start("api")
	w.Await(second.ID, schemas.Committed)
}

func TestALoneStrandedIntentIsTriedAgainByItself(t *testing.T) {
	w := serving(t, standardTools, Script(Status(503), Status(503), Status(503), Succeed))
	in := w.Run("keyed", "k", `{}`, schemas.Unknown)
	w.exec(`update semel.transitions set at = at - interval '6 minutes'; update semel.outbox set probe_at = probe_at - interval '6 minutes'`)
	w.Await(in.ID, schemas.Committed)
	w.wantCalls(4)
}

func TestAnIntentThatRanOutDuringAnOutageResumesOnce(t *testing.T) {
	var up atomic.Bool
	w := serving(t, standardTools, func(w http.ResponseWriter, r Received) {
		map[bool]Handler{true: Succeed, false: Status(503)}[up.Load() && !strings.Contains(r.Body, "poison")](w, r)
	})
	stranded, poison := w.Run("keyed", "stranded", `{}`, schemas.Unknown), w.Run("keyed", "poison", `{"poison":1}`, schemas.Unknown)
	up.Store(true)
	w.Run("keyed", "first sign of life", `{}`, schemas.Committed)
	Equal(t, "attempts", w.Await(stranded.ID, schemas.Committed).Attempts, 4)
	w.Until(poison.ID, "unknown again", func(a Answer) bool { return a.State == schemas.Unknown && a.Attempts == 6 })
	w.Run("keyed", "another", `{}`, schemas.Committed)
	Equal(t, "resumptions", strings.Count(w.Story(poison.ID), "resumed"), 1)
	Equal(t, "left to resume", w.count(`semel.ledger where memory ? 'stranded'`), 0)
}

func TestChangingAToolNeitherLosesNorRepeatsAnIntent(t *testing.T) {
	const before = `
tools:
  keyed: {effect: keyed, http: &http {url: "${PROVIDER}/x"}, retry: &quick {backoff: 10ms}}
  read: {effect: read, http: *http, retry: *quick}
  unsafe: {http: *http, retry: *quick}
  removed: {http: {url: "${PROVIDER}/removed"}, limits: {concurrency: 2}}`
	const after = `
tools:
  keyed: {effect: unsafe, http: &http {url: "${PROVIDER}/x"}}
  read: {effect: unsafe, http: *http}
  unsafe: {effect: keyed, http: *http}`
	gate, slow := NewGate(t), NewGate(t)
	w := newWorld(t, before, func(w http.ResponseWriter, r Received) {
		map[bool]Handler{true: slow.Then(Succeed), false: gate.Then(LoseReply)}[r.URI == "/removed"](w, r)
	})
	stopOld := w.start(app.Roles...)
	var inFlight []string
	for _, tool := range []string{"keyed", "read", "unsafe"} {
		inFlight = append(inFlight, w.Submit(tool, tool, `{}`).ID)
		Receive(t, gate.Arrived)
	}
	w.many(20, "removed", "k")
	Receive(t, slow.Arrived)

	w.tools = after
	w.start(app.Roles...)
	Equal(t, "a new intent of the removed tool", w.Submit("removed", "new", `{}`).Code, schemas.CodeUnknownTool)
	gate.Open()
	for _, id := range inFlight {
		Equal(t, "attempts", w.Await(id, schemas.Unknown).Attempts, 1)
	}
	slow.Open()
	stopOld(context.WithoutCancel(t.Context()))
	Eventually(t, "the removed tool's intents", func() bool { return w.inState(schemas.Committed) == 20 })
	w.wantCalls(23)
}
