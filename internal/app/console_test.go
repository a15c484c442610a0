package app_test

import (
	"context"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/internal/triage"
	"github.com/semel-dev/semel/schemas"
)

const consoleTools = `
tools:
  refund:
    http: &provider {url: "${PROVIDER}/refunds"}
    lock: invoice:{args.invoice}
    unique: {fields: [invoice]}
    undo: {tool: note}
  note: {http: *provider}
  payout: {http: *provider, approvals: 2}
  probed: {http: *provider, probe: {http: {url: "${PROVIDER}/lookup/{provider_key}"}}}
`

// asAsked fails in the way that a request's arguments name.
func asAsked(w http.ResponseWriter, r Received) {
	switch {
	case strings.Contains(r.Body, "lose"):
		LoseRequest(w, r)
	case strings.Contains(r.Body, "choke"):
		w.WriteHeader(http.StatusInternalServerError)
		fmt.Fprint(w, `{"nul":"\u0000","status":418,"page":"<img src=x>"}`)
	case strings.Contains(r.Body, "decline"):
		Status(http.StatusPaymentRequired)(w, r)
	default:
		Succeed(w, r)
	}
}

// browser has one cookie, and follows no redirect.
type browser struct {
	t      *testing.T
	url    string
	cookie string
}

// screen is a response. Text is what a person would read of it.
type screen struct {
	Status     int
	Header     http.Header
	HTML, Text string
}

var (
	inlineTags = regexp.MustCompile(`</?(a|b|code|span|time)\b[^>]*>`)
	blockTags  = regexp.MustCompile(`<[^>]*>`)
)

func (b browser) send(method, path, body string, headers ...string) screen {
	b.t.Helper()
	request := Must(http.NewRequestWithContext(b.t.Context(), method, b.url+"/console/"+path, strings.NewReader(body)))(b.t)
	for pair := range slices.Chunk(append(headers, "Cookie", b.cookie, "Content-Type", "application/x-www-form-urlencoded"), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		b.t.Fatal(err)
	}
	defer response.Body.Close()
	page := string(Must(io.ReadAll(response.Body))(b.t))
	text := html.UnescapeString(blockTags.ReplaceAllString(inlineTags.ReplaceAllString(page, ""), " "))
	return screen{response.StatusCode, response.Header, page, strings.Join(strings.Fields(text), " ")}
}

func (b browser) get(path string) screen { return b.send(http.MethodGet, path, "") }

// post takes pairs of names and values.
func (b browser) post(path string, fields ...string) screen {
	form := url.Values{}
	for pair := range slices.Chunk(fields, 2) {
		form.Set(pair[0], pair[1])
	}
	return b.send(http.MethodPost, path, form.Encode())
}

// order sends one of the forms on an intent's page.
func (b browser) order(id, verb string, fields ...string) screen {
	return b.post("intents/"+id, append(fields, "verb", verb, "seen", b.get("intents/"+id).field("seen"))...)
}

func (s screen) field(name string) string {
	_, rest, _ := strings.Cut(s.HTML, `name="`+name+`" value="`)
	value, _, _ := strings.Cut(rest, `"`)
	return html.UnescapeString(value)
}

func (s screen) location() string { return strings.TrimPrefix(s.Header.Get("Location"), "/console/") }

func signIn(t *testing.T, c Client) browser {
	t.Helper()
	b := browser{t: t, url: c.URL}
	answer := b.post("sign-in", "token", c.Token)
	Equal(t, answer.Text, answer.Status, http.StatusSeeOther)
	b.cookie, _, _ = strings.Cut(answer.Header.Get("Set-Cookie"), ";")
	return b
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if at := strings.Index(text, part); at >= 0 {
			t.Errorf("%q is in: %.400s", part, text[max(at-200, 0):])
		}
	}
}

func TestASignInHoldsInEveryProcessUntilItOrItsTokenEnds(t *testing.T) {
	w := newWorld(t, consoleTools, Succeed)
	w.start("api")
	onCall, tokenID := w.token("on-call", `"role":"approver"`)
	w.key = "a key that only the second process has"
	w.start("api")

	stranger := browser{t: t, url: w.URL}
	Equal(t, "without a cookie", stranger.get("inbox?tool=refund").location(), "sign-in?next=%2Fconsole%2Finbox%3Ftool%3Drefund")
	Contains(t, stranger.get("sign-in").Header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
	refused := stranger.post("sign-in", "token", "a-wrong-guess")
	Equal(t, "a wrong token", refused.Status, http.StatusUnauthorized)
	lacks(t, refused.HTML, "a-wrong-guess")
	for next, want := range map[string]string{
		"/console/inbox?tool=refund": "/console/inbox?tool=refund", "//example.com/": "/console/", "https://example.com/console/x": "/console/x",
		`/console/../\example.com`: "/console/", "javascript:alert(1)": "/console/",
	} {
		Equal(t, next, stranger.post("sign-in", "token", "admin", "next", next).Header.Get("Location"), want)
	}
	cookie := func(headers ...string) string {
		return stranger.send("POST", "sign-in", "token=admin", headers...).Header.Get("Set-Cookie")
	}
	Contains(t, cookie(), "HttpOnly", "SameSite=Lax", "Path=/console/")
	lacks(t, cookie(), "Secure")
	Contains(t, cookie("X-Forwarded-Proto", "https"), "Secure")
	Contains(t, cookie("Sec-Fetch-Site", "same-origin", "Origin", "https://semel.example"), "Secure")
	Equal(t, "from another site", cookie("Sec-Fetch-Site", "cross-site")+cookie("Origin", "https://elsewhere.example"), "")

	for what, end := range map[string]func(browser){
		"signing out": func(b browser) { b.post("sign-out") },
		"expiry":      func(browser) { w.exec(`update semel.sign_ins set expires_at = now()`) },
	} {
		b := signIn(t, onCall)
		b.url = w.URL
		Contains(t, b.get("tools").Text, "on-call")
		_, ticket, _ := strings.Cut(b.cookie, "=")
		Equal(t, "rows that hold a secret", w.stored(onCall.Token)+w.stored(ticket), 0)
		Equal(t, "the cookie as a token", Client{T: t, URL: w.URL, Token: ticket}.Get("/v1/tools").HTTP, http.StatusUnauthorized)
		end(b)
		Equal(t, "after "+what, b.get("tools").Status, http.StatusSeeOther)
	}
	b := signIn(t, onCall)
	b.url = w.URL
	w.do("DELETE", "/v1/tokens/"+tokenID, "")
	Contains(t, b.get(b.get("tools").location()).Text, "Your sign-in has ended")
}

func TestTheInboxGroupsUnknownsAndSaysWhatTheyBlock(t *testing.T) {
	w := serving(t, consoleTools, asAsked)
	b := signIn(t, w.Client)
	Contains(t, b.get("inbox").Text, "Nothing needs a person")
	w.Run("refund", "older", `{"invoice":1,"do":"choke"}`, schemas.Unknown)
	w.Run("refund", "silent", `{"invoice":2,"do":"lose"}`, schemas.Unknown)
	args := `{"invoice":3,"do":"choke","amount":12345678901234567890.10}`
	blocker := w.Run("refund", "blocker", args, schemas.Unknown)
	w.Submit("refund", "another key", args)
	waiter := w.Submit("note", "waiter", `{}`, `"lock":"invoice:3"`)
	Eventually(t, "the waiter to queue", func() bool { return strings.Contains(b.get("intents/"+waiter.ID).Text, "which blocker holds") })

	inbox := b.get("inbox")
	Contains(t, inbox.Text, "Inbox 3", "refund unknown 2 The provider answered 500", "blocks 1", "refund unknown 1 No usable answer",
		blocker.ProviderKey, "12345678901234567890.10", "1 intent waits behind its lock invoice:3: waiter", "with the same invoice", "1 other key waits",
		"The call could still land", "This tool has none", "<img src=x>")
	lacks(t, inbox.HTML, "<img src=x>", "silent")
	Equal(t, "what blocks most comes first", strings.Index(inbox.Text, "blocker") < strings.Index(inbox.Text, "older"), true)
	Contains(t, b.get("inbox?cause=in_doubt").Text, "silent")

	Contains(t, b.order(blocker.ID, "resolve", "outcome", "committed", "reason", " ").Text, "Give a reason")
	refused := b.order(blocker.ID, "resolve", "outcome", "failed", "reason", "my words", "json", "{}", "back", inbox.field("back"))
	Equal(t, "what was typed", refused.field("reason"), "my words")
	resolved := b.order(blocker.ID, "resolve", "outcome", "committed", "reason", "re_1 is there", "json", `{"id":"re_1"}`, "back", refused.field("back"))
	Contains(t, b.get(resolved.location()).Text, "Resolved blocker. Its state is committed", "refund unknown 1 The provider answered 500")
	Equal(t, "the result", string(w.Submit("refund", "blocker", args).Result), `{"id":"re_1"}`)
	Contains(t, b.get("intents/"+blocker.ID).Text, "Ran once, marked committed by admin, retried twice, both absorbed.", "re_1 is there", "under the key another key")
	w.Await(waiter.ID, schemas.Committed)
	w.wantCalls(4)
}

func TestAStalePageOrdersNothing(t *testing.T) {
	w := serving(t, consoleTools, asAsked)
	b := signIn(t, w.Client)
	in := w.Run("probed", "k", `{"do":"lose"}`, schemas.Unknown)
	seen := b.get("intents/" + in.ID).field("seen")
	w.Until(in.ID, "probed", func(Answer) bool { return strings.Contains(w.Story(in.ID), "probe") })
	w.exec(`update semel.outbox set probe_at = now() + '1h'`)
	lookups := w.provider.Lookups()
	Equal(t, "probe now", b.order(in.ID, "probe").Status, http.StatusSeeOther)
	w.Until(in.ID, "probed again", func(a Answer) bool { return a.Revision > in.Revision && w.provider.Lookups() > lookups })
	Contains(t, b.get("inbox").Text, "Found nothing, but the call could still land", "being probed")

	again := func() screen {
		return b.post("intents/"+in.ID, "verb", "resolve", "outcome", "retry", "reason", "not there", "seen", seen)
	}
	Equal(t, "probes do not make a page stale", again().Status, http.StatusSeeOther)
	w.Until(in.ID, "unknown again", func(a Answer) bool { return a.State == schemas.Unknown && a.Attempts == 2 })
	Contains(t, again().Text, "has changed since you looked")
	Equal(t, "the state", w.Get("/v1/intents/"+in.ID).State, schemas.Unknown)
	w.wantCalls(2)
}

func TestAWholeGroupIsSettledOnlyAsItWasSeen(t *testing.T) {
	w := serving(t, consoleTools, asAsked)
	b := signIn(t, w.Client)
	add := func(key, do string) {
		w.Run("note", "fine "+key, `{}`, schemas.Committed)
		w.Run("note", key, `{"do":"`+do+`"}`, schemas.Unknown)
	}
	for i := range 11 {
		add(fmt.Sprint("n", i), "choke")
	}
	Contains(t, b.get("inbox").Text, "1–10 of 11", "n9", "11 of these calls could still land")
	Contains(t, b.get("inbox?page=99").Text, "11–11 of 11", "n10")
	settle := func(members, outcome, expect string) string {
		return b.post("inbox?tool=note", "verb", "resolve", "members", members, "outcome", outcome, "reason", "the log has none", "expect", expect).Text
	}
	stale := b.get("inbox").field("members")
	add("joined", "choke")
	add("other cause", "lose")
	members := b.get("inbox").field("members")
	Contains(t, settle(stale, "failed", "11"), "The group has changed")
	Contains(t, settle(members, "failed", "13"), "not the 13 expected")
	Contains(t, settle(members, "failed", ""), "the number of intents")
	Contains(t, settle(members, "retry", "12"), "only be marked committed or failed")
	Contains(t, b.post("inbox?tool=note", "verb", "probe").Text, "13 were refused")
	Equal(t, "unknowns", w.inState(schemas.Unknown), 13)
	Contains(t, settle(members, "failed", "12"), "Resolved 12 intents.", "other cause")
	Equal(t, "failed", w.inState(schemas.Failed), 12)
}

func TestTheConsoleOffersAndTakesOnlyARolesOrders(t *testing.T) {
	w := serving(t, consoleTools, asAsked)
	var (
		unknown   = w.Run("note", "unknown", `{"do":"lose"}`, schemas.Unknown)
		failed    = w.Run("note", "failed", `{"do":"decline"}`, schemas.Failed)
		committed = w.Run("refund", "committed", `{"invoice":1}`, schemas.Committed)
		asked     = w.Run("payout", "asked", `{"to":"acct_1\u202e2"}`, schemas.AwaitingApproval)
		as        = map[string]browser{}
	)
	for role, want := range map[string]string{"consumer": "", "agent": "cancel undo", "approver": "approve reject", "admin": "approve cancel pause probe reject resolve retry undo"} {
		holder, _ := w.token(role+"-on-call", `"role":"`+role+`"`)
		as[role] = signIn(t, holder)
		var verbs []string
		for _, path := range []string{"inbox", "tools", "intents/" + unknown.ID, "intents/" + failed.ID, "intents/" + committed.ID, "intents/" + asked.ID} {
			for _, match := range regexp.MustCompile(`name="verb" value="(\w+)"`).FindAllStringSubmatch(as[role].get(path).HTML, -1) {
				verbs = append(verbs, match[1])
			}
		}
		slices.Sort(verbs)
		Equal(t, role, strings.Join(slices.Compact(verbs), " "), want)
	}
	Equal(t, "an approver resolves", as["approver"].post("intents/"+unknown.ID, "verb", "resolve", "outcome", "failed", "reason", "r", "seen", "1").Status, http.StatusForbidden)
	Equal(t, "an approver resolves a group", as["approver"].post("inbox", "verb", "resolve").Status, http.StatusForbidden)
	Equal(t, "an agent approves", as["agent"].order(asked.ID, "approve").Status, http.StatusForbidden)
	Equal(t, "an agent pauses", as["agent"].post("tools", "verb", "pause", "tool", "note").Status, http.StatusForbidden)

	admin := as["admin"]
	as["approver"].order(asked.ID, "approve")
	Contains(t, admin.get("inbox?state=awaiting_approval").Text, "Every call to this tool needs approval", `acct_1\u202e2`, "1 of 2 approver-on-call")
	admin.order(asked.ID, "approve")
	w.Await(asked.ID, schemas.Committed)
	Contains(t, admin.get("intents/"+asked.ID).Text, "Approved by approver-on-call and admin-on-call, ran once.")
	rejected := w.Run("payout", "rejected", `{}`, schemas.AwaitingApproval)
	Contains(t, admin.get(admin.order(rejected.ID, "reject").location()).Text, "Never sent, rejected by admin-on-call.")
	admin.order(failed.ID, "retry")
	w.Until(failed.ID, "sent again", func(a Answer) bool { return a.State == schemas.Failed && a.Attempts == 2 })
	Contains(t, admin.get("intents/"+failed.ID).Text, "Sent twice, failed with no effect.")
	Contains(t, admin.get(admin.order(committed.ID, "undo").location()).Text, "Undoes "+committed.ID)

	admin.post("tools", "verb", "pause", "tool", "refund", "reason", "month end")
	held := w.Submit("refund", "held", `{"invoice":2}`)
	Contains(t, admin.get("intents/"+held.ID).Text, "Paused by admin-on-call", "month end")
	Contains(t, admin.get("").Text, "refund · Paused by admin-on-call")
	Contains(t, admin.get(admin.order(held.ID, "cancel").location()).Text, "Never sent, canceled by admin-on-call.")
	lacks(t, admin.get(admin.post("tools", "verb", "resume", "tool", "refund").location()).Text, "Paused")
}

func TestTheConsoleShowsNoOtherTenantOrTool(t *testing.T) {
	w := serving(t, consoleTools, asAsked)
	mine := w.Run("refund", "shared", `{"invoice":1,"do":"lose"}`, schemas.Unknown, `"tenant":"acme"`, `"workflow":"flow"`)
	theirs := w.Run("refund", "shared", `{"invoice":"hidden","do":"choke"}`, schemas.Unknown, `"tenant":"hidden-tenant"`, `"workflow":"flow"`)
	otherTool := w.Run("payout", "hidden-key", `{}`, schemas.AwaitingApproval, `"tenant":"acme"`, `"workflow":"flow"`)
	w.Submit("note", "hidden-waiter", `{}`, `"tenant":"acme"`, `"lock":"invoice:1"`)
	w.do("POST", "/v1/tools/refund/pause", `{"tenant":"hidden-tenant","reason":"hidden-reason"}`)
	admin := signIn(t, w.Client)
	Eventually(t, "the waiter to queue", func() bool { return strings.Contains(admin.get("inbox").Text, "hidden-waiter") })

	holder, _ := w.token("on-call", `"role":"admin","tenant":"acme","tools":["refund"]`)
	b := signIn(t, holder)
	for _, path := range []string{
		"", "inbox", "inbox?tool=payout", "inbox?did=resolve&to=" + theirs.ID, "tools", "intents", "intents?workflow=flow", "intents?state=unknown", "intents/" + mine.ID,
	} {
		page := b.get(path)
		Contains(t, page.Text, "Inbox 1 ")
		lacks(t, page.HTML, "hidden-", "payout", ">note<", theirs.ID, otherTool.ID, "answered 500", "blocks 1", "intent waits", "Running totals")
	}
	Contains(t, b.get("").Text, "Unknown1 ", "Awaiting approval0 ", "Queued0 ")
	for _, id := range []string{theirs.ID, otherTool.ID, "nonsense"} {
		Equal(t, "its page", b.get("intents/"+id).Status, http.StatusNotFound)
		Equal(t, "an order", b.post("intents/"+id, "verb", "cancel").Status, http.StatusNotFound)
		Contains(t, b.get("intents?key="+id).Text, "No intent matches")
	}
	Equal(t, "their inbox", b.get("inbox?tenant=hidden-tenant").Status, http.StatusForbidden)
	Equal(t, "their intents", b.get("intents?tenant=hidden-tenant&key=shared").Status, http.StatusForbidden)
	Contains(t, b.post("inbox", "verb", "resolve", "members", admin.get("inbox").field("members"), "outcome", "failed", "reason", "r", "expect", "2").Text, "has changed")

	for _, key := range []string{"shared", "+shared+", mine.ProviderKey} {
		Equal(t, key, b.get("intents?key="+key).location(), "intents/"+mine.ID)
	}
	for _, query := range []string{"key=shared", "tool=refund", "workflow=flow&state=unknown"} {
		found := admin.get("intents?" + query).HTML
		Contains(t, found, mine.ID, theirs.ID)
		lacks(t, found, otherTool.ID)
	}
	for _, query := range []string{"key=%00", "tool=%ff", "state=done", "cursor=!", "key=" + strings.Repeat("k", 256)} {
		Equal(t, query, admin.get("intents?"+query).Status, http.StatusBadRequest)
	}
}

func TestTheHistoryFollowsADeadRelayForEachTenant(t *testing.T) {
	w := newWorld(t, consoleTools, asAsked)
	stop := w.start("api")
	Eventually(t, "the first sample", func() bool { return w.count("semel.samples") > 0 })
	w.many(6, "note", "a", `"tenant":"acme"`)
	w.many(3, "note", "b")
	w.Submit("probed", "lost", `{"do":"lose"}`)
	w.exec(`update semel.outbox set due = now() - interval '90s' where tool = 'note'`)
	// history sums the samples, whether this test or the server took them.
	history := func(v triage.View) (sum triage.Point) {
		if err := triage.Sample(t.Context(), w.pool, 0); err != nil {
			t.Fatal(err)
		}
		v.Pool = w.pool
		for _, p := range Must(v.History(t.Context(), time.Hour))(t) {
			sum.Accepted, sum.Settled, sum.QueueLag, sum.UnknownLag = sum.Accepted+p.Accepted, sum.Settled+p.Settled, p.QueueLag, p.UnknownLag
		}
		return sum
	}
	acme := history(triage.View{Tenant: "acme"})
	Equal(t, fmt.Sprintf("%+v", acme), acme.Accepted == 6 && acme.Settled == 0 && acme.QueueLag >= 90, true)
	Equal(t, "another tool's lag", history(triage.View{Tools: []string{"probed"}}).QueueLag < 90, true)
	Contains(t, signIn(t, w.Client).get("").HTML, "Queue lag. Oldest peaked at 1 min")
	outsider, _ := w.token("on-call", `"tenant":"other"`)
	Contains(t, signIn(t, outsider).get("").HTML, "Queue lag. Oldest peaked at 0 s", "Accepted peaked at 0/s")

	stop(context.Background())
	w.start(app.Roles...)
	Eventually(t, "the backlog to go", func() bool { return w.inState(schemas.Committed) == 9 && w.inState(schemas.Unknown) == 1 })
	Equal(t, "one tenant's", history(triage.View{Tenant: "acme"}), triage.Point{Accepted: 6, Settled: 6})
	all := history(triage.View{})
	Equal(t, fmt.Sprintf("%+v", all), all.Accepted == 10 && all.Settled == 9 && all.UnknownLag > 0, true)

	w.exec(`update semel.samples set at = at - interval '7h'`)
	history(triage.View{})
	Equal(t, "old samples", w.count("semel.samples where at < now() - interval '1h'"), 0)
}

func TestADatabaseErrorSignsNobodyOutAndShowsNoDetail(t *testing.T) {
	w := newWorld(t, consoleTools, Succeed)
	w.start("api")
	b := signIn(t, w.Client)
	w.exec(`alter table semel.sign_ins rename to away`)
	page := b.get("inbox")
	Equal(t, "the status", page.Status, http.StatusServiceUnavailable)
	lacks(t, page.HTML+page.Header.Get("Set-Cookie"), "sign_ins", "semel_console")
	Contains(t, b.post("tools", "verb", "pause").Text, "may or may not have been done")
	w.exec(`alter table semel.away rename to sign_ins`)
	Contains(t, b.get("inbox").Text, "Nothing needs a person")
}

func TestTheConsoleShowsCountsAndWhatRetentionLeft(t *testing.T) {
	w := serving(t, `
tools:
  brief: {http: &provider {url: "${PROVIDER}/refunds"}, keep: {payloads: 1ms}}
  create: {http: *provider, undo: {tool: delete}}
  delete: {http: *provider, approvals: 1, preview: {http: *provider, count: body.refund * 0 + 4200, exact: true}}`, asAsked)
	b := signIn(t, w.Client)
	for _, in := range []Answer{w.Run("brief", "done", `{}`, schemas.Committed), w.Run("brief", "failed", `{"do":"decline"}`, schemas.Failed)} {
		Eventually(t, "retention", func() bool { return w.Get("/v1/intents/" + in.ID).ResultExpired })
		page := b.get("intents/" + in.ID)
		Contains(t, page.Text, "Retention has removed", " once")
		lacks(t, page.Text, "Run it again")
	}
	created := w.Run("create", "k", `{"long":"`+strings.Repeat("x", 3000)+`","last":"argument"}`, schemas.Committed)
	Equal(t, "a count that is no number", b.order(created.ID, "undo", "expect", "many").field("expect"), "many")
	undo := b.order(created.ID, "undo", "expect", "4,200").location()
	Eventually(t, "the request for approval", func() bool { return w.inState(schemas.AwaitingApproval) == 1 })
	Contains(t, b.get("inbox").Text, "It would affect 4,200.", "This is only the beginning", "Read them whole")
	Contains(t, b.get(undo).Text, `"last": "argument"`, "the preview counted 4,200")
	Contains(t, b.get("intents/"+created.ID).Text, "Ran once, undo requested.")
}
