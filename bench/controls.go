package main

import (
	"context"
	"fmt"
	"time"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/internal/audit"
	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/schemas"
)

const benchKey = "the benchmark's own signing key"

// These are single, with one control turned on, unless they say otherwise.
var controlWorkloads = []workload{
	{name: "policy", size: 30_000, run: throughput(64, 1, newRefund, direct), systems: guarded(schemas.Tool{Policy: []schemas.PolicyRule{
		{When: `caller.subject.startsWith("trial-")`, Then: schemas.Deny}, {When: "args.amount > 1000000", Then: schemas.Approve},
	}})},
	{name: "paced", size: 30_000, run: throughput(64, 1, newRefund, direct), systems: guarded(schemas.Tool{Limits: schemas.Limits{
		Limit: schemas.Limit{Concurrency: 500, Rate: "100000/s"},
	}})},
	{name: "sensitive", size: 30_000, run: throughput(64, 1, newRefund, direct), systems: guarded(schemas.Tool{Sensitive: []string{"invoice"}})},
	{name: "sensitive-large", size: 500, run: throughput(8, 1, large, direct), systems: guarded(schemas.Tool{Sensitive: []string{"invoice"}})},
	{name: "approvals", size: 5_000, run: throughput(64, 1, newRefund, direct), systems: guarded(schemas.Tool{Approvals: 1})},
	{name: "retention", size: 50_000, run: purged, systems: guarded(schemas.Tool{Keep: schemas.Keep{Payloads: time.Millisecond}})},
	{name: "verify", size: 50_000, run: verified, systems: peers[:1]},
}

func guarded(spec schemas.Tool) []peer {
	return alone(func(ctx context.Context, t *trial) error {
		return startSemelWith(ctx, t, semel.Config{}, semel.Tool{Spec: spec})
	})
}

// purged is bulk, timed until retention has taken the last payload.
func purged(ctx context.Context, t *trial) ([]figure, error) {
	began := time.Now()
	_, err := bulk(ctx, t)
	if err == nil {
		err = t.until(ctx, `not exists (select from semel.unsealed) and not exists (select from semel.seals where due < now() + '1 hour')`)
	}
	return []figure{t.rate(began)}, err
}

// verified times audit verify on what bulk leaves.
func verified(ctx context.Context, t *trial) ([]figure, error) {
	keys, err := keyring.Parse(benchKey)
	if err == nil {
		_, err = bulk(ctx, t)
	}
	if err == nil {
		err = t.until(ctx, `not exists (select from semel.unsealed)`)
	}
	if err != nil {
		return nil, err
	}
	began := time.Now()
	summary, err := (&audit.Verifier{Trusted: keys.Signers(), Now: began, Problem: func(string) {}}).Verify(ctx, t.pool)
	if err == nil && summary.Problems > 0 {
		err = fmt.Errorf("the trail has %d problems", summary.Problems)
	}
	return []figure{{"intents verified", float64(t.size) / time.Since(began).Seconds(), "/s"}}, err
}
