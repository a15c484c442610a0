//go:build surroundings

package surroundings_test

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/consumers"
	"github.com/semel-dev/semel/internal/embedded"
	. "github.com/semel-dev/semel/internal/testenv"
)

// bounce starts a PgBouncer that keeps no prepared statements, and returns the database's URL through it.
func bounce(t *testing.T, databaseURL, poolMode string, sessions int) string {
	t.Helper()
	address := Must(net.ResolveTCPAddr("tcp", Must(embedded.FreeAddress())(t)))(t)
	direct := Must(url.Parse(databaseURL))(t)
	password, _ := direct.User.Password()
	settings := fmt.Sprintf(`[databases]
* = host=%s port=%s user=%s password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = %s
default_pool_size = %d
log_connections = 0
log_disconnections = 0
`, direct.Hostname(), direct.Port(), direct.User.Username(), password, address.Port, poolMode, sessions)
	var minor int
	Must(fmt.Sscanf(string(Must(exec.Command("pgbouncer", "--version").Output())(t)), "PgBouncer 1.%d", &minor))(t)
	if minor >= 21 {
		settings += "max_prepared_statements = 0\n"
	}
	if os.Geteuid() == 0 {
		settings += "user = nobody\n"
	}
	file := filepath.Join(t.TempDir(), "pgbouncer.ini")
	Equal(t, "write the settings", os.WriteFile(file, []byte(settings), 0o600), nil)
	cmd := exec.Command("pgbouncer", file)
	cmd.Stderr = t.Output()
	Equal(t, "start PgBouncer", cmd.Start(), nil)
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })

	bounced := EditURL(databaseURL, func(u *url.URL) { u.Host = address.String() })
	pool := Pool(t, InMode(bounced, "exec"))
	defer pool.Close()
	Eventually(t, "PgBouncer to answer", func() bool { return pool.Ping(t.Context()) == nil })
	return bounced
}

func TestBehindPgBouncerInTransactionMode(t *testing.T) {
	for _, mode := range []string{"cache_describe", "exec"} {
		t.Run(mode, func(t *testing.T) {
			const sessions = 5
			s, url := newSite(t), InMode(bounce(t, Database(t), "transaction", sessions), mode)
			// The server finds the first of these by itself.
			s.tour(strings.Replace(url, "default_query_exec_mode=cache_describe&", "", 1), url)
			pool := Pool(t, url)
			for range sessions {
				tx := Must(pool.Begin(t.Context()))(t)
				defer tx.Rollback(t.Context())
				Equal(t, "a shared session listens", Must(tx.Exec(t.Context(), `select pg_listening_channels()`))(t).RowsAffected(), 0)
			}
		})
	}
}

func TestAPoolThatPreparesIsRefusedOnlyWhereThatWouldFail(t *testing.T) {
	t.Parallel()
	database := InMode(Database(t), "")
	Equal(t, "in session mode", semel.Migrate(t.Context(), Pool(t, bounce(t, database, "session", 20))), nil)

	pool := Pool(t, bounce(t, database, "transaction", 5))
	_, err := semel.Start(t.Context(), semel.Config{Pool: pool, Roles: []semel.Role{semel.Reconciler}})
	Contains(t, fmt.Sprint(err), "default_query_exec_mode=cache_describe", "max_prepared_statements")
	_, err = consumers.NewInbox(t.Context(), pool, consumers.InboxConfig{Name: "books"})
	Contains(t, fmt.Sprint(err), "default_query_exec_mode=cache_describe")
}
