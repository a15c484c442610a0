package expr

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/mcpwire"
	"github.com/semel-dev/semel/schemas"
)

// Program is a CEL expression.
type Program struct{ program cel.Program }

// Language is CEL with one set of variables.
type Language struct {
	env       func() (*cel.Env, error)
	variables string
}

func newLanguage(texts []string, others map[string]*cel.Type) Language {
	options := []cel.EnvOption{
		cel.CustomTypeAdapter(adapter{}), cel.CrossTypeNumericComparisons(true), cel.OptionalTypes(), ext.Strings(),
		cel.ASTValidators(cel.ValidateRegexLiterals()),
	}
	for _, name := range texts {
		others[name] = cel.StringType
	}
	for name, kind := range others {
		options = append(options, cel.Variable(name, kind))
	}
	return Language{sync.OnceValues(func() (*cel.Env, error) { return cel.NewEnv(options...) }), strings.Join(slices.Sorted(maps.Keys(others)), ", ")}
}

// Replies is for expressions over a provider's reply, and Policies for those over a request.
var (
	Replies = newLanguage(append([]string{"text"}, CallNames...), map[string]*cel.Type{
		"status": cel.IntType, "headers": cel.MapType(cel.StringType, cel.StringType), "body": cel.DynType, "data": cel.DynType,
		"args": cel.DynType, "now": cel.IntType, "created_at": cel.TimestampType,
	})
	Policies = newLanguage(
		[]string{"caller.subject", "caller.role", "caller.source", "caller.on_behalf_of", "tenant", "tool", "effect", "risk"},
		map[string]*cel.Type{"args": cel.DynType, "undo": cel.BoolType, "now": cel.IntType})
)

// Kind is what an expression has to give.
type Kind int

// The kinds of expression.
const (
	Anything Kind = iota
	Condition
	Matches // a condition, or a list
	Number
	Count
)

// Compile checks an expression. An empty one gives a nil Program, which never holds.
func (l Language) Compile(source string, want Kind) (*Program, error) {
	if source == "" {
		return nil, nil
	}
	env, err := l.env()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, fmt.Errorf("is not valid CEL: %s; the variables are %s", issues.Errors()[0].Message, l.variables)
	}
	switch got := checked.OutputType().Kind(); {
	case got == types.DynKind, want == Anything, want == Matches && got == types.ListKind:
	case want == Count && got != types.IntKind:
		return nil, errors.New("must give a whole number, such as body.count or body.rows.size()")
	case want == Count:
	case want == Number && got != types.IntKind && got != types.DoubleKind:
		return nil, errors.New("must give a number of seconds; convert text, as in int(headers['x-wait'])")
	case want == Matches && got != types.BoolKind:
		return nil, errors.New("must give true or false, or a list of matches; compare it with something")
	case want != Number && got != types.BoolKind:
		return nil, errors.New("must give true or false; compare it with something")
	}
	program, err := env.Program(checked, cel.CostLimit(10_000_000))
	return &Program{program}, err
}

// Facts are the variables of an expression. Each is computed on first use.
type Facts map[string]any

// ErrCutShort is what an expression gets for reading a body that is not whole.
var ErrCutShort = errors.New("the reply broke off or is too long to read")

// CutShort reports whether the reply holds only the start of its body.
func CutShort(reply *tool.Reply, mcp bool) bool {
	return reply.Incomplete || !mcp && len(reply.Body) > schemas.MaxResultBytes
}

// FactsOf describes a reply. For an MCP result, text joins its text blocks, and data
// is its structured content or else that text as JSON; otherwise they are the body.
func FactsOf(call *tool.Call, reply *tool.Reply, mcp bool) Facts {
	text, data := reply.Body, reply.Body
	if mcp {
		result, _ := mcpwire.Read(reply.Body)
		if text, data = []byte(result.Text()), result.Structured; data == nil {
			data = text
		}
	}
	facts := Facts{
		"status": reply.Status, "now": time.Now().Unix(), "created_at": call.CreatedAt, "text": func() any { return string(text) },
		"body": LazyJSON(reply.Body), "data": LazyJSON(data), "args": LazyJSON(call.Args),
		"headers": func() any {
			headers := map[string]string{}
			for name, values := range reply.Header {
				headers[strings.ToLower(name)] = strings.Join(values, ", ")
			}
			return headers
		},
	}
	if CutShort(reply, mcp) {
		// What is missing from the start of a body may be in the rest.
		for _, name := range []string{"body", "text", "data"} {
			facts[name] = types.WrapErr(ErrCutShort)
		}
	}
	for _, name := range CallNames {
		facts[name] = NewScope(call).field(name)
	}
	return facts
}

// LazyJSON is a fact that is decoded on first use. It is null for text that is not JSON.
func LazyJSON(source []byte) func() any {
	return func() (value any) {
		dec := json.NewDecoder(bytes.NewReader(source))
		if dec.UseNumber(); !json.Valid(source) || dec.Decode(&value) != nil {
			return nil
		}
		return value
	}
}

// Value is what an expression gave. After an error, such as a missing field, it is nothing at all.
type Value struct {
	val ref.Val
	Err error
}

// Eval runs the program.
func (p *Program) Eval(facts Facts) Value {
	if p == nil {
		return Value{}
	}
	val, _, err := p.program.Eval(map[string]any(facts))
	return Value{val, err}
}

// True reports whether the value is true.
func (v Value) True() bool { return v.Err == nil && v.val == types.True }

// Bool returns the value if it is true or false.
func (v Value) Bool() (bool, error) {
	if _, ok := v.val.(types.Bool); !ok || v.Err != nil {
		return false, cmp.Or(v.Err, errors.New("its value is not true or false"))
	}
	return v.True(), nil
}

// Count returns the value if it is a whole number, and not negative.
func (v Value) Count() (int64, error) {
	if n, ok := v.val.(types.Int); ok && v.Err == nil && n >= 0 {
		return int64(n), nil
	} else if f, ok := v.val.(types.Double); ok && f >= 0 && f < 1<<53 && f == types.Double(int64(f)) {
		return int64(f), nil
	}
	return 0, cmp.Or(v.Err, errors.New("its value is not a whole number"))
}

// Matches counts true as one and a list by its length, and returns the list's first element.
// Any other value is an error, since it must not pass for an empty search.
func (v Value) Matches() (count int, first Value, err error) {
	switch list, isList := v.val.(traits.Lister); {
	case v.Err != nil:
		return 0, Value{}, v.Err
	case isList && list.Size() != types.IntZero:
		return int(list.Size().(types.Int)), Value{val: list.Get(types.IntZero)}, nil
	case v.True():
		return 1, Value{}, nil
	case isList, v.val == types.False:
		return 0, Value{}, nil
	}
	return 0, Value{}, errors.New("its value is not true, false or a list")
}

// Seconds returns a number as a duration, and anything else as zero.
func (v Value) Seconds() time.Duration {
	if v.val == nil || v.Err != nil {
		return 0
	}
	seconds, _ := v.val.ConvertToType(types.DoubleType).(types.Double)
	if math.IsNaN(float64(seconds)) {
		return 0
	}
	const year = 365 * 24 * 3600
	return time.Duration(min(max(seconds, 0), year) * types.Double(time.Second))
}

// JSON returns the value as JSON, or nil. An object or list from the reply keeps its digits.
func (v Value) JSON() []byte {
	if v.val == nil || v.Err != nil {
		return nil
	}
	encoded, _ := json.Marshal(native(v.val))
	return encoded
}

func native(val ref.Val) any {
	switch value := val.Value().(type) {
	case map[string]any:
		return value
	case []any:
		// Two lists joined with + also give a []any, but of CEL's own types.
		if !slices.ContainsFunc(value, notDecoded) {
			return value
		}
	}
	switch container := val.(type) {
	case traits.Lister:
		elements := []any{}
		for it := container.Iterator(); it.HasNext() == types.True; {
			elements = append(elements, native(it.Next()))
		}
		return elements
	case traits.Mapper:
		members := map[string]any{}
		for it := container.Iterator(); it.HasNext() == types.True; {
			name := it.Next()
			members[fmt.Sprint(name.Value())] = native(container.Get(name))
		}
		return members
	case types.Null:
		return nil
	}
	return val.Value()
}

func notDecoded(value any) bool {
	switch value.(type) {
	case nil, bool, string, json.Number, map[string]any, []any:
		return false
	}
	return true
}

// adapter converts JSON as it is read, and never rounds a whole number.
type adapter struct{}

func (a adapter) NativeToValue(value any) ref.Val {
	switch v := value.(type) {
	case map[string]any:
		return types.NewStringInterfaceMap(a, v)
	case []any:
		return types.NewDynamicList(a, v)
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return types.Int(n)
		} else if f, err := strconv.ParseFloat(string(v), 64); err == nil && strings.ContainsAny(string(v), ".eE") {
			return types.Double(f)
		}
		return types.String(v)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}
