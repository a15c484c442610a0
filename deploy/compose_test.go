//go:build deploycheck

package deploy_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

type service struct {
	Environment map[string]string
	Grace       string `json:"stop_grace_period"`
	Healthcheck struct{ Test []string }
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
	Volumes []struct{ Type, Source, Target string }
}

// testCompose runs what docker-compose config renders, with the stack's own Postgres and NATS settings.
func testCompose(t *testing.T, i image) {
	clone := t.TempDir()
	for _, path := range []string{"deploy/compose/config", "deploy/helm/files", "examples"} {
		Equal(t, "copy", os.CopyFS(filepath.Join(clone, path), os.DirFS("../"+path)), nil)
	}
	dir := filepath.Join(clone, "deploy/compose")
	file := write(t, filepath.Join(dir, "compose.yaml"), read(t, "compose/compose.yaml"))
	config := func() *exec.Cmd {
		cmd := exec.Command("docker-compose", "--file", file, "config", "--format", "json")
		cmd.Env = []string{"HOME=" + clone}
		return cmd
	}
	refused(t, config(), "run ./init")
	initialise := write(t, filepath.Join(dir, "init"), read(t, "compose/init"))
	output(t, exec.Command("sh", initialise))
	passwords := read(t, filepath.Join(dir, ".env"))
	output(t, exec.Command("sh", initialise))
	Equal(t, "the passwords after a second init", read(t, filepath.Join(dir, ".env")), passwords)
	Equal(t, "their mode", Must(os.Stat(filepath.Join(dir, ".env")))(t).Mode().Perm(), 0o600)

	var stack struct{ Services map[string]service }
	Equal(t, "parse", json.Unmarshal([]byte(output(t, config())), &stack), nil)
	for name, s := range stack.Services {
		for _, port := range s.Ports {
			Equal(t, name+"'s address", port.HostIP, "127.0.0.1")
		}
		for _, v := range s.Volumes {
			if v.Type == "bind" {
				Equal(t, v.Source+" is readable in a container", Must(os.Stat(v.Source))(t).Mode()&0o004 != 0, true)
			}
		}
	}

	postgres := Database(t)
	prepare := exec.Command("psql", postgres, "--no-psqlrc", "--set", "ON_ERROR_STOP=1")
	// The tests' Postgres has a role named semel already.
	prepare.Stdin = strings.NewReader(strings.ReplaceAll(read(t, "compose/config/postgres.sql"), " semel", " stack"))
	prepare.Env = append(os.Environ(), "SEMEL_DATABASE_PASSWORD="+stack.Services["postgres"].Environment["SEMEL_DATABASE_PASSWORD"])
	output(t, prepare)

	// Only this test reads the variable. Setenv of testing is not for parallel tests.
	Equal(t, "set", os.Setenv("NATS_PASSWORD", stack.Services["nats"].Environment["NATS_PASSWORD"]), nil)
	options := Must(server.ProcessConfigFile("compose/config/nats.conf"))(t)
	options.HTTPPort = server.RANDOM_PORT
	broker := startNATS(t, options)
	_, err := nats.Connect(broker.ClientURL())
	Equal(t, "NATS without the password", err.Error(), "nats: Authorization Violation")

	provider := NewProvider(t, Succeed)
	tools := strings.ReplaceAll(read(t, filepath.Join(dir, "semel.yaml")), "https://pay.example", provider.URL)
	hosts := strings.NewReplacer("postgres://semel", "postgres://stack", "@postgres:5432/semel", "@"+Must(url.Parse(postgres))(t).Host+"/stack",
		"@nats:4222", "@"+broker.Addr().String())
	root := t.TempDir()
	client := Client{T: t, Token: stack.Services["api"].Environment["SEMEL_ADMIN_TOKEN"]}
	for _, role := range app.Roles {
		s := stack.Services[role]
		Contains(t, read(t, "compose/config/prometheus.yaml"), `"`+role+`:8470"`)
		grace, drain := Must(time.ParseDuration(s.Grace))(t), Must(time.ParseDuration(s.Environment["SEMEL_DRAIN"]))(t)
		Equal(t, role+" has time to drain", grace > drain, true)
		write(t, filepath.Join(root, s.Volumes[0].Target), tools)
		var env []string
		for name, value := range s.Environment {
			env = append(env, name+"="+hosts.Replace(value))
		}
		p := i.run(t, root, []string{"serve"}, env)
		_, scrape := fetch(http.DefaultClient, p.URL+"/metrics")
		Contains(t, scrape, `semel_role{role="`+role+`"} 1`, "semel_database_up 1")
		if role == "api" {
			client.URL = p.URL
			healthy := exec.Command(i.binary, s.Healthcheck.Test[2:]...)
			healthy.Env = append(env, "SEMEL_URL="+p.URL, "SEMEL_DATA_DIR="+t.TempDir())
			output(t, healthy)
		}
	}
	client.Run("refund", "k", `{"invoice":"4471","amount":4000}`, schemas.Committed)
	Equal(t, "refunds", provider.Count(), 1)
}

func startNATS(t *testing.T, options *server.Options) *server.Server {
	options.Host, options.Port, options.StoreDir, options.NoSigs = "127.0.0.1", server.RANDOM_PORT, t.TempDir(), true
	s := Must(server.NewServer(options))(t)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	Equal(t, "NATS is ready", s.ReadyForConnections(Patience), true)
	return s
}
