package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// site is a server on the tests' Postgres, and the command line beside it.
type site struct {
	*process
	t          *testing.T
	dir, tools string
	env        []string
	pool       *pgxpool.Pool
	provider   *Provider
}

// newSite has one unsafe tool, refund, unless it is given a tools file.
func newSite(t *testing.T, handle Handler, tools string, env ...string) *site {
	t.Parallel()
	databaseURL := Migrated(t)
	s := &site{t: t, dir: t.TempDir(), tools: tools, pool: Pool(t, databaseURL), provider: NewProvider(t, handle)}
	s.env = append(env, "SEMEL_DATABASE_URL="+databaseURL, "SEMEL_DATA_DIR="+filepath.Join(s.dir, "data"))
	s.start()
	return s
}

func (s *site) start() {
	cmd := serveCmd(s.t, s.provider, s.dir)
	if cmd.Env = append(cmd.Env, s.env...); s.tools != "" {
		s.write("semel.yaml", s.tools)
	}
	s.process = launch(s.t, cmd)
	s.Token = read(s.t, s.dir, "data", "admin-token")
}

// semel runs a command, checks its exit code, and returns what it printed on standard output and then on standard error.
func (s *site) semel(wantCode int, args ...string) string {
	s.t.Helper()
	cmd := command(s.t, args...)
	cmd.Dir, cmd.Env = s.dir, append(cmd.Env, s.env...)
	return outputOf(s.t, cmd, wantCode)
}

func outputOf(t *testing.T, cmd *exec.Cmd, wantCode int) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run() // the exit code says how it went
	Equal(t, "the exit code after: "+stdout.String()+stderr.String(), cmd.ProcessState.ExitCode(), wantCode)
	return stdout.String() + stderr.String()
}

func (s *site) sealed() {
	Eventually(s.t, "seals", func() bool { return Value[int](s.t, s.pool, `select count(*) from semel.unsealed`) == 0 })
}

func (s *site) write(name, content string) string {
	Equal(s.t, "write", os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o644), nil)
	return name
}

func (s *site) count(state schemas.State) int {
	return Value[int](s.t, s.pool, `select count(*) from semel.ledger where state::text = $1`, string(state))
}
