package semel

import (
	"context"
	"encoding/json"

	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// Order says, for the timeline, who asks for a change and why.
type Order struct {
	Subject, Reason string
	// Revision, if set, is the one that was looked at. The order is refused if there has been an attempt since.
	Revision int32
	// Args are the intent's own arguments. Retry and Undo need them once sensitive ones have been erased.
	Args json.RawMessage
}

func (o Order) given() rules.Order {
	return rules.Order{Subject: o.Subject, Reason: o.Reason, Seen: o.Revision}
}

// Cancel stops an intent that is not running. If an earlier attempt may have acted,
// the intent becomes unknown instead of canceled, and is not sent again.
func (n *Node) Cancel(ctx context.Context, id string, order Order) (schemas.Intent, error) {
	return n.node.Writer.Order(ctx, id, rules.Cancel{Order: order.given()})
}

// Resolve settles an unknown intent on a person's word. It needs a reason.
func (n *Node) Resolve(ctx context.Context, id string, outcome schemas.Resolution, order Order) (schemas.Intent, error) {
	return n.node.Writer.Order(ctx, id, rules.Resolve{Order: order.given(), Outcome: outcome})
}

// Retry runs a failed intent again.
func (n *Node) Retry(ctx context.Context, id string, order Order) (schemas.Intent, error) {
	return n.node.Writer.Order(ctx, id, rules.Retry{Order: order.given(), Args: order.Args})
}

// Approve adds the subject's approval to an intent that awaits it. The program vouches for who that is.
func (n *Node) Approve(ctx context.Context, id string, order Order) (schemas.Intent, error) {
	return n.node.Writer.Order(ctx, id, rules.Approve{Order: order.given()})
}

// Reject fails an intent that awaits approval.
func (n *Node) Reject(ctx context.Context, id string, order Order) (schemas.Intent, error) {
	return n.node.Writer.Order(ctx, id, rules.Reject{Order: order.given()})
}

// Undo enqueues the compensation of a committed intent, once, and returns that new intent.
func (n *Node) Undo(ctx context.Context, id string, order Order) (schemas.Intent, error) {
	return n.node.Undo(ctx, id, order.given(), order.Args, nil, func(*schemas.Request) error { return nil })
}

// Pause keeps a tool's intents waiting, in every process. An empty tenant means all.
func (n *Node) Pause(ctx context.Context, tool, tenant string, order Order) error {
	return n.node.Gate.Pause(ctx, tool, tenant, order.Subject, order.Reason)
}

// Resume ends the pause that Pause began.
func (n *Node) Resume(ctx context.Context, tool, tenant string, order Order) error {
	return n.node.Gate.Resume(ctx, tool, tenant, order.Subject, order.Reason)
}

// Rewind returns the loss of commits that holds all dispatch, or nil.
func (n *Node) Rewind(ctx context.Context) (*schemas.Rewind, error) {
	return n.node.Gate.Recovery.Held(ctx)
}

// Recover puts in doubt what may have run while the database lost commits, and resumes dispatch.
func (n *Node) Recover(ctx context.Context, subject string, order schemas.Recovery) (schemas.RecoveryReport, error) {
	return n.node.Gate.Recovery.Recover(ctx, subject, order)
}
