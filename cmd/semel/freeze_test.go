package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	. "github.com/semel-dev/semel/internal/testenv"
)

func TestAFrozenWorkerDoesNotBlameTheProvider(t *testing.T) {
	t.Parallel()
	const intents = 8
	gate, databaseURL, dir := NewGate(t), Migrated(t), t.TempDir()
	cmd := serveCmd(t, NewProvider(t, gate.Then(Succeed)), dir, "--database-url", databaseURL)
	Equal(t, "write", os.WriteFile(filepath.Join(dir, "semel.yaml"), []byte(`tools: {refund: {timeout: 4s, http: {url: "${PROVIDER}"}}}`), 0o600), nil)
	worker, pool := launch(t, cmd).cmd.Process, Pool(t, databaseURL)
	count := func(rows string) int { return Value[int](t, pool, "select count(*) from "+rows) }
	count(fmt.Sprintf(`generate_series(1, %d) n, semel.enqueue('refund', n::text)`, intents))
	for range intents {
		Receive(t, gate.Arrived)
	}
	Equal(t, "freeze", worker.Signal(syscall.SIGSTOP), nil)
	Eventually(t, "the calls' deadlines", func() bool { return count("semel.outbox where deadline < now()") == intents })
	Equal(t, "thaw", worker.Signal(syscall.SIGCONT), nil)
	Eventually(t, "their outcomes", func() bool { return count("semel.outbox where state = 'unknown'") == intents })
	Equal(t, "outages", count("semel.outages"), 0)
}
