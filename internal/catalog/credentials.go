package catalog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
)

// A header, variable or credential with such a name holds a secret. Others, such as an
// account's id, may rightly appear in a result.
var secretName = regexp.MustCompile(`(?i)authorization|(api|access|private).?key|token|secret|password|cookie`)

// uses notes the arguments and the tenant's credentials that a request needs.
func (t *Tool) uses(placeholders []expr.Part) {
	t.identity.require(placeholders)
	for _, p := range placeholders {
		if name, ok := p.Credential(); ok && !slices.Contains(t.Credentials, name) {
			t.Credentials = append(t.Credentials, name)
			t.hides(name, expr.Template{p})
		}
	}
}

func (t *Tool) hides(name string, value expr.Template) {
	isArgument := func(p expr.Part) bool { _, credential := p.Credential(); return !credential }
	if secretName.MatchString(name) && !slices.ContainsFunc(value.Placeholders(), isArgument) {
		t.secrets = append(t.secrets, value)
	}
}

func (t *Tool) hidesServer(s *Server) {
	for name := range s.Header {
		t.hides(name, expr.Template{{Text: s.Header.Get(name)}})
	}
	for _, pair := range s.Env {
		// A wrapped server's environment is its host's own, and no secret from it.
		if name, value, _ := strings.Cut(pair, "="); s.spec.Env[name] != "" {
			t.hides(name, expr.Template{{Text: value}})
		}
	}
}

// Secrets returns the credentials that go out with a call, which a provider might echo.
func (t *Tool) Secrets(call *tool.Call) (secrets []string) {
	const shortest = 8 // anything shorter would match innocent text
	for _, template := range t.secrets {
		text, _ := template.Text(expr.NewScope(call))
		if secret := text[strings.LastIndexByte(text, ' ')+1:]; len(secret) >= shortest {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}
