// Package webhook sends results to HTTP endpoints, signed to the Standard Webhooks
// specification. The relay queues each delivery in Postgres, where it waits out any outage.
package webhook

import (
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/semel-dev/semel/dispatcher/httptool"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/schemas"
)

// Endpoint is a webhook with its variables filled in.
type Endpoint struct {
	Name        string
	Filter      schemas.ResultFilter
	URL         string
	Header      http.Header
	Signers     []*standardwebhooks.Webhook
	Timeout     time.Duration
	Retry       schemas.Retry
	Concurrency int
}

// NewSigner reads a secret. Its error leaves the secret out.
func NewSigner(secret string) (*standardwebhooks.Webhook, error) {
	const shortest = 24 // as the specification asks
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), "whsec_"))
	if err != nil || len(key) < shortest {
		return nil, errors.New("must be whsec_ and at least 24 bytes in base64; make one with: echo whsec_$(openssl rand -base64 32)")
	}
	return standardwebhooks.NewWebhookRaw(key)
}

// send makes one attempt. The reply's outcome is Done if the endpoint accepted the event.
func (e *Endpoint) send(ctx context.Context, event *schemas.ResultEvent) tool.Reply {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	reply := httptool.Caller{
		Render: func(*tool.Call) (httptool.Request, error) { return e.request(event) },
		Classify: func(status int) tool.Outcome {
			if status/100 == 2 {
				return tool.Done
			}
			return tool.Unclear
		},
	}.Call(ctx, tool.Call{Effect: schemas.Idempotent})
	if reply.Status != 0 {
		reply.Message = "the endpoint answered " + strconv.Itoa(reply.Status)
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		reply.Message = "no answer within " + e.Timeout.String()
	}
	return reply
}

func (e *Endpoint) request(event *schemas.ResultEvent) (httptool.Request, error) {
	body, err := results.Encode(event)
	now, signatures := time.Now(), make([]string, len(e.Signers))
	for i := 0; i < len(e.Signers) && err == nil; i++ {
		signatures[i], err = e.Signers[i].Sign(event.ID, now, body)
	}
	header := http.Header{"Content-Type": {results.ContentType}, "User-Agent": {"semel"}}
	maps.Copy(header, e.Header)
	header.Set(standardwebhooks.HeaderWebhookID, event.ID)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return httptool.Request{Method: http.MethodPost, URL: e.URL, Header: header, Body: body}, err
}
