package app

import (
	"context"
	"sync"
	"time"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/webhook"
)

// startWebhooks registers the file's webhooks in any role, so that their results are
// queued, and sends them where the relay runs.
func (a *App) startWebhooks(ctx context.Context, o *Options) error {
	if o.Config == nil || len(o.Config.Webhooks) == 0 {
		return nil
	}
	endpoints, err := o.Config.Endpoints(o.Env)
	if err != nil {
		return err
	} else if err := webhook.Register(ctx, a.pool, endpoints); err != nil {
		return err
	}
	var tasks sync.WaitGroup
	tasks.Go(func() {
		loop.Every(a.stopping, o.Log, "renew the webhooks", time.Minute, func(ctx context.Context) (bool, error) {
			return false, webhook.Renew(ctx, a.pool, endpoints)
		})
	})
	if o.runs("relay") {
		tasks.Go(func() { webhook.Send(a.stopping, a.pool, a.node.Results.Source(), endpoints, o.Log) })
	}
	a.closers = append(a.closers, tasks.Wait)
	return nil
}
