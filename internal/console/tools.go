package console

import (
	"slices"

	"github.com/semel-dev/semel/schemas"
)

func named(tools []schemas.ToolInfo, name string) *schemas.ToolInfo {
	if i := slices.IndexFunc(tools, func(t schemas.ToolInfo) bool { return t.Name == name }); i >= 0 {
		return &tools[i]
	}
	return nil
}

type toolsPage struct {
	Tools []schemas.ToolInfo
	// These hold a pause that was refused.
	Tool, Tenant, Reason string
}

func (v *visit) tools() error { return v.showTools(nil, toolsPage{}) }

func (v *visit) showTools(refused error, p toolsPage) (err error) {
	if p.Tools, err = v.session.Tools(v.ctx); err != nil {
		return err
	}
	return show(v, "tools", frame{Title: "Tools", Section: "tools", Problem: v.problem(refused)}, p)
}

func (v *visit) pace() error {
	form, err := v.form()
	if err != nil {
		return err
	}
	d := draftOf(form)
	p := toolsPage{Tool: form.Get("tool"), Tenant: form.Get("tenant"), Reason: d.Reason}
	switch d.Verb {
	case "pause":
		_, err = v.session.Pause(v.ctx, p.Tool, p.Tenant, p.Reason)
	case "resume":
		_, err = v.session.Resume(v.ctx, p.Tool, p.Tenant, p.Reason)
	default:
		err = errNoSuchOrder
	}
	if err != nil {
		return v.showTools(err, p)
	}
	return v.redirect(link("tools"))
}
