package catalog

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/schemas"
)

// parseUndo allows no variable: the arguments that it makes are stored, and shown to callers.
func parseUndo(spec *schemas.Undo) (*expr.Body, error) {
	switch {
	case spec == nil:
		return nil, nil
	case spec.Tool == "":
		return nil, at(errors.New("is missing; name the tool that compensates this one"), "tool")
	}
	body, err := parseBody(spec.Args, nil, expr.UndoNames)
	return body, at(err, "args")
}

// UndoArgs makes the arguments of the compensating call.
func (t *Tool) UndoArgs(call *tool.Call, result []byte) ([]byte, error) {
	scope := expr.NewScope(call)
	scope.Result = result
	return t.undoArgs.JSON(scope)
}

// UndoNeedsErased reports whether those arguments draw on a sensitive one, or on any if all are gone.
func (t *Tool) UndoNeedsErased(all bool) bool {
	return all && slices.ContainsFunc(t.undoArgs.Placeholders(), isArgument) ||
		slices.ContainsFunc(t.Spec.Sensitive, func(field string) bool { return t.undoArgs.Carries(strings.Split(field, ".")) != nil })
}

// LinkUndo checks that each compensating tool is among the definitions, and marks as
// sensitive whatever it would be given of a sensitive argument. culprit goes with err.
func LinkUndo(definitions []Definition) (culprit *Definition, err error) {
	for range 2 { // an undo can be undone in turn
		for i := range definitions {
			def := &definitions[i]
			args, err := parseUndo(def.Spec.Undo)
			if args == nil || err != nil {
				continue // Compile reports it
			}
			n := slices.IndexFunc(definitions, func(d Definition) bool { return d.Name == def.Spec.Undo.Tool })
			if n < 0 {
				return def, at(fmt.Errorf("there is no tool named %q; define it beside this one", def.Spec.Undo.Tool), "undo", "tool")
			}
			theirs := &definitions[n].Spec.Sensitive
			for _, field := range def.Spec.Sensitive {
				for _, place := range args.Carries(strings.Split(field, ".")) {
					if name := strings.Join(place, "."); name == "" || slices.ContainsFunc(place, func(p string) bool { return strings.Contains(p, ".") }) {
						return def, at(fmt.Errorf("cannot keep %s masked; give it a name of its own, without a dot", field), "undo", "args")
					} else if !slices.Contains(*theirs, name) {
						*theirs = append(slices.Clip(*theirs), name)
					}
				}
			}
		}
	}
	return nil, nil
}
