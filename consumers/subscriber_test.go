package consumers_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/semel-dev/semel/consumers"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestAFilterSelectsByTenantToolAndState(t *testing.T) {
	w := newWorld(t)
	w.submit("acme.eu", "refund", "a", order{})
	w.submit("acme.eu", "ship", "b", order{Do: "refuse"})
	w.submit("acme", "refund", "c", order{Do: "doubt"})
	w.submit("* &>=", "ship", "d", order{})
	w.published(4)
	filters := map[string]consumers.Filter{
		"a b c d": {},
		"a b":     {Tenants: []string{"acme.eu"}},
		"d":       {Tenants: []string{"* &>="}},
		"b d":     {Tools: []string{"ship", "ship"}},
		"a b d":   {States: []schemas.State{schemas.Committed, schemas.Failed}},
		"c":       {States: []schemas.State{schemas.Escalated, schemas.DoubleEffect}},
		"a c":     {Tenants: []string{"acme", "acme.eu"}, Tools: []string{"refund"}, States: []schemas.State{schemas.Unknown, schemas.Escalated, schemas.Committed}},
	}
	got := map[string]*tally{}
	for want, filter := range filters {
		got[want] = &tally{}
		w.consume(consumers.Config{Group: "one"}, filter, got[want].handler())
	}
	w.idle()
	for want, seen := range got {
		Equal(t, consumers.Topic(filters[want]), seen.String(), want)
	}
}

func TestAGroupStartsWhereItWasFirstToldEvenAfterAWipe(t *testing.T) {
	w := newWorld(t)
	w.refund(1)
	w.published(1)
	middle := Value[time.Time](t, w.pool, `select now()`)
	w.refund(1)
	w.published(2)
	starts := map[string]consumers.Start{"beginning": {}, "time": consumers.Since(middle), "now": consumers.Now()}
	read := func(want map[string]string) {
		t.Helper()
		got, stops := map[string]*tally{}, []func(){}
		for group, from := range starts {
			got[group] = &tally{}
			stops = append(stops, w.consume(consumers.Config{Group: group, From: from}, consumers.Filter{}, got[group].handler()))
		}
		w.idle()
		for _, stop := range stops {
			stop()
		}
		for group, seen := range got {
			Equal(t, group, seen.String(), want[group])
		}
	}
	read(map[string]string{"beginning": "0 1", "time": "1"})
	w.refund(1)
	w.published(3)
	read(map[string]string{"beginning": "2", "time": "2", "now": "2"})

	// No member is running, and the broker forgets the groups.
	w.refund(1)
	w.published(4)
	w.broker.Wipe()
	w.streamHolds(4)
	read(map[string]string{"beginning": "0 1 2 3", "time": "1 2 3", "now": "2 3"})
}

func TestMembersShareBoundedWorkAndSlowHandlersKeepTheirMessages(t *testing.T) {
	w := newWorld(t)
	const lease, concurrency = 600 * time.Millisecond, 3
	var (
		seen    tally
		running [2]atomic.Int32
	)
	release := make(chan struct{})
	for member := range running {
		w.consume(consumers.Config{Group: "slow", Concurrency: concurrency, Lease: lease}, consumers.Filter{}, consumers.Handle(func(ctx context.Context, e event) error {
			seen.add(e.Key)
			defer running[member].Add(-1)
			if n := running[member].Add(1); n > concurrency {
				t.Errorf("%d handlers at once", n)
			}
			select {
			case <-release:
			case <-ctx.Done():
			}
			return nil
		}))
	}
	w.refund(30)
	seen.await(t, 2*concurrency)
	began := time.Now()
	Eventually(t, "three leases to pass", func() bool { return time.Since(began) > 3*lease })
	close(release)
	seen.await(t, 30)
	w.idle()
	for key, n := range seen.counts() {
		Equal(t, "deliveries of "+key, n, 1)
	}
}

func TestAFailingEventComesAgainAndHoldsUpNoOther(t *testing.T) {
	w := newWorld(t)
	var seen tally
	w.refund(20)
	w.consume(consumers.Config{Group: "g", Concurrency: 1}, consumers.Filter{}, consumers.Handle(func(_ context.Context, e event) error {
		if n := seen.add(e.Key); e.Key == "0" && n == 1 {
			panic("oops")
		} else if e.Key == "0" && (n == 2 || len(seen.counts()) < 20) {
			return errors.New("not yet")
		}
		return nil
	}))
	seen.await(t, 20)
	w.idle()
	Equal(t, "it came again", seen.counts()["0"] >= 3, true)
	Equal(t, "deliveries of another", seen.counts()["1"], 1)
}

func TestAResultTooLargeForTheBrokerArrivesWhole(t *testing.T) {
	w := newWorld(t)
	const size = 3 << 20
	w.submit("", "refund", "large", order{N: 7, Pad: size})
	got := make(chan event, 1)
	w.consume(consumers.Config{Group: "g"}, consumers.Filter{}, consumers.Handle(func(_ context.Context, e event) error {
		got <- e
		return nil
	}))
	e := Receive(t, got)
	Equal(t, "arguments", *e.Args, order{N: 7, Pad: size})
	Equal(t, "the result is whole", e.Result.Padding == strings.Repeat("x", size), true)
	stored := Must(Must(w.broker.JetStream().Stream(t.Context(), "SEMEL_RESULTS"))(t).GetMsg(t.Context(), 1))(t)
	Contains(t, string(stored.Data), `"dataref":"/v1/intents/`+e.ID)

	// The stream's own limit counts too.
	js := w.broker.JetStream()
	config := Must(js.Stream(t.Context(), "SEMEL_RESULTS"))(t).CachedInfo().Config
	config.MaxMsgSize = 4096
	Must(js.UpdateStream(t.Context(), config))(t)
	w.submit("", "refund", "medium", order{Pad: 10_000})
	Equal(t, "the result's size", len(Receive(t, got).Result.Padding), 10_000)
}

func TestNumbersKeepTheirDigits(t *testing.T) {
	w := newWorld(t)
	Must(w.Enqueue(t.Context(), schemas.Request{Tool: "refund", Key: "k", Args: json.RawMessage(`{"n":9007199254740993}`)}))(t)
	got := make(chan string, 1)
	w.consume(consumers.Config{Group: "g"}, consumers.Filter{}, consumers.Handle(func(_ context.Context, e consumers.Event[map[string]any, receipt]) error {
		got <- fmt.Sprint((*e.Args)["n"], " ", e.Result.N)
		return nil
	}))
	Equal(t, "numbers", Receive(t, got), "9007199254740993 9007199254740993")
}

func TestBadSettingsAreRefusedInWords(t *testing.T) {
	t.Parallel()
	conn := NATS(t).Connect()
	for want, config := range map[string]consumers.Config{
		"group's name": {}, `not "a.b"`: {Group: "a.b"}, "concurrency": {Group: "g", Concurrency: -1}, "lease": {Group: "g", Lease: 5},
	} {
		_, err := consumers.NewSubscriber(conn, config)
		Contains(t, fmt.Sprint(err), want)
	}
	s := Must(consumers.NewSubscriber(conn, consumers.Config{Group: "g"}))(t)
	for topic, want := range map[string]string{
		"semel.results.>": "consumers.Topic", "results?tools=refund": "consumers.Topic", "results?state=done": "no result has the state", "results?tenant=": "not the name",
	} {
		_, err := s.Subscribe(t.Context(), topic)
		Contains(t, fmt.Sprint(err), want)
	}
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := s.Subscribe(brief, "results")
	Contains(t, fmt.Sprint(err), "no Semel relay")
}

func TestThePackageStaysLight(t *testing.T) {
	t.Parallel()
	imports := string(Must(exec.Command("go", "list", "-deps", ".").Output())(t))
	Contains(t, imports, "watermill/message")
	for _, heavy := range []string{"nats-server", "cel.dev", "modelcontextprotocol", "goose", "huma", "internal/rules"} {
		Equal(t, heavy, strings.Contains(imports, heavy), false)
	}
}
