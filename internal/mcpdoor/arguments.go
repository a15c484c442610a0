package mcpdoor

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// names are the arguments that the gateway adds to one tool. Where the tool has an
// argument of that name already, the gateway's takes the prefix semel_.
type names struct{ key, repeatOf, dryRun, expectCount string }

func namesFor(info schemas.ToolInfo) names {
	var schema struct{ Properties map[string]json.RawMessage }
	_ = json.Unmarshal(info.Schema, &schema) // a schema without properties claims no name
	free := func(name string) string {
		if schema.Properties[name] != nil {
			return "semel_" + name
		}
		return name
	}
	n := names{key: free("idempotency_key"), repeatOf: free("repeat_of"), dryRun: free("dry_run")}
	if info.Counts {
		n.expectCount = free("expect_count")
	}
	return n
}

// listed is a tool as a host sees it: its own schema, and the gateway's arguments.
func listed(info schemas.ToolInfo) *mcp.Tool {
	var schema map[string]json.RawMessage
	if json.Unmarshal(info.Schema, &schema) != nil || schema == nil {
		schema = map[string]json.RawMessage{}
	}
	schema["type"] = json.RawMessage(`"object"`)
	if n := namesFor(info); info.Effect != schemas.Read {
		schema["properties"] = extend(schema["properties"], '{', '}', fmt.Sprintf(`
			%q: {"type": "string", "description": "Names this one action, such as refund-order-4471. Send the same value whenever you retry it."},
			%q: {"type": "string", "description": "Only to do again, on purpose, what an earlier call did: that call's id."},
			%q: {"type": "boolean", "description": "Check the call without making it."}`, n.key, n.repeatOf, n.dryRun))
		schema["required"] = extend(schema["required"], '[', ']', fmt.Sprintf("%q", n.key))
	}
	if n := namesFor(info); info.Counts {
		schema["properties"] = extend(schema["properties"], '{', '}', fmt.Sprintf(
			`%q: {"type": "integer", "description": "How many things the call should affect. It runs only if that is exactly so. A dry run gives the count."}`, n.expectCount))
	}
	t := &mcp.Tool{Name: info.Name, Title: info.Title, Description: info.Description, InputSchema: schema, Annotations: &mcp.ToolAnnotations{}}
	_ = json.Unmarshal(info.Annotations, t.Annotations) // only an MCP server has any
	// With its key, the same call is harmless to repeat.
	t.Annotations.ReadOnlyHint, t.Annotations.IdempotentHint = info.Effect == schemas.Read, true
	if bytes.HasPrefix(info.OutputSchema, []byte("{")) {
		t.OutputSchema = info.OutputSchema
	}
	return t
}

// extend adds to an object or a list, and keeps the order of what is there.
func extend(container []byte, opening, closing byte, more string) json.RawMessage {
	out := []byte{opening}
	if len(container) > 2 && container[0] == opening {
		if inside := bytes.TrimSpace(container[1 : len(container)-1]); len(inside) > 0 {
			out = append(append(out, inside...), ',')
		}
	}
	return append(append(out, more...), closing)
}

// split takes the gateway's arguments out, and leaves the tool's own as they were written.
func (n names) split(arguments []byte) (request schemas.Request, err error) {
	object, err := payload.Args(arguments)
	if err != nil {
		return request, err
	}
	dec, own := jsontext.NewDecoder(bytes.NewReader(object)), []byte{'{'}
	for _, err = dec.ReadToken(); err == nil && dec.PeekKind() != '}'; {
		var (
			token jsontext.Token
			value jsontext.Value
		)
		if token, err = dec.ReadToken(); err != nil {
			break
		}
		name := token.String()
		if value, err = dec.ReadValue(); err != nil {
			break
		}
		switch {
		case name == n.expectCount && name != "":
			if json.Unmarshal(bytes.Trim(value, `"`), &request.ExpectCount) != nil {
				err = schemas.Errorf(schemas.CodeInvalidArgs, "%s must be a whole number", name)
			}
		case name == n.key:
			err = readText(name, value, &request.Key)
		case name == n.repeatOf:
			err = readText(name, value, &request.RepeatOf)
		case name == n.dryRun:
			if json.Unmarshal(bytes.Trim(value, `"`), &request.DryRun) != nil {
				err = schemas.Errorf(schemas.CodeInvalidArgs, "%s must be true or false", name)
			}
		default:
			own, _ = jsontext.AppendQuote(own, name) // the decoder checked its UTF-8
			own = append(append(append(own, ':'), value...), ',')
		}
	}
	request.Args = append(bytes.TrimSuffix(own, []byte(",")), '}')
	return request, err
}

func readText(name string, value jsontext.Value, into *string) error {
	if value.Kind() == '0' {
		*into = string(value)
	} else if json.Unmarshal(value, into) != nil {
		return schemas.Errorf(schemas.CodeInvalidArgs, "%s must be a string", name)
	}
	return nil
}
