package consumers_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"

	"github.com/semel-dev/semel/consumers"
	. "github.com/semel-dev/semel/internal/testenv"
)

// consumeUntilKilled is the test binary's other life.
func consumeUntilKilled() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	conn, err := nats.Connect(os.Getenv("CONSUMER_NATS"), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	check(err)
	pool, err := pgxpool.New(ctx, os.Getenv("CONSUMER_DATABASE"))
	check(err)
	batch, err := strconv.Atoi(os.Getenv("CONSUMER_BATCH"))
	check(err)
	inbox, err := consumers.NewInbox(ctx, pool, consumers.InboxConfig{Name: "billing", Batch: batch})
	check(err)
	from, err := consumers.NewSubscriber(conn, consumers.Config{Group: "billing", From: consumers.Now(), Lease: time.Second})
	check(err)
	log.Fatal(inbox.Run(ctx, from, consumers.Filter{}, consumers.HandleTx(insert)))
}

func TestTwentyThousandResultsAreAppliedOnceThroughKillsAndAWipe(t *testing.T) {
	const results, kills = 20_000, 10
	w, s := newWorld(t), newService(t)
	Equal(t, "initialize", w.subscriber(consumers.Config{Group: "billing", From: consumers.Now()}).SubscribeInitialize("results"), nil)
	launch := func(batch int) (kill func()) {
		cmd := exec.CommandContext(t.Context(), Must(os.Executable())(t))
		cmd.Env = []string{"CONSUMER_NATS=" + w.broker.URL, "CONSUMER_DATABASE=" + s.url + "&pool_max_conns=8", fmt.Sprint("CONSUMER_BATCH=", batch)}
		cmd.Stderr = t.Output()
		Equal(t, "start", cmd.Start(), nil)
		kill = func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
		t.Cleanup(kill)
		return kill
	}

	w.refund(results * 3 / 4)
	for i := range kills {
		kill := launch(i % 2 * 32)
		Eventually(t, "progress", func() bool { return s.rows() > (i+1)*results/(kills+2) })
		if i == kills/2 {
			w.broker.Wipe() // with results unread, and a consumer at work
			t.Log("applied at the wipe:", s.rows())
			w.refund(results / 4)
		}
		kill()
	}
	launch(32)
	Eventually(t, "every result", func() bool { return s.rows() >= results })
	Eventually(t, "the repair to end", func() bool { return Value[int](t, w.pool, `select count(*) from semel.result_outbox`) == 0 })
	w.streamHolds(results)
	w.idle()
	Equal(t, "rows", s.rows(), results)
	Equal(t, "distinct results", Value[int](t, s.pool, `select count(distinct key) from applied where state = 'committed'`), results)
	Equal(t, "parked", Value[int](t, s.pool, `select count(*) from semel_inbox_failures where payload is not null`), 0)
}
