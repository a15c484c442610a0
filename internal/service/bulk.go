package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/internal/transition"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// Probe brings an unknown intent's next probe forward.
func (s *Session) Probe(ctx context.Context, id string) (schemas.Intent, error) {
	if err := s.mayOrder(ctx, id, auth.Administer); err != nil {
		return schemas.Intent{}, err
	}
	order := &transition.Ordered{ID: strings.ToLower(id)}
	if err := s.service.Node.Writer.OrderAll(ctx, []*transition.Ordered{order}, false); err != nil || order.Err != nil {
		return schemas.Intent{}, cmp.Or(err, order.Err)
	}
	return s.Get(ctx, id)
}

// target is an intent that a bulk order is for.
type target struct {
	transition.Ordered
	key, tool string
}

// Bulk gives one order to many intents. It refuses each that it cannot apply to, and goes on.
func (s *Session) Bulk(ctx context.Context, bulk schemas.Bulk) (schemas.BulkReport, error) {
	if err := cmp.Or(s.may(auth.Administer), checkBulk(&bulk)); err != nil {
		return schemas.BulkReport{}, err
	}
	if bulk.DryRun {
		bulk.Reason = cmp.Or(bulk.Reason, "a dry run needs none")
	}
	find := s.selected
	if bulk.Outcomes != nil {
		find = s.listed
	}
	targets, err := find(ctx, &bulk)
	if err != nil {
		return schemas.BulkReport{}, err
	} else if bulk.ExpectCount != nil && *bulk.ExpectCount != int64(len(targets)) {
		return schemas.BulkReport{}, schemas.Errorf(schemas.CodeWrongState, "%d intents match, not the %d expected, so nothing was done", len(targets), *bulk.ExpectCount)
	}
	var orders []*transition.Ordered
	for i := range targets {
		if targets[i].Err == nil {
			orders = append(orders, &targets[i].Ordered)
		}
	}
	if err := s.service.Node.Writer.OrderAll(ctx, orders, bulk.DryRun); err != nil {
		return schemas.BulkReport{}, err
	}
	return summarize(targets, bulk.DryRun), nil
}

func checkBulk(bulk *schemas.Bulk) error {
	problem, listed := "", bulk.Outcomes != nil
	switch where := bulk.Where; {
	case bulk.Order != schemas.VerbProbe && bulk.Order != schemas.VerbResolve && bulk.Order != schemas.VerbRetry && bulk.Order != schemas.VerbCancel:
		problem = "order must be probe, resolve, retry or cancel"
	case bulk.Order != schemas.VerbResolve && (listed || bulk.Outcome != ""):
		problem = "only resolve takes an outcome"
	case len(bulk.Outcomes) > schemas.MaxBulk:
		return tooMany()
	case listed && (bulk.Outcome != "" || where != schemas.Selection{Tenant: where.Tenant}):
		problem = "a list of outcomes goes with no other outcome, and with no filter but the tenant"
	case listed:
	case bulk.Outcome == schemas.ResolveRetry:
		problem = "an unknown intent may have acted, so a filter cannot send it again; list each one's outcome instead"
	case bulk.Order == schemas.VerbResolve && bulk.Outcome != schemas.ResolveCommitted && bulk.Outcome != schemas.ResolveFailed:
		problem = "outcome must be committed or failed"
	case bulk.DryRun || bulk.Order == schemas.VerbProbe:
	case bulk.Order == schemas.VerbResolve && strings.TrimSpace(bulk.Reason) == "":
		problem = "give a reason: it is the only evidence for this outcome"
	case bulk.ExpectCount == nil:
		problem = "say how many intents you expect to match; a dry run tells"
	}
	if problem != "" {
		return schemas.Errorf(schemas.CodeInvalidRequest, "%s", problem)
	}
	return nil
}

func tooMany() error {
	return schemas.Errorf(schemas.CodeTooLarge, "one order is for at most %d intents; narrow it, by time for example", schemas.MaxBulk)
}

// selected returns the oldest first, so that intents rejoin a lock's queue in about their old order.
func (s *Session) selected(ctx context.Context, bulk *schemas.Bulk) (targets []target, err error) {
	state := cmp.Or(map[schemas.Verb]schemas.State{schemas.VerbRetry: schemas.Failed, schemas.VerbCancel: schemas.Pending}[bulk.Order], schemas.Unknown)
	order := func(revision int32) rules.Observation {
		switch bulk.Order {
		case schemas.VerbResolve:
			return rules.Resolve{Order: s.Having(revision).because(bulk.Reason), Outcome: bulk.Outcome}
		case schemas.VerbRetry:
			return rules.Retry{Order: s.Having(revision).because(bulk.Reason), OnlyProved: true}
		case schemas.VerbCancel:
			return rules.Cancel{Order: s.because(bulk.Reason)}
		}
		return nil
	}
	w := &bulk.Where
	filter := outbox.Filter{
		Tenant: w.Tenant, Tool: w.Tool, Workflow: w.Workflow, State: cmp.Or(w.State, state), Error: w.Error, Since: w.Since, Until: w.Until, Limit: schemas.MaxBatch,
	}
	for {
		var page []schemas.Intent
		if page, filter.Cursor, err = s.List(ctx, filter, w.AllTenants); err != nil {
			return nil, err
		}
		for _, in := range page {
			targets = append(targets, target{transition.Ordered{ID: in.ID, Order: order(in.Revision)}, in.Key, in.Tool})
		}
		if len(targets) > schemas.MaxBulk {
			return nil, tooMany()
		} else if filter.Cursor == "" {
			slices.Reverse(targets)
			return targets, nil
		}
	}
}

// listed refuses both of two lines that disagree about an intent.
func (s *Session) listed(ctx context.Context, bulk *schemas.Bulk) ([]target, error) {
	targets := make([]target, len(bulk.Outcomes))
	var lookups errgroup.Group
	lookups.SetLimit(500) // they share statements
	for i := range bulk.Outcomes {
		lookups.Go(func() error {
			line, t := &bulk.Outcomes[i], &targets[i]
			in, err := s.named(ctx, line, bulk.Where.Tenant)
			if t.key, t.Err = cmp.Or(line.Key, line.ProviderKey, line.ID), err; err != nil {
				if schemas.CodeOf(err) != "" {
					return nil
				}
				return err
			}
			t.ID, t.key, t.tool = in.ID, in.Key, in.Tool
			t.Order = rules.Resolve{Order: s.Having(line.Revision).because(cmp.Or(line.Reason, bulk.Reason)), Outcome: line.Outcome, Result: line.Result, Listed: true}
			if line.ProviderKey != "" && line.ProviderKey != in.ProviderKey {
				t.ID, t.Err = "", schemas.Errorf(schemas.CodeWrongState, "the attempt in doubt had another provider key: %s", in.ProviderKey)
			} else if string(in.State) == string(line.Outcome) {
				t.Err = rules.ErrNoChange
			}
			return nil
		})
	}
	if err := lookups.Wait(); err != nil {
		return nil, err
	}
	first := map[string]int{}
	for i := range targets {
		switch j, repeated := first[targets[i].ID]; {
		case targets[i].ID == "":
		case !repeated:
			first[targets[i].ID] = i
		case bulk.Outcomes[i].Outcome == bulk.Outcomes[j].Outcome:
			targets[i].Err = rules.ErrNoChange
		default:
			targets[i].Err = schemas.Errorf(schemas.CodeInvalidRequest, "the list gives this intent two outcomes")
			targets[j].Err = targets[i].Err
		}
	}
	return targets, nil
}

func (s *Session) named(ctx context.Context, line *schemas.Settlement, tenant string) (in schemas.Intent, err error) {
	switch id, _, _ := strings.Cut(line.ProviderKey, "-r"); {
	case line.ID != "" || id != "":
		in, err = s.Get(ctx, cmp.Or(line.ID, id))
	case line.Key == "":
		err = schemas.Errorf(schemas.CodeInvalidRequest, "name the intent by id, provider_key or key")
	default:
		if tenant, err = s.tenant(cmp.Or(line.Tenant, tenant)); err == nil {
			in, err = s.client().GetByKey(ctx, tenant, line.Key)
		}
		if err == nil && !s.hasTool(in.Tool) {
			err = record.NotFound()
		}
	}
	return in, err
}

func summarize(targets []target, dryRun bool) schemas.BulkReport {
	report := schemas.BulkReport{DryRun: dryRun, Matched: len(targets)}
	for i, t := range targets {
		item := schemas.BulkItem{N: i + 1, ID: t.ID, Key: t.key, Tool: t.tool}
		if i < 10 {
			report.Sample = append(report.Sample, item)
		}
		if refusal, ok := errors.AsType[*schemas.Error](t.Err); ok {
			if report.Refused++; report.Refused <= schemas.MaxBatch {
				item.Detail = refusal.Message
				report.Refusals = append(report.Refusals, item)
			}
		} else if t.Err != nil {
			report.Unchanged++
		} else {
			report.Done++
		}
	}
	return report
}
