package semel_test

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/dispatcher/tool"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestAProgramsFunctionsAreGuardedLikeAnyTool(t *testing.T) {
	type rows struct {
		N   int64  `json:"n"`
		PIN string `json:"pin"`
	}
	var deleted atomic.Int64
	by := func(sign int64) tool.Caller {
		return tool.Func(func(_ context.Context, _ tool.Call, r rows) (rows, error) {
			deleted.Add(sign * r.N)
			return r, nil
		})
	}
	p := start(t, semel.Tool{Name: "restore", Run: by(-1)}, semel.Tool{Name: "delete", Run: by(1), Preview: by(0), Spec: schemas.Tool{
		Policy:  []schemas.PolicyRule{{When: `caller.subject == "intern"`, Then: schemas.Deny}, {When: "args.n > 5", Then: schemas.Approve}},
		Preview: &schemas.Preview{Count: "body.n", Max: new(int64(100))}, Undo: &schemas.Undo{Tool: "restore"}, Sensitive: []string{"pin"},
	}})
	ctx, lead := t.Context(), semel.Order{Subject: "lead"}
	request := schemas.Request{Tool: "delete", Key: "k", Args: json.RawMessage(`{"n":10,"pin":"secret pin"}`), Subject: "intern"}
	_, err := p.Enqueue(ctx, request)
	Equal(t, "refusal", schemas.CodeOf(err), schemas.CodeDenied)

	request.Subject = "bot"
	rejected := Must(p.Enqueue(ctx, request))(t)
	Equal(t, "count", *rejected.Approval.Count, 10)
	Equal(t, "state", Must(p.Reject(ctx, rejected.ID, lead))(t).State, schemas.Failed)

	request.Key = "in a transaction"
	tx := Must(p.pool.Begin(ctx))(t)
	in := Must(p.EnqueueTx(ctx, tx, request))(t)
	Equal(t, "commit", tx.Commit(ctx), nil)
	p.await(in.ID, schemas.AwaitingApproval)
	Equal(t, "pause", p.Pause(ctx, "delete", "", lead), nil)
	Must(p.Approve(ctx, in.ID, lead))(t)
	Eventually(t, "it to be held", func() bool { return Value[bool](t, p.pool, `select held is not null from semel.outbox`) })
	Equal(t, "deleted", deleted.Load(), 0)
	Equal(t, "resume", p.Resume(ctx, "delete", "", lead), nil)
	Equal(t, "result", string(p.await(in.ID, schemas.Committed).Result), `{"n":10,"pin":"***"}`)
	Equal(t, "deleted", deleted.Load(), 10)

	Equal(t, "the undo's arguments", string(p.await(Must(p.Undo(ctx, in.ID, lead))(t).ID, schemas.Committed).Args), `{"n": 10, "pin": "***"}`)
	Equal(t, "deleted", deleted.Load(), 0)
}
