package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel-dev/semel/internal/loop"
)

// Postgres is a child process that ends with this one, and is restarted if it ends first.
type Postgres struct {
	// URL, credentials included, is also in the file database-url.
	URL string

	cluster  *cluster
	addr     *address
	bin      string
	release  func() error
	logFile  string
	settings []string

	stop context.CancelFunc
	done chan struct{}
}

// StartPostgres starts the directory's Postgres, creating its data on first use.
// settings are extra "name=value" pairs.
func (d *Dir) StartPostgres(ctx context.Context, binaries Binaries, log *slog.Logger, settings ...string) (*Postgres, error) {
	c, err := openCluster(d.Path)
	if err != nil {
		return nil, fmt.Errorf("start Postgres: %w", err)
	}
	p := &Postgres{cluster: c, logFile: filepath.Join(d.Path, "postgres.log"), settings: settings, done: make(chan struct{})}
	var first *postmaster
	if err = p.prepare(ctx, d, binaries, log); err == nil {
		first, err = p.launch(ctx)
	}
	if err != nil {
		p.close()
		return nil, fmt.Errorf("start Postgres: %w", err)
	}
	ctx, p.stop = context.WithCancel(context.WithoutCancel(ctx))
	go p.supervise(ctx, first, log)
	return p, nil
}

func (p *Postgres) prepare(ctx context.Context, d *Dir, binaries Binaries, log *slog.Logger) error {
	if err := p.cluster.reclaim(ctx); err != nil {
		return err
	}
	major, err := p.cluster.major()
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(d.Path, "database-url")); err != nil && major != 0 {
		return fmt.Errorf("the database's password is lost: %w; restore that file", err)
	}
	if p.addr, err = d.address("database-url", url.URL{Scheme: "postgres", Path: "postgres", RawQuery: "sslmode=disable"}); err != nil {
		return err
	}
	if p.bin, p.release, err = binaries.find(ctx, p.cluster, major, log); err != nil {
		return err
	}
	if major == 0 {
		if err := p.cluster.create(ctx, p.bin, p.addr); err != nil {
			return err
		}
	}
	_, err = p.addr.freePort()
	p.URL = p.addr.String()
	return err
}

func (p *Postgres) supervise(ctx context.Context, running *postmaster, log *slog.Logger) {
	defer close(p.done)
	trouble := loop.NewTrouble(log, "restart Postgres")
	for running != nil {
		select {
		case <-ctx.Done():
			running.shutDown()
			return
		case <-running.exited:
		}
		log.Error("the embedded Postgres ended; restarting it", "log", p.logFile)
		running = nil
		_ = loop.Retry(ctx, trouble, func() (err error) {
			if err = p.cluster.reclaim(ctx); err == nil {
				running, err = p.launch(ctx)
			}
			return err
		})
	}
}

// Program returns the path of one of this Postgres's programs, such as pg_dump.
func (p *Postgres) Program(name string) string { return filepath.Join(p.bin, name) }

// Stop shuts Postgres down cleanly.
func (p *Postgres) Stop() {
	p.stop()
	<-p.done
	p.close()
}

func (p *Postgres) close() {
	if p.cluster.close(); p.release != nil {
		_ = p.release() // it only unlocks a cache entry
	}
}

type postmaster struct {
	process *os.Process
	exited  chan struct{}
}

func (m *postmaster) shutDown() {
	_ = m.process.Signal(syscall.SIGINT) // a fast shutdown; fails only if it has ended
	<-m.exited
}

// launch starts the server and waits until it takes connections.
func (p *Postgres) launch(ctx context.Context) (*postmaster, error) {
	output, err := os.OpenFile(p.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	args := []string{"-D", p.cluster.childPath("data"), "-p", p.addr.Port()}
	for _, setting := range append([]string{
		"listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=on", "synchronous_commit=on",
		"max_connections=300", "shared_buffers=256MB", "max_wal_size=2GB", "autovacuum_naptime=15s", "log_checkpoints=off",
		"log_min_error_statement=panic", // statements hold users' arguments
	}, p.settings...) {
		args = append(args, "-c", setting)
	}
	cmd := p.cluster.command(context.WithoutCancel(ctx), filepath.Join(p.bin, "postgres"), args...)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dismiss, err := watch(cmd.Process.Pid)
	m := &postmaster{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the reason is in its log
		dismiss()
		close(m.exited)
	}()
	if err = errors.Join(err, p.cluster.recordPID(cmd.Process.Pid)); err == nil {
		err = p.awaitReady(ctx, m)
	}
	if err != nil {
		m.shutDown()
		return nil, err
	}
	return m, nil
}

// watch starts a shell that stops pid when this process dies, however it dies: the
// kernel then closes the pipe that the shell is reading.
func watch(pid int) (dismiss func(), err error) {
	shell := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r _ || kill -INT "$1"`, "semel-watchdog", fmt.Sprint(pid))
	shell.SysProcAttr, shell.Env = &syscall.SysProcAttr{Setpgid: true}, []string{}
	pipe, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		return func() {}, fmt.Errorf("start the watchdog: %w", err)
	}
	return func() {
		_, _ = pipe.Write([]byte("\n"))
		_ = shell.Wait()
	}, nil
}

// awaitReady has no limit of its own, since recovery after a crash takes as long as it takes.
func (p *Postgres) awaitReady(ctx context.Context, m *postmaster) error {
	for {
		conn, err := pgconn.Connect(ctx, p.URL+"&connect_timeout=2")
		if err == nil {
			return conn.Close(ctx)
		}
		const startingUp = "57P03"
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code != startingUp {
			return err
		}
		select {
		case <-m.exited:
			text, _ := os.ReadFile(p.logFile)
			return fmt.Errorf("it exited at once; %s ends:\n%s", p.logFile, text[max(0, len(text)-1000):])
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}
