package httpapi

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

func FuzzARequestReadsTheSameAloneAndInABatch(f *testing.F) {
	for _, body := range []string{
		`{"tool":"t","key":4471,"args":{"a":1.10},"run_at":"2027-03-01T09:00:00Z"}`, `{"key":1.5}`, `{"a":1,"a":2}`, "{\"key\":\"\xe9\"}", `7`, `null`, `{`,
	} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var alone, batched schemas.Request
		err := unmarshal([]byte(body), &alone)
		if err != nil && schemas.CodeOf(err) == "" {
			t.Fatalf("not a refusal: %v", err)
		} else if !json.Valid([]byte(body)) {
			if err == nil {
				t.Fatal("it is not JSON, and was accepted")
			}
			return
		}
		var batch batchRequest
		if err := unmarshal([]byte(`{"intents":[{},`+body+`,{}]}`), &batch, payload.Lenient); err != nil || len(batch.Intents) != 3 {
			t.Fatalf("it took its batch with it: %v", err)
		}
		if batchErr := unmarshal(batch.Intents[1], &batched); schemas.CodeOf(batchErr) != schemas.CodeOf(err) || err == nil && !reflect.DeepEqual(alone, batched) {
			t.Fatalf("alone %+v, %v; in a batch %+v, %v", alone, err, batched, batchErr)
		}
	})
}
