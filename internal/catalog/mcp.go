package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/semel-dev/semel/dispatcher/mcptool"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/schemas"
)

// Server is an MCP server of this process. A stored tool version only names its
// server, so nothing in the database can make a process run a command.
type Server struct {
	*mcptool.Server
	name string
	spec schemas.MCPServer
	// target is where, and as whom, its calls go.
	target string
}

// A child gets these and its own env, and so none of the other tools' secrets.
var inherited = []string{"HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}

// NewServer checks a server's entry. It connects only when it is used.
func NewServer(name string, spec schemas.MCPServer, env expr.Env) (s *Server, err error) {
	switch local := len(spec.Command) > 0; {
	case local == (spec.URL != ""):
		return nil, errors.New("needs either a command or a url")
	case local && spec.Headers != nil:
		return nil, at(errors.New("goes with a url; use env for a command"), "headers")
	case !local && spec.Env != nil:
		return nil, at(errors.New("goes with a command; use headers for a url"), "env")
	}
	conn := &mcptool.Server{Stderr: os.Stderr}
	for _, word := range spec.Command {
		if word, err = expr.Expand(word, env); err != nil {
			return nil, at(err, "command")
		}
		conn.Command = append(conn.Command, word)
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Env)) {
		value, err := expr.Expand(spec.Env[name], env)
		if err != nil {
			return nil, at(err, "env", name)
		}
		conn.Env = append(conn.Env, name+"="+value)
	}
	if spec.URL != "" {
		r, err := parseEndpoint(spec.URL, spec.Headers, env, false)
		if err != nil {
			return nil, err
		}
		conn.URL, _ = r.url.Render(nil) // only a placeholder can fail
		conn.Header, _ = r.fixedHeaders(nil)
	}
	s = &Server{Server: conn, name: name, spec: spec, target: fmt.Sprintf("%q %q %q %q", conn.Command, conn.Env, conn.URL, conn.Header)}
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			conn.Env = slices.Insert(conn.Env, 0, name+"="+value)
		}
	}
	return s, nil
}

// Wrap returns a server for a command as a host gave it, with no templates and the whole environment.
func Wrap(command, env []string, trusted bool) *Server {
	conn := &mcptool.Server{Command: command, Env: env, Stderr: os.Stderr}
	return &Server{Server: conn, name: "wrapped", spec: schemas.MCPServer{Trusted: trusted}, target: fmt.Sprintf("%q", command)}
}

// Name is what tools call the server.
func (s *Server) Name() string { return s.name }

var notInName = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// Define returns the definition of one of the server's tools, with its override.
func (s *Server) Define(listed mcptool.Listed) Definition {
	spec := s.spec.Tools[listed.Name]
	call := *cmp.Or(spec.MCP, &schemas.MCP{})
	call.Server, call.Tool, call.OutputSchema = s.name, listed.Name, listed.OutputSchema
	call.Title, call.Annotations = listed.Title, listed.Annotations
	spec.MCP, spec.Description = &call, cmp.Or(spec.Description, listed.Description)
	if spec.Schema == nil && strings.HasPrefix(string(listed.InputSchema), "{") {
		spec.Schema = listed.InputSchema
	}
	var hints struct{ ReadOnlyHint, IdempotentHint bool }
	_ = json.Unmarshal(listed.Annotations, &hints) // no hints lower nothing
	if s.spec.Trusted && hints.ReadOnlyHint {
		spec.Effect = cmp.Or(spec.Effect, schemas.Read)
	} else if s.spec.Trusted && hints.IdempotentHint {
		spec.Effect = cmp.Or(spec.Effect, schemas.Idempotent)
	}
	return Definition{Name: s.spec.Prefix + notInName.ReplaceAllString(listed.Name, "_"), Spec: spec}
}

// Import connects, and returns a definition for each of the server's tools.
func (s *Server) Import(ctx context.Context) ([]Definition, error) {
	tools, err := s.List(ctx)
	if err != nil {
		return nil, err
	}
	var (
		definitions []Definition
		names       []string
	)
	for _, listed := range tools {
		if listed.Execution.TaskSupport != "required" { // Semel does not speak MCP's tasks
			definitions, names = append(definitions, s.Define(listed)), append(names, listed.Name)
		}
	}
	for name := range s.spec.Tools {
		if !slices.Contains(names, name) {
			return nil, at(fmt.Errorf("is not a tool of this server; it has %.500s", strings.Join(names, ", ")), "tools", name)
		}
	}
	return definitions, nil
}

// mcpCall is a parsed mcp section.
type mcpCall struct {
	server *Server
	spec   *schemas.MCP
	args   *expr.Body
}

func parseMCP(spec *schemas.MCP, serverName string, host Host) (*mcpCall, error) {
	c := &mcpCall{spec: spec, server: host.Servers[cmp.Or(spec.Server, serverName)]}
	switch {
	case c.server == nil:
		return nil, at(fmt.Errorf("%q is not under mcp_servers; add it there", cmp.Or(spec.Server, serverName)), "server")
	case spec.Tool == "":
		return nil, at(errors.New("is missing; give the server's name for the tool"), "tool")
	}
	var err error
	c.args, err = parseBody(spec.Args, host.Env, expr.RequestNames)
	return c, at(err, "args")
}

func (c *mcpCall) plan(call *tool.Call) (*schemas.PlannedRequest, error) {
	scope := expr.NewScope(call)
	scope.Shown = true
	args, err := c.render(call, scope)
	return &schemas.PlannedRequest{Tool: c.spec.Tool, Body: args}, err
}

func (c *mcpCall) render(call *tool.Call, scope *expr.Scope) ([]byte, error) {
	args, err := c.args.JSON(scope)
	if err != nil || c.spec.KeyArgument == "" {
		return args, err
	}
	var members map[string]json.RawMessage
	if err := json.Unmarshal(args, &members); err != nil || members == nil {
		return nil, errors.New("the tool's args must be an object")
	}
	members[c.spec.KeyArgument] = strconv.AppendQuote(nil, call.ProviderKey)
	return json.Marshal(members)
}
