package consumers_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/consumers"
	"github.com/semel-dev/semel/dispatcher/tool"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestMain(m *testing.M) {
	if os.Getenv("CONSUMER_NATS") != "" {
		consumeUntilKilled()
	}
	_ = flag.Set("test.parallel", "8") // these tests mostly wait
	Main(m)
}

// order is the arguments of the tools here, which answer with a receipt.
type order struct {
	N   int    `json:"n"`
	Do  string `json:"do,omitempty"`
	Pad int    `json:"pad,omitempty"`
}

type receipt struct {
	N       int    `json:"n"`
	Padding string `json:"padding,omitempty"`
}

type event = consumers.Event[order, receipt]

var pay = tool.Func(func(_ context.Context, call tool.Call, o order) (receipt, error) {
	switch {
	case o.Do == "refuse" && call.Attempt == 1:
		return receipt{}, tool.Refuse(errors.New("declined"))
	case o.Do == "doubt":
		return receipt{}, errors.New("no answer")
	}
	return receipt{N: o.N, Padding: strings.Repeat("x", o.Pad)}, nil
})

// world is Semel, with the tools refund and ship.
type world struct {
	*semel.Node
	t           *testing.T
	databaseURL string
	pool        *pgxpool.Pool
	broker      *Broker
	next        int
}

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	w := &world{t: t, databaseURL: Migrated(t), broker: NATS(t)}
	w.pool = Pool(t, w.databaseURL)
	w.start()
	t.Cleanup(func() { w.Stop(t.Context()) })
	return w
}

func (w *world) start() {
	w.Node = Must(semel.Start(w.t.Context(), semel.Config{
		Pool: w.pool, NATS: w.broker.Connect(), Logger: Log(w.t), Tools: []semel.Tool{{Name: "refund", Run: pay}, {Name: "ship", Run: pay}},
	}))(w.t)
}

func (w *world) submit(tenant, tool, key string, o order) schemas.Intent {
	w.t.Helper()
	return Must(w.Enqueue(w.t.Context(), schemas.Request{Tenant: tenant, Tool: tool, Key: key, Args: Must(json.Marshal(o))(w.t)}))(w.t)
}

// refund submits the next n refunds, whose keys count from 0.
func (w *world) refund(n int) {
	w.t.Helper()
	requests := make([]schemas.Request, n)
	for i := range requests {
		requests[i] = schemas.Request{Tool: "refund", Key: fmt.Sprint(w.next), Args: fmt.Appendf(nil, `{"n":%d}`, w.next)}
		w.next++
	}
	for chunk := range slices.Chunk(requests, schemas.MaxBatch) {
		Must(w.EnqueueBatch(w.t.Context(), chunk))(w.t)
	}
}

// published waits until the stream has acknowledged n results in all.
func (w *world) published(n int) {
	w.t.Helper()
	Eventually(w.t, "results to be published", func() bool {
		return Value[int](w.t, w.pool, `select coalesce(sum(cardinality(intents)), 0) from semel.result_log`) == n
	})
}

// idle waits until every consumer has been given, and has acknowledged, all that is in the stream.
func (w *world) idle() {
	w.t.Helper()
	results := Must(w.broker.JetStream().Stream(w.t.Context(), "SEMEL_RESULTS"))(w.t)
	Eventually(w.t, "the consumers to be idle", func() bool {
		list := results.ListConsumers(w.t.Context())
		var all []*jetstream.ConsumerInfo
		for info := range list.Info() {
			all = append(all, info)
		}
		return list.Err() == nil && len(all) > 0 && !slices.ContainsFunc(all, func(c *jetstream.ConsumerInfo) bool { return c.NumPending > 0 || c.NumAckPending > 0 })
	})
}

func (w *world) subscriber(config consumers.Config) *consumers.Subscriber {
	w.t.Helper()
	config.Logger = Log(w.t)
	s := Must(consumers.NewSubscriber(w.broker.Connect(), config))(w.t)
	w.t.Cleanup(func() { _ = s.Close() })
	return s
}

// background calls run until the test ends, or the returned function is called.
func (w *world) background(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := Receive(w.t, ended); err != nil {
			w.t.Error(err)
		}
	})
	w.t.Cleanup(stop)
	return stop
}

// consume returns once the group exists.
func (w *world) consume(config consumers.Config, filter consumers.Filter, handle message.NoPublishHandlerFunc) (stop func()) {
	w.t.Helper()
	s := w.subscriber(config)
	Equal(w.t, "initialize", s.SubscribeInitialize(consumers.Topic(filter)), nil)
	return w.background(func(ctx context.Context) error { return s.Run(ctx, filter, handle) })
}

// tally counts deliveries by the intent's key.
type tally struct {
	mu   sync.Mutex
	keys map[string]int
}

func (c *tally) add(key string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keys == nil {
		c.keys = map[string]int{}
	}
	c.keys[key]++
	return c.keys[key]
}

func (c *tally) handler() message.NoPublishHandlerFunc {
	return consumers.Handle(func(_ context.Context, e event) error {
		c.add(e.Key)
		return nil
	})
}

func (c *tally) counts() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.keys)
}

func (c *tally) String() string { return strings.Join(slices.Sorted(maps.Keys(c.counts())), " ") }

func (c *tally) await(t *testing.T, n int) {
	t.Helper()
	Eventually(t, fmt.Sprint(n, " distinct results"), func() bool { return len(c.counts()) >= n })
}
