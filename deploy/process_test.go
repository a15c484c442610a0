//go:build deploycheck

package deploy_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	. "github.com/semel-dev/semel/internal/testenv"
)

// image is what the Dockerfile makes: its binary, and its variables.
type image struct {
	binary string
	env    []string
}

// TestWithTheImage runs the Dockerfile's own build command, once for all that need the binary.
func TestWithTheImage(t *testing.T) {
	dockerfile, out := read(t, "Dockerfile"), t.TempDir()
	line := func(pattern string) string {
		found := regexp.MustCompile(`(?m)^` + pattern + `$`).FindStringSubmatch(dockerfile)
		Equal(t, "the Dockerfile has "+pattern, found != nil, true)
		return found[1]
	}
	build := exec.Command("sh", "-c", strings.ReplaceAll(line(`RUN (.*go build.*)`), "/out", out))
	build.Dir = ".."
	output(t, build)
	i := image{filepath.Join(out, "semel"), strings.Fields(line(`ENV (.*)`))}
	Contains(t, output(t, exec.Command("go", "version", "-m", i.binary)), "CGO_ENABLED=0")
	Contains(t, read(t, "../go.mod"), "\ngo "+line(`FROM .*golang:(\S+) AS build`))

	for name, test := range map[string]func(*testing.T, image){
		"chart": testChart, "compose": testCompose, "manual": testManual, "alerts": testAlerts,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, i)
		})
	}
}

// testManual shows that each command in the manual exists, with its flags.
func testManual(t *testing.T, i image) {
	manual := read(t, "../docs/runbook.md") + read(t, "../docs/deploy.md")
	commands := regexp.MustCompile("(?m)(?:^|`)semel ([a-z][^`#>|\n]*)").FindAllStringSubmatch(manual, -1)
	Equal(t, "there are commands", len(commands) > 0, true)
	for _, command := range commands {
		help := output(t, exec.Command("sh", "-c", i.binary+" "+command[1]+" --help"))
		// An unknown subcommand gets its parent's help.
		Equal(t, command[1]+" is a whole command", strings.Contains(help, "[command]"), false)
	}
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	text, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, text, &complaint)
	}
	return string(text)
}

func refused(t *testing.T, cmd *exec.Cmd, because string) {
	t.Helper()
	text, err := cmd.CombinedOutput()
	Equal(t, cmd.String()+" fails", err != nil, true)
	Contains(t, string(text), because)
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	Equal(t, "make a directory", os.MkdirAll(filepath.Dir(path), 0o700), nil)
	Equal(t, "write", os.WriteFile(path, []byte(text), 0o600), nil)
	return path
}

type process struct {
	URL string
	// stop sends SIGTERM, and expects a clean exit.
	stop func()

	mu  sync.Mutex
	log bytes.Buffer
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(text)
}

func (p *process) printed() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

// launch runs cmd until the test ends. It returns once the log matches ready, whose group is the address.
func launch(t *testing.T, cmd *exec.Cmd, ready string) *process {
	t.Helper()
	p, exited := &process{}, make(chan error, 1)
	cmd.Stdout, cmd.Stderr = p, p
	Equal(t, "start", cmd.Start(), nil)
	go func() { exited <- cmd.Wait() }()
	p.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := Receive(t, exited); err != nil || t.Failed() {
			t.Errorf("%s: %v\n%.4000s", cmd, err, p.printed())
		}
	})
	t.Cleanup(p.stop)
	var found []string
	Eventually(t, cmd.String()+" to be ready", func() bool {
		found = regexp.MustCompile(ready).FindStringSubmatch(p.printed())
		return found != nil || len(exited) > 0
	})
	Equal(t, "it is ready", found != nil, true)
	p.URL = found[1]
	return p
}

// run is a container of the image whose files are under root, and which listens on loopback.
func (i image) run(t *testing.T, root string, args, env []string) *process {
	t.Helper()
	here := strings.NewReplacer("=/", "="+root+"/", "=:8470", "=127.0.0.1:0")
	cmd := exec.Command(i.binary)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, here.Replace(arg))
	}
	for _, variable := range append(i.env[:len(i.env):len(i.env)], env...) {
		cmd.Env = append(cmd.Env, here.Replace(variable))
	}
	cmd.Dir = root
	return launch(t, cmd, `"msg":"serving","url":"([^"]+)"`)
}
