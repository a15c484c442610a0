package catalog

import (
	"errors"
	"fmt"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

func (t *Tool) compileCount() (err error) {
	switch spec := t.Spec.Preview; {
	case spec == nil:
		return nil
	case spec.Count == "" && (spec.Max != nil || spec.Exact):
		return at(errors.New("is missing; max and exact need an expression over the preview's reply, such as body.count"), "count")
	case spec.Max != nil && *spec.Max < 0:
		return at(errors.New("cannot be negative"), "max")
	}
	t.identity.Exact, t.previewIsMCP = t.Spec.Preview.Exact, t.Spec.Preview.MCP != nil
	t.count, err = expr.Replies.Compile(t.Spec.Preview.Count, expr.Count)
	return at(err, "count")
}

func (t *Tool) compilePreview(action *request, host Host) (err error) {
	switch spec := t.Spec.Preview; {
	case spec == nil:
	case t.Preview == nil:
		t.Preview, _, err = t.compileLookup(spec.HTTP, spec.MCP, action, host, rules.ActionOutcome)
	case spec.HTTP != nil || spec.MCP != nil:
		err = errors.New("has both a function and a request; keep one")
	}
	return err
}

// Counts reports whether the tool's preview gives a count.
func (t *Tool) Counts() bool { return t.count != nil }

// Count reads the count from a preview's reply.
func (t *Tool) Count(call *tool.Call, reply *tool.Reply) (int64, error) {
	n, err := t.count.Eval(expr.FactsOf(call, reply, t.previewIsMCP)).Count()
	if err != nil {
		return 0, fmt.Errorf("the preview's reply gives no count: %w", err)
	}
	return n, nil
}

// Plan makes the tool's request without sending it, and with no credential in it.
func (t *Tool) Plan(call *tool.Call) (*schemas.PlannedRequest, error) {
	if t.plan == nil {
		return &schemas.PlannedRequest{Body: call.Args}, nil
	}
	planned, err := t.plan(call)
	if err != nil {
		return nil, schemas.Errorf(schemas.CodeInvalidArgs, "the tool cannot make its request: %v", err)
	}
	return planned, nil
}
