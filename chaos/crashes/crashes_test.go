// Package crashes kills Semel between every two of its durable steps, and lets a successor finish.
package crashes

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestMain(m *testing.M) { Main(m) }

// A dead process hears no reply, so "after" one step is "before" the next. Only the ack and the call
// race each other. Two intents share a lock: the first claim admits one, and its record the other.
var (
	path = []point{
		{submit, 1, false}, {submit, 1, true}, {markSent, 1, true}, {publishWork, 1, true}, {claim, 1, true},
		{ack, 1, false}, {call, 1, false}, {call, 1, true}, {record, 1, true},
		{takeResult, 1, true}, {publishResult, 1, true}, {receipt, 1, true}, {markSent, 2, true}, {claim, 2, true},
	}
	// With the relay in the same process, rows are marked as sent by the commits that make them.
	shortcut = []point{{submit, 1, true}, {publishWork, 1, true}, {record, 1, true}, {publishResult, 1, true}, {publishWork, 2, true}}
	probing  = []point{{record, 1, true}, {takeProbe, 1, true}, {lookUp, 1, true}}

	apart    = [][]string{{"relay"}, {"api", "dispatcher", "reconciler"}}
	together = [][]string{app.Roles}
)

const probed = `probe: {after: 500ms, http: {url: "${PROVIDER}/lookup/{provider_key}"}}`

type trial struct {
	name, settings string
	processes      [][]string
	points         []point
	// firstCall is how the provider treats the first call of the first intent.
	firstCall Handler
}

var trials = []trial{
	{"read", "effect: read", apart, path, Succeed},
	{"idempotent", "effect: idempotent", apart, path, Succeed},
	{"keyed", "effect: keyed", apart, path, Succeed},
	{"unsafe", "effect: unsafe", apart, path, Succeed},
	{"probed", probed, apart, path, Succeed},
	{"probed in one process", probed, together, shortcut, Succeed},
	{"probed and found", probed, together, slices.Concat(probing, []point{{record, 2, true}}), LoseReply},
	{"probed and absent", probed, together, slices.Concat(probing, []point{{claim, 2, true}, {call, 2, true}}), LoseRequest},
}

func TestAKillBetweenAnyTwoStepsDoublesNothingAndLosesNothing(t *testing.T) {
	// Each mostly waits for a lease or a redelivery, so many more run at once than -parallel would allow.
	var running sync.WaitGroup
	room := make(chan struct{}, 32)
	for _, tr := range trials {
		for _, at := range tr.points {
			room <- struct{}{}
			running.Go(func() {
				defer func() { <-room }()
				t.Run(fmt.Sprint(tr.name, "/", at), func(t *testing.T) { tr.crash(t, at) })
			})
		}
	}
	running.Wait()
}

const pair = `{"intents": [{"tool": "t", "key": "a", "lock": "l", "args": {"is": "a"}}, {"tool": "t", "key": "b", "lock": "l", "args": {"is": "b"}}]}`

func (tr trial) crash(t *testing.T, at point) {
	var (
		called  atomic.Bool
		dropped atomic.Int32
	)
	provider := NewProvider(t, func(w http.ResponseWriter, r Received) {
		if r.Body == "{}" || called.Swap(true) {
			Succeed(w, r)
			return
		}
		if strings.HasSuffix(tr.name, "absent") {
			dropped.Store(int32(r.N))
		}
		tr.firstCall(w, r)
	})
	f := &fuse{t: t, blown: make(chan struct{})}
	databaseURL, broker, providerURL := Migrated(t), NATS(t), f.guardProvider(provider.URL)
	env := func(name string) (string, bool) { return providerURL, name == "PROVIDER" }
	tools := fmt.Sprintf(`{lease: 1s, tools: {t: {%s, timeout: 3s, retry: {attempts: 10, backoff: 10ms}, http: {url: "${PROVIDER}"}}}}`, tr.settings)
	var api Client
	start := func(roles []string, databaseURL, natsURL string) (kill func()) {
		server := Must(app.Start(t.Context(), app.Options{
			Config: Must(config.Parse("semel.yaml", []byte(tools), env))(t), Env: env, Roles: roles, Listen: "127.0.0.1:0", Log: Log(t),
			DatabaseURL: databaseURL + "&pool_max_conns=3", NATSURL: natsURL, DataDir: t.TempDir(), AdminToken: "admin", Key: "a key that every process shares",
		}))(t)
		api = Client{T: t, URL: server.URL, Token: server.AdminToken}
		now, cancel := context.WithCancel(t.Context())
		cancel()
		kill = sync.OnceFunc(func() { server.Stop(now) })
		t.Cleanup(kill)
		return kill
	}
	var victims []func()
	for _, roles := range tr.processes {
		victims = append(victims, start(roles, f.guard(databaseURL, postgres), f.guard(broker.URL, nats)))
	}
	ledger := Pool(t, databaseURL)
	if tr.settings == probed {
		api.Run("t", "witness", "{}", schemas.Committed) // absence counts only once the probe has something to find
		Eventually(t, "its result to be out", func() bool { return Value[int](t, ledger, `select count(*) from semel.result_outbox`) == 0 })
	}

	f.arm(at)
	api.Post("/v1/intents/batch", pair)
	Receive(t, f.blown)
	for _, kill := range victims {
		go kill()
	}
	start(app.Roles, databaseURL, broker.URL)
	f.replace()

	intents := api.Post("/v1/intents/batch", pair).Intents
	Equal(t, "answers", len(intents), 2)
	for i, in := range intents {
		Equal(t, "the retry is a duplicate", in.Duplicate, at != point{submit, 1, false})
		intents[i] = api.Until(in.ID, "committed", func(a Answer) bool {
			if a.Escalated && tr.name == "unsafe" {
				verdict := map[bool]string{true: "committed", false: "retry"}[strings.Contains(effects(provider, 0), in.Key)]
				api.Order(in.ID, "resolve", fmt.Sprintf(`{"outcome": %q, "reason": "asked the provider", "revision": %d}`, verdict, a.Revision))
			}
			// These waits of 15 and 30 s are for a process that may yet be alive.
			Must(ledger.Exec(t.Context(), `with cooled as (update semel.locks set held_until = now() where held_until > now() + interval '10 seconds')
				update semel.outbox set probe_at = now() where probe_at between now() + interval '10 seconds' and now() + interval '14 seconds'`))(t)
			time.Sleep(100 * time.Millisecond) // polling any faster would starve the other trials
			return a.State == schemas.Committed
		})
	}

	got := effects(provider, int(dropped.Load()))
	if tr.name == "read" || tr.name == "idempotent" || tr.name == "keyed" {
		got = string(slices.Compact([]byte(got)))
	}
	Equal(t, "effects at the provider, in order", got, "ab")
	js := broker.JetStream()
	for _, in := range intents {
		calls := 0
		for _, r := range provider.Requests() {
			if strings.Contains(r.Body, `"`+in.Key+`"`) {
				calls++
				Equal(t, "the key that the provider got", r.Key(), in.ProviderKey)
			}
		}
		Equal(t, "every call is on the timeline", strings.Count(api.Story(in.ID), "attempt_started") >= calls, true)
		Eventually(t, "the final result to be in the stream", func() bool { return published(t, js, in.EventID()) })
	}
}

// effects names the intents whose calls acted, in order. The request numbered dropped did not.
func effects(provider *Provider, dropped int) (keys string) {
	for _, r := range provider.Requests() {
		if key, ok := strings.CutPrefix(strings.ReplaceAll(r.Body, " ", ""), `{"is":"`); ok && r.N != dropped {
			keys += key[:1]
		}
	}
	return keys
}

func published(t *testing.T, js jetstream.JetStream, event string) bool {
	results := Must(js.Stream(Bounded(t), "SEMEL_RESULTS"))(t)
	for seq := range results.CachedInfo().State.LastSeq {
		if Must(results.GetMsg(Bounded(t), seq+1))(t).Header.Get(jetstream.MsgIDHeader) == event {
			return true
		}
	}
	return false
}
