package catalog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
)

// A tenant's credential is a secret, and so is a header or variable with a name like these; but
// not one that is named like an account's id, which may rightly appear in a result.
var (
	secretName = regexp.MustCompile(`(?i)^tenant\.|auth|key|token|secret|pass|credential|signature|cookie`)
	publicName = regexp.MustCompile(`(?i)(^|[-_.])(id|url|host|account|user|username|name|region|version|path|file)$`)
	plainWord  = regexp.MustCompile(`^[A-Za-z]{0,11}$`)
)

// uses notes the arguments and the tenant's credentials that a request needs.
func (t *Tool) uses(placeholders []expr.Part) {
	t.identity.require(placeholders)
	for _, p := range placeholders {
		if name, ok := p.Credential(); ok && !slices.Contains(t.Credentials, name) {
			t.Credentials = append(t.Credentials, name)
			t.hides(p.Name, expr.Template{p})
		}
	}
}

func (t *Tool) hides(name string, value expr.Template) {
	isArgument := func(p expr.Part) bool { _, credential := p.Credential(); return !credential }
	if secretName.MatchString(name) && !publicName.MatchString(name) && !slices.ContainsFunc(value.Placeholders(), isArgument) {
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
		if secret := text[strings.LastIndexByte(text, ' ')+1:]; len(secret) >= shortest && !plainWord.MatchString(secret) {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}
