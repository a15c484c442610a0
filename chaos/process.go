package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"

	"github.com/semel-dev/semel/internal/embedded"
)

// process is a child that can be killed and started again.
type process struct {
	name, log string
	command   []string
	env       []string
	// health is a URL that answers 200 once it is up.
	health string
	// died is told if it ends by itself after that.
	died func(error)

	child  *os.Process
	exited chan struct{}
	up     atomic.Bool
}

func (p *process) launch() error {
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.command[0], p.command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = p.env, log, log
	cmd.SysProcAttr = childAttributes()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.child, p.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		if err := cmd.Wait(); p.up.Load() {
			p.died(fmt.Errorf("%s ended by itself, see %s: %w", p.name, p.log, err))
		}
	}()
	return nil
}

// start launches it again if it ends before it is up, as it does when a server is away.
func (p *process) start(ctx context.Context) error {
	err := await(ctx, p.name+", which logs to "+p.log, func(ctx context.Context) error {
		if !p.running() {
			if err := p.launch(); err != nil {
				return err
			}
		}
		status, body, err := send(ctx, http.MethodGet, p.health, nil)
		if err == nil && status != http.StatusOK {
			return fmt.Errorf("it answers %d: %s", status, body)
		}
		return err
	})
	p.up.Store(err == nil)
	return err
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.child != nil
	}
}

func (p *process) kill() {
	if p.up.Store(false); p.running() {
		_ = p.child.Signal(syscall.SIGKILL) // it fails only if the process has ended
		<-p.exited
	}
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

func send(ctx context.Context, method, url string, body io.Reader) (status int, answer []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Authorization", "Bearer "+adminToken)
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

func freeAddress() string {
	address, _ := embedded.FreeAddress() // whoever listens there reports the same error
	return address
}
