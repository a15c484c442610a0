package app_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestUndoRunsOnceAndIsOnBothTimelines(t *testing.T) {
	w := serving(t, `
tools:
  refund:
    http: {url: "${PROVIDER}/refunds"}
    lock: invoice:{args.invoice}
    undo: {tool: reverse, args: {refund: "{result.refund}", note: "undoes {key} of {args.invoice}"}}
  reverse: {http: {url: "${PROVIDER}/reversals"}}`, Succeed)
	in := w.Run("refund", "k", `{"invoice":4471}`, schemas.Committed)
	Equal(t, "an agent takes the key first", w.Submit("reverse", "semel:undo:"+in.ID, `{}`).Code, schemas.CodeInvalidRequest)

	var (
		orders  errgroup.Group
		answers [10]Answer
	)
	for i := range answers {
		orders.Go(func() (err error) {
			answers[i], err = w.Try(http.MethodPost, "/v1/intents/"+in.ID+"/undo", `{"reason":"wrong customer"}`)
			return err
		})
	}
	Equal(t, "orders", orders.Wait(), nil)
	undo, fresh := w.Await(answers[0].ID, schemas.Committed), 0
	for _, a := range answers {
		if Equal(t, a.Raw, a.ID, undo.ID); !a.Duplicate {
			fresh++
		}
	}
	Equal(t, "new intents", fresh, 1)
	w.wantCalls(2)
	Equal(t, "at the provider", w.provider.Requests()[1].URI+w.provider.Requests()[1].Body, `/reversals{"refund":1,"note":"undoes k of 4471"}`)
	Equal(t, "link and lock", undo.UndoOf+undo.Lock, in.ID+"invoice:4471")
	Equal(t, "on the first's timeline", w.event(in.ID, schemas.EventUndoRequested).Intent, undo.ID)
	Equal(t, "on its own", w.event(undo.ID, schemas.EventSubmitted).Intent, in.ID)

	Contains(t, w.Order(undo.ID, "undo", ``).Detail, "names no tool under undo")
	later := w.Submit("refund", "later", `{"invoice":1}`, `"run_at":"2999-01-01T00:00:00Z"`)
	Contains(t, w.Order(later.ID, "undo", ``).Detail, "only a committed intent")
}

const (
	card     = "4242424242424242"
	cardArgs = `{"card":{"number":` + card + `,"cvc":"317"},"to":[{"iban":"DE89 3704/0044","amount":317}],"amount":1.50}`
)

func sensitiveTools(grace string) string {
	return `
tools:
  charge:
    http: {url: "${PROVIDER}/charges"}
    probe: {http: {url: "${PROVIDER}/find?card={args.card.number}&key={provider_key}"}}
    sensitive: [card.number, card.cvc, to.iban]
    lock: card:{args.card.number}
    keep: {sensitive: ` + grace + `}
    undo: {tool: credit, args: {account: "{args.card}"}}
  credit: {http: {url: "${PROVIDER}/credits"}}`
}

func quoting(status int) Handler {
	return func(w http.ResponseWriter, r Received) {
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"sent":%s,"words":%q}`, strings.ReplaceAll(cmp.Or(r.Body, "{}"), "/", `\/`), r.URI+" cvc 317 for "+card+" as TX-317")
	}
}

func TestSensitiveArgumentsReachOnlyTheTool(t *testing.T) {
	w := serving(t, sensitiveTools("1h"), Script(quoting(200), quoting(402), LoseReply, quoting(200)))
	shown := w.Submit("charge", "ok", cardArgs).Raw
	committed := w.Await(w.Get("/v1/intents?key=ok").Intents[0].ID, schemas.Committed)
	Equal(t, "at the provider", w.provider.Requests()[0].Body, cardArgs)
	Equal(t, "result", string(committed.Result),
		`{"sent":{"card":{"number":"***","cvc":"***"},"to":[{"iban":"***","amount":317}],"amount":1.50},"words":"/charges cvc *** for *** as TX-317"}`)
	refused := w.Await(w.enqueue("charge", "refused", cardArgs), schemas.Failed)
	probed := w.Run("charge", "probed", cardArgs, schemas.Committed)
	Contains(t, w.provider.Requests()[3].URI, "card="+card)

	conflict := w.Submit("charge", "ok", strings.Replace(cardArgs, `"317"`, `"318"`, 1))
	Equal(t, "fields", strings.Join(conflict.Fields, " "), "card.cvc")
	undo := w.Await(w.Order(committed.ID, "undo", ``).ID, schemas.Committed)
	Contains(t, w.provider.Requests()[4].Body, card)
	Contains(t, refused.Raw, "as TX-***")
	shown += committed.Raw + refused.Raw + probed.Raw + conflict.Raw + undo.Raw + w.Get("/v1/intents").Raw + w.Submit("charge", "ok", cardArgs).Raw
	for _, id := range []string{committed.ID, refused.ID, probed.ID} {
		shown += w.Get("/v1/intents/" + id + "/timeline").Raw
	}
	for _, r := range w.results(5) {
		shown += fmt.Sprintf("%s %s %s %+v", r.Data.Args, r.Data.Result, r.Data.Lock, r.Data.Error)
	}
	for _, secret := range []string{card, "DE89", `"317"`} {
		Equal(t, "shown: "+secret, strings.Contains(shown, secret), false)
	}
	Equal(t, "rows that hold the number", w.stored(card), w.count("semel.secrets"))
}

func TestErasedArgumentsStillTellDuplicatesFromConflictsAndCanBeGivenAgain(t *testing.T) {
	w := serving(t, sensitiveTools("100ms"), Script(Succeed, Status(402), Succeed))
	later := w.Submit("charge", "unfinished", strings.Replace(cardArgs, card, "5555555555554444", 1), `"run_at":"2999-01-01T00:00:00Z"`)
	committed, failed := w.Run("charge", "ok", cardArgs, schemas.Committed), w.Run("charge", "failed", cardArgs, schemas.Failed)
	Eventually(t, "erasure", func() bool { return w.stored(card) == 0 })
	Equal(t, "kept for "+later.Key, w.stored("5555555555554444"), 1)

	respelt := `{"amount":1.5e0,"to":[{"amount":317.00,"iban":"DE89 3704\/0044"}],"card":{"cvc":"317","number":` + card + `}}`
	Equal(t, "a duplicate", w.Submit("charge", "ok", respelt).Duplicate, true)
	for _, c := range [][3]string{{"4242,", "4243,", "card.number card.cvc to.iban"}, {"1.50", "15", "amount"}, {`"317"`, `317`, "card.number card.cvc to.iban"}} {
		Equal(t, "fields", strings.Join(w.Submit("charge", "ok", strings.Replace(cardArgs, c[0], c[1], 1)).Fields, " "), c[2])
	}

	for id, verb := range map[string]string{failed.ID: "retry", committed.ID: "undo"} {
		Contains(t, w.Order(id, verb, ``).Detail, "erased", "again")
		Contains(t, w.Order(id, verb, `{"args":`+strings.Replace(cardArgs, "4242,", "4243,", 1)+`}`).Detail, "differ")
		w.Await(w.Order(id, verb, `{"args":`+cardArgs+`}`).ID, schemas.Committed)
		Contains(t, w.provider.Requests()[w.provider.Count()-1].Body, card)
	}
	w.wantCalls(4)
	Eventually(t, "the retry's to be erased too", func() bool {
		return w.count("semel.secrets s join semel.intents i on seq = intent where key = 'failed'") == 0
	})
}

func TestAnUndoThatCouldBeWrongOrASecondOneIsRefused(t *testing.T) {
	w := serving(t, `
tools:
  echoed: {http: &http {url: "${PROVIDER}"}, sensitive: [card], undo: {tool: reverse, args: {card: "{result.sent.card}"}}}
  old: {http: *http, undo: {tool: forgetful}}
  reverse: {http: *http}
  forgetful: {http: *http, keep: {key: 1ms}}`, quoting(200))
	Contains(t, w.Order(w.Run("echoed", "a", `{"card":"`+card+`"}`, schemas.Committed).ID, "undo", ``).Detail, "masked value")
	Contains(t, w.Order(w.Run("old", "b", `{}`, schemas.Committed).ID, "undo", ``).Detail, "may have been forgotten")
	w.wantCalls(2)
}
