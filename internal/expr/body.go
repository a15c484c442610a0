package expr

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Body is a JSON value whose strings are templates. A string that is one
// placeholder and nothing else takes that value's JSON type.
type Body struct {
	kind     jsontext.Kind
	literal  jsontext.Value
	text     Template
	names    []string // of an object's members
	children []*Body
}

// BodyError says where in a body a template is wrong.
type BodyError struct {
	At  jsontext.Pointer
	Err error
}

func (e *BodyError) Error() string { return e.Err.Error() }
func (e *BodyError) Unwrap() error { return e.Err }

// ParseBody reads a body template with the given placeholders.
func ParseBody(source []byte, env Env, names []string) (*Body, error) {
	dec := jsontext.NewDecoder(bytes.NewReader(source))
	body, err := parseBody(dec, env, names)
	if err != nil {
		return nil, &BodyError{At: dec.StackPointer(), Err: err}
	}
	return body, nil
}

func parseBody(dec *jsontext.Decoder, env Env, names []string) (*Body, error) {
	token, err := dec.ReadToken()
	if err != nil {
		return nil, err
	}
	b := &Body{kind: token.Kind()}
	switch b.kind {
	case '"':
		b.text, err = Parse(token.String(), env, names...)
		return b, err
	case '{', '[':
		return b, b.parseChildren(dec, env, names)
	default:
		b.literal = jsontext.Value(token.String())
		return b, nil
	}
}

func (b *Body) parseChildren(dec *jsontext.Decoder, env Env, names []string) error {
	for dec.PeekKind() != '}' && dec.PeekKind() != ']' {
		if b.kind == '{' {
			name, err := dec.ReadToken()
			if err != nil {
				return err
			}
			b.names = append(b.names, name.String())
		}
		child, err := parseBody(dec, env, names)
		if err != nil {
			return err
		}
		b.children = append(b.children, child)
	}
	_, err := dec.ReadToken()
	return err
}

// Placeholders returns every placeholder in the body.
func (b *Body) Placeholders() []Part {
	parts := b.text.Placeholders()
	for _, child := range b.children {
		parts = append(parts, child.Placeholders()...)
	}
	return parts
}

// Carries returns the paths in the rendered body that would hold the argument at path, or part of it.
func (b *Body) Carries(path []string) (places [][]string) {
	for _, p := range b.text.Placeholders() {
		if shared := min(len(p.Path), len(path)); p.Path != nil && slices.Equal(p.Path[:shared], path[:shared]) {
			if places = append(places, nil); len(b.text) == 1 {
				places[0] = path[shared:]
			}
		}
	}
	for i, child := range b.children {
		for _, place := range child.Carries(path) {
			if b.kind == '{' { // a path goes through a list by itself
				place = append([]string{b.names[i]}, place...)
			}
			places = append(places, place)
		}
	}
	return places
}

// JSON renders the body. An optional placeholder that is missing drops its member.
func (b *Body) JSON(s *Scope) (jsontext.Value, error) {
	switch {
	case b.literal != nil:
		return b.literal, nil
	case len(b.text) == 1 && b.text[0].Name != "":
		return s.value(b.text[0])
	case b.kind == '"':
		text, err := b.text.Text(s)
		if err != nil {
			return nil, err
		}
		return jsontext.AppendQuote(nil, text)
	}
	out := jsontext.Value{byte(b.kind)}
	for i, child := range b.children {
		value, err := child.JSON(s)
		if err != nil {
			return nil, err
		} else if value == nil {
			continue
		}
		if len(out) > 1 {
			out = append(out, ',')
		}
		if b.kind == '{' {
			out, _ = jsontext.AppendQuote(out, b.names[i]) // the decoder checked its UTF-8
			out = append(out, ':')
		}
		out = append(out, value...)
	}
	if b.kind == '{' {
		return append(out, '}'), nil
	}
	return append(out, ']'), nil
}

// Form writes a JSON object as a form, nesting with brackets: a[b][0]=c.
func Form(object jsontext.Value) ([]byte, error) {
	if object.Kind() != '{' {
		return nil, errors.New("a form body must be an object")
	}
	var out bytes.Buffer
	err := writeForm(&out, jsontext.NewDecoder(bytes.NewReader(object)), "")
	return out.Bytes(), err
}

// Each field repeats its parents' names, so a small object can make a huge form.
const maxFormBytes = 16 << 20

func writeForm(out *bytes.Buffer, dec *jsontext.Decoder, name string) error {
	token, err := dec.ReadToken()
	if err != nil {
		return err
	}
	kind := token.Kind()
	if kind != '{' && kind != '[' {
		if out.Len() > maxFormBytes {
			return errors.New("the form would be larger than the limit of 16 MiB")
		} else if out.Len() > 0 {
			out.WriteByte('&')
		}
		out.WriteString(url.QueryEscape(name) + "=")
		if kind != 'n' {
			out.WriteString(url.QueryEscape(token.String()))
		}
		return nil
	}
	for i := 0; dec.PeekKind() != '}' && dec.PeekKind() != ']'; i++ {
		member := strconv.Itoa(i)
		if kind == '{' {
			if token, err = dec.ReadToken(); err != nil {
				return err
			}
			// The provider would read a bracket as structure, and the name as another field.
			if member = token.String(); name != "" && strings.ContainsAny(member, "[]") {
				return fmt.Errorf("the name %.80q holds a bracket, which a nested form field cannot carry", member)
			}
		}
		if name != "" {
			member = name + "[" + member + "]"
		}
		if err := writeForm(out, dec, member); err != nil {
			return err
		}
	}
	_, err = dec.ReadToken()
	return err
}
