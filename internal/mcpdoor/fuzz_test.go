package mcpdoor

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

func FuzzTheGatewayTakesOnlyItsOwnArguments(f *testing.F) {
	for _, arguments := range []string{
		`{"z":1.10,"idempotency_key":"k","a":{"dry_run":true}}`, `{"idempotency_key":7,"dry_run":"true","expect_count":3,"":1}`,
		`"{\"repeat_of\":\"k\"}"`, `{"idempotency\u005fkey":[]}`, ``, `[]`,
	} {
		f.Add([]byte(arguments))
	}
	n := namesFor(schemas.ToolInfo{Counts: true})
	f.Fuzz(func(t *testing.T, arguments []byte) {
		request, err := n.split(arguments)
		if err != nil {
			if schemas.CodeOf(err) == "" {
				t.Fatalf("not a refusal: %v", err)
			}
			return
		}
		var got, want map[string]json.RawMessage
		whole, _ := payload.Args(arguments)
		if json.Unmarshal(whole, &want) != nil || json.Unmarshal(request.Args, &got) != nil {
			t.Fatalf("the tool would get %s", request.Args)
		}
		for _, own := range []string{n.key, n.repeatOf, n.dryRun, n.expectCount} {
			delete(want, own)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("the tool would get %s", request.Args)
		}
	})
}
