package testenv

import (
	"bytes"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/embedded"
)

// Cluster is a Postgres of one test's own, for it to crash, replicate or promote.
type Cluster struct {
	URL string
	// Stop shuts it down for good.
	Stop func()

	t       testing.TB
	dir     string
	program func(name string) string
}

// NewCluster starts the Postgres in the directory bin, or the usual one if that is empty.
func NewCluster(t testing.TB, bin string) *Cluster {
	t.Helper()
	return startCluster(t, t.TempDir(), bin)
}

func startCluster(t testing.TB, path, bin string) *Cluster {
	t.Helper()
	binaries := embedded.DefaultBinaries()
	if bin != "" {
		binaries.Installed = func() []string { return []string{bin} }
	}
	dir := Must(embedded.OpenDir(path))(t)
	postgres := Must(dir.StartPostgres(t.Context(), binaries, Log(t), append(quick, "shared_buffers=32MB", "wal_retrieve_retry_interval=50ms")...))(t)
	c := &Cluster{URL: postgres.URL, t: t, dir: path, program: postgres.Program, Stop: sync.OnceFunc(func() {
		postgres.Stop()
		_ = dir.Close()
	})}
	t.Cleanup(c.Stop)
	return c
}

// Exec runs each statement on a connection that it closes again.
func (c *Cluster) Exec(statements ...string) {
	c.t.Helper()
	execAt(c.t, c.URL, statements...)
}

func execAt(t testing.TB, databaseURL string, statements ...string) {
	t.Helper()
	conn := Must(pgx.Connect(t.Context(), databaseURL))(t)
	defer conn.Close(t.Context())
	for _, statement := range statements {
		Must(conn.Exec(Bounded(t), statement))(t)
	}
}

// Standby starts an asynchronous standby.
func (c *Cluster) Standby() *Cluster {
	t := c.t
	t.Helper()
	path := t.TempDir()
	home := filepath.Join(path, "postgres")
	run(t, nil, c.program("pg_basebackup"), "--dbname", c.URL, "--pgdata", filepath.Join(home, "data"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	Equal(t, "pass on the password", os.WriteFile(filepath.Join(path, "database-url"), []byte(c.URL), 0o600), nil)
	owner := Must(os.Stat(filepath.Join(c.dir, "postgres")))(t).Sys().(*syscall.Stat_t)
	Equal(t, "hand over the files", filepath.WalkDir(home, func(file string, _ fs.DirEntry, _ error) error {
		return os.Lchown(file, int(owner.Uid), int(owner.Gid))
	}), nil)
	return startCluster(t, path, filepath.Dir(c.program("postgres")))
}

// Crash ends the server with no checkpoint and no goodbye, and waits until it has recovered.
func (c *Cluster) Crash() {
	c.t.Helper()
	crashed := time.Now()
	c.quit()
	Eventually(c.t, "Postgres to be back", func() bool {
		conn, err := pgx.Connect(c.t.Context(), c.URL)
		if err != nil {
			return false
		}
		defer conn.Close(c.t.Context())
		var started time.Time
		return conn.QueryRow(c.t.Context(), `select pg_postmaster_start_time()`).Scan(&started) == nil && started.After(crashed)
	})
}

func (c *Cluster) quit() {
	c.t.Helper()
	pid, _, _ := strings.Cut(string(Must(os.ReadFile(filepath.Join(c.data(), "postmaster.pid")))(c.t)), "\n")
	Equal(c.t, "crash", syscall.Kill(Must(strconv.Atoi(pid))(c.t), syscall.SIGQUIT), nil)
}

// Kill is a Crash from which the server does not come back.
func (c *Cluster) Kill() {
	c.t.Helper()
	Equal(c.t, "keep it from starting", os.WriteFile(filepath.Join(c.data(), "postgresql.auto.conf"), []byte("lost = true"), 0o600), nil)
	c.quit()
	c.Stop()
}

func (c *Cluster) data() string { return filepath.Join(c.dir, "postgres", "data") }

// Or returns a URL that leads to whichever of two servers takes writes.
func (c *Cluster) Or(standby *Cluster) string {
	other := Must(url.Parse(standby.URL))(c.t)
	return EditURL(c.URL, func(u *url.URL) { u.Host += "," + other.Host }) + "&target_session_attrs=read-write"
}

// Dump returns what pg_dump makes of a database.
func Dump(t testing.TB, databaseURL string) []byte {
	t.Helper()
	return run(t, nil, program("pg_dump"), "--no-owner", "--dbname", InMode(databaseURL, ""))
}

// Load runs a dump in an empty database.
func Load(t testing.TB, databaseURL string, dump []byte) {
	t.Helper()
	run(t, dump, program("psql"), "--quiet", "--no-psqlrc", "--single-transaction", "--set", "ON_ERROR_STOP=1", "--dbname", InMode(databaseURL, ""))
}

// Restore puts a dump in the place of one of Database's, and cuts off whoever is connected to that.
func Restore(t testing.TB, databaseURL string, dump []byte) {
	t.Helper()
	restored := Database(t)
	Load(t, restored, dump)
	name := func(of string) string { return strings.TrimPrefix(Must(url.Parse(of))(t).Path, "/") }
	execAt(t, postgresURL, "drop database "+name(databaseURL)+" with (force)", "alter database "+name(restored)+" rename to "+name(databaseURL))
}

func run(t testing.TB, input []byte, path string, args ...string) []byte {
	t.Helper()
	var complaint bytes.Buffer
	cmd := exec.CommandContext(Bounded(t), path, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", path, err, &complaint)
	}
	return output
}
