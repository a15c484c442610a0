// Package config reads the tools file. Every error names the line, the setting and the fix.
package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel-dev/semel/dispatcher/mcptool"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/internal/node"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

const maxFileBytes = 4 << 20

// File is a tools file that passed every check that needs no server.
type File struct {
	node.Settings
	Tools   map[string]schemas.Tool      `json:"tools"`
	Policy  []schemas.PolicyRule         `json:"policy"`
	Servers map[string]schemas.MCPServer `json:"mcp_servers"`

	Webhooks map[string]schemas.Webhook `json:"webhooks"`

	name string
	doc  *document
}

// An MCP server may have to be downloaded before it answers.
const importTimeout = 2 * time.Minute

// Open starts the file's MCP servers, and returns their tools with the file's own.
// The caller closes the source, even after an error.
func (f *File) Open(ctx context.Context, env expr.Env) (catalog.Source, error) {
	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	source, err := f.source(env, func(_ string, server *catalog.Server) ([]catalog.Definition, error) { return server.Import(ctx) })
	return source, cmp.Or(err, f.linkUndo(source))
}

// linkUndo needs every tool, and so those of the servers.
func (f *File) linkUndo(source catalog.Source) error {
	culprit, err := catalog.LinkUndo(source.Definitions)
	if err == nil {
		return nil
	} else if _, own := f.Tools[culprit.Name]; !own {
		return f.locate(err, "mcp_servers", culprit.Spec.MCP.Server, "tools", culprit.Spec.MCP.Tool)
	}
	return f.locate(err, "tools", culprit.Name)
}

// source builds and checks every definition. toolsOf gives those of a server.
func (f *File) source(env expr.Env, toolsOf func(name string, server *catalog.Server) ([]catalog.Definition, error)) (catalog.Source, error) {
	source := catalog.Source{Host: catalog.Host{Env: env, Servers: map[string]*catalog.Server{}}, Policy: f.Policy, File: true, RunsFileTools: true}
	_, err := catalog.CompilePolicy(f.Policy)
	problems := []error{f.locate(f.Check()), f.locate(err, "policy")}
	for _, name := range slices.Sorted(maps.Keys(f.Servers)) {
		server, err := catalog.NewServer(name, f.Servers[name], env)
		if err != nil {
			return source, f.locate(err, "mcp_servers", name)
		}
		source.Servers[name] = server
	}
	add := func(definition catalog.Definition, path ...string) {
		_, err := catalog.Compile(definition, source.Host)
		if bad, ok := errors.AsType[*catalog.SettingError](err); ok {
			err = &catalog.SettingError{Path: bad.Path[1:], Err: bad.Err}
		} else if slices.ContainsFunc(source.Definitions, func(d catalog.Definition) bool { return d.Name == definition.Name }) {
			err = fmt.Errorf("another tool is named %s; give this server a prefix", definition.Name)
		}
		source.Definitions, problems = append(source.Definitions, definition), append(problems, f.locate(err, path...))
	}
	for _, name := range slices.Sorted(maps.Keys(f.Tools)) {
		add(catalog.Definition{Name: name, Spec: f.Tools[name]}, "tools", name)
	}
	for _, name := range slices.Sorted(maps.Keys(f.Servers)) {
		definitions, err := toolsOf(name, source.Servers[name])
		problems = append(problems, f.locate(err, "mcp_servers", name))
		for _, definition := range definitions {
			add(definition, "mcp_servers", name, "tools", definition.Spec.MCP.Tool)
		}
	}
	return source, errors.Join(problems...)
}

// overridden stands in for a server's tools with the ones that the file names.
func (f *File) overridden(name string, server *catalog.Server) (definitions []catalog.Definition, _ error) {
	for _, tool := range slices.Sorted(maps.Keys(f.Servers[name].Tools)) {
		definitions = append(definitions, server.Define(mcptool.Listed{Name: tool}))
	}
	return definitions, nil
}

// locate puts the file, the line and the setting before a problem.
func (f *File) locate(problem error, path ...string) error {
	if bad, ok := errors.AsType[*catalog.SettingError](problem); ok {
		path, problem = slices.Concat(path, bad.Path), bad.Err
	}
	switch {
	case problem == nil:
		return nil
	case len(path) == 0:
		return fmt.Errorf("%s:1: the file %w", f.name, problem)
	}
	return fmt.Errorf("%s:%d: %s: %w", f.name, f.doc.lineOf(path), strings.Join(path, "."), problem)
}

// Load reads and checks the file at path.
func Load(path string, env expr.Env) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the tools file: %w", err)
	}
	defer file.Close()
	source, err := io.ReadAll(io.LimitReader(payload.Decoded(file), maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the tools file: %w", err)
	} else if len(source) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %s", path, payload.Size(maxFileBytes))
	}
	return Parse(path, source, env)
}

// Parse checks a tools file. name is only for its errors.
func Parse(name string, source []byte, env expr.Env) (*File, error) {
	doc, err := parseYAML(source)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", name, err)
	}
	f := new(File)
	err = json.Unmarshal(doc.json, f, json.RejectUnknownMembers(true), scalars)
	f.name, f.doc = name, doc // afterwards, since a file that is null clears f
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return nil, f.locate(explain(semantic), slices.Collect(semantic.JSONPointer.Tokens())...)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(f.Tools)+len(f.Servers) == 0 {
		return nil, f.locate(errors.New("is missing or empty; define at least one tool under it, or a server under mcp_servers"), "tools")
	}
	checked, err := f.source(env, f.overridden)
	if err == nil && len(f.Servers) == 0 {
		err = f.linkUndo(checked)
	}
	_, webhooks := f.Endpoints(env)
	return f, errors.Join(err, webhooks)
}

var (
	// Zero is refused, since in a Go struct it would silently mean the default.
	errNotPositive = errors.New("must be more than zero; leave it out for the default")

	scalars = json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFunc(func(value []byte, d *time.Duration) (err error) {
			if *d, err = payload.Duration(strings.Trim(string(value), `"`)); err == nil && *d <= 0 {
				return errNotPositive
			}
			return err
		}),
		// Unquoted text, such as a header's 2 or true, is still text.
		json.UnmarshalFromFunc(func(dec *jsontext.Decoder, text *string) error {
			if kind := dec.PeekKind(); kind != '0' && kind != 't' && kind != 'f' {
				return errors.ErrUnsupported
			}
			value, err := dec.ReadValue()
			*text = string(value)
			return err
		}),
		json.UnmarshalFunc(func(value []byte, n *int32) (err error) {
			if err = json.Unmarshal(value, n); err == nil && *n <= 0 {
				return errNotPositive
			}
			return err
		})))
)

func explain(e *json.SemanticError) error {
	switch {
	case errors.Is(e, errNotPositive):
		return errNotPositive
	case !errors.Is(e, json.ErrUnknownName):
		return errors.New("must be " + payload.Expected(e.GoType))
	}
	settings := payload.Fields(e.GoType)
	if meant := closest(e.JSONPointer.LastToken(), settings); meant != "" {
		return fmt.Errorf("is not a setting; did you mean %s?", meant)
	}
	return fmt.Errorf("is not a setting here; use one of %s", strings.Join(settings, ", "))
}

func closest(name string, candidates []string) (best string) {
	bestDistance := 3
	for _, candidate := range candidates {
		if d := levenshtein.ComputeDistance(strings.ToLower(name), candidate); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}
