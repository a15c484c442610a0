package main

import (
	"context"
	"fmt"
	"time"

	"github.com/semel-dev/semel/internal/audit"
	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/schemas"
)

const benchKey = "the benchmark's own signing key"

// These are single, with one control turned on, unless they say otherwise.
var controlWorkloads = []workload{
	{name: "policy", size: 30_000, run: throughput(64, 1, newRefund, direct), only: guarded(schemas.Tool{Policy: []schemas.PolicyRule{
		{When: `caller.subject.startsWith("trial-")`, Then: schemas.Deny}, {When: "args.amount > 1000000", Then: schemas.Approve},
	}})},
	{name: "paced", size: 30_000, run: throughput(64, 1, newRefund, direct), only: guarded(schemas.Tool{Limits: schemas.Limits{
		Limit: schemas.Limit{Concurrency: 500, Rate: "100000/s"},
	}})},
	{name: "sensitive", size: 30_000, run: throughput(64, 1, newRefund, direct), only: guarded(schemas.Tool{Sensitive: []string{"invoice"}})},
	{name: "sensitive-large", size: 500, run: throughput(8, 1, padded(100_000), direct), only: guarded(schemas.Tool{Sensitive: []string{"invoice"}})},
	{name: "approvals", size: 10_000, run: throughput(64, 1, newRefund, direct), only: guarded(schemas.Tool{Approvals: 1})},
	{name: "retention", size: 50_000, run: purged, only: guarded(schemas.Tool{Keep: schemas.Keep{Payloads: time.Millisecond}})},
	{name: "verify", size: 50_000, run: verified, only: &peers[0]},
}

func guarded(spec schemas.Tool) *peer {
	return &peer{"semel", func(ctx context.Context, t *trial) error { return startSemelWith(ctx, t, spec) }}
}

// until polls for a condition in SQL.
func until(ctx context.Context, t *trial, condition string) error {
	for holds := false; !holds; time.Sleep(50 * time.Millisecond) {
		if err := t.pool.QueryRow(ctx, "select "+condition).Scan(&holds); err != nil {
			return err
		}
	}
	return nil
}

// purged is bulk, timed until retention has taken the last payload.
func purged(ctx context.Context, t *trial) ([]figure, error) {
	began := time.Now()
	_, err := throughput(2, 500, newRefund, direct)(ctx, t)
	if err == nil {
		err = until(ctx, t, `not exists (select from semel.unsealed) and not exists (select from semel.seals where due < now() + '1 hour')`)
	}
	return []figure{{"throughput", float64(t.size) / time.Since(began).Seconds(), "/s"}}, err
}

// verified times audit verify on what bulk leaves.
func verified(ctx context.Context, t *trial) ([]figure, error) {
	keys, err := keyring.Parse(benchKey)
	if err == nil {
		_, err = throughput(2, 500, newRefund, direct)(ctx, t)
	}
	if err == nil {
		err = until(ctx, t, `not exists (select from semel.unsealed)`)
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
