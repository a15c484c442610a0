package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/schemas"
)

// judged is a Caller whose replies are read again, in the light of the tool's settings.
type judged struct {
	tool.Caller
	judge func(call *tool.Call, reply *tool.Reply)
}

func (j judged) Call(ctx context.Context, call tool.Call) tool.Reply {
	reply := j.Caller.Call(ctx, call)
	j.judge(&call, &reply)
	return reply
}

// withFinalErrors takes a tool at its word where its errors need no further look.
func withFinalErrors(caller tool.Caller, spec *schemas.Tool) tool.Caller {
	if !spec.ErrorsFinal && spec.Effect != schemas.Read && spec.Effect != schemas.Idempotent {
		return caller
	}
	return judged{caller, func(_ *tool.Call, reply *tool.Reply) {
		if reply.Outcome == tool.Errored {
			reply.Outcome = tool.Failed
		}
	}}
}

var replyOutcomes = map[string]tool.Outcome{
	"committed": tool.Done, "failed": tool.Refused, "partial": tool.Partial,
	"throttled": tool.Deferred, "in_doubt": tool.Unclear, "unknown": tool.Errored,
}

type replyRule struct {
	name                     string
	outcome                  tool.Outcome
	when, result, retryAfter *expr.Program
}

func compileReplyRule(spec schemas.ReplyRule) (rule replyRule, err error) {
	var known bool
	if rule.outcome, known = replyOutcomes[spec.Outcome]; !known {
		return rule, at(fmt.Errorf("%q is not an outcome; use committed, failed, partial, throttled, in_doubt or unknown", spec.Outcome), "outcome")
	}
	if rule.when, err = expr.Replies.Compile(spec.When, expr.Condition); rule.when == nil || err != nil {
		return rule, at(cmp.Or(err, errors.New("is missing; give a condition, such as status == 403")), "when")
	}
	if rule.result, err = expr.Replies.Compile(spec.Result, expr.Anything); err != nil {
		return rule, at(err, "result")
	}
	rule.retryAfter, err = expr.Replies.Compile(spec.RetryAfter, expr.Number)
	rule.name = spec.Outcome
	return rule, at(err, "retry_after")
}

// withReplyRules lets a tool classify its own replies. A condition that cannot be
// evaluated, as when a field is missing, does not match.
func withReplyRules(caller tool.Caller, spec *schemas.Tool) (tool.Caller, error) {
	if len(spec.Replies) == 0 {
		return caller, nil
	} else if spec.HTTP == nil && spec.MCP == nil {
		return nil, errors.New("is for http and mcp tools; remove it")
	}
	rules := make([]replyRule, len(spec.Replies))
	for i := range rules {
		var err error
		if rules[i], err = compileReplyRule(spec.Replies[i]); err != nil {
			return nil, at(err, strconv.Itoa(i))
		}
	}
	return judged{caller, func(call *tool.Call, reply *tool.Reply) {
		if reply.Body == nil && (reply.Status == 0 || reply.Status/100 == 2) {
			return // there was no reply, or only an MCP stream that ended without one
		}
		facts := expr.FactsOf(call, reply, spec.MCP != nil)
		for i, rule := range rules {
			switch holds := rule.when.Eval(facts); {
			case holds.True():
				rule.apply(i+1, facts, reply)
				return
			case holds.Err != nil && expr.CutShort(reply, spec.MCP != nil):
				// This rule might have matched, so neither a later one nor the status may decide.
				reply.Outcome, reply.Message = inDoubt(reply.Outcome), expr.ErrCutShort.Error()
				return
			}
		}
	}}, nil
}

func (r replyRule) apply(number int, facts expr.Facts, reply *tool.Reply) {
	if r.outcome == tool.Unclear {
		reply.Outcome = inDoubt(reply.Outcome)
	} else {
		reply.Outcome = r.outcome
	}
	reply.RetryAfter = cmp.Or(r.retryAfter.Eval(facts).Seconds(), reply.RetryAfter)
	reply.Message = cmp.Or(reply.Message, fmt.Sprintf("the tool's rule %d reads the reply as %s", number, r.name))
	if result := r.result.Eval(facts).JSON(); result != nil {
		reply.Body, reply.Incomplete = result, false
	}
}

// inDoubt keeps the knowledge that a call may still land, as after a 504: its lock depends on it.
func inDoubt(was tool.Outcome) tool.Outcome {
	if was == tool.Unanswered {
		return was
	}
	return tool.Unclear
}

// withVerdicts lets a probe read its replies. Only a lookup that worked is read: a
// 2xx, a 404, or an MCP result.
func withVerdicts(caller tool.Caller, spec *schemas.Probe) (tool.Caller, error) {
	if spec.Present == "" && spec.Absent == "" && spec.Result == "" && spec.MCP == nil {
		return caller, nil
	}
	present, err := expr.Replies.Compile(spec.Present, expr.Matches)
	if present == nil || err != nil {
		return nil, at(cmp.Or(err, errors.New("is missing; say which replies show the effect, such as body.data.filter(r, r.ref == provider_key)")), "present")
	}
	absent, err := expr.Replies.Compile(spec.Absent, expr.Condition)
	if err != nil {
		return nil, at(err, "absent")
	}
	result, err := expr.Replies.Compile(spec.Result, expr.Anything)
	if err != nil {
		return nil, at(err, "result")
	}
	return judged{caller, func(call *tool.Call, reply *tool.Reply) {
		readable := reply.Status/100 == 2 || reply.Status == http.StatusNotFound
		if spec.MCP != nil {
			readable = reply.Body != nil
		}
		// An error may echo the marker, so it can show only absence.
		errored := reply.Outcome != tool.Done && (spec.MCP != nil || reply.Status == http.StatusNotFound)
		if reply.Outcome = tool.Unanswered; !readable {
			return
		} else if expr.CutShort(reply, spec.MCP != nil) {
			reply.Message = expr.ErrCutShort.Error()
			return
		}
		facts := expr.FactsOf(call, reply, spec.MCP != nil)
		switch count, first, err := present.Eval(facts).Matches(); {
		case count > 0 && !errored:
			reply.Outcome, reply.Double, reply.Message = tool.Done, count > 1, ""
			for _, chosen := range [][]byte{first.JSON(), result.Eval(facts).JSON()} {
				if chosen != nil {
					reply.Body = chosen
				}
			}
		// On a 2xx, a search that could not run has not come up empty.
		case err != nil && !errored:
			reply.Message = "present could not be evaluated: " + err.Error()
		case absent.Eval(facts).True():
			reply.Outcome = tool.Refused
		default:
			reply.Message = cmp.Or(reply.Message, "the reply shows neither presence nor absence")
		}
	}}, nil
}
