// Package auth keeps who may do what: bearer tokens, of which only digests are
// stored, and tenants' own credentials, which are stored encrypted.
package auth

import (
	"slices"

	"github.com/semel-dev/semel/schemas"
)

// Action is a kind of operation that roles are granted.
type Action string

// The actions, worded for a refusal.
const (
	Read       Action = "read intents"
	Submit     Action = "submit, cancel or undo intents"
	Consume    Action = "follow the results"
	Approve    Action = "approve or reject intents"
	Administer Action = "do this; it needs an admin token"
)

var actions = map[schemas.Role][]Action{
	schemas.RoleAgent:    {Read, Submit},
	schemas.RoleConsumer: {Read, Consume},
	schemas.RoleApprover: {Read, Approve},
	schemas.RoleAdmin:    {Read, Submit, Consume, Approve, Administer},
}

// May refuses an action that a role lacks.
func May(role schemas.Role, action Action) error {
	if !slices.Contains(actions[role], action) {
		return schemas.Errorf(schemas.CodeForbidden, "a token with the role %s may not %s", role, action)
	}
	return nil
}

// HasTenant reports whether a grant covers a tenant.
func HasTenant(g *schemas.Grant, tenant string) bool { return g.AllTenants || tenant == g.Tenant }

// HasTool reports whether a grant covers a tool.
func HasTool(g *schemas.Grant, tool string) bool {
	return g.Tools == nil || slices.Contains(g.Tools, tool)
}

// covers reports whether inner reaches no tenant or tool that outer does not.
func covers(outer, inner *schemas.Grant) bool {
	return (outer.AllTenants || !inner.AllTenants && inner.Tenant == outer.Tenant) &&
		(outer.Tools == nil || inner.Tools != nil && !slices.ContainsFunc(inner.Tools, func(tool string) bool { return !HasTool(outer, tool) }))
}
