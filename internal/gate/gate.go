// Package gate stands before every call. It applies the tokens, the policy, approvals
// and previews, fills in what only a call may see, and keeps that out of the reply.
// Doors reuse it for early errors and dry runs.
package gate

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/batch"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/internal/pace"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/policy"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rewind"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/internal/transition"
	"github.com/semel-dev/semel/schemas"
)

// Gate is safe for concurrent use.
type Gate struct {
	pace.Pacer
	// Watch is nil in a process without a broker, which claims nothing.
	Watch    *rewind.Watch
	Recovery rewind.Recoverer

	writer  *transition.Writer
	keys    keyring.Ring
	private *batch.Batcher[*private]
}

// New returns a gate that opens tenants' credentials with keys.
func New(pacer pace.Pacer, writer *transition.Writer, keys keyring.Ring) *Gate {
	g := &Gate{Pacer: pacer, Recovery: rewind.Recoverer{Pool: pacer.Pool, Tools: pacer.Tools, Writer: writer}, writer: writer, keys: keys}
	g.private = batch.New(schemas.MaxBatch, 1, g.readPrivate)
	return g
}

// Submitter is the token that an intent came with, as it stands now. It is zero if there was none.
type Submitter struct {
	Role    schemas.Role
	Revoked bool
	Expires time.Time
}

// Attempt checks a claimed intent and, if it passes, makes the call. now is the database's
// time. reached says that the observation is a *rules.Answer about the provider.
func (g *Gate) Attempt(ctx context.Context, t *catalog.Tool, r *record.Record, by Submitter, now time.Time) (seen rules.Observation, reached bool) {
	if stop := g.Recovery.Stop(ctx, r); stop != nil {
		return stop, false
	}
	c := check{Gate: g, tool: t, record: r, by: by, now: now}
	if stop := c.run(ctx); stop != nil {
		return stop, c.previewFailed
	}
	answer := &rules.Answer{Checked: c.found, Reply: c.call.send(ctx, "call", t.Action)}
	return answer, c.call.problem == "" && answer.Reply.Outcome != tool.Invalid
}

// check is one intent on its way through the gate.
type check struct {
	*Gate
	tool   *catalog.Tool
	record *record.Record
	by     Submitter
	now    time.Time

	call          opened
	found         rules.Checked
	previewFailed bool
}

func (c *check) block(code schemas.FailureCode, message string) rules.Observation {
	return rules.Blocked{Checked: c.found, Why: schemas.Failure{Code: code, Message: c.call.redactor.text(message)}}
}

func (c *check) wait(reply tool.Reply) rules.Observation {
	reply.Outcome = tool.Deferred
	return &rules.Answer{Checked: c.found, Reply: reply}
}

// run returns what keeps the intent from being sent, or nil.
func (c *check) run(ctx context.Context) rules.Observation {
	t, in, p := c.tool, &c.record.Request, &c.record.Progress
	c.found.Claim = p.Revision
	if t.Unavailable != "" && p.State == schemas.Running && c.now.Before(rules.WindowCloses(&t.Spec, p)) {
		return c.wait(tool.Reply{Message: t.Unavailable})
	}
	if why := rules.Gate(&t.Spec, p, c.now); why != nil {
		return c.block(why.Code, why.Message)
	}
	if c.by.Revoked {
		return c.block(schemas.FailureDenied, "the token that submitted it has been revoked")
	} else if !c.by.Expires.IsZero() && !c.now.Before(c.by.Expires) && p.Memory.Reopened.Before(c.by.Expires) {
		return c.block(schemas.FailureDenied, "the token that submitted it has expired; an admin's retry vouches for it")
	}
	if err := c.open(ctx, t, c.record, &c.call); err != nil {
		return c.wait(tool.Reply{Message: "nothing was sent: its credentials or sensitive arguments could not be read"})
	} else if c.call.incomplete {
		return c.block(schemas.FailureInvalidArgs, "its arguments have been erased")
	}
	if refusal, ok := errors.AsType[*schemas.Error](t.CheckArgs(c.call.Args)); ok && c.record.Fingerprint != "" {
		return c.block(schemas.FailureInvalidArgs, "args do not fit the tool's schema; a dry run says how") // the findings quote values
	} else if ok {
		return c.block(schemas.FailureInvalidArgs, refusal.Message)
	}
	if t.Versions == nil && in.ExpectCount == nil {
		return nil
	}

	c.found.Policy = t.Decide(&policy.Request{
		Subject: in.Subject, Role: c.by.Role, Source: in.Source, OnBehalfOf: in.OnBehalfOf,
		Tenant: in.Tenant, Args: c.call.Args, Undo: in.UndoOf != "", Now: c.now,
	})
	if decision := c.found.Policy; decision != nil && decision.Verdict == schemas.Deny {
		return c.block(schemas.FailureDenied, policy.Refusal(decision))
	}
	ask, err := c.unapproved(ctx)
	if err != nil {
		return c.wait(tool.Reply{Message: "nothing was sent: its approvals could not be read"})
	}
	if stop := c.measure(ctx, ask != nil); stop != nil || ask == nil {
		return stop
	}
	ask.Checked = c.found
	return ask
}

// unapproved returns the request to make, if approvals are lacking.
func (c *check) unapproved(ctx context.Context) (*rules.Ask, error) {
	if c.found.Policy == nil || c.found.Policy.Verdict != schemas.Approve {
		return nil, nil
	}
	in := &c.record.Request
	binding := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %q %s", c.record.Version, in.ID, in.Tenant, c.tool.Endpoint, c.call.Args))
	ask := &rules.Ask{Binding: fmt.Sprintf("%x", binding[:16]), TTL: c.tool.Spec.ApprovalTTL}
	ask.Given = c.record.Progress.Memory.Approval.Standing(ask.Binding, c.now)

	var tokens []string
	for _, given := range ask.Given {
		if given.Token != "" {
			tokens = append(tokens, given.Token)
		}
	}
	if tokens != nil {
		revoked, err := pg.Query(ctx, c.Pool, pgx.RowTo[string], `select id from semel.tokens where id = any ($1::uuid[]) and revoked_at is not null`, tokens)
		if err != nil {
			return nil, err
		}
		ask.Given = slices.DeleteFunc(ask.Given, func(given rules.Given) bool { return slices.Contains(revoked, given.Token) })
	}
	if len(ask.Given) >= int(c.found.Policy.Approvals) {
		return nil, nil
	}
	return ask, nil
}
