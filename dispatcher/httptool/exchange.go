package httptool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/tracing"
	"github.com/semel-dev/semel/schemas"
)

// Exchange is one request that must not be sent twice, and what came of it.
type Exchange struct {
	sender    sender
	transport *http.Transport
	taken     atomic.Bool
	response  atomic.Pointer[http.Response]
}

type exchangeKey struct{}

// Watch returns a context whose first request through a NewClient is the exchange.
func Watch(ctx context.Context, effect schemas.Effect) (context.Context, *Exchange) {
	e := &Exchange{transport: repeatable}
	if effect == schemas.Unsafe {
		e.transport = unrepeatable
	}
	e.sender.deadline, _ = ctx.Deadline()
	ctx, e.sender.abort = context.WithCancelCause(ctx)
	return context.WithValue(ctx, exchangeKey{}, e), e
}

// Close ends the exchange's context.
func (e *Exchange) Close() { e.sender.abort(nil) }

func (e *Exchange) send(request *http.Request) (*http.Response, error) {
	request = request.WithContext(httptrace.WithClientTrace(request.Context(), e.sender.trace()))
	if user := request.URL.User; user != nil && request.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	if traceparent := tracing.Of(request.Context()); traceparent != "" && request.Header.Get(tracing.Header) == "" {
		request.Header.Set(tracing.Header, traceparent)
	}
	response, err := e.transport.RoundTrip(request)
	e.response.Store(response)
	return response, err
}

// Reply says how far the exchange got: Deferred if nothing left, and otherwise
// Unanswered, with the response's status and headers if there was one.
func (e *Exchange) Reply(err error) tool.Reply {
	sent, response := e.sender.seal(), e.response.Load() //nolint:bodyclose // its receiver does
	switch {
	case response == nil && !sent:
		return tool.Reply{Outcome: tool.Deferred, Message: "nothing was sent: " + Describe(err)}
	case response == nil:
		return tool.Reply{Message: "no answer: " + Describe(err)}
	}
	reply := tool.Reply{
		Status: response.StatusCode, Header: response.Header, RetryAfter: retryAfter(response.Header),
		Replayed: strings.EqualFold(response.Header.Get("Idempotent-Replayed"), "true"),
	}
	if reply.Status/100 != 2 {
		reply.Message = strings.TrimSpace(fmt.Sprintf("the provider answered %d %s", reply.Status, http.StatusText(reply.Status)))
	} else if err != nil {
		reply.Message = "no answer: " + Describe(err)
	}
	return reply
}

// NewClient is for protocol libraries. It follows no redirect, and sends the first
// request of a watched context as that exchange. around wraps every request.
func NewClient(around func(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error)) *http.Client {
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: roundTripper(func(request *http.Request) (*http.Response, error) {
			e, _ := request.Context().Value(exchangeKey{}).(*Exchange)
			if e == nil || e.taken.Swap(true) {
				e = &Exchange{transport: repeatable, sender: sender{abort: func(error) {}}}
			}
			return around(request.Clone(request.Context()), e.send)
		}),
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func retryAfter(header http.Header) time.Duration {
	const longest = 365 * 24 * time.Hour
	value := header.Get("Retry-After")
	if value == "" {
		return 0
	}
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(max(0, time.Until(at)), longest)
	}
	return 0
}

// Describe words an error for an intent, without the URL, which may hold a secret.
func Describe(err error) string {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errLate):
		return "the tool's timeout passed"
	case errors.Is(err, context.Canceled):
		return "the worker was shutting down"
	case errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed):
		return errDropped.Error()
	}
	// Tenants read these, so the addresses go too.
	if _, lookup := errors.AsType[*net.DNSError](err); lookup {
		return "the provider's host could not be looked up"
	} else if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err
	}
	return fmt.Sprint(err)
}
