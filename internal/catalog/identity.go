package catalog

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/schemas"
)

// identity is a tool's rules in the form that semel.submit reads.
type identity struct {
	Ignore     []part  `json:"ignore,omitempty"`
	Timestamps []part  `json:"timestamps,omitempty"`
	Requires   []part  `json:"requires,omitempty"`
	Lock       []part  `json:"lock,omitempty"`
	Unique     []part  `json:"unique,omitempty"`
	Within     float64 `json:"within,omitempty"`
	Sensitive  []part  `json:"sensitive,omitempty"`
	EraseAfter float64 `json:"erase_after,omitempty"`
	Exact      bool    `json:"exact,omitempty"`
}

type part struct {
	Text string `json:"text,omitempty"`
	Name string `json:"name,omitempty"`
	Path string `json:"path,omitempty"` // a Postgres array literal
}

func identityOf(spec *schemas.Tool) (id identity, err error) {
	if id.Ignore, err = argumentParts(spec.Ignore); err != nil {
		return id, at(err, "ignore")
	}
	if id.Timestamps, err = argumentParts(spec.Timestamps); err != nil {
		return id, at(err, "timestamps")
	}
	if id.Lock, err = lockParts(spec.Lock); err != nil {
		return id, at(err, "lock")
	}
	// A path that matches nothing would leave the argument in the clear.
	if i := slices.IndexFunc(spec.Sensitive, func(field string) bool { return strings.ContainsAny(field, "[]{}$/, ") }); i >= 0 {
		return id, at(fmt.Errorf("%q is not an argument's path; write names joined by dots, such as cards.number, which goes through a list by itself", spec.Sensitive[i]), "sensitive")
	}
	if id.Sensitive, err = argumentParts(spec.Sensitive); err != nil {
		return id, at(err, "sensitive")
	} else if id.Sensitive != nil {
		id.EraseAfter = spec.Keep.Sensitive.Seconds()
	}
	if spec.Unique == nil {
		return id, nil
	}
	id.Within = spec.Unique.Within.Seconds()
	if id.Unique, err = argumentParts(spec.Unique.Fields); err == nil && len(id.Unique) == 0 {
		err = errors.New("is empty; list the arguments that name the action, such as [invoice]")
	}
	for _, field := range spec.Unique.Fields {
		if slices.Contains(spec.Ignore, field) {
			err = fmt.Errorf("%s is also under ignore; remove it from one of them", field)
		}
	}
	return id, at(err, "unique", "fields")
}

func argumentParts(fields []string) ([]part, error) {
	var parts []part
	for _, field := range fields {
		// A rule that matches nothing would fail silently.
		if bare, ok := strings.CutPrefix(field, "args."); ok {
			return nil, fmt.Errorf("fields are named without the prefix; write %s", bare)
		}
		path, err := expr.SplitPath(field)
		if err != nil {
			return nil, err
		}
		parts = append(parts, argumentPart(path))
	}
	return parts, nil
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func argumentPart(path []string) part {
	quoted := make([]string, len(path))
	for i, name := range path {
		quoted[i] = `"` + arrayEscaper.Replace(name) + `"`
	}
	return part{Name: strings.Join(path, "."), Path: "{" + strings.Join(quoted, ",") + "}"}
}

func lockParts(source string) ([]part, error) {
	template, err := expr.Parse(source, nil, "tool", "tenant", "workflow")
	if err != nil {
		return nil, err
	}
	var parts []part
	for _, p := range template {
		switch {
		case p.Optional:
			return nil, fmt.Errorf("{%s?} cannot be optional in a lock; remove the ?", p.Name)
		case p.Path != nil:
			parts = append(parts, argumentPart(p.Path))
		default:
			parts = append(parts, part{Text: p.Text, Name: p.Name})
		}
	}
	return parts, nil
}

// require has enqueue refuse an intent that lacks one of these arguments, before it uses up its key.
func (id *identity) require(placeholders []expr.Part) {
	for _, p := range placeholders {
		if needed := argumentPart(p.Path); len(p.Path) > 0 && !p.Optional && !slices.Contains(id.Requires, needed) {
			id.Requires = append(id.Requires, needed)
		}
	}
}

// derives reports whether a new intent's arguments have to be read when it is submitted.
func (id *identity) derives() bool {
	return len(id.Requires)+len(id.Lock)+len(id.Unique)+len(id.Sensitive) > 0 || id.Exact
}
