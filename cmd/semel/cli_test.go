package main

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/text/encoding/unicode"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestOneIntentFromTheCommandLine(t *testing.T) {
	s := newSite(t, Script(Succeed, Status(402), LoseReply, Succeed), `
tools:
  refund: {http: &http {url: "${PROVIDER}"}, undo: {tool: payout}}
  payout: {http: *http, approvals: 1}`)
	s.env = append(s.env, "SEMEL_KEY=a secret that is not an intent's key")
	Contains(t, s.semel(1, "enqueue", "refund", `{}`), "missing_key")
	Contains(t, s.semel(0, "enqueue", "refund", `{"n":1}`, "--key", "k", "--dry-run"), "a dry run", `"verdict":"allow"`)
	Contains(t, s.semel(0, "enqueue", "refund", `{"n":9007199254740993}`, "--key", "k\x1b[2J", "--wait", "10s"), "committed", "9007199254740993", `"k\x1b[2J"`)
	Contains(t, s.semel(1, "enqueue", "refund", `{"n":2}`, "--key", "k\x1b[2J"), "key_conflict", "differs in: n")
	Contains(t, s.semel(3, "enqueue", "refund", "--key", "refused", "--wait", "10s"), "402", "effect: none")
	Contains(t, s.semel(4, "enqueue", "refund", "--key", "lost", "--wait", "1s"), "unknown")

	Contains(t, s.semel(0, "list", "--state", "unknown"), "lost", "escalated")
	Equal(t, "lines", strings.Count(s.semel(0, "list", "--json", "--limit", "0"), "\n"), 3)
	Contains(t, s.semel(0, "list", "--limit", "2"), "There are more")
	Contains(t, s.semel(0, "status"), "escalated  1")
	Contains(t, s.semel(1, "probe", "lost"), "no probe")
	Contains(t, s.semel(0, "resolve", "lost", "--outcome", "committed", "--reason", "seen at the provider", "--result", `{"id":"re_1"}`), `{"id":"re_1"}`)
	Contains(t, s.semel(0, "timeline", "lost"), "attempt_in_doubt", "by admin; seen at the provider")
	Contains(t, s.semel(0, "pause", "refund", "--reason", "maintenance"), "refund: paused since")
	s.semel(0, "retry", "refused")
	Contains(t, s.semel(0, "status", "--json"), `"cause":"paused"`)
	Contains(t, s.semel(0, "resume", "refund"), "refund: running")
	s.semel(0, "get", "refused", "--wait", "10s")

	undo := strings.Fields(s.semel(0, "undo", "lost"))[1]
	approver, _, _ := strings.Cut(s.semel(0, "token", "create", "finance", "--role", "approver"), "\n")
	Contains(t, s.semel(1, "approve", undo), "someone else")
	Contains(t, s.semel(0, "approve", undo, "--token", approver), "1 of 1; finance")
	s.semel(0, "get", undo, "--wait", "10s")
	s.semel(0, "enqueue", "payout", "--key", "p")
	Contains(t, s.semel(0, "reject", "p", "--token", approver, "--reason", "no"), "rejected")
	Equal(t, "calls", s.provider.Count(), 5)

	set := command(t, "credential", "set", "acme", "PAY")
	set.Env, set.Stdin = append(set.Env, s.env...), strings.NewReader("sk_1\r\n")
	Contains(t, outputOf(t, set, 0)+s.semel(0, "credential", "list", "acme"), "PAY")
	Contains(t, s.semel(0, "__complete", "pause", ""), "payout\nrefund")
	Contains(t, s.semel(1, "get", "nothing"), "no intent has the id or key")
	Contains(t, s.semel(2, "token", "lst"), "unknown command")
	Contains(t, s.semel(2, "list", "--stat", "x"), "unknown flag")
	Contains(t, s.semel(2, "cancel", "--tool", "refund"), "--dry-run", "--expect")
	Equal(t, "stop", s.signal(syscall.SIGTERM), nil)
	Contains(t, s.semel(5, "status", "--url", s.URL, "--token", "t"), "is semel serve running?")
}

func TestAFileOfIntentsIsSafeToRunAgainHoweverItWasSaved(t *testing.T) {
	s := newSite(t, Succeed, "")
	var lines []string
	for i := range 1200 {
		lines = append(lines, fmt.Sprintf(`{"tool":"refund","key":"clé-%d","args":{"n":%d}}`, i, i))
	}
	clean := strings.Join(lines, "\n")
	Contains(t, s.semel(1, "enqueue", "--file", s.write("a.jsonl", clean+"\n\n{\"tool\":\"refund\",\n{\"tool\":\"refund\",\"key\":\"\xe9\"}\n{\"tool\":\"refund\"}")),
		"a.jsonl:1202: invalid_request: it is not one whole JSON object", "a.jsonl:1203: invalid_request: the request is not UTF-8", "a.jsonl:1204: missing_key",
		"1200 accepted, 0 duplicate(s), 3 refused")
	for _, saved := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", " \r\n\r\n"), Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean))(t),
	} {
		Contains(t, s.semel(0, "enqueue", "--file", s.write("b.jsonl", saved)), "0 accepted, 1200 duplicate(s), 0 refused")
	}
	Contains(t, s.semel(1, "enqueue", "--file", s.write("c.jsonl", strings.Repeat("x", 9<<20))), "c.jsonl:1", "limit of 8 MiB")
	Eventually(t, "the intents", func() bool { return s.count(schemas.Committed) == 1200 })
	Equal(t, "calls", s.provider.Count(), 1200)
}

// Half of the calls acted, and every one was answered with a status that proves nothing.
func TestFourThousandUnknownsAreClearedInAFewCommands(t *testing.T) {
	const tools = "tools:\n  refund:\n    http: {url: '${PROVIDER}'}\n"
	var mended atomic.Bool
	s := newSite(t, func(w http.ResponseWriter, r Received) {
		if strings.Contains(r.Body, "acts") || mended.Load() {
			r.Act()
		}
		map[bool]Handler{false: Status(409), true: Succeed}[mended.Load()](w, r)
	}, tools)
	var lines strings.Builder
	for i := range 4000 {
		fmt.Fprintf(&lines, `{"tool":"refund","key":"=k%d","workflow":"w%d","args":{"it":%q}}`+"\n", i, i/3900, []string{"acts", "does not"}[i%2])
	}
	s.semel(0, "enqueue", "--file", s.write("intents.jsonl", lines.String()))
	Eventually(t, "unknowns", func() bool { return s.count(schemas.Unknown) == 4000 })
	mended.Store(true)

	// A probe that is added now finds the calls that acted.
	Equal(t, "stop", s.signal(syscall.SIGTERM), nil)
	s.tools = tools + "    probe: {http: {url: '${PROVIDER}/lookup/{provider_key}'}}\n"
	s.start()
	Contains(t, s.semel(0, "probe", "--tool", "refund"), "4000 matched: 4000 done")
	Eventually(t, "the probes", func() bool { return s.count(schemas.Committed) == 2000 })

	failed := []string{"resolve", "--workflow", "w1", "--outcome", "failed", "--reason", "not in the export"}
	Contains(t, s.semel(0, append(failed, "--dry-run")...), "50 matched: 50 would be done", "--expect 50")
	Contains(t, s.semel(1, append(failed, "--expect", "49")...), "50 intents match, not the 49 expected")
	Contains(t, s.semel(0, append(failed, "--expect", "50")...), "50 done")
	Contains(t, s.semel(1, "retry", "--tool", "refund", "--expect", "50"), "it may have acted", "0 done", "50 refused")
	Contains(t, s.semel(1, "resolve", "--outcome", "retry", "--reason", "r", "--expect", "1950"), "a filter cannot send it again")

	sheet := s.semel(0, "list", "--state", "unknown", "--limit", "0", "--csv")
	Contains(t, sheet, ",'=k1,")
	sheet = "\ufeff" + strings.ReplaceAll(strings.ReplaceAll(sheet, ",,,", ", Retry ,,"), "\n", "\r\n")
	Contains(t, s.semel(1, "resolve", "--file", s.write("bad.csv", strings.ReplaceAll(sheet[:100], ",", ";"))), "bad.csv:1", "semicolons")
	Contains(t, s.semel(1, "resolve", "--file", s.write("bad.csv", "Key;Outcome\r=k1;failed\r=k1;committed\rnone;failed\r=k0;committed\r"), "--reason", "r", "--separator", ";"),
		"bad.csv:2: =k1: the list gives this intent two outcomes", "bad.csv:4: none: there is no such intent", "0 done, 1 already so, 3 refused")
	Contains(t, s.semel(0, "resolve", "--file", s.write("outcomes.csv", sheet), "--reason", "not in the export"), "1950 matched: 1950 done")
	Eventually(t, "the rest", func() bool { return s.count(schemas.Committed) == 3950 })
	Equal(t, "calls", s.provider.Count(), 5950)
}

func TestABulkRetryOrCancelTakesOnlyWhatIsSafe(t *testing.T) {
	s := newSite(t, Script(Status(402), Status(402), Succeed), "")
	s.Run("refund", "a", `{}`, schemas.Failed)
	s.Run("refund", "b", `{}`, schemas.Failed, `"tenant":"acme"`)
	later := s.Submit("refund", "later", `{}`, `"run_at":"2999-01-01T00:00:00Z"`)
	Contains(t, s.semel(0, "retry", "--all-tenants", "--until", "1h", "--dry-run"), "0 matched")
	Contains(t, s.semel(0, "retry", "--all-tenants", "--error", "expired", "--dry-run"), "0 matched")
	Contains(t, s.semel(0, "retry", "--all-tenants", "--error", "refused", "--since", "1h", "--expect", "2"), "2 done")
	Eventually(t, "the retries", func() bool { return s.count(schemas.Committed) == 2 })
	Contains(t, s.semel(0, "cancel", "--tool", "refund", "--expect", "1", "--json"), `"done":1`)
	Equal(t, "state", s.Get("/v1/intents/"+later.ID).State, schemas.Canceled)
	agent, _, _ := strings.Cut(s.semel(0, "token", "create", "bot"), "\n")
	Contains(t, s.semel(1, "cancel", "--dry-run", "--token", agent), "forbidden")
}

func TestTailFollowsTheResults(t *testing.T) {
	s := newSite(t, Script(Succeed, LoseReply), "")
	s.Run("refund", "fine", `{}`, schemas.Committed)
	cmd := command(t, "tail", "--since", "1h", "--state", "escalated")
	cmd.Env = append(cmd.Env, s.env...)
	out := bufio.NewReader(Must(cmd.StdoutPipe())(t))
	Equal(t, "start", cmd.Start(), nil)
	lost := s.Submit("refund", "lost", `{}`)
	Contains(t, Must(out.ReadString('\n'))(t), lost.ID, "unknown, escalated")
	Equal(t, "interrupt", cmd.Process.Signal(os.Interrupt), nil)
	Equal(t, "exit", cmd.Wait(), nil)
}

func TestANewProjectIsWrittenCheckedAndMigrated(t *testing.T) {
	t.Parallel()
	databaseURL := Database(t)
	s := &site{t: t, dir: t.TempDir(), env: []string{"SEMEL_DATABASE_URL=" + databaseURL}}
	s.semel(0, "init")
	Contains(t, s.semel(1, "init"), "exists already")
	Contains(t, s.semel(0, "check"), "refund", "unsafe")
	Contains(t, s.semel(0, "check", "--json"), `"name":"refund"`)
	Contains(t, s.semel(0, "migrate"), "up to date")
	Equal(t, "intents", Value[int](t, Pool(t, databaseURL), `select count(*) from semel.intents`), 0)
	Contains(t, s.semel(0, "version"), "semel ", "go1.")
	Contains(t, s.semel(0, "completion", "bash"), "__start_semel")
}

func TestTheDoctorNamesWhatWeakensThePromises(t *testing.T) {
	s := newSite(t, Succeed, "") // its Postgres has fsync off
	standby := Must(pgconn.Connect(t.Context(), Database(t)+"&replication=database"))(t)
	defer standby.Close(t.Context())
	Contains(t, s.semel(1, "doctor"), "fsync is off", "alter system set fsync = on", "the standby is asynchronous", "a promise is at risk",
		"one replica", "--stream-replicas", "only a person can settle an intent of: refund")
}

func TestAFileOfOutcomesThatIsRunAgainSendsNothingAgain(t *testing.T) {
	s := newSite(t, Script(Status(402), Status(409)), "")
	in := s.Run("refund", "k", `{}`, schemas.Failed)
	s.semel(0, "retry", "k", "--revision", fmt.Sprint(in.Revision))
	s.Await(in.ID, schemas.Unknown)
	Contains(t, s.semel(1, "resolve", "--reason", "r", "--file", s.write("a.csv", "provider_key,outcome\n"+in.ProviderKey+",retry")), "another provider key")

	listed := s.write("b.csv", strings.Replace(s.semel(0, "list", "--state", "unknown", "--csv"), ",,,", ",retry,r,", 1))
	s.semel(0, "resolve", "--file", listed)
	s.Until(in.ID, "unknown again", func(a Answer) bool { return a.State == schemas.Unknown && a.Attempts == 3 })
	Contains(t, s.semel(1, "resolve", "--file", listed), "has changed since you looked")
	Contains(t, s.semel(1, "resolve", "--file", s.write("c.csv", "key,outcome,reason\nk,retry,r")), "give its revision")
	Contains(t, s.semel(1, "resolve", "k", "--outcome", "failed", "--reason", "r", "--revision", "3"), "has changed")
	Equal(t, "calls", s.provider.Count(), 3)
}
