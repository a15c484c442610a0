package httpapi

import (
	"context"
	"encoding/json"

	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

type orderInput struct {
	ByID
	Content
}

type order struct {
	Reason string `json:"reason,omitempty" maxLength:"2000"`
}

// fence makes an order safe to send twice.
type fence struct {
	Revision int32 `json:"revision,omitzero" required:"false" doc:"The revision that was looked at. The order is refused if there has been an attempt since."`
}

type resolution struct {
	fence
	Outcome schemas.Resolution `json:"outcome" enum:"committed,failed,retry"`
	Reason  string             `json:"reason" maxLength:"2000" doc:"The evidence, for the timeline."`
	Result  json.RawMessage    `json:"result,omitempty" doc:"With committed, what later duplicates get as the result."`
}

type retry struct {
	rerun
	fence
}

type rerun struct {
	order
	Args json.RawMessage `json:"args,omitzero" required:"false" doc:"The intent's own arguments, whole, once sensitive ones have been erased."`
}

type undo struct {
	rerun
	ExpectCount *int64 `json:"expect_count,omitzero" required:"false" doc:"For the compensating tool's preview."`
}

func (d *door) routeOrders() {
	routeWithBody(d, "resolve", "POST /v1/intents/{id}/resolve", "Settle an unknown intent", true,
		func(ctx context.Context, s *service.Session, in *orderInput, r resolution) (schemas.Intent, error) {
			return s.Having(r.Revision).Resolve(ctx, in.ID, r.Outcome, r.Reason, r.Result)
		})
	routeWithBody(d, "retry", "POST /v1/intents/{id}/retry", "Run a failed intent again", false,
		func(ctx context.Context, s *service.Session, in *orderInput, r retry) (schemas.Intent, error) {
			return s.Having(r.Revision).Retry(ctx, in.ID, r.Reason, r.Args)
		})
	routeWithBody(d, "undo", "POST /v1/intents/{id}/undo", "Submit a committed intent's compensation, once, and get that new intent", false,
		func(ctx context.Context, s *service.Session, in *orderInput, u undo) (schemas.Intent, error) {
			return s.Undo(ctx, in.ID, u.Reason, u.Args, u.ExpectCount)
		})
	d.routeOrder("cancel", "Stop an intent from being sent", (*service.Session).Cancel)
	d.routeOrder("approve", "Approve an intent that awaits it", (*service.Session).Approve)
	d.routeOrder("reject", "Fail an intent that awaits approval", (*service.Session).Reject)
}

func (d *door) routeOrder(verb, summary string, give func(s *service.Session, ctx context.Context, id, reason string) (schemas.Intent, error)) {
	routeWithBody(d, verb, "POST /v1/intents/{id}/"+verb, summary, false,
		func(ctx context.Context, s *service.Session, in *orderInput, o order) (schemas.Intent, error) {
			return give(s, ctx, in.ID, o.Reason)
		})
}
