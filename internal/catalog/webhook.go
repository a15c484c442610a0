package catalog

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/internal/webhook"
	"github.com/semel-dev/semel/schemas"
)

var webhookName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// CompileWebhook checks a webhook, and fills in its variables and defaults.
func CompileWebhook(name string, spec schemas.Webhook, env expr.Env) (e *webhook.Endpoint, err error) {
	e = &webhook.Endpoint{
		Name: name, Filter: spec.ResultFilter, Timeout: cmp.Or(spec.Timeout, 15*time.Second), Concurrency: int(cmp.Or(spec.Concurrency, 32)),
		// About three days, with the pause growing to an hour.
		Retry: schemas.Retry{Attempts: cmp.Or(spec.Retry.Attempts, 80), Backoff: cmp.Or(spec.Retry.Backoff, 5*time.Second)},
	}
	switch {
	case !webhookName.MatchString(name):
		return nil, errors.New("is not a webhook's name; use up to 64 letters, digits, dots, - and _")
	case spec.Secret == "":
		return nil, at(errors.New("is missing; every request is signed, so name a ${VARIABLE} that holds a whsec_ secret"), "secret")
	case e.Timeout > 5*time.Minute:
		return nil, at(errors.New("is past the limit of 5m"), "timeout")
	case e.Concurrency > 1000:
		return nil, at(errors.New("is past the limit of 1000"), "concurrency")
	case e.Retry.Backoff > 24*time.Hour:
		return nil, at(errors.New("is past the limit of 24h"), "retry", "backoff")
	}
	if err := checkFilter(spec.ResultFilter); err != nil {
		return nil, err
	}
	target, err := parseEndpoint(spec.URL, spec.Headers, env, false)
	if err != nil {
		return nil, err
	}
	// Only a placeholder could make these fail.
	e.URL, _ = target.url.Render(nil)
	e.Header, _ = target.fixedHeaders(nil)
	for header := range e.Header {
		if strings.HasPrefix(header, "Webhook-") {
			return nil, at(errors.New("is set by Semel; remove it"), "headers", header)
		}
	}
	if err := addSigner(e, spec.Secret, env); err != nil || spec.PreviousSecret == "" {
		return e, at(err, "secret")
	}
	return e, at(addSigner(e, spec.PreviousSecret, env), "previous_secret")
}

func checkFilter(f schemas.ResultFilter) error {
	check := func(part schemas.ResultFilter, empty bool, path ...string) error {
		if refusal, ok := errors.AsType[*schemas.Error](part.Check()); ok {
			return at(errors.New(refusal.Message), path...)
		} else if empty { // it would send the endpoint everything
			return at(errors.New("is empty; name at least one, or remove it for all"), path...)
		} else if slices.ContainsFunc(slices.Concat(part.Tenants, part.Tools), func(name string) bool { return strings.Contains(name, "${") }) {
			return at(errors.New("cannot hold a variable; write the names themselves"), path...)
		}
		return nil
	}
	return cmp.Or(
		check(schemas.ResultFilter{Tenants: f.Tenants}, f.Tenants != nil && len(f.Tenants) == 0, "tenants"),
		check(schemas.ResultFilter{Tools: f.Tools}, f.Tools != nil && len(f.Tools) == 0, "tools"),
		check(schemas.ResultFilter{States: f.States}, f.States != nil && len(f.States) == 0, "states"))
}

func addSigner(e *webhook.Endpoint, source string, env expr.Env) error {
	secret, err := expr.Expand(source, env)
	if err != nil {
		return err
	}
	signer, err := webhook.NewSigner(secret)
	e.Signers = append(e.Signers, signer)
	return err
}
