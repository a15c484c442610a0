//go:build surroundings

package surroundings_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/semel-dev/semel/consumers"
	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// tour takes every way in and out, with servers and callers that reach Postgres as they are told.
func (s *site) tour(serverURL, callerURL string) {
	t, ctx := s.t, s.t.Context()
	s.start(serverURL, app.Roles...)
	s.start(serverURL, "api", "dispatcher")
	pool, events := Pool(t, callerURL), s.Follow("?state=failed")
	s.consume(pool)

	s.Run("refund", "plain", `{"amount":9007199254740993}`, schemas.Committed)
	Equal(t, "a conflict", s.Submit("refund", "plain", `{}`).Code, schemas.CodeKeyConflict)
	Contains(t, s.Story(s.Run("refund", "lost", `{"do":"lose"}`, schemas.Committed).ID), "unknown", "probe")
	failed := s.Run("refund", "declined", `{"do":"decline"}`, schemas.Failed)
	Equal(t, "the event", Receive(t, events).Subject, failed.ID)

	s.ok(http.MethodPut, "/v1/tenants/default/credentials/KEY", `{"value":"a secret"}`)
	guarded := s.Run("guarded", "a", `{"invoice":"1","card":"4242"}`, schemas.Committed)
	Equal(t, "one action under two keys", s.Submit("guarded", "b", `{"invoice":"1","card":"4242"}`).ID, guarded.ID)
	s.Await(s.Order(guarded.ID, "undo", ``).ID, schemas.Committed)
	approver := Client{T: t, URL: s.URL, Token: s.ok(http.MethodPost, "/v1/tokens", `{"subject":"ann","role":"approver","expires_at":"2999-01-01T00:00:00Z"}`).Secret}
	approver.Order(s.Run("approved", "large", `{}`, schemas.AwaitingApproval).ID, "approve", ``)
	s.ok(http.MethodPost, "/v1/tools/paced/pause", ``)
	for i := range 20 {
		s.Submit("paced", fmt.Sprint("paced", i), `{}`)
	}
	s.ok(http.MethodPost, "/v1/tools/paced/resume", ``)

	client := outbox.New(pool)
	request := func(key string) schemas.Request {
		return schemas.Request{Tool: "refund", Key: key, Args: []byte(`{"é":"'\\"}`)}
	}
	Must(client.Wait(Bounded(t), Must(client.Enqueue(ctx, request("go")))(t).ID))(t)
	Equal(t, "in a transaction", pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		_, err := client.EnqueueBatchTx(ctx, tx, []schemas.Request{request("go"), request("pgx")})
		return err
	}), nil)
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	tx := Must(db.BeginTx(ctx, nil))(t)
	Must(client.EnqueueSQLTx(ctx, tx, request("database/sql")))(t)
	Equal(t, "commit", tx.Commit(), nil)
	Equal(t, "SQL", Value[string](t, pool, `select state from semel.enqueue('refund', $1)`, "sql"), "pending")

	const calls, committed = 30, 29
	s.ranOnce(pool, calls)
	Eventually(t, "each result to be booked", func() bool { return Value[int](t, pool, `select count(*) from booked`) == committed })
	Eventually(t, "each result at the webhook, which failed once", func() bool { return s.hook.Count() >= committed+1 })
	Contains(t, s.ok(http.MethodPost, "/v1/results/replay", `{"since":"2020-01-01T00:00:00Z","states":["committed"]}`).Raw, fmt.Sprint(committed))
	Equal(t, "listed", len(s.ok(http.MethodGet, "/v1/intents?state=committed&tool=paced&since=2020-01-01T00:00:00Z", ``).Intents), 20)
	for _, path := range []string{"/v1/status", "/v1/doctor", "/v1/tools", "/v1/tokens", "/v1/webhooks"} {
		s.ok(http.MethodGet, path, ``)
	}
	s.verifies(pool)
	Contains(t, s.Get("/metrics").Raw, "semel_database_up 1", `semel_intents_total{tool="paced"} 20`)
	Equal(t, "booked after a replay", Value[int](t, pool, `select count(*) from booked`), committed)
}

// consume books each committed intent in a table that would take it twice.
func (s *site) consume(pool *pgxpool.Pool) {
	t := s.t
	Must(pool.Exec(t.Context(), `create table booked (key text)`))(t)
	inbox := Must(consumers.NewInbox(t.Context(), pool, consumers.InboxConfig{Name: "books", Logger: Log(t)}))(t)
	from := Must(consumers.NewSubscriber(s.broker.Connect(), consumers.Config{Group: "books", Logger: Log(t)}))(t)
	ended := make(chan error, 1)
	go func() {
		ended <- inbox.Run(t.Context(), from, consumers.Filter{States: []schemas.State{schemas.Committed}},
			consumers.HandleTx(func(ctx context.Context, tx pgx.Tx, e consumers.Event[struct{}, struct{}]) error {
				_, err := tx.Exec(ctx, `insert into booked values ($1)`, e.Key)
				return err
			}))
	}()
	t.Cleanup(func() {
		if err := <-ended; err != nil && !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
}

func TestEveryWayToSendAStatement(t *testing.T) {
	for _, mode := range []string{"simple_protocol", "exec", "describe_exec"} {
		t.Run(mode, func(t *testing.T) {
			s, url := newSite(t), InMode(Database(t), mode)
			s.tour(url, url)
		})
	}
}

func TestADatabaseWithOtherDefaults(t *testing.T) {
	s, url := newSite(t), Database(t)
	Must(Pool(t, url).Exec(t.Context(), `do $$ begin
		execute format('alter database %I set default_transaction_isolation = serializable', current_database());
		execute format('alter database %I set timezone = ''Asia/Kathmandu''', current_database());
	end $$`))(t)
	s.tour(url, url)
}
