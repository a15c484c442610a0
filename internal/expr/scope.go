package expr

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel-dev/semel/dispatcher/tool"
)

// CallNames are the placeholders of a request, besides its arguments. All are the
// same on every attempt, so a retry repeats its request byte for byte.
var CallNames = []string{"provider_key", "id", "key", "tenant", "tool"}

// RequestNames adds the tenant's credentials, and UndoNames the result that is undone.
var (
	RequestNames = append(slices.Clip(CallNames), "tenant.NAME")
	UndoNames    = append(slices.Clip(CallNames), "result", "result.NAME")
)

// Scope gives placeholders their values for one call.
type Scope struct {
	call *tool.Call
	top  map[string]jsontext.Value
	// Result is what {result} stands for.
	Result jsontext.Value
	// Shown renders for people: variables and credentials appear by name.
	Shown bool
}

// NewScope returns the scope of a call.
func NewScope(call *tool.Call) *Scope { return &Scope{call: call} }

// value returns a placeholder's JSON, or nil if it is optional and missing.
func (s *Scope) value(p Part) (jsontext.Value, error) {
	var value jsontext.Value
	switch name, isCredential := p.Credential(); {
	case p.Path != nil:
		value = s.argument(p.Path)
	case isCredential && s.Shown:
		return jsontext.AppendQuote(nil, "{"+p.Name+"}")
	case isCredential && s.call.Credentials[name] != "":
		return jsontext.AppendQuote(nil, s.call.Credentials[name])
	case strings.HasPrefix(p.Name, "result"):
		value = s.Result
		for _, name := range strings.Split(p.Name, ".")[1:] {
			value = child(value, name)
		}
	case !isCredential:
		return jsontext.AppendQuote(nil, s.field(p.Name))
	}
	if value == nil && !p.Optional {
		return nil, fmt.Errorf("%s is missing", p.Name)
	}
	return value, nil
}

func (s *Scope) field(name string) string {
	switch name {
	case "provider_key":
		return s.call.ProviderKey
	case "id":
		return s.call.ID
	case "key":
		return s.call.Key
	case "tenant":
		return s.call.Tenant
	default:
		return s.call.Tool
	}
}

func (s *Scope) argument(path []string) jsontext.Value {
	if len(path) == 0 {
		return jsontext.Value(s.call.Args)
	}
	if s.top == nil && json.Unmarshal(s.call.Args, &s.top) != nil {
		return nil
	}
	value := s.top[path[0]]
	for _, name := range path[1:] {
		value = child(value, name)
	}
	return value
}

func child(value jsontext.Value, name string) jsontext.Value {
	var (
		members  map[string]jsontext.Value
		elements []jsontext.Value
	)
	if value.Kind() == '{' && json.Unmarshal(value, &members) == nil {
		return members[name]
	}
	if i, err := strconv.Atoi(name); err == nil && json.Unmarshal(value, &elements) == nil && 0 <= i && i < len(elements) {
		return elements[i]
	}
	return nil
}

// text returns a placeholder's value as text; a number keeps its digits.
func (s *Scope) text(p Part) (string, error) {
	value, err := s.value(p)
	switch kind := value.Kind(); {
	case err != nil:
		return "", err
	case p.Optional && (value == nil || kind == 'n'):
		return "", nil
	case kind == '{' || kind == '[' || kind == 'n':
		return "", fmt.Errorf("%s must be a string, a number or a boolean", p.Name)
	}
	return scalarText(value), nil
}

func scalarText(value jsontext.Value) string {
	if text, err := jsontext.AppendUnquote(nil, value); err == nil {
		return string(text)
	}
	return string(value)
}

// Text renders t with its values as they are.
func (t Template) Text(s *Scope) (string, error) {
	return t.render(s, func(_ Part, value string) (string, error) { return value, nil })
}

// Header renders t as the value of an HTTP header.
func (t Template) Header(s *Scope) (string, error) {
	return t.render(s, func(p Part, value string) (string, error) {
		if !HeaderSafe(value) {
			return "", fmt.Errorf("%s holds a control character, which a header cannot carry", p.Name)
		}
		return value, nil
	})
}

// HeaderSafe reports whether text can stand in a header's value.
func HeaderSafe(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
}

func (t Template) render(s *Scope, escape func(p Part, value string) (string, error)) (string, error) {
	var out strings.Builder
	for _, p := range t {
		text := p.Text
		if _, isCredential := p.Credential(); s != nil && s.Shown && (p.Name == "" || isCredential) {
			text = cmp.Or(p.Shown, "{"+p.Name+"}")
		} else if p.Name != "" {
			value, err := s.text(p)
			if err != nil {
				return "", err
			}
			if text, err = escape(p, value); err != nil {
				return "", err
			}
		}
		out.WriteString(text)
	}
	return out.String(), nil
}
