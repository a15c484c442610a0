package service

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/triage"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

func (s *Service) signIns() triage.SignIns { return triage.SignIns{Pool: s.Node.Pool} }

// SignIn checks a token's secret, and returns a ticket for a browser to keep in its place.
func (s *Service) SignIn(ctx context.Context, secret string) (ticket string, err error) {
	if _, err := s.Open(ctx, secret); err != nil {
		return "", err
	}
	return s.signIns().Begin(ctx, secret)
}

// OpenTicket is Open, for a ticket. It checks the token again.
func (s *Service) OpenTicket(ctx context.Context, ticket string) (*Session, error) {
	secret, err := s.signIns().Secret(ctx, ticket)
	if err != nil {
		return nil, err
	}
	return s.Open(ctx, secret)
}

// SignOut voids a ticket.
func (s *Service) SignOut(ctx context.Context, ticket string) error {
	return s.signIns().End(ctx, ticket)
}

// Powers say which operations a token's role allows, so that a door can offer only those.
type Powers struct{ Submit, Approve, Administer bool }

// Holder describes the session's token.
func (s *Session) Holder() (schemas.Grant, Powers) {
	return s.token.Grant, Powers{s.may(auth.Submit) == nil, s.may(auth.Approve) == nil, s.may(auth.Administer) == nil}
}

// view is what the token may read: of one tenant, or with none named of every tenant that it has.
func (s *Session) view(tenant string) (v triage.View, err error) {
	if err = s.may(auth.Read); err == nil && (tenant != "" || !s.token.AllTenants) {
		tenant, err = s.tenant(tenant)
	}
	return triage.View{Pool: s.service.Node.Pool, Tenant: tenant, Tools: s.token.Tools}, err
}

func viewed[T any](s *Session, tenant string, read func(triage.View) (T, error)) (none T, err error) {
	v, err := s.view(tenant)
	if err != nil {
		return none, err
	}
	return read(v)
}

// Inbox groups the unknowns and the requests for approval.
func (s *Session) Inbox(ctx context.Context, tenant string) ([]triage.Group, error) {
	return viewed(s, tenant, func(v triage.View) ([]triage.Group, error) { return v.Groups(ctx) })
}

// ResolveGroup gives one outcome to a group of the inbox, if its members are still those that the person saw.
func (s *Session) ResolveGroup(ctx context.Context, tenant, members string, expect *int64, outcome schemas.Resolution, reason string) (schemas.BulkReport, error) {
	groups, err := s.Inbox(ctx, tenant)
	place := slices.IndexFunc(groups, func(g triage.Group) bool { return g.Members() == members })
	switch err = cmp.Or(s.may(auth.Administer), err); {
	case err != nil:
	case outcome != schemas.ResolveCommitted && outcome != schemas.ResolveFailed:
		err = schemas.Errorf(schemas.CodeInvalidRequest, "a whole group can only be marked committed or failed")
	case expect == nil || strings.TrimSpace(reason) == "":
		err = schemas.Errorf(schemas.CodeInvalidRequest, "give the evidence, and the number of intents that it covers")
	case place < 0:
		err = schemas.Errorf(schemas.CodeWrongState, "the group has changed since that page was loaded, so nothing was done; this is how it stands now")
	}
	if err != nil {
		return schemas.BulkReport{}, err
	}
	bulk := schemas.Bulk{Order: schemas.VerbResolve, Reason: reason, ExpectCount: expect}
	for i, id := range groups[place].IDs {
		bulk.Outcomes = append(bulk.Outcomes, schemas.Settlement{ID: id, Revision: groups[place].Claims[i], Outcome: outcome})
	}
	return s.Bulk(ctx, bulk)
}

// InboxSize counts the intents of the inbox.
func (s *Session) InboxSize(ctx context.Context) (int64, error) {
	return viewed(s, "", func(v triage.View) (int64, error) { return v.Count(ctx) })
}

// History returns the load and the lag of a recent period.
func (s *Session) History(ctx context.Context, period time.Duration) ([]triage.Point, error) {
	return viewed(s, "", func(v triage.View) ([]triage.Point, error) { return v.History(ctx, period) })
}

// Cases returns the evidence on some of a group's intents.
func (s *Session) Cases(ctx context.Context, ids ...string) ([]triage.Case, error) {
	return viewed(s, "", func(v triage.View) ([]triage.Case, error) { return v.Cases(ctx, ids...) })
}

// Case is Get, with the evidence.
func (s *Session) Case(ctx context.Context, id string) (triage.Case, error) {
	if err := record.CheckID(id); err != nil {
		return triage.Case{}, err
	}
	cases, err := s.Cases(ctx, id)
	if len(cases) == 0 {
		return triage.Case{}, cmp.Or(err, record.NotFound())
	}
	return cases[0], nil
}

// Search is List over every tenant that the token has, unless the filter names one.
// The filter's key may also be an id or a provider key.
func (s *Session) Search(ctx context.Context, filter outbox.Filter) (intents []schemas.Intent, next string, err error) {
	if filter.Key == "" {
		return s.List(ctx, filter, filter.Tenant == "")
	}
	v, err := s.view(filter.Tenant)
	if err = cmp.Or(err, payload.CheckText("key", filter.Key, schemas.MaxNameLength)); err != nil {
		return nil, "", err
	}
	const idLength, maxTenants = 36, 50
	switch in, err := s.Get(ctx, filter.Key[:min(len(filter.Key), idLength)]); {
	case err == nil && (len(filter.Key) == idLength || filter.Key == in.ProviderKey):
		return []schemas.Intent{in}, "", nil
	case err != nil && schemas.CodeOf(err) != schemas.CodeNotFound:
		return nil, "", err
	}
	tenants := []string{v.Tenant}
	if v.Tenant == "" {
		if tenants, err = v.TenantsOf(ctx, filter.Key, maxTenants); err != nil {
			return nil, "", err
		}
	}
	for _, filter.Tenant = range tenants {
		found, _, err := s.List(ctx, filter, false)
		if err != nil {
			return nil, "", err
		}
		intents = append(intents, found...)
	}
	return intents, "", nil
}
