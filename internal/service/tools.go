package service

import (
	"context"
	"slices"

	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/schemas"
)

// Tools describes the token's tools that accept intents.
func (s *Session) Tools(ctx context.Context) ([]schemas.ToolInfo, error) {
	tools, err := s.service.Node.Tools.List(ctx)
	tools = slices.DeleteFunc(tools, func(t schemas.ToolInfo) bool { return !s.hasTool(t.Name) })
	for i := range tools {
		s.trimHolds(&tools[i])
	}
	return tools, err
}

// Tool describes one tool.
func (s *Session) Tool(ctx context.Context, name string) (schemas.ToolInfo, error) {
	if !s.hasTool(name) {
		return schemas.ToolInfo{}, schemas.Errorf(schemas.CodeForbidden, "this token may not use the tool %.200q", name)
	}
	info, err := s.service.Node.Tools.Describe(ctx, name)
	s.trimHolds(&info)
	return info, err
}

// trimHolds leaves out other tenants' holds, and the words of one for all, which may be about another tenant.
func (s *Session) trimHolds(info *schemas.ToolInfo) {
	info.Holds = slices.DeleteFunc(info.Holds, func(h schemas.Hold) bool { return h.Tenant != "" && !auth.HasTenant(&s.token.Grant, h.Tenant) })
	for i := range info.Holds {
		if hold := &info.Holds[i]; hold.Tenant == "" && !s.token.AllTenants {
			hold.Subject, hold.Reason = "", ""
		}
	}
}

// Pause keeps a tool's intents waiting: one tenant's, or with none named those of every tenant that the token has.
func (s *Session) Pause(ctx context.Context, name, tenant, reason string) (schemas.ToolInfo, error) {
	return s.pace(ctx, name, tenant, reason, s.service.Node.Gate.Pause)
}

// Resume ends the pause that Pause began.
func (s *Session) Resume(ctx context.Context, name, tenant, reason string) (schemas.ToolInfo, error) {
	return s.pace(ctx, name, tenant, reason, s.service.Node.Gate.Resume)
}

func (s *Session) pace(ctx context.Context, name, tenant, reason string, change func(ctx context.Context, name, tenant, subject, reason string) error) (schemas.ToolInfo, error) {
	err := s.may(auth.Administer)
	if err == nil && (tenant != "" || !s.token.AllTenants) {
		tenant, err = s.tenant(tenant)
	}
	if err == nil {
		_, err = s.Tool(ctx, name)
	}
	if err == nil {
		err = change(ctx, name, tenant, s.token.Subject, reason)
	}
	if err != nil {
		return schemas.ToolInfo{}, err
	}
	return s.Tool(ctx, name)
}
