package main

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestTokensFromTheCommandLine(t *testing.T) {
	s := newSite(t, Succeed, "")
	secret, words, _ := strings.Cut(s.semel(0, "token", "create", "support-bot", "--tenant", "acme", "--tools", "refund", "--expires", "90d"), "\n")
	agent := Client{T: t, URL: s.URL, Token: secret}
	Equal(t, "tenant", agent.Run("refund", "k", `{}`, schemas.Committed).Tenant, "acme")
	id := regexp.MustCompile(`[0-9a-f-]{36}`).FindString(words)
	listed := s.semel(0, "token", "list")
	Contains(t, listed, id, "support-bot", "valid until", "(all)")
	Equal(t, "a secret is listed", strings.Contains(listed+s.semel(0, "token", "list", "--json"), secret), false)
	Contains(t, s.semel(1, "token", "list", "--token", secret), "forbidden", "admin")
	Contains(t, s.semel(1, "token", "create", "x", "--role", "root"), "agent, consumer, approver or admin")
	Contains(t, s.semel(2, "token", "create", "x", "--expires", "soon"), "--expires must be a duration")
	Contains(t, s.semel(0, "token", "revoke", id), "revoked")
	Equal(t, "a revoked token", agent.Get("/v1/tools").HTTP, 401)
}

func TestVerifyNamesEachRecordThatWasTamperedWith(t *testing.T) {
	s := newSite(t, Succeed, "")
	id := s.Run("refund", "k", `{"amount":40}`, schemas.Committed).ID
	s.Submit("refund", "k", `{"amount":40}`)
	s.sealed()
	s.Run("refund", "later", `{}`, schemas.Committed)
	s.sealed()
	Equal(t, "stop", s.signal(syscall.SIGTERM), nil)
	passed := s.semel(0, "audit", "verify")
	Contains(t, passed, "ok: 7 records")
	checkpoint := regexp.MustCompile(`\d+:[0-9a-f]{64}`).FindString(passed)

	const tables = "intents transitions resubmissions journal tool_versions seals unsealed policies tokens outbox"
	var save, restore string
	for table := range strings.FieldsSeq(tables) {
		save += "create table saved_" + table + " as table semel." + table + ";"
		restore += "delete from semel." + table + "; insert into semel." + table + " overriding system value table saved_" + table + ";"
	}
	Must(s.pool.Exec(t.Context(), "alter table semel.tools drop constraint tools_version_fkey;"+save))(t)
	const first = " intent = (select seq from saved_intents where key = 'k')"
	for tampering, want := range map[string]string{
		`update semel.intents set args = '{"amount":4000}' where key = 'k'`:                           "changed: the request of intent " + id,
		`update semel.intents set subject = 'someone else' where key = 'k'`:                           "changed: the request of intent " + id,
		`update semel.intents set args = null where key = 'k'`:                                        "changed: the request of intent " + id,
		`update semel.transitions set state = 'failed' where` + first:                                 "changed: revision 3 of intent " + id,
		`update semel.transitions set result = null, detail = null where` + first:                     "changed: revision 3 of intent " + id,
		`update semel.transitions set at = at - interval '401 days' where` + first:                    "changed: revision 3 of intent " + id,
		`delete from semel.resubmissions`:                                                             "removed: resubmission 1 of intent " + id,
		`delete from semel.transitions where` + first + `; delete from semel.intents where key = 'k'`: "removed: the request of intent " + id,
		`insert into semel.transitions (intent, at, revision, attempts, state, result_truncated, cause)
			select intent, now(), 9, 1, 'failed', false, 'resolved' from semel.transitions where` + first: "inserted: revision 9 of intent " + id,
		`insert into semel.policies (rules) values ('[]')`: "changed: the policy in force",
		`update semel.tokens set hash = 'mine'`:            "changed: the token ",
		`insert into semel.outbox (seq, version, tool, state, revision, attempts, dispatch)
			select seq, version, tool, 'pending', 4, 0, 1 from semel.intents where key = 'k'`: "changed: the state of intent " + id,
		`update semel.tool_versions set definition = '{}'`:                                           "changed: journal entry",
		`delete from semel.journal where type = 'token_created'`:                                     "removed: journal entry",
		`update semel.seals set at = at - interval '401 days'`:                                       "does not match its signature",
		`update semel.seals set signer = '', signature = ''`:                                         "unsigned",
		`delete from semel.seals where n = 1`:                                                        "removed: seals 1 to 1",
		`truncate semel.intents, semel.transitions, semel.resubmissions, semel.journal, semel.seals`: "the checkpoint's",
	} {
		Must(s.pool.Exec(t.Context(), tampering))(t)
		Contains(t, s.semel(1, "audit", "verify"), want, "does not verify")
		Must(s.pool.Exec(t.Context(), restore))(t)
	}

	// An auditor has the public key and a checkpoint, and no data directory.
	auditor := []string{"audit", "verify", "--data-dir", t.TempDir(), "--trust", strings.TrimSpace(s.semel(0, "audit", "key")), "--checkpoint", checkpoint}
	s.semel(0, auditor...)
	Contains(t, s.semel(1, auditor[:4]...), "untrusted")
	Must(s.pool.Exec(t.Context(), `delete from semel.transitions where not`+first+`; delete from semel.intents where key = 'later';
		delete from semel.seals where at > (select created_at from saved_intents where key = 'later')`))(t)
	s.semel(0, auditor[:6]...)
	Contains(t, s.semel(1, auditor...), "removed: seals")

	// The server does not build on the shortened trail as if nothing had happened.
	s.start()
	Eventually(t, "the hold", func() bool { return strings.Contains(s.semel(0, "status"), "All dispatch is held") })
	Contains(t, s.semel(1, "doctor"), "semel recover")
	Contains(t, s.semel(2, "recover", "--backup-time", "last night"), "2027-01-31T")
	Contains(t, s.semel(0, "recover", "--dry-run"), "has lost commits", "dry run")
	Contains(t, s.semel(0, "recover", "--reason", "a drill"), "resumed")
	Contains(t, s.semel(1, "recover"), "not held")
	s.Run("refund", "afterwards", `{}`, schemas.Committed)
	s.sealed()
	Contains(t, s.semel(1, auditor[:6]...), "removed: seals")
}

func TestExportWritesEveryRecordAsALine(t *testing.T) {
	s := newSite(t, Succeed, "")
	id := s.Run("refund", "k", "{\n\"amount\": 9007199254740993}", schemas.Committed, `"tenant":"acme"`).ID
	s.Run("refund", "other", `{}`, schemas.Committed)
	s.sealed()
	kinds := func(args ...string) (found string) {
		for line := range strings.Lines(s.semel(0, append([]string{"audit", "export"}, args...)...)) {
			var entry struct{ Type string }
			Equal(t, line, json.Unmarshal([]byte(line), &entry), nil)
			found += entry.Type + " "
		}
		return found
	}
	Contains(t, kinds(), "journal", "request", "transition", "seal")
	Equal(t, "one tenant's", kinds("--tenant", "acme"), "request transition ")
	Equal(t, "from tomorrow", kinds("--since", "2999-01-01"), "")
	Contains(t, s.semel(0, "audit", "export", "--since", "1h"), `"intent":"`+id, `"args":{"amount":9007199254740993}`, `"type":"tool_published"`, `${PROVIDER}`)
}

func TestCommandsFindTheEmbeddedDatabaseWhetherOrNotItRuns(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := serveIn(t, NewProvider(t, Succeed), dir)
	verify := func(data string, code int) string {
		return outputOf(t, command(t, "audit", "verify", "--data-dir", data), code)
	}
	Contains(t, verify(filepath.Join(dir, "data"), 0), "ok: ")
	Contains(t, outputOf(t, command(t, "doctor", "--data-dir", filepath.Join(dir, "data")), 0), "commits reach the disk", "no standby")
	Equal(t, "stop", p.signal(syscall.SIGTERM), nil)
	Contains(t, verify(filepath.Join(dir, "data"), 0), "ok: ")
	Contains(t, verify(t.TempDir(), 1), "has no database", "--database-url")
}
