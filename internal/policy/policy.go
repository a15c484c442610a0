// Package policy rules on a request: allow it, deny it, or have people approve it.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/schemas"
)

// Rule is a compiled rule.
type Rule struct {
	when     *expr.Program
	decision schemas.Decision
}

// Compile checks the rule that is nth in its list. On an error, setting says which part is wrong.
func Compile(spec schemas.PolicyRule, nth int) (rule Rule, setting string, err error) {
	rule.decision = schemas.Decision{Verdict: spec.Then, Rule: cmp.Or(spec.Name, fmt.Sprint("#", nth)), Reason: spec.Reason}
	switch {
	case spec.Then != schemas.Allow && spec.Then != schemas.Deny && spec.Then != schemas.Approve:
		return rule, "then", errors.New("must be allow, deny or approve")
	case spec.Then != schemas.Approve && spec.Approvals != 0:
		return rule, "approvals", errors.New("goes only with then: approve")
	case spec.Approvals < 0 || spec.Approvals > 2:
		return rule, "approvals", errors.New("must be 1 or 2")
	case spec.Then == schemas.Approve:
		rule.decision.Approvals = max(spec.Approvals, 1)
	}
	rule.when, err = expr.Policies.Compile(spec.When, expr.Condition)
	return rule, "when", err
}

// Broken stands in for rules that this build cannot read. It denies everything.
func Broken(err error) []Rule {
	return []Rule{{decision: schemas.Decision{Verdict: schemas.Deny, Reason: "the stored policy cannot be read: " + err.Error()}}}
}

// Request is what rules may look at.
type Request struct {
	Subject, Source, OnBehalfOf string
	// Role is empty for a caller without a token.
	Role         schemas.Role
	Tenant, Tool string
	Spec         *schemas.Tool
	Args         []byte
	Undo         bool
	Now          time.Time
}

// Decide takes the first rule that matches in each list, and of those the strictest.
// It never asks for fewer approvals than floor.
func Decide(r *Request, floor int32, lists ...[]Rule) schemas.Decision {
	strictest := schemas.Decision{Verdict: schemas.Allow}
	var facts expr.Facts
	for _, rules := range lists {
		if facts == nil && len(rules) > 0 {
			facts = r.facts()
		}
		if found, ok := first(rules, facts, r.Spec.Sensitive == nil); ok && (strictest.Rule == "" || severity(&found) > severity(&strictest)) {
			strictest = found
		}
	}
	if floor > severity(&strictest) {
		return schemas.Decision{Verdict: schemas.Approve, Approvals: floor, Reason: "every call to this tool needs approval"}
	}
	return strictest
}

func severity(d *schemas.Decision) int32 {
	if d.Verdict == schemas.Deny {
		return 3
	}
	return d.Approvals
}

// first denies at a rule that cannot be evaluated. The error may quote an argument, so it is given only if quotable.
func first(rules []Rule, facts expr.Facts, quotable bool) (schemas.Decision, bool) {
	for _, rule := range rules {
		if rule.when == nil {
			return rule.decision, true
		}
		switch holds, err := rule.when.Eval(facts).Bool(); {
		case err != nil:
			denial := schemas.Decision{Verdict: schemas.Deny, Rule: rule.decision.Rule, Reason: "the rule could not be evaluated"}
			if quotable {
				denial.Reason += fmt.Sprintf(": %.200q", err.Error())
			}
			return denial, true
		case holds:
			return rule.decision, true
		}
	}
	return schemas.Decision{}, false
}

func (r *Request) facts() expr.Facts {
	return expr.Facts{
		"caller.subject": r.Subject, "caller.role": cmp.Or(string(r.Role), "database"), "caller.source": r.Source, "caller.on_behalf_of": r.OnBehalfOf,
		"tenant": r.Tenant, "tool": r.Tool, "effect": string(r.Spec.Effect), "risk": string(r.Spec.Risk),
		"args": expr.LazyJSON(r.Args), "undo": r.Undo, "now": r.Now.Unix(),
	}
}

// Refusal words a denial.
func Refusal(d *schemas.Decision) string {
	message := "the policy denies this call"
	if d.Rule != "" {
		message += ", by its rule " + d.Rule
	}
	if d.Reason != "" {
		message += ": " + d.Reason
	}
	return message
}
