package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/riverqueue/river"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/schemas"
)

const (
	workerVariable = "SEMEL_BENCH_WORKER"
	// A call takes this long to reach the provider, and its answer as long again.
	halfACall = 100 * time.Millisecond
)

// contender is a system and its settings in the crash comparison.
type contender struct {
	name  string
	start func(ctx context.Context, t *trial, provider string) error
	// verdicts selects each key, and done, failed or unknown; or null while the system is still at it.
	verdicts string
}

const (
	semelVerdicts = `select key, case when state = 'committed' then 'done' when state in ('failed', 'canceled') then 'failed'
		when state = 'unknown' and (select probe_at = 'infinity' from semel.outbox o where o.seq = l.seq) then 'unknown' end from semel.ledger l`
	riverVerdicts = `select args ->> 'key', case state when 'completed' then 'done' when 'discarded' then 'failed' end from river_job`
	dbosVerdicts  = `select workflow_uuid, case when status = 'SUCCESS' then 'done' when status not in ('PENDING', 'ENQUEUED') then 'failed' end
		from dbos.workflow_status`
)

var contenders = []contender{
	{"Semel", func(ctx context.Context, t *trial, _ string) error { return startSemel(ctx, t) }, semelVerdicts},
	{"Semel, with a probe", func(ctx context.Context, t *trial, provider string) error {
		return startSemelWith(ctx, t, semel.Config{}, semel.Tool{Spec: schemas.Tool{Probe: &schemas.Probe{HTTP: &schemas.HTTP{URL: provider + "/{args.key}?for={provider_key}"}}}})
	}, semelVerdicts},
	{"River", riverWith(0), riverVerdicts},
	{"River, one attempt", riverWith(1), riverVerdicts},
	{"DBOS", dbosWith(), dbosVerdicts},
	// It has no setting for one attempt: zero means no limit.
	{"DBOS, one recovery", dbosWith(dbos.WithMaxRecoveryAttempts(1)), dbosVerdicts},
}

// riverWith rescues a dead worker's jobs after as long as Semel's lease, where the default is an hour.
func riverWith(attempts int) func(context.Context, *trial, string) error {
	return func(ctx context.Context, t *trial, _ string) error {
		return startRiverWith(ctx, t, river.Config{MaxAttempts: attempts, JobTimeout: 15 * time.Second, RescueStuckJobsAfter: 15 * time.Second})
	}
}

// dbosWith makes the call a step, so that one whose answer was stored is not made again.
func dbosWith(options ...dbos.WorkflowRegistrationOption) func(context.Context, *trial, string) error {
	return func(ctx context.Context, t *trial, _ string) error {
		return startDBOSWith(ctx, t, func(workflow dbos.Context, args refund) (receipt, error) {
			return dbos.RunAsStep(workflow, func(context.Context) (receipt, error) { return t.tool(args), nil })
		}, options...)
	}
}

// job tells a worker process what to be.
type job struct {
	Contender                      int
	DatabaseURL, NATSURL, Provider string
}

func (j job) String() string {
	encoded, _ := json.Marshal(j) // strings and a number always encode
	return string(encoded)
}

// work runs a contender until it is killed, and enqueues what is posted to the socket that it inherits.
func work(ctx context.Context, encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return err
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	t, err := newTrial(ctx, j.DatabaseURL, crashIntents)
	if err != nil {
		return err
	}
	t.natsURL = j.NATSURL
	t.during.Store(new(func(args refund) {
		time.Sleep(halfACall)
		if err := post(ctx, web, j.Provider+"/"+args.Key, args); err != nil {
			panic(err)
		}
	}))
	if err := contenders[j.Contender].start(ctx, t, j.Provider); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "socket"))
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		var args refund
		if json.NewDecoder(r.Body).Decode(&args) != nil || t.enqueue(ctx, []refund{args}) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return http.Serve(listener, routes)
}
