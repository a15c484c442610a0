package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

const (
	crashIntents = 3000
	crashSpacing = 10 * time.Millisecond
	// A kill comes, on average, after this many intents.
	intentsPerKill = 300
)

// compareCrashes gives every contender the same actions, and kills them all at the same moments.
func (s *servers) compareCrashes(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	var victims []*victim
	for i := range contenders {
		v := &victim{contender: &contenders[i], effects: map[string]int{}}
		url, err := s.create(ctx, "crashes"+strconv.Itoa(i))
		if err != nil {
			return err
		}
		if v.trial, err = newTrial(ctx, url, 0); err != nil {
			return err
		}
		defer v.end()
		if err := v.open(ctx, i); err != nil {
			return err
		}
		victims = append(victims, v)
	}

	var (
		agents   errgroup.Group
		keys     []string
		kills    int
		lastKill time.Time
		moments  = rand.New(rand.NewPCG(1, 2))
		total    = scaled(crashIntents)
		tick     = time.Tick(crashSpacing)
	)
	for n, next := 0, min(total, intentsPerKill)/2; n < total; n++ {
		<-tick
		args := newRefund()
		keys = append(keys, args.Key)
		for _, v := range victims {
			agents.Go(func() error { return v.submit(ctx, args) })
		}
		if n == next {
			kills, lastKill, next = kills+1, time.Now(), n+intentsPerKill/2+moments.IntN(intentsPerKill)
			for _, v := range victims {
				v.kill()
			}
			for _, v := range victims {
				if err := v.launch(); err != nil {
					return err
				}
			}
		}
	}
	if err := agents.Wait(); err != nil {
		return err
	}
	rows := make([]string, len(victims))
	for i, v := range victims {
		agents.Go(func() (err error) {
			rows[i], err = v.judge(ctx, keys, lastKill)
			return err
		})
	}
	if err := agents.Wait(); err != nil {
		return err
	}
	table := newTable(out)
	fmt.Fprintf(table, "\n%d actions, %d kills\tdoubled\tlost\tdone, but reported failed\tflagged as unknown\tlast kill until nothing is left to run\n", total, kills)
	fmt.Fprintln(table, strings.Join(rows, "\n"))
	return table.Flush()
}

// victim is a contender's database, provider and worker process.
type victim struct {
	*trial
	contender *contender
	job       job
	listener  *net.TCPListener
	process   *exec.Cmd

	mu      sync.Mutex
	effects map[string]int
}

func (v *victim) open(ctx context.Context, n int) (err error) {
	provider := httptest.NewServer(v)
	v.atEnd(provider.Close)
	v.job = job{Contender: n, DatabaseURL: v.databaseURL, Provider: provider.URL}
	if v.job.NATSURL, err = startBroker(v.trial); err != nil {
		return err
	}
	// The socket outlives each worker, so that an agent's retry waits for the next one.
	if v.listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}); err != nil {
		return err
	}
	v.atEnd(func() { _ = v.listener.Close() })
	if err := v.launch(); err != nil {
		return err
	}
	v.atEnd(v.kill)
	ready, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+v.listener.Addr().String(), nil)
	if err != nil {
		return err
	}
	return send(web, ready)
}

// ServeHTTP is a provider that deduplicates nothing. It acts at once, and takes a while to say so.
func (v *victim) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v.mu.Lock()
	if r.Method == http.MethodPost {
		v.effects[r.URL.Path[1:]]++
	} else if v.effects[r.URL.Path[1:]] == 0 {
		w.WriteHeader(http.StatusNotFound)
	}
	v.mu.Unlock()
	time.Sleep(halfACall)
}

func (v *victim) launch() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	socket, err := v.listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	v.process = exec.Command(self)
	v.process.Env, v.process.ExtraFiles = append(os.Environ(), workerVariable+"="+v.job.String()), []*os.File{socket}
	v.process.Stderr = os.Stderr
	return v.process.Start()
}

func (v *victim) kill() {
	if v.process.Process != nil {
		_, _ = v.process.Process.Kill(), v.process.Wait()
	}
}

// submit retries, with the same key, until it hears that the action was accepted.
func (v *victim) submit(ctx context.Context, args refund) error {
	for {
		if err := post(ctx, web, "http://"+v.listener.Addr().String(), args); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// judge waits until the system has nothing left to run, and sets what it says beside what the provider saw.
func (v *victim) judge(ctx context.Context, keys []string, lastKill time.Time) (row string, err error) {
	if err := v.until(ctx, `not exists (select from (`+v.contender.verdicts+`) v (key, verdict) where verdict is null)`); err != nil {
		return "", errors.Join(fmt.Errorf("%s did not finish", v.contender.name), err)
	}
	took := time.Since(lastKill)
	var (
		key, verdict                        string
		verdicts                            = map[string]string{}
		doubled, lost, misreported, unknown int
	)
	rows, _ := v.pool.Query(ctx, v.contender.verdicts)
	if _, err := pgx.ForEachRow(rows, []any{&key, &verdict}, func() error { verdicts[key] = verdict; return nil }); err != nil {
		return "", err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, key := range keys {
		switch effects := v.effects[key]; {
		case effects > 1:
			doubled++
		case verdicts[key] == "unknown":
			unknown++
		case effects == 0:
			lost++
		case verdicts[key] != "done":
			misreported++
		}
	}
	return fmt.Sprintf("%s\t%d\t%d\t%d\t%d\t%.0f s", v.contender.name, doubled, lost, misreported, unknown, took.Seconds()), nil
}
