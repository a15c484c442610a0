//go:build surroundings

package surroundings_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

func mustRetry(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == "40001"
}

func TestCallersWithOneSnapshot(t *testing.T) {
	for _, level := range []pgx.TxIsoLevel{pgx.RepeatableRead, pgx.Serializable} {
		t.Run(string(level), func(t *testing.T) {
			s, url := newSite(t), Migrated(t)
			s.start(url, app.Roles...)
			s.ok(http.MethodPut, "/v1/tenants/default/credentials/KEY", `{"value":"a secret"}`)
			ctx, pool := t.Context(), Pool(t, url)
			client := outbox.New(pool)
			ways := []func(tx pgx.Tx, key, invoice string) (duplicate bool, err error){
				func(tx pgx.Tx, key, invoice string) (bool, error) {
					in, err := client.EnqueueTx(ctx, tx, schemas.Request{Tool: "guarded", Key: key, Args: fmt.Appendf(nil, `{"invoice":%q}`, invoice)})
					return in.Duplicate, err
				},
				func(tx pgx.Tx, key, invoice string) (duplicate bool, err error) {
					err = tx.QueryRow(ctx, `select duplicate from semel.enqueue('guarded', $1, jsonb_build_object('invoice', $2::text))`, key, invoice).Scan(&duplicate)
					return duplicate, err
				},
			}
			within := func(use func(pgx.Tx) error) error {
				return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: level}, use)
			}

			// A rival that the snapshot does not show: under the same key, or the same action under another.
			for i, enqueue := range ways {
				for _, suffix := range []string{"", " again"} {
					invoice := fmt.Sprint("unseen", i, len(suffix))
					err := within(func(tx pgx.Tx) error {
						Must(tx.Exec(ctx, `select from semel.tools`))(t)
						s.Run("guarded", invoice, fmt.Sprintf(`{"invoice":%q}`, invoice), schemas.Committed)
						_, err := enqueue(tx, invoice+suffix, invoice)
						return err
					})
					Equal(t, fmt.Sprint("a serialization failure: ", err), mustRetry(err), true)
					Equal(t, "the retry", within(func(tx pgx.Tx) error {
						Equal(t, "a duplicate", Must(enqueue(tx, invoice+suffix, invoice))(t), true)
						return nil
					}), nil)
				}
			}

			var (
				callers errgroup.Group
				created atomic.Int32
			)
			const invoices = 40
			for caller := range 8 {
				callers.Go(func() error {
					for i := 0; i < invoices; {
						var duplicate bool
						err := within(func(tx pgx.Tx) (err error) {
							duplicate, err = ways[caller%2](tx, fmt.Sprint("k", i, "-", caller/4), fmt.Sprint(i))
							return err
						})
						if mustRetry(err) {
							continue
						} else if i++; err != nil {
							return err
						} else if !duplicate {
							created.Add(1)
						}
					}
					return nil
				})
			}
			Equal(t, "the callers", callers.Wait(), nil)
			Equal(t, "callers who were told that theirs was new", created.Load(), invoices)
			s.ranOnce(pool, invoices+4)
		})
	}
}
