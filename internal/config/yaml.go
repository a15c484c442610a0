package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// document is a YAML file as JSON, with the line of each value. The library's own
// conversion would send 1.10 to a provider as 1.1, and the postcode 01234 as 668.
type document struct {
	json    []byte
	lines   map[string]int
	anchors map[string]ast.Node
	// spent is about the memory that reading has taken, aliases expanded.
	spent int
}

const (
	maxDepth  = 100
	maxSpent  = 12 * maxFileBytes
	valueCost = 64
)

// parseYAML's errors start with a line number.
func parseYAML(source []byte) (*document, error) {
	for i, line := range bytes.Split(source, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("%d: this is not UTF-8; save the file in that encoding", i+1)
		}
	}
	// The parser counts a CRLF after a comment as two lines.
	tokens := lexer.Tokenize(strings.ReplaceAll(string(source), "\r\n", "\n"))
	if err := checkTokens(tokens); err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(tokens, 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		return nil, fmt.Errorf("%d: not valid YAML: %s; check the indentation (spaces, not tabs), and quote values that hold a brace or a colon",
			syntax.GetToken().Position.Line, syntax.GetMessage())
	} else if err != nil {
		return nil, fmt.Errorf("1: %w", err)
	}
	d := &document{lines: map[string]int{}, anchors: map[string]ast.Node{}}
	for _, doc := range parsed.Docs {
		if _, directive := doc.Body.(*ast.DirectiveNode); doc.Body == nil || directive {
			continue
		} else if d.json != nil {
			return nil, fmt.Errorf("%d: a second document; remove the --- above it", doc.Body.GetToken().Position.Line)
		}
		if err := d.write(doc.Body, nil); err != nil {
			return nil, err
		}
	}
	if d.json == nil {
		d.json = []byte("{}")
	}
	return d, nil
}

// checkTokens runs before the parser, whose memory grows with the square of the depth.
func checkTokens(tokens token.Tokens) error {
	var brackets, dashes int
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.SequenceEntryType, token.MappingKeyType:
			dashes++
		case token.StringType:
			// Text that is pasted from a web page looks indented, and is not.
			if t.NextType() == token.MappingValueType && (strings.HasPrefix(t.Value, "\u00a0") || strings.Contains(t.Value, ":\u00a0")) {
				return fmt.Errorf("%d: a no-break space stands where a space belongs; type it again", t.Position.Line)
			}
		}
		if brackets+dashes > maxDepth {
			return fmt.Errorf("%d: nested deeper than the limit of %d levels", t.Position.Line, maxDepth)
		} else if t.Next != nil && t.Next.Position.Line != t.Position.Line {
			dashes = 0
		}
	}
	return nil
}

// Header names are case-insensitive.
func pathKey(path []string) string { return strings.ToLower(strings.Join(path, "\x00")) }

// lineOf returns the line of the value at path, or of as much of path as the file has.
func (d *document) lineOf(path []string) int {
	for ; len(path) > 0; path = path[:len(path)-1] {
		if line, ok := d.lines[pathKey(path)]; ok {
			return line
		}
	}
	return 1
}

func (d *document) errorf(path []string, format string, args ...any) error {
	return fmt.Errorf("%d: %.200s: %s", d.lineOf(path), strings.Join(path, "."), fmt.Sprintf(format, args...))
}

// resolve follows an anchor or an alias; it returns nil for an alias of nothing.
func (d *document) resolve(node ast.Node) ast.Node {
	switch n := node.(type) {
	case *ast.AnchorNode:
		d.anchors[n.Name.GetToken().Value] = n.Value
		return n.Value
	case *ast.AliasNode:
		return d.anchors[n.Value.GetToken().Value]
	}
	return node
}

var jsonNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$`)

// spend counts one more value, so that aliases of aliases cannot grow without bound.
func (d *document) spend(path []string, depth int) error {
	if d.spent += valueCost; depth > maxDepth || len(d.json) > 2*maxFileBytes || d.spent > maxSpent {
		return d.errorf(path, "is too deep or too large; look for an alias of itself")
	}
	return nil
}

func (d *document) write(node ast.Node, path []string) error {
	if err := d.spend(path, len(path)); err != nil {
		return err
	}
	switch n := d.resolve(node).(type) {
	case *ast.MappingNode:
		return d.writeMapping(n, path)
	case *ast.SequenceNode:
		d.json = append(d.json, '[')
		for i, element := range n.Values {
			if err := d.writeMember(element, element, append(path, strconv.Itoa(i))); err != nil {
				return err
			}
		}
		d.json = append(bytes.TrimSuffix(d.json, []byte(",")), ']')
	case *ast.NullNode:
		if n.Token.Type == token.ImplicitNullType {
			return d.errorf(path, "has no value; give it one, indent what belongs under it, or remove it")
		}
		d.json = append(d.json, "null"...)
	case *ast.BoolNode:
		d.json = strconv.AppendBool(d.json, n.Value)
	case *ast.LiteralNode:
		d.writeText(n.Value.Value)
	case *ast.TagNode:
		if n.Start.Value != "!!str" || n.Value == nil {
			return d.errorf(path, "the tag %s is not supported; remove it", n.Start.Value)
		}
		d.writeText(n.Value.GetToken().Value)
	case ast.ScalarNode:
		if t := n.GetToken(); t.Type != token.SingleQuoteType && t.Type != token.DoubleQuoteType && jsonNumber.MatchString(t.Value) {
			d.json = append(d.json, t.Value...)
		} else {
			d.writeText(t.Value)
		}
	default:
		return d.errorf(path, "refers to an anchor that is not defined above it")
	}
	return nil
}

func (d *document) writeText(text string) {
	d.json, _ = jsontext.AppendQuote(d.json, text) // the file is valid UTF-8
}

func (d *document) writeMember(label, value ast.Node, path []string) error {
	key := pathKey(path)
	d.lines[key], d.spent = label.GetToken().Position.Line, d.spent+len(key)
	err := d.write(value, path)
	d.json = append(d.json, ',')
	return err
}

func (d *document) writeMapping(n *ast.MappingNode, path []string) error {
	// YAML reads an unquoted {args.amount} as a mapping with one empty member.
	if n.IsFlowStyle && len(n.Values) == 1 && n.Values[0].Value.GetToken().Type == token.ImplicitNullType {
		return d.errorf(path, `a placeholder here needs quotes: "{%s}"`, n.Values[0].Key.GetToken().Value)
	}
	d.json = append(d.json, '{')
	if err := d.writeMembers(n, path, map[string]bool{}, 0); err != nil {
		return err
	}
	d.json = append(bytes.TrimSuffix(d.json, []byte(",")), '}')
	return nil
}

// writeMembers writes a mapping's own members first, so that they win over those that it merges.
func (d *document) writeMembers(n *ast.MappingNode, path []string, written map[string]bool, merges int) error {
	var sources []ast.Node
	for _, pair := range n.Values {
		name := pair.Key.GetToken().Value
		d.spent += valueCost + len(name)
		if list, ok := pair.Value.(*ast.SequenceNode); ok && pair.Key.IsMergeKey() {
			sources = append(sources, list.Values...)
		} else if pair.Key.IsMergeKey() {
			sources = append(sources, pair.Value)
		} else if !written[name] {
			written[name] = true
			d.writeText(name)
			d.json = append(d.json, ':')
			if err := d.writeMember(pair.Key, pair.Value, append(slices.Clip(path), name)); err != nil {
				return err
			}
		}
	}
	for _, source := range sources {
		merged, ok := d.resolve(source).(*ast.MappingNode)
		if !ok {
			return d.errorf(path, "<< must name other mappings, defined above it")
		} else if err := d.spend(path, merges); err != nil {
			return err
		} else if err := d.writeMembers(merged, path, written, merges+1); err != nil {
			return err
		}
	}
	return nil
}
