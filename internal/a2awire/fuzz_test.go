package a2awire

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

func FuzzPartsKeepTheirDataAndCanBeSentOn(f *testing.F) {
	for _, raw := range []string{
		`[{"text":"a"},{"data":{"n":9007199254740993,"f":1.10}}]`, `[{"data":null}]`, `[{"Data":0}]`, `[{"data":1e999}]`, `[{"raw":"YQ==","mediaType":"a/b"}]`,
		`[{"url":"https://files.example/a","metadata":{"a":1}}]`, `[{"text":"a","data":1}]`, `[{"text":""}]`, `[null]`, `[{}]`, `null`,
	} {
		f.Add([]byte(raw))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		var parts, again Parts
		if json.Unmarshal(raw, &parts) != nil {
			return
		}
		for _, part := range parts {
			if data, isData := part.Content.(a2a.Data); isData {
				if value, exact := data.Value.(json.RawMessage); !exact || !bytes.Contains(raw, value) {
					t.Fatalf("%v is not as it was written", data.Value)
				}
			}
		}
		written, err := json.Marshal(parts)
		if err != nil || json.Unmarshal(written, &again) != nil || len(again) != len(parts) {
			t.Fatalf("written again, it is %s, %v", written, err)
		}
		if twice, _ := json.Marshal(again); !bytes.Equal(twice, written) {
			t.Fatalf("%s became %s", written, twice)
		}
	})
}
