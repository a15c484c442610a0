package console

import (
	"fmt"

	"github.com/semel-dev/semel/schemas"
)

// orderGroup gives one order to the group that the address names.
func (v *visit) orderGroup() error {
	form, err := v.form()
	if err != nil {
		return err
	}
	var (
		d      = draftOf(form)
		report schemas.BulkReport
		did    string
	)
	switch tenant := v.query("tenant"); d.Verb {
	case "probe":
		where := schemas.Selection{Tool: v.query("tool"), Tenant: tenant, AllTenants: tenant == ""}
		report, err = v.session.Bulk(v.ctx, schemas.Bulk{Order: schemas.VerbProbe, Where: where})
		did = "Asked for a probe of"
	case "resolve":
		var expect *int64
		if expect, err = d.expected(); err == nil {
			report, err = v.session.ResolveGroup(v.ctx, tenant, form.Get("members"), expect, d.Outcome, d.Reason)
		}
		did = "Resolved"
	default:
		err = errNoSuchOrder
	}
	if err != nil {
		return v.showInbox(frame{Problem: v.problem(err)}, d)
	}
	notice := fmt.Sprintf("%s %s.", did, plural(report.Done, "intent", "intents"))
	if report.Refused > 0 {
		notice += fmt.Sprintf(" %s refused, the first because %s.", plural(report.Refused, "was", "were"), report.Refusals[0].Detail)
	}
	return v.showInbox(frame{Notice: notice}, draft{})
}
