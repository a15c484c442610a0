// Package catalog publishes tool definitions as immutable versions, and turns a
// version back into something that can be called.
package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/policy"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// Source is where a process's tools come from.
type Source struct {
	Definitions []Definition
	Host
	// Policy holds for every tool in the database if File is set, and otherwise for these.
	Policy []schemas.PolicyRule
	// Route, if set, makes these tools private to this process: they are stored as
	// "name@route". A route is "settings-slot": a digest, and a number for each copy.
	Route string
	// File says that Definitions is the whole tools file: file tools that it lacks are retired.
	File bool
	// RunsFileTools says that this process runs every file tool, whoever published it.
	RunsFileTools bool
}

// Close ends the source's MCP servers.
func (s *Source) Close() {
	var closing sync.WaitGroup
	for _, server := range s.Servers {
		closing.Go(server.Close)
	}
	closing.Wait()
}

// Catalog knows every version of every tool.
type Catalog struct {
	pool     *pgxpool.Pool
	source   Source
	own      map[string]*Tool
	versions sync.Map // int32 → *Tool

	controls   atomic.Pointer[Controls]
	refreshing sync.Mutex
}

// stored is a definition in the database.
type stored struct {
	schemas.Tool
	FilePolicy []schemas.PolicyRule `json:"file_policy,omitempty"`
}

// Open checks the source's definitions and makes them the ones that new intents get.
func Open(ctx context.Context, pool *pgxpool.Pool, source Source) (*Catalog, error) {
	c := &Catalog{pool: pool, source: source, own: map[string]*Tool{}}
	if culprit, err := LinkUndo(source.Definitions); err != nil {
		return nil, fmt.Errorf("tool %w", at(err, culprit.Name))
	}
	for _, def := range source.Definitions {
		if c.own[c.Stored(def.Name)] != nil {
			return nil, fmt.Errorf("the tool %s is defined twice", def.Name)
		}
		t, err := Compile(def, source.Host)
		if err != nil {
			return nil, fmt.Errorf("tool %w", err)
		}
		c.own[c.Stored(def.Name)] = t
	}
	if err := c.publish(ctx); err != nil {
		return nil, fmt.Errorf("publish tools: %w", err)
	}
	return c, c.Refresh(ctx)
}

// Stored returns the name under which one of this process's tools takes intents.
func (c *Catalog) Stored(name string) string {
	if c.source.Route == "" {
		return name
	}
	return name + "@" + c.source.Route
}

// Route returns this process's route.
func (c *Catalog) Route() string { return c.source.Route }

// Sibling reports whether a route is that of a process with this one's settings.
func (c *Catalog) Sibling(route string) bool {
	theirs, _, _ := strings.Cut(route, "-")
	mine, _, _ := strings.Cut(c.source.Route, "-")
	return theirs == mine
}

func (c *Catalog) ownNames() []string {
	return append([]string{}, slices.Sorted(maps.Keys(c.own))...) // never nil, which SQL would read as NULL
}

const (
	retireSQL = `
with retired as (update semel.tools set retired = true where owner = 'file' and not retired and name <> all ($1) returning name)
select semel.note('tool_retired', 'semel', null, json_build_object('tool', name)) from retired`

	policySQL = `
with added as (
	insert into semel.policies (rules) select $1::text::json
	where $1::text <> coalesce((select rules::text from semel.policies order by id desc limit 1), '[]') returning id
)
select semel.note('policy_published', 'semel', null, json_build_object('version', id)) from added`

	publishSQL = `
with published as (
	insert into semel.tools as t (name, version, owner, keyless, derives, identity)
	select tool, id, $3, $4, $5, identity from semel.tool_versions where tool = $1 and digest = $2
	on conflict (name) do update set version = excluded.version, owner = excluded.owner, retired = false,
		keyless = excluded.keyless, derives = excluded.derives, identity = excluded.identity
	where (t.version, t.owner, t.retired) <> (excluded.version, excluded.owner, false)
	returning name, version
)
select semel.note('tool_published', 'semel', null, json_build_object('tool', name, 'tool_version', version)) from published`
)

func (c *Catalog) publish(ctx context.Context) error {
	owner, filePolicy := "program", c.source.Policy
	b := pg.Begin()
	b.Queue(`select from semel.installation for update`) // one publisher at a time
	if c.source.File {
		rules, err := json.Marshal(append([]schemas.PolicyRule{}, filePolicy...))
		if err != nil {
			return err
		}
		owner, filePolicy = "file", nil
		b.Queue(retireSQL, c.ownNames())
		b.Queue(policySQL, string(rules))
	}
	for _, name := range c.ownNames() {
		t := c.own[name]
		definition, err := json.Marshal(stored{t.Spec, filePolicy})
		if err != nil {
			return err
		}
		rules, err := json.Marshal(t.identity)
		if err != nil {
			return err
		}
		digest := sha256.Sum256(slices.Concat(definition, rules))
		b.Queue(`insert into semel.tool_versions (tool, digest, definition, identity) select $1::text, $2::bytea, $3::text::json, $4::text::jsonb
			where not exists (select from semel.tool_versions where tool = $1::text and digest = $2::bytea)`, name, digest[:], string(definition), string(rules))
		b.Queue(publishSQL, name, digest[:], owner, t.Spec.Effect == schemas.Read, t.identity.derives())
	}
	return pg.Commit(ctx, c.pool, b)
}

// Tool returns a version as it is to be run, under the controls as last read.
func (c *Catalog) Tool(ctx context.Context, id int32) (*Tool, error) {
	return c.Controls().Tool(ctx, id)
}

// Keep returns a version's retention, which no later version changes.
func (c *Catalog) Keep(ctx context.Context, id int32) (schemas.Keep, error) {
	t, err := c.version(ctx, id)
	if err != nil {
		return schemas.Keep{}, err
	}
	return t.Spec.Keep, nil
}

// version compiles a stored definition with this process's variables and functions.
// If it lacks one, calls are deferred with that as the reason: another process may
// have it, and if none does, the intent says why and its window ends it.
func (c *Catalog) version(ctx context.Context, id int32) (*Tool, error) {
	if t, ok := c.versions.Load(id); ok {
		return t.(*Tool), nil
	}
	var (
		name string
		spec stored
	)
	if err := c.pool.QueryRow(ctx, `select tool, definition from semel.tool_versions where id = $1`, id).Scan(&name, &spec); err != nil {
		return nil, fmt.Errorf("read tool version %d: %w", id, err)
	}
	def := Definition{Name: record.Bare(name), Spec: spec.Tool}
	if own := c.own[name]; own != nil {
		if def.Spec.Protocol() == schemas.ProtocolGo && own.Spec.Protocol() == schemas.ProtocolGo {
			def.Run = own.Action
		}
		// An intent whose probe function has since been removed must still run.
		if probe := def.Spec.Probe; probe != nil && probe.HTTP == nil && probe.MCP == nil && def.Spec.A2A == nil {
			def.Probe = cmp.Or[tool.Caller](own.Probe, unavailable("the tool no longer has a probe function"))
		}
		if preview := def.Spec.Preview; preview != nil && preview.HTTP == nil && preview.MCP == nil {
			def.Preview = cmp.Or[tool.Caller](own.Preview, unavailable("the tool no longer has a preview function"))
		}
	}
	t, err := compileRules(def)
	if err != nil {
		t = &Tool{Spec: def.Spec.WithDefaults(), rules: [][]policy.Rule{policy.Broken(err), nil}}
	} else if t.rules[1], err = CompilePolicy(spec.FilePolicy); err == nil {
		err = t.compileCallers(c.source.Host)
	}
	if t.stored = name; err != nil {
		t.Unavailable = "this process cannot run the version of the tool that accepted the intent: " + at(err, def.Name).Error()
		why := unavailable(t.Unavailable)
		t.Action, t.Probe, t.Preview, t.Credentials, t.Signed = why, why, why, nil, 0
	}
	c.versions.Store(id, t)
	return t, nil
}

type unavailable string

func (why unavailable) Call(context.Context, tool.Call) tool.Reply {
	return tool.Reply{Outcome: tool.Deferred, Message: string(why)}
}
