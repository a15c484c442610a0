package node

import (
	"context"

	"github.com/go-json-experiment/json"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// Undo submits the compensation of an intent, or returns the one that there is. sign may refuse the request, or add to it.
func (n *Node) Undo(ctx context.Context, id string, order rules.Order, args []byte, expect *int64, sign func(*schemas.Request) error) (schemas.Intent, error) {
	undone, err := n.Outbox.Get(ctx, id)
	if err != nil {
		return schemas.Intent{}, err
	}
	// Its arguments may be gone by now, or the tool's template changed, so the first one is not made again to compare.
	if first, err := n.Outbox.GetByKey(ctx, undone.Tenant, record.UndoKey(undone.ID)); err == nil {
		first.Duplicate = true
		if err := sign(&schemas.Request{Tool: first.Tool, Tenant: first.Tenant}); err != nil {
			return schemas.Intent{}, err
		} else if first.State == schemas.Canceled {
			return schemas.Intent{}, schemas.Errorf(schemas.CodeWrongState, "its undo, %s, was canceled; submit %s yourself", first.ID, first.Tool)
		}
		return first, nil
	} else if schemas.CodeOf(err) != schemas.CodeNotFound {
		return schemas.Intent{}, err
	}
	request, err := n.Gate.Compensation(ctx, undone.ID, args)
	if err != nil {
		return schemas.Intent{}, err
	}
	if request.Subject, request.ExpectCount = order.Subject, expect; order.Reason != "" {
		request.Metadata, _ = json.Marshal(map[string]string{"reason": payload.Message(order.Reason)}) // it is valid text
	}
	if err := sign(&request); err != nil {
		return schemas.Intent{}, err
	}
	return n.Outbox.Enqueue(ctx, request)
}
