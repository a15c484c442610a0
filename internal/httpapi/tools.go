package httpapi

import (
	"context"

	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

type toolList struct {
	Tools []schemas.ToolInfo `json:"tools" nullable:"false"`
}

type toolInput struct {
	Name string `path:"name"`
	Content
}

type pause struct {
	Tenant string `json:"tenant,omitempty" doc:"By default, every tenant that the token has."`
	order
}

func (d *door) routeTools() {
	route(d, "tools", "GET /v1/tools", "List the tools",
		func(ctx context.Context, s *service.Session, _ *struct{}) (*reply[toolList], error) {
			tools, err := s.Tools(ctx)
			return ok(toolList{tools}, err)
		})
	routeWithBody(d, "pause", "POST /v1/tools/{name}/pause", "Keep a tool's intents waiting", false,
		func(ctx context.Context, s *service.Session, in *toolInput, p pause) (schemas.ToolInfo, error) {
			return s.Pause(ctx, in.Name, p.Tenant, p.Reason)
		})
	routeWithBody(d, "resume", "POST /v1/tools/{name}/resume", "End a pause", false,
		func(ctx context.Context, s *service.Session, in *toolInput, p pause) (schemas.ToolInfo, error) {
			return s.Resume(ctx, in.Name, p.Tenant, p.Reason)
		})
}
