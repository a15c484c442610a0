package mcpdoor

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/semel-dev/semel/internal/mcpwire"
	"github.com/semel-dev/semel/schemas"
)

// result is a tool's result, with its blocks as raw JSON. Its words are for a model.
// They say what to do next, and never suggest another key, which is how a model
// would talk itself into a second effect.
type result struct {
	mcp.ResultBase
	Content    []json.RawMessage `json:"content"`
	Structured json.RawMessage   `json:"structuredContent,omitempty"`
	IsError    bool              `json:"isError,omitempty"`
	Type       string            `json:"resultType"`
}

func success(words ...string) *result {
	r := &result{Type: "complete", Content: []json.RawMessage{}}
	r.Meta = mcp.Meta{}
	for _, text := range words {
		r.with(mcpwire.TextBlock(text))
	}
	return r
}

func failure(words string) *result {
	r := success(words)
	r.IsError = true
	return r
}

func (r *result) with(blocks ...json.RawMessage) *result {
	r.Content = append(r.Content, blocks...)
	return r
}

// about tells the host, which unlike a model can branch on it, where the intent stands.
func (r *result) about(in *schemas.Intent) *result {
	r.Meta["dev.semel/intent"] = struct {
		ID        string        `json:"id"`
		State     schemas.State `json:"state"`
		Duplicate bool          `json:"duplicate"`
	}{in.ID, in.State, in.Duplicate}
	return r
}

// answer words what became of a call. absorbed says that it met the same action under another key.
func answer(in schemas.Intent, info schemas.ToolInfo, n names, absorbed bool) *result {
	switch {
	case in.DryRun && !in.Duplicate:
		return rehearsed(cmp.Or(in.Plan, &schemas.Plan{}), n)
	case in.DryRun:
		return failure("Dry run: nothing was done, and the call would not run, because it was made before. " + standing(&in, n)).with(told(&in)...).about(&in)
	case absorbed:
		return failure(fmt.Sprintf("Not run: the same call was already made, as %s. %s If you were retrying, go on from there. %s",
			in.ID, standing(&in, n), repeatAdvice(&in, n))).with(told(&in)...).about(&in)
	case in.State == schemas.Committed:
		return committed(&in, info)
	case info.Effect == schemas.Read && in.State == schemas.Failed && in.Error.Code == schemas.FailureToolError && in.Error.Body != nil:
		r := success().with(told(&in)...).about(&in)
		r.IsError = true
		return r
	case info.Effect == schemas.Read:
		return failure("The read has no answer" + because(&in) + ". You can try it again.").with(told(&in)...).about(&in)
	}
	return failure(standing(&in, n)).with(told(&in)...).about(&in)
}

func rehearsed(plan *schemas.Plan, n names) *result {
	words := fmt.Sprintf("The call is valid and new. To make it, send it again without %s, with the same %s.", n.dryRun, n.key)
	if plan.Blocked != "" {
		words = "The call would not run: " + plan.Blocked + "."
	} else if plan.Policy.Verdict == schemas.Approve {
		words += " It will then wait for a person's approval."
	}
	r := failure("Dry run: nothing was done. " + words)
	if plan.Preview != nil && plan.Preview.Count != nil {
		r.with(mcpwire.TextBlock(fmt.Sprintf("It would affect %d. If that is what the user wants, set %s to that number.", *plan.Preview.Count, n.expectCount)))
	}
	if plan.Preview != nil {
		r.with(told(&schemas.Intent{Result: plan.Preview.Answer})...)
	}
	r.Meta["dev.semel/plan"] = plan
	return r
}

func repeatAdvice(first *schemas.Intent, n names) string {
	return fmt.Sprintf("Only if the user wants it done a second time, send this call again with %s set to %q.", n.repeatOf, first.ID)
}

// foreign words a duplicate that is no proof of success here.
func foreign(first *schemas.Intent, n names) *result {
	return failure("Not run: this call was already made under this key, but to a copy of this server with other settings, perhaps another account. " +
		standing(first, n) + " If you were retrying, go on from there. Otherwise tell the user.").with(told(first)...).about(first)
}

func committed(in *schemas.Intent, info schemas.ToolInfo) *result {
	r := success().with(told(in)...)
	if upstream, ok := mcpwire.Read(in.Result); ok && info.Protocol == schemas.ProtocolMCP {
		r.Content, r.Structured = upstream.Content, upstream.Structured
		for name, value := range upstream.Meta {
			r.Meta[name] = value
		}
	} else if info.Protocol != schemas.ProtocolMCP && bytes.HasPrefix(in.Result, []byte("{")) {
		r.Content, r.Structured = []json.RawMessage{mcpwire.TextBlock(string(in.Result))}, in.Result
	} else if in.ResultExpired {
		r.with(mcpwire.TextBlock("Done, so long ago that its result is no longer kept."))
	} else if in.Result == nil {
		r.with(mcpwire.TextBlock("Done."))
	}
	if in.ResultTruncated {
		r.with(mcpwire.TextBlock("The call took effect. Its answer was too long, and is cut short."))
	}
	if in.Duplicate {
		r.with(mcpwire.TextBlock("This call had already been made under this key, and was not run again. This is its first result."))
	}
	// A client would reject a success that lacks the promised structure, and tell the model nothing.
	if info.OutputSchema != nil && r.Structured == nil {
		r.IsError = true
		r.with(mcpwire.TextBlock("The call took effect, and must not be repeated. Only its usual structured result is missing."))
	}
	return r.about(in)
}

// told is what the tool itself said, in success or in failure.
func told(in *schemas.Intent) []json.RawMessage {
	body := in.Result
	if body == nil && in.Error != nil {
		body = in.Error.Body
	}
	if upstream, ok := mcpwire.Read(body); ok && upstream.Standard() {
		return upstream.Content
	} else if body == nil {
		return nil
	}
	text := string(body)
	_ = json.Unmarshal(body, &text) // a string is shown without its quotes
	return []json.RawMessage{mcpwire.TextBlock(text)}
}

// standing says where an intent stands, and what to do about it.
func standing(in *schemas.Intent, n names) string {
	check := fmt.Sprintf("ask %s about the key %q", statusTool, in.Key)
	switch {
	case in.State == schemas.Committed:
		return "It took effect, and must not be repeated."
	case in.State == schemas.Canceled:
		return "It was canceled before it ran, and nothing happened. Tell the user."
	case in.State == schemas.Unknown:
		return fmt.Sprintf("It may or may not have taken effect%s. Do not repeat it, and do not do it another way. "+
			"Tell the user that the outcome is unconfirmed, and %s later.", because(in), check)
	case in.State == schemas.AwaitingApproval:
		return fmt.Sprintf("It has not run: it waits for a person's approval, and runs by itself once it has it. "+
			"Do not do it another way. Tell the user, and %s later.", check)
	case in.State != schemas.Failed:
		return fmt.Sprintf("It is accepted and has not finished%s. It will go on without you. "+
			"For the result, send the same call again with the same %s, or %s.", because(in), n.key, check)
	case in.Error.Effect == schemas.EffectNone:
		return fmt.Sprintf("It failed, and nothing happened%s. Sending it again gives this same answer.", because(in))
	case in.Error.Effect == schemas.EffectPartial:
		return "Only part of it was done; the answer says which. Do not repeat that part. Tell the user."
	}
	return fmt.Sprintf("It failed, and may have had some effect%s. Check what happened before you go on.", because(in))
}

func because(in *schemas.Intent) string {
	switch {
	case in.Error == nil:
		return ""
	case in.Error.Code == schemas.FailureToolError && in.Error.Body != nil:
		return " (the tool reported an error)" // its words follow
	}
	return " (" + in.Error.Message + ")"
}

// refused words a call that was not accepted.
func (d *door) refused(err error, n names, key string) *result {
	refusal, ok := errors.AsType[*schemas.Error](err)
	switch {
	case !ok || refusal.Code == schemas.CodeUnavailable:
		d.trouble.Report(err)
		return failure("The call may or may not have been accepted. Send exactly the same call again, with the same key; that is safe.")
	case refusal.Code == schemas.CodeMissingKey:
		return failure(fmt.Sprintf("Not run: %s is missing. Send the call again with one that names this action, and keep it for any retry.", n.key))
	case refusal.Code == schemas.CodeDenied || refusal.Code == schemas.CodeForbidden:
		return failure("Refused: " + refusal.Message + ". This call started nothing. Do not do it another way; tell the user.")
	case refusal.Code == schemas.CodeKeyConflict && refusal.Intent != nil:
		first, kinship, onward := refusal.Intent, "has the same key", "If you meant something else, confirm with the user that it is wanted as well."
		if first.Key != key {
			kinship, onward = "is the same action", repeatAdvice(first, n)
		}
		return failure(fmt.Sprintf("Not run: the earlier call %s %s, but differs in: %s. %s If you were retrying, go on from there. %s",
			first.ID, kinship, strings.Join(refusal.Fields, ", "), standing(first, n), onward)).with(told(first)...).about(first)
	}
	return failure("Not run: " + refusal.Message + ". Nothing was stored; correct the call and send it again, with the same key.")
}
