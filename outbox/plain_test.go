package outbox_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestARequestIsStoredAlikeWhateverItIsBatchedWith(t *testing.T) {
	l := newLedger(t)
	labelled := schemas.Request{
		Tool: "other", Key: "k", Tenant: "acme", Args: []byte(`{"b": 1.0, "a": "é"}`), Metadata: []byte(`{"z": 1, "a": 2}`),
		Workflow: "w", Step: "s", WorkflowVersion: "3", Source: "planner", OnBehalfOf: "customer", Subject: "agent",
		Token: "0b0e1f0c-6a52-4a41-9d0e-0d6f5c1f7a11", Traceparent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
	}
	stored := func(r schemas.Request, beside schemas.Request) (rows string) {
		tx := Must(l.pool.Begin(t.Context()))(t)
		defer tx.Rollback(t.Context())
		id := Must(l.EnqueueBatchTx(t.Context(), tx, []schemas.Request{beside, r}))(t)[1].Intent.ID
		found, _ := tx.Query(t.Context(), `select concat(to_jsonb(i) - 'seq' - 'created_at', i.args, i.metadata,
				to_jsonb(o) - 'seq' - 'due', o.due = i.created_at, (select kind from semel.unsealed where i.seq = any (intents)))
			from semel.intents i join semel.outbox o using (seq) where id = $1`, id)
		return Must(pgx.CollectOneRow(found, pgx.RowTo[string]))(t)
	}
	for _, r := range []schemas.Request{labelled, {Tool: "other", Key: "bare"}} {
		plain, locked := schemas.Request{Tool: "other", Key: "a", Source: "x"}, schemas.Request{Tool: "other", Key: "a", Lock: "x"}
		Equal(t, "its rows", stored(r, plain), stored(r, locked))
	}
}

func TestOneBatchWithNewAndKnownKeysAnswersEach(t *testing.T) {
	l := newLedger(t)
	other := func(key, args string) schemas.Request {
		return schemas.Request{Tool: "other", Key: key, Args: []byte(args)}
	}
	l.enqueue(other("known", `{"n":1}`))
	var verdicts string
	for _, o := range Must(l.EnqueueBatch(t.Context(), []schemas.Request{
		other("new", `{"n":10}`), other("known", `{"n":1.0}`), other("new", `{"n":20}`), other("new", `{"n":1e1}`), other("known", `{"n":2}`),
	}))(t) {
		verdicts += verdict(o.Intent, o.Err) + "; "
	}
	Equal(t, "the outcomes", verdicts, "new; duplicate; key_conflict n; duplicate; key_conflict n; ")
	Equal(t, "intents", l.stored(), 2)
}
