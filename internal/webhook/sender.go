package webhook

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/schemas"
)

const (
	idlePoll       = 100 * time.Millisecond
	longestBackoff = time.Hour
	// After this many requests in a row that found the endpoint away, it gets one at a time, with pauses.
	awayAfter    = 16
	longestPause = time.Minute
	// How long requests under way may take to finish at shutdown.
	drain = 3 * time.Second
)

// Send delivers until ctx ends. Each endpoint has its own queue and its own requests
// in flight, so none can hold up another. Any number of processes may send.
func Send(ctx context.Context, pool *pgxpool.Pool, source string, endpoints []*Endpoint, log *slog.Logger) {
	var senders sync.WaitGroup
	for _, e := range endpoints {
		log := log.With("webhook", e.Name)
		s := &sender{Endpoint: e, pool: pool, source: source, log: log, refusals: loop.NewTrouble(log, "deliver to a webhook")}
		senders.Go(func() { s.run(ctx) })
	}
	senders.Wait()
}

type sender struct {
	*Endpoint
	pool     *pgxpool.Pool
	source   string
	log      *slog.Logger
	refusals *loop.Trouble

	registered registration

	flying int
	ended  outcomes
	// away counts toward awayAfter, and from then on nothing is sent before notBefore.
	away      int
	notBefore time.Time
}

// attempt is a delivery that was claimed, and what came of it.
type attempt struct {
	delivery
	event string
	reply tool.Reply
	// cut says that Semel, not the endpoint, ended the request.
	cut bool
}

func (s *sender) run(ctx context.Context) {
	calling, cut := context.WithCancel(context.WithoutCancel(ctx))
	defer cut()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drain, cut) })()
	trouble, back := loop.NewTrouble(s.log, "read a webhook's queue"), make(chan attempt, s.Concurrency)
	for ctx.Err() == nil {
		err := s.pass(calling, s.room(), back)
		if trouble.Report(err); err != nil {
			loop.Sleep(ctx, loop.RetryInterval)
		}
		select {
		case a := <-back:
			for s.note(a); len(back) > 0; {
				s.note(<-back)
			}
		case <-time.After(idlePoll):
		case <-ctx.Done():
		}
	}
	for s.flying > 0 {
		s.note(<-back)
	}
	recording, cancel := context.WithTimeout(context.WithoutCancel(ctx), drain)
	defer cancel()
	trouble.Report(s.pass(recording, 0, back))
}

func (s *sender) room() int {
	switch {
	case s.away < awayAfter:
		return s.Concurrency - s.flying
	case time.Now().Before(s.notBefore):
		return 0
	}
	return max(0, 1-s.flying)
}

// pass records the attempts that have ended, and starts up to room more.
func (s *sender) pass(ctx context.Context, room int, back chan<- attempt) error {
	claimed, err := s.exchange(ctx, room)
	if err != nil {
		return err
	}
	var all deliveries
	for _, d := range claimed {
		all.add(d)
	}
	records, err := results.Read(ctx, s.pool, all.intents, all.revisions)
	for i, d := range claimed {
		switch {
		case err != nil:
			s.ended.putOff(d.unused(), 0, "")
		case records[i] == nil: // retention keeps only the intent's last revision, which has its own delivery
			s.ended.done.add(d)
		case !selects(s.registered.ResultFilter, records[i]): // queued under an earlier filter
			s.ended.done.add(d)
		case !selects(s.Filter, records[i]): // in a rollout, it is for a process with the newer file
			s.ended.putOff(d.unused(), time.Second, "a sender's tools file has another filter than the last that was started")
		default:
			s.flying++
			go func() {
				event := results.Event(s.source, records[i])
				reply := s.send(ctx, event)
				back <- attempt{d, event.ID, reply, reply.Status == 0 && ctx.Err() != nil}
			}()
		}
	}
	return err
}

func selects(filter schemas.ResultFilter, rec *record.Record) bool {
	in := rec.Intent()
	return stream.Selects(filter, in.Tenant, record.Bare(in.Tool), in.State, in.Alert())
}

var awayStatuses = []int{0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

// note decides what becomes of a delivery, and of the endpoint.
func (s *sender) note(a attempt) {
	s.flying--
	if !slices.Contains(awayStatuses, a.reply.Status) {
		s.away = 0
	} else if s.away++; s.away >= awayAfter {
		s.notBefore = time.Now().Add(min(max(s.Retry.Backoff, a.reply.RetryAfter), longestPause))
	}
	switch {
	case a.reply.Outcome == tool.Done:
		s.refusals.Report(nil)
		s.ended.done.add(a.delivery)
	case a.cut:
		s.ended.putOff(a.unused(), 0, "")
	case a.reply.Status == http.StatusGone:
		s.log.Error("the webhook answered 410, and gets nothing more until semel webhooks retry")
		s.ended.gone = true
		s.ended.putOff(a.delivery, 0, a.reply.Message)
	case a.Attempts >= s.Retry.Attempts:
		s.log.Error("parked a webhook delivery", "event", a.event, "error", a.reply.Message)
		s.ended.putOff(a.delivery, parked, a.reply.Message)
	default:
		s.refusals.Report(errors.New(a.reply.Message))
		s.ended.putOff(a.delivery, max(s.backoff(a.Attempts), min(a.reply.RetryAfter, longestBackoff)), a.reply.Message)
	}
}

func (s *sender) backoff(attempts int32) time.Duration {
	pause := math.Ldexp(float64(s.Retry.Backoff), int(attempts-1))
	return time.Duration(min(pause, float64(max(longestBackoff, s.Retry.Backoff))) * (0.8 + 0.4*rand.Float64()))
}
