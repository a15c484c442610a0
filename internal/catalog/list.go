package catalog

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// Served is a tool that this process runs. Held says that intents wait in its queues.
type Served struct {
	Name string
	Held bool
}

// Served lists them. A retired tool is among them while it has work.
func (c *Catalog) Served(ctx context.Context) ([]Served, error) {
	served, err := pg.Query(ctx, c.pool, pgx.RowToStructByPos[Served], `
		select name, held from semel.tools t,
			lateral (select (select true from semel.outbox o where o.tool = t.name and o.held is not null limit 1) is not null) h (held)
		where name = any ($1) or $2 and owner = 'file' and (not retired or held
			or (select true from semel.outbox o where o.tool = t.name and o.sent_at is not null limit 1))`, c.ownNames(), c.source.RunsFileTools)
	if err != nil {
		return nil, fmt.Errorf("list tools: %w", err)
	}
	return served, nil
}

// Probed returns the tools whose unknown intents this process can probe.
func (c *Catalog) Probed() (own []string, fileTools bool) {
	return c.ownNames(), c.source.RunsFileTools
}

// List describes the tools that accept intents: the shared ones, or those of this process's route.
func (c *Catalog) List(ctx context.Context) ([]schemas.ToolInfo, error) {
	if c.source.Route != "" {
		var tools []schemas.ToolInfo
		for _, name := range c.ownNames() {
			tools = append(tools, c.describe(name, &c.own[name].Spec))
		}
		return tools, nil
	}
	return c.read(ctx, `not retired`)
}

// Describe finds one tool, even a retired one, whose keys still get their answers.
func (c *Catalog) Describe(ctx context.Context, name string) (schemas.ToolInfo, error) {
	if t := c.own[c.Stored(name)]; t != nil {
		return c.describe(c.Stored(name), &t.Spec), nil
	}
	if c.source.Route == "" && toolName.MatchString(name) {
		if found, err := c.read(ctx, `name = $1`, name); err != nil {
			return schemas.ToolInfo{}, err
		} else if len(found) == 1 {
			return found[0], nil
		}
	}
	return schemas.ToolInfo{}, schemas.Errorf(schemas.CodeUnknownTool, "there is no tool named %.200q", name)
}

func (c *Catalog) read(ctx context.Context, where string, args ...any) ([]schemas.ToolInfo, error) {
	tools, err := pg.Query(ctx, c.pool, func(row pgx.CollectableRow) (schemas.ToolInfo, error) {
		var def Definition
		err := row.Scan(&def.Name, &def.Spec)
		return c.describe(def.Name, &def.Spec), err
	}, `select name, definition from semel.tools t join semel.tool_versions v on v.id = t.version
		where name = semel.bare(name) and `+where+` order by name`, args...)
	if err != nil {
		return nil, fmt.Errorf("list tools: %w", err)
	}
	return tools, nil
}

func (c *Catalog) describe(name string, spec *schemas.Tool) schemas.ToolInfo {
	info := Info(name, spec)
	for _, hold := range c.Controls().Holds(name) {
		if !hold.Recovering {
			info.Holds = append(info.Holds, hold.Hold)
		}
	}
	return info
}

// Info is what callers may know of a definition.
func Info(name string, spec *schemas.Tool) schemas.ToolInfo {
	info := schemas.ToolInfo{Description: spec.Description, Effect: spec.Effect, Risk: spec.Risk, Schema: spec.Schema, Protocol: spec.Protocol()}
	if info.Name, info.Approvals = record.Bare(name), spec.Approvals; info.Schema == nil {
		info.Schema = json.RawMessage(`{"type":"object"}`)
	}
	if spec.Preview != nil {
		info.Counts, info.Exact = spec.Preview.Count != "", spec.Preview.Exact
	}
	if spec.Undo != nil {
		info.Undo = spec.Undo.Tool
	}
	if spec.MCP != nil {
		info.OutputSchema, info.Title, info.Annotations = spec.MCP.OutputSchema, spec.MCP.Title, spec.MCP.Annotations
	}
	return info
}
