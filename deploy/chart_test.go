//go:build deploycheck

package deploy_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/embedded"
	. "github.com/semel-dev/semel/internal/testenv"
)

type reference struct{ Name, Key string }

type probe struct {
	HTTPGet struct{ Path, Port, Scheme string } `yaml:"httpGet"`
}

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		From        *struct {
			Secret reference `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	EnvFrom []struct {
		Secret reference `yaml:"secretRef"`
	} `yaml:"envFrom"`
	Ports  []struct{ Name string }
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   probe `yaml:"startupProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

type volume struct {
	Name      string
	ConfigMap reference `yaml:"configMap"`
	Projected struct {
		Sources []struct {
			Secret struct {
				Name  string
				Items []struct{ Key, Path string }
			}
		}
	}
}

type pod struct {
	Metadata struct{ Annotations map[string]string }
	Spec     struct {
		Grace        int               `yaml:"terminationGracePeriodSeconds"`
		NodeSelector map[string]string `yaml:"nodeSelector"`
		Containers   []container
		Volumes      []volume
	}
}

// object is the part of any manifest that these tests read.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Template  pod
		Groups    any
		Endpoints []struct {
			Port, Scheme string
			Relabelings  []struct{ Replacement string }
		} `yaml:"podMetricsEndpoints"`
	}
}

func template(args ...string) *exec.Cmd {
	return exec.Command("helm", append([]string{"template", "semel", "helm", "--namespace", "pay"}, args...)...)
}

// render returns the objects as Kind/name.
func render(t *testing.T, args ...string) map[string]object {
	objects := map[string]object{}
	for text := range strings.SplitSeq(output(t, template(args...)), "\n---\n") {
		var o object
		Equal(t, "parse", yaml.Unmarshal([]byte(text), &o), nil)
		objects[o.Kind+"/"+o.Metadata.Name] = o
	}
	return objects
}

const everything = "--values=testdata/values.yaml"

func TestTheChartRestartsEveryRoleForNewToolsAndLetsItDrain(t *testing.T) {
	before, after := render(t), render(t, "--set-file=tools=../examples/semel.yaml", "--set=drainSeconds=300")
	Equal(t, "the tools file", after["ConfigMap/semel-tools"].Data["semel.yaml"], read(t, "../examples/semel.yaml"))
	for _, role := range app.Roles {
		was, is := before["Deployment/semel-"+role].Spec.Template, after["Deployment/semel-"+role].Spec.Template
		Equal(t, role+" restarts", was.Metadata.Annotations["checksum/tools"] != is.Metadata.Annotations["checksum/tools"], true)
		Equal(t, role+" has time to drain", slices.Contains(is.Spec.Containers[0].Args, "--drain=300s") && is.Spec.Grace > 300, true)
	}
}

func TestTheChartGivesARoleOnlyItsOwn(t *testing.T) {
	objects := render(t, everything)
	for name, want := range map[string]string{
		"SEMEL_KEY": "api relay dispatcher reconciler", "SEMEL_NATS_CREDS": "api relay dispatcher", "SEMEL_ADMIN_TOKEN": "api", "SEMEL_TLS_KEY": "api",
	} {
		var holders []string
		for _, role := range app.Roles {
			for _, variable := range objects["Deployment/semel-"+role].Spec.Template.Spec.Containers[0].Env {
				if variable.Name == name {
					holders = append(holders, role)
				}
			}
		}
		Equal(t, "the roles with "+name, strings.Join(holders, " "), want)
	}
	nodes := func(role string) string {
		return fmt.Sprint(objects["Deployment/semel-"+role].Spec.Template.Spec.NodeSelector)
	}
	Equal(t, "the nodes", nodes("dispatcher")+nodes("relay"), "map[egress:fixed]map[pool:general]")
}

func TestTheChartRefusesMistakes(t *testing.T) {
	for setting, complaint := range map[string]string{
		"tlsSecrte=server": "tlsSecrte", "postgres.sslMode=prefer": "sslMode", "nats.streamReplicas=7": "streamReplicas",
		"roles.worker.replicas=1": "worker", "key.secret=": "secret", "ingress.host=": "ingress.host is needed",
		"prometheusRule.disabled={SemelTypo}": "there is no alert SemelTypo",
	} {
		refused(t, template(everything, "--set", setting), complaint)
	}
}

func TestTheChartsRulesAreTheFilesForOneInstallation(t *testing.T) {
	objects := render(t, everything)
	text := string(Must(yaml.Marshal(map[string]any{"groups": objects["PrometheusRule/semel"].Spec.Groups}))(t))
	output(t, exec.Command("promtool", "check", "rules", write(t, filepath.Join(t.TempDir(), "rules.yaml"), text)))
	rendered := parseRules(t, text)
	shipped := slices.DeleteFunc(parseRules(t, read(t, rulesFile)), func(r rule) bool { return r.Alert == "SemelKeyConflicts" })
	Equal(t, "rules", len(rendered), len(shipped))

	const job = `job="pay/semel"`
	for n, r := range rendered {
		for _, found := range selector.FindAllStringSubmatch(r.Expr, -1) {
			Equal(t, found[0]+" is narrowed", found[2] == "(" || strings.Contains(found[2], job), true)
		}
		Equal(t, "without the job", strings.NewReplacer("{"+job+"}", "", job+",", "").Replace(r.Expr), shipped[n].Expr)
		if r.Alert != "" {
			Equal(t, "the link", r.Annotations["runbook_url"], "https://wiki.example/semel#"+strings.ToLower(r.Alert))
			Equal(t, "the labels", fmt.Sprint(r.Labels), "map[namespace:pay severity:"+shipped[n].Labels["severity"]+" team:payments]")
		}
	}
	for _, endpoint := range objects["PodMonitor/semel"].Spec.Endpoints {
		Equal(t, "the scrape's job", endpoint.Relabelings[0].Replacement, "pay/semel")
	}
	Equal(t, "the dashboard", strings.TrimSpace(objects["ConfigMap/semel-dashboard"].Data["semel.json"]), strings.TrimSpace(read(t, "helm/files/dashboard.json")))
}

// testChart does a kubelet's part for each deployment, with TLS to Postgres, to a NATS cluster and to the API.
func testChart(t *testing.T, i image) {
	own, client := certificate(t, "server"), certificate(t, "client")
	provider := NewProvider(t, Succeed)
	database, pool := securePostgres(t, own, client)
	cluster := secureNATS(t, own, client)
	secrets := map[string]map[string]string{
		"server": own, "client": client, "authority": {"ca.crt": own["tls.crt"]}, "semel-tools": {"PROVIDER": provider.URL},
		"semel": {
			"key": rand.Text(), "admin-token": rand.Text(), "nats-url": cluster[0].ClientURL(),
			"database-url": EditURL(database, func(u *url.URL) { u.RawQuery = "" }),
		},
	}
	secret := func(name, key string) string {
		Equal(t, "the Secret "+name+" has "+key, secrets[name][key] != "", true)
		return secrets[name][key]
	}
	trusting := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trust(own)}}}

	// A credentials file would need a NATS with an operator.
	objects, api := render(t, everything, "--set=nats.credentials.secret="), ""
	for _, role := range app.Roles {
		spec, root := objects["Deployment/semel-"+role].Spec.Template.Spec, t.TempDir()
		c, env := spec.Containers[0], []string{}
		for _, mount := range c.Mounts {
			v := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v volume) bool { return v.Name == mount.Name })]
			for name, text := range objects["ConfigMap/"+v.ConfigMap.Name].Data {
				write(t, filepath.Join(root, mount.Path, name), text)
			}
			for _, source := range v.Projected.Sources {
				for _, item := range source.Secret.Items {
					write(t, filepath.Join(root, mount.Path, item.Path), secret(source.Secret.Name, item.Key))
				}
			}
		}
		for _, from := range c.EnvFrom {
			for name, value := range secrets[from.Secret.Name] {
				env = append(env, name+"="+value)
			}
		}
		for _, variable := range c.Env {
			if variable.From != nil {
				variable.Value = secret(variable.From.Secret.Name, variable.From.Secret.Key)
			}
			env = append(env, variable.Name+"="+variable.Value)
		}
		p := i.run(t, root, c.Args, env)
		if role == "api" {
			api = p.URL
		}

		get := func(scheme, path string) string {
			status, body := fetch(trusting, strings.ToLower(scheme)+p.URL[strings.Index(p.URL, "://"):]+path)
			Equal(t, role+" answered "+path+" with "+body, status, http.StatusOK)
			return body
		}
		for _, check := range []probe{c.Startup, c.Liveness, c.Readiness} {
			Equal(t, "the probe's port", check.HTTPGet.Port, c.Ports[0].Name)
			get(check.HTTPGet.Scheme, check.HTTPGet.Path)
		}
		scrapes := ""
		for _, endpoint := range objects["PodMonitor/semel"].Spec.Endpoints {
			if endpoint.Port == c.Ports[0].Name {
				scrapes += get(endpoint.Scheme, "/metrics")
			}
		}
		Equal(t, "scrapes of "+role, strings.Count(scrapes, `semel_role{role="`+role+`"} 1`), 1)
	}

	Contains(t, api, "https://")
	semel := func(args ...string) string {
		cmd := exec.Command(i.binary, args...)
		cmd.Env = []string{"SEMEL_URL=" + api, "SEMEL_TOKEN=" + secret("semel", "admin-token"), "SSL_CERT_FILE=" + write(t, filepath.Join(t.TempDir(), "ca"), own["tls.crt"])}
		return output(t, cmd)
	}
	Contains(t, semel("enqueue", "refund", `{"invoice":"4471"}`, "--key", "k", "--wait", "30s"), "committed")
	Equal(t, "refunds", provider.Count(), 1)
	Contains(t, semel("doctor"), "the streams are replicated", "the API uses TLS")
	Equal(t, "Postgres saw only the client's certificate", Value[bool](t, pool, `select bool_and(client_dn is not distinct from '/CN=client')
		from pg_stat_ssl join pg_stat_activity using (pid) where datname = current_database() and application_name = 'semel'`), true)
	for _, s := range cluster {
		Eventually(t, "the streams of work, results and marks on "+s.Name(), func() bool { return Must(s.Jsz(nil))(t).Streams == 3 })
	}
}

// certificate returns a TLS Secret that is its own authority.
func certificate(t *testing.T, name string) map[string]string {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	c := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return map[string]string{
		"tls.crt": encode("CERTIFICATE", Must(x509.CreateCertificate(rand.Reader, c, c, key.Public(), key))(t)),
		"tls.key": encode("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key))(t)),
	}
}

func trust(secret map[string]string) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(secret["tls.crt"]))
	return pool
}

func securePostgres(t *testing.T, own, client map[string]string) (string, *pgxpool.Pool) {
	home := &embedded.Dir{Path: t.TempDir()}
	postgres := Must(home.StartPostgres(t.Context(), embedded.DefaultBinaries(), Log(t)))(t)
	t.Cleanup(postgres.Stop)
	pool, dir := Pool(t, postgres.URL), filepath.Join(home.Path, "postgres", "data")
	owner := Must(os.Stat(dir))(t).Sys().(*syscall.Stat_t)
	for name, text := range map[string]string{"server.crt": own["tls.crt"], "server.key": own["tls.key"], "clients.crt": client["tls.crt"]} {
		Equal(t, "chown", os.Chown(write(t, filepath.Join(dir, name), text), int(owner.Uid), int(owner.Gid)), nil)
	}
	for _, statement := range []string{"alter system set ssl = on", "alter system set ssl_ca_file = 'clients.crt'", "select pg_reload_conf()"} {
		Must(pool.Exec(t.Context(), statement))(t)
	}
	Eventually(t, "Postgres to speak TLS", func() bool { return Value[string](t, pool, "show ssl") == "on" })
	return postgres.URL, pool
}

func secureNATS(t *testing.T, own, client map[string]string) (cluster []*server.Server) {
	pair := Must(tls.X509KeyPair([]byte(own["tls.crt"]), []byte(own["tls.key"])))(t)
	seed := Must(url.Parse("nats://" + Must(embedded.FreeAddress())(t)))(t)
	for n := range 3 {
		options := &server.Options{
			ServerName: fmt.Sprint("nats-", n), JetStream: true, Routes: []*url.URL{seed}, TLSVerify: true, TLSTimeout: Patience.Seconds(),
			TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: trust(client), ClientAuth: tls.RequireAndVerifyClientCert},
			Cluster:   server.ClusterOpts{Name: "nats", Host: "127.0.0.1", Port: server.RANDOM_PORT},
		}
		if n == 0 {
			options.Cluster.Port = Must(net.LookupPort("tcp", seed.Port()))(t)
		}
		cluster = append(cluster, startNATS(t, options))
	}
	Eventually(t, "a JetStream of three", func() bool {
		return slices.ContainsFunc(cluster, func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == 3 })
	})
	return cluster
}
