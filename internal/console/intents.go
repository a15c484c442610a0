package console

import (
	"strings"

	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

var states = []schemas.State{
	schemas.Pending, schemas.AwaitingApproval, schemas.Running, schemas.Unknown, schemas.Committed, schemas.Failed, schemas.Canceled,
}

type searchPage struct {
	outbox.Filter
	States        []schemas.State
	Known         []schemas.ToolInfo
	Intents       []schemas.Intent
	Newest, Older string
}

func (v *visit) search() (err error) {
	p := searchPage{States: states, Filter: outbox.Filter{
		Key: v.query("key"), Tool: strings.TrimSpace(v.query("tool")), Workflow: v.query("workflow"),
		State: schemas.State(v.query("state")), Tenant: v.query("tenant"), Cursor: v.query("cursor"),
	}}
	if p.Known, err = v.session.Tools(v.ctx); err != nil {
		return err
	}
	var next string
	p.Intents, next, err = v.session.Search(v.ctx, p.Filter)
	// White space may be part of a key, but more often it came with a paste.
	if trimmed := strings.TrimSpace(p.Key); err == nil && len(p.Intents) == 0 && trimmed != p.Key {
		p.Key = trimmed
		p.Intents, next, err = v.session.Search(v.ctx, p.Filter)
	}
	if p.Key != "" && len(p.Intents) == 1 {
		return v.redirect(link("intents/" + p.Intents[0].ID))
	}
	if next != "" {
		p.Older = amend(v.r.URL, "cursor", next)
	}
	if p.Cursor != "" {
		p.Newest = amend(v.r.URL, "cursor", "")
	}
	return show(v, "search", frame{Title: "Intents", Section: "intents", Problem: v.problem(err)}, p)
}

type intentPage struct {
	card
	Summary string
	Lines   []line
	Holds   []schemas.Hold
	// Undo is the tool that compensates it, if the token has that.
	Undo *schemas.ToolInfo
}

func (v *visit) intent() error { return v.showIntent(v.noticed(frame{}), draft{}) }

func (v *visit) showIntent(f frame, d draft) error {
	c, err := v.session.Case(v.ctx, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	events, err := v.session.Timeline(v.ctx, c.ID)
	if err != nil {
		return err
	}
	tools, err := v.session.Tools(v.ctx)
	if err != nil {
		return err
	}
	p := intentPage{card: v.card(c, d), Summary: summarize(&c.Intent, events), Lines: tell(events, c.Key)}
	if tool := named(tools, c.Tool); tool != nil {
		p.Undo = named(tools, tool.Undo)
		for _, hold := range tool.Holds {
			if c.State == schemas.Pending && (hold.Tenant == "" || hold.Tenant == c.Tenant) {
				p.Holds = append(p.Holds, hold)
			}
		}
	}
	f.Title, f.Section, f.Live = c.Key, "intents", !c.State.Final()
	return show(v, "intent", f, p)
}
