package stream

import (
	"context"
	"time"
)

const (
	hedgeAfter = time.Second
	// As long as the client library waits for one request.
	hedgeLimit = 5 * time.Second
)

// Hedge runs requests that are safe to repeat, again each second, and returns the first outcome. A
// request that meets an election or a dead connection is never answered; a slow one is still heard.
func Hedge[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(ctx, hedgeLimit)
	defer cancel()
	first := make(chan outcome, 1)
	for {
		go func() {
			value, err := ask(ctx)
			select {
			case first <- outcome{value, err}:
			default:
			}
		}()
		select {
		case o := <-first:
			return o.value, o.err
		case <-ctx.Done():
			var none T
			return none, ctx.Err()
		case <-time.After(hedgeAfter):
		}
	}
}
