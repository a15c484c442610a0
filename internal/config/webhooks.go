package config

import (
	"errors"
	"maps"
	"slices"

	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/internal/webhook"
)

// Endpoints returns the file's webhooks, by name.
func (f *File) Endpoints(env expr.Env) (endpoints []*webhook.Endpoint, problems error) {
	for _, name := range slices.Sorted(maps.Keys(f.Webhooks)) {
		endpoint, err := catalog.CompileWebhook(name, f.Webhooks[name], env)
		endpoints, problems = append(endpoints, endpoint), errors.Join(problems, f.locate(err, "webhooks", name))
	}
	return endpoints, problems
}
