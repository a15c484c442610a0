package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

func TestKillsUnderLoadDoubleNothingLoseNothingAndKeepOrder(t *testing.T) { killUnderLoad(t, "") }

func TestTheSameHoldsForAPacedAndGuardedTool(t *testing.T) {
	killUnderLoad(t, `
    limits: {concurrency: 30, per_tenant: {rate: 5000/s}}
    policy: [{when: args.n < 0, then: deny}]
    sensitive: [n]`)
}

func killUnderLoad(t *testing.T, settings string) {
	t.Parallel()
	const intents, locks, kills = 3000, 100, 4
	const key = "SEMEL_KEY=one key for both of the workers"
	var (
		mu      sync.Mutex
		effects [intents]int
		last    [locks]int
	)
	provider := NewProvider(t, func(w http.ResponseWriter, r Received) {
		var args struct{ N int }
		if json.Unmarshal([]byte(r.Body), &args) != nil {
			return // its sender died mid-request
		}
		mu.Lock()
		defer mu.Unlock()
		if effects[args.N]++; args.N%2 == 0 {
			if args.N < last[args.N%locks] {
				t.Errorf("%d ran after %d, on one lock", args.N, last[args.N%locks])
			}
			last[args.N%locks] = args.N
		}
		Succeed(w, r)
	})
	databaseURL, broker := Migrated(t), NATS(t)
	worker := func() *process {
		dir := t.TempDir()
		cmd := serveCmd(t, provider, dir, "--database-url", databaseURL, "--nats-url", broker.URL)
		Equal(t, "write", os.WriteFile(filepath.Join(dir, "semel.yaml"), []byte(`
lease: 1s
workers: 20
tools:
  refund:
    timeout: 2s
    retry: {attempts: 10}
    http: {url: "${PROVIDER}"}
    probe: {after: 1s, http: {url: "${PROVIDER}/lookup/{provider_key}"}}`+settings), 0o600), nil)
		cmd.Env = append(cmd.Env, key)
		return launch(t, cmd)
	}
	workers, pool := []*process{worker(), worker()}, Pool(t, databaseURL)
	for from := 0; from < intents; from += 500 {
		requests := make([]schemas.Request, 500)
		for i := range requests {
			n := from + i
			if requests[i] = (schemas.Request{Tool: "refund", Key: fmt.Sprint(n), Args: fmt.Appendf(nil, `{"n":%d}`, n)}); n%2 == 0 {
				requests[i].Lock = fmt.Sprint(n % locks)
			}
		}
		Must(outbox.New(pool).EnqueueBatch(t.Context(), requests))(t)
	}
	for i := range kills {
		Eventually(t, "progress", func() bool { return provider.Count() > (i+1)*intents/(kills+2) })
		_ = workers[i%2].signal(syscall.SIGKILL)
		workers[i%2] = worker()
	}
	Eventually(t, "every intent to commit", func() bool {
		return Value[int](t, pool, `select count(*) from semel.transitions where state = 'committed'`) == intents
	})
	t.Log("attempts that lapsed:", Value[int](t, pool, `select count(*) from semel.transitions where cause = 'lease_lapsed'`))
	Eventually(t, "each intent to be sealed, and so counted, once", func() bool {
		return Value[int](t, pool, `select coalesce(sum(value), 0)::int from semel.counters where name = 'intents' or label = 'committed'`) == 2*intents
	})
	verify := command(t, "audit", "verify", "--database-url", databaseURL, "--data-dir", t.TempDir())
	verify.Env = append(verify.Env, key)
	outputOf(t, verify, 0)
	mu.Lock()
	defer mu.Unlock()
	for n, count := range effects {
		Equal(t, fmt.Sprint("effects of intent ", n), count, 1)
	}
}
