package gate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/pace"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/policy"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// Screen says early what the gate would say later. It reads nothing.
func (g *Gate) Screen(request *schemas.Request, args []byte) (s handoff.Screening) {
	t := g.Tools.Controls().Newest(request.Tool)
	if t == nil {
		return s
	}
	err := t.CheckArgs(args)
	if err == nil {
		const sample = "x"
		_, err = t.Plan(&tool.Call{ID: sample, Tenant: sample, Tool: sample, Key: sample, ProviderKey: sample, Args: args})
	}
	if err == nil && request.ExpectCount != nil && !t.Counts() {
		err = schemas.Errorf(schemas.CodeInvalidRequest, "%s", uncountable)
	}
	if s.Refusal, _ = errors.AsType[*schemas.Error](err); s.Refusal != nil || request.DryRun {
		return s
	}
	switch decision := decide(t, request, args); decision.Verdict {
	case schemas.Deny:
		s.Refusal, s.Denial = &schemas.Error{Code: schemas.CodeDenied, Message: policy.Refusal(&decision)}, &decision
	case schemas.Approve:
		// An approval is bound to where the call goes, which a process without the tool's variables cannot tell.
		s.Ask = t.Unavailable == "" || t.Spec.Protocol() == schemas.ProtocolGo
	}
	return s
}

func decide(t *catalog.Tool, request *schemas.Request, args []byte) schemas.Decision {
	if t.Versions == nil {
		return schemas.Decision{Verdict: schemas.Allow}
	}
	return *t.Decide(&policy.Request{
		Subject: request.Subject, Role: request.Role, Source: request.Source, OnBehalfOf: request.OnBehalfOf,
		Tenant: cmp.Or(request.Tenant, schemas.DefaultTenant), Args: args, Undo: request.UndoOf != "", Now: time.Now(),
	})
}

// How long a submission, or a dry run, waits for a preview or for its turn to make one.
const previewPatience = 3 * time.Second

// Ask asks for the approval of intents that were just stored, and brings them up to date.
// Whatever it fails to do, a dispatcher does a moment later.
func (g *Gate) Ask(ctx context.Context, asked []handoff.Asked) {
	byID, ids := map[string]handoff.Asked{}, []string{}
	for _, a := range asked {
		byID[a.Intent.ID], ids = a, append(ids, a.Intent.ID)
	}
	records, now, _ := g.writer.Read(ctx, `where id = any ($1::uuid[]) and revision = 1`, ids)
	previewing, cancel := context.WithTimeout(ctx, previewPatience)
	defer cancel()
	var checks errgroup.Group
	checks.SetLimit(64)
	for _, r := range records {
		checks.Go(func() error {
			t, err := g.Tools.Tool(ctx, r.Version)
			if err != nil {
				return err
			}
			a := byID[r.Request.ID]
			c := check{Gate: g, tool: t, record: r, by: Submitter{Role: a.Role}, now: now}
			switch seen := c.run(previewing); seen.(type) {
			case rules.Blocked, *rules.Ask:
				if r, err = g.writer.Apply(ctx, r, seen, now); err == nil {
					*a.Intent = r.Intent()
				}
			}
			return err
		})
	}
	_ = checks.Wait()
}

// Plan adds to a dry run's intent what would become of it. args are the request's, unmasked.
func (g *Gate) Plan(ctx context.Context, request *schemas.Request, args []byte, in *schemas.Intent) error {
	t := g.Tools.Controls().Newest(request.Tool)
	if t == nil {
		if err := g.Tools.Refresh(ctx); err != nil {
			return err
		} else if t = g.Tools.Controls().Newest(request.Tool); t == nil {
			return nil // it is another process's own
		}
	}
	plan := &schemas.Plan{Policy: decide(t, request, args)}
	if in.Plan = plan; plan.Policy.Verdict == schemas.Deny {
		plan.Blocked, in.Result, in.Error = policy.Refusal(&plan.Policy), nil, nil
	}
	if in.Duplicate {
		return nil
	}
	c := &opened{tool: t, Call: tool.Call{
		ID: in.ID, Tenant: in.Tenant, Tool: in.Tool, Key: in.Key, Effect: t.Spec.Effect, ProviderKey: in.ProviderKey, CreatedAt: in.CreatedAt, Args: in.Args,
	}}
	// If a template reaches inside a masked argument, there is no request to show.
	if plan.Request, _ = t.Plan(&c.Call); plan.Blocked != "" || t.Spec.Preview == nil {
		return nil
	}

	plan.Preview = &schemas.PreviewAnswer{}
	p := &private{tenant: in.Tenant, names: t.Credentials}
	if err := g.private.Do(ctx, p, 1); err != nil {
		return err
	}
	g.decrypt(c, p)
	c.Args, c.redactor = args, newRedactor(t.Secrets(&c.Call), args, in.Args)
	var (
		reply tool.Reply
		count *int64
	)
	if err := g.Lookup(ctx, request.Tool, in.Tenant, t, previewPatience, func() { reply, count = c.preview(ctx) }); errors.Is(err, pace.ErrHeld) {
		reply.Message = "the preview was not sent: " + err.Error()
	} else if err != nil {
		return err
	}
	plan.Preview.Count, plan.Preview.Error = count, payload.Message(reply.Message)
	plan.Preview.Answer, _ = payload.Excerpt(reply.Body, reply.Incomplete)
	if count != nil {
		plan.Blocked = overstep(t, request.ExpectCount, *count, false)
	} else if bounded(t, request.ExpectCount) {
		plan.Blocked = "it cannot be counted just now"
	}
	return nil
}
