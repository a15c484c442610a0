// Package expr parses and renders the templates in a tool's definition.
package expr

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Template is text with {placeholders}. Its ${VARIABLES} are already filled in.
type Template []Part

// Part is a run of text, or a placeholder if Name is set.
type Part struct {
	Text string
	// Shown is Text with its variables unexpanded.
	Shown string
	// Name is the placeholder as written, without a trailing "?".
	Name string
	// Path leads to an argument. It is empty for {args} and nil for other names.
	Path     []string
	Optional bool
}

// Credential returns NAME if the part is {tenant.NAME}.
func (p Part) Credential() (name string, ok bool) { return strings.CutPrefix(p.Name, "tenant.") }

// IsName reports whether text can name a variable or a credential.
func IsName(text string) bool { return len(text) <= 128 && variableName.MatchString(text) }

// Env looks up a ${VARIABLE}. A nil Env allows none.
type Env func(name string) (value string, ok bool)

// UnsetError names a variable that has no value.
type UnsetError struct{ Name string }

func (e *UnsetError) Error() string {
	return fmt.Sprintf("the variable %s is not set; export it before starting Semel", e.Name)
}

var (
	markup       = regexp.MustCompile(`\{\{|\}\}|\$\$\{|\$?\{[^{}]*\}|[{}]`)
	anyVariable  = regexp.MustCompile(`\$\{[^{}]*\}`)
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// Parse reads a template that may use {args}, {args.path} and the given names. A name
// such as "tenant.NAME" stands for all with that prefix.
// A variable's value is text: braces in it are never placeholders.
func Parse(source string, env Env, names ...string) (Template, error) {
	var t Template
	for {
		at := markup.FindStringIndex(source)
		if at == nil {
			return t.withText(source), nil
		}
		t = t.withText(source[:at[0]])
		mark := source[at[0]:at[1]]
		source = source[at[1]:]
		switch {
		case mark == "{{" || mark == "}}":
			t = t.withText(mark[:1])
		case mark == "$${": // a dollar sign, then a placeholder
			t, source = t.withText("$"), "{"+source
		case len(mark) == 1:
			return nil, fmt.Errorf("a %q has no partner; write %q for the character itself", mark, mark+mark)
		case mark[0] == '$':
			value, err := variable(mark[2:len(mark)-1], env)
			if err != nil {
				return nil, err
			}
			t = t.with(value, mark)
		default:
			part, err := placeholder(strings.TrimSpace(mark[1:len(mark)-1]), names)
			if err != nil {
				return nil, err
			}
			t = append(t, part)
		}
	}
}

// Expand fills in ${VARIABLES} and leaves all other braces alone.
func Expand(source string, env Env) (text string, err error) {
	text = anyVariable.ReplaceAllStringFunc(source, func(mark string) string {
		value, unset := variable(mark[2:len(mark)-1], env)
		err = cmp.Or(err, unset)
		return value
	})
	return text, err
}

func (t Template) withText(text string) Template { return t.with(text, text) }

func (t Template) with(text, shown string) Template {
	switch n := len(t); {
	case text == "":
	case n > 0 && t[n-1].Name == "":
		t[n-1].Text += text
		t[n-1].Shown += shown
	default:
		t = append(t, Part{Text: text, Shown: shown})
	}
	return t
}

func variable(name string, env Env) (string, error) {
	switch {
	case env == nil:
		return "", errors.New("variables cannot be used here; write the text itself")
	case !variableName.MatchString(name):
		return "", fmt.Errorf("${%s} is not a variable; write ${NAME}, or $${%[1]s} for a dollar sign before a placeholder", name)
	}
	// An empty value is nearly always a secret that failed to load.
	if value, ok := env(name); ok && value != "" {
		return value, nil
	}
	return "", &UnsetError{name}
}

func placeholder(written string, names []string) (Part, error) {
	name, optional := strings.CutSuffix(written, "?")
	part := Part{Name: name, Optional: optional}
	if dotted, ok := strings.CutPrefix(name, "args."); ok {
		var err error
		part.Path, err = SplitPath(dotted)
		return part, err
	}
	if prefix, rest, dotted := strings.Cut(name, "."); dotted && slices.Contains(names, prefix+".NAME") {
		if prefix == "tenant" && (optional || !IsName(rest)) {
			return part, fmt.Errorf("{%s} is not a credential; write {tenant.NAME}, with letters, digits and underscores", written)
		}
		_, err := SplitPath(rest)
		return part, err
	}
	if name == "args" {
		part.Path = []string{}
	} else if !slices.Contains(names, name) {
		return part, fmt.Errorf("{%s} is not a placeholder; use {args.NAME} or {%s}", written, strings.Join(names, "}, {"))
	}
	return part, nil
}

// SplitPath splits an argument's dotted path.
func SplitPath(dotted string) ([]string, error) {
	path := strings.Split(dotted, ".")
	if slices.Contains(path, "") || slices.Contains(path, "*") {
		return nil, fmt.Errorf("%q is not an argument's path; write names joined by dots, such as customer.id", dotted)
	}
	return path, nil
}

// Placeholders returns the parts that are not text.
func (t Template) Placeholders() []Part {
	return slices.DeleteFunc(slices.Clone(t), func(p Part) bool { return p.Name == "" })
}
