package console

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/semel-dev/semel/internal/triage"
	"github.com/semel-dev/semel/schemas"
)

const (
	casesPerPage = 10
	maxGroups    = 100
)

var causes = map[schemas.FailureCode]string{
	schemas.FailureInDoubt:       "No usable answer",
	schemas.FailureLeaseLapsed:   "The worker stopped during the call",
	schemas.FailureRewound:       "The database lost commits",
	schemas.FailureToolError:     "The tool reported an error",
	schemas.FailureRefused:       "Refused, after an attempt in doubt",
	schemas.FailureExpired:       "The window closed, after an attempt in doubt",
	schemas.FailureUnrepeatable:  "No longer safe to send again",
	schemas.FailureCancelInDoubt: "Canceled, after an attempt in doubt",
	schemas.FailureDenied:        "Denied, after an attempt in doubt",
	schemas.FailureUnapproved:    "Needs approval again, after an attempt in doubt",
}

func cause(k triage.Kind) string {
	if k.State == schemas.AwaitingApproval {
		return cmp.Or(capital(k.Cause), "The policy asks for approval")
	}
	code, status, answered := strings.Cut(k.Cause, " ")
	words := cmp.Or(causes[schemas.FailureCode(code)], capital(strings.ReplaceAll(code, "_", " ")))
	switch {
	case answered && schemas.FailureCode(code) == schemas.FailureInDoubt:
		return "The provider answered " + status
	case answered:
		return words + " (" + status + ")"
	}
	return words
}

// group is a triage.Group, and where to find it.
type group struct {
	triage.Group
	Size   int64
	URL    string
	Chosen bool
}

func listed(groups []triage.Group, tenant string, limit int) (out []group) {
	for _, g := range groups[:min(len(groups), limit)] {
		address := link("inbox", "state", string(g.State), "tool", g.Tool, "cause", cmp.Or(g.Cause, noCause), "tenant", tenant)
		out = append(out, group{Group: g, Size: int64(len(g.IDs)), URL: address})
	}
	return out
}

// noCause names the empty cause in an address, where a missing one matches any.
const noCause = "-"

// pick returns the place of the first group that the address asks for, or -1.
func (v *visit) pick(groups []triage.Group) int {
	matches := func(name, value string) bool { return v.query(name) == "" || v.query(name) == value }
	return slices.IndexFunc(groups, func(g triage.Group) bool {
		return matches("state", string(g.State)) && matches("tool", g.Tool) && matches("cause", cmp.Or(g.Cause, noCause))
	})
}

type inboxPage struct {
	Tenant   string
	Groups   []group
	Unlisted int64
	Chosen   group
	// Gone says that nothing matches the address, so that Chosen is another group.
	Gone  bool
	Cards []card
	// First and Last number the cards within their group.
	First, Last    int64
	Previous, Next string
	// Probed says that the group's tool has a probe.
	Probed bool
	Draft  draft
}

func (v *visit) inbox() error { return v.showInbox(v.noticed(frame{}), draft{}) }

func (v *visit) showInbox(f frame, d draft) error {
	p := inboxPage{Tenant: v.query("tenant"), Draft: d}
	groups, err := v.session.Inbox(v.ctx, p.Tenant)
	if f.Title, f.Section = "Inbox", "inbox"; err != nil {
		return err
	} else if len(groups) == 0 {
		return show(v, "inbox", f, p)
	}
	place := v.pick(groups)
	if place < 0 {
		place, p.Draft = 0, draft{} // it was meant for a group that has gone
		p.Gone = true
	}
	p.Groups, p.Chosen = listed(groups, p.Tenant, maxGroups), listed(groups[place:], p.Tenant, 1)[0]
	if p.Unlisted = int64(len(groups) - len(p.Groups)); place < len(p.Groups) {
		p.Groups[place].Chosen = true
	}

	ids := p.Chosen.IDs
	pages := (len(ids) + casesPerPage - 1) / casesPerPage
	page, _ := strconv.Atoi(v.query("page"))
	page = min(max(page, 1), pages)
	at := func(page int) string { return amend(local(p.Chosen.URL), "page", strconv.Itoa(page)) }
	if page > 1 {
		p.Previous = at(page - 1)
	}
	if page < pages {
		p.Next = at(page + 1)
	}
	first, last := (page-1)*casesPerPage, min(page*casesPerPage, len(ids))
	p.First, p.Last = int64(first+1), int64(last)
	cases, err := v.session.Cases(v.ctx, ids[first:last]...)
	if err != nil {
		return err
	}
	for _, c := range cases {
		if c.State == p.Chosen.State { // a probe may have settled it since
			p.Cards, p.Probed = append(p.Cards, v.card(c, draft{Back: at(page)})), p.Probed || !c.Due.IsZero()
		}
	}
	return show(v, "inbox", f, p)
}
