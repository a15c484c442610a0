package payload

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math/big"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/semel-dev/semel/schemas"
)

func seed(f *testing.F) {
	for _, text := range []string{
		``, `null`, `""`, ` {"a": [1.10, {"b": null}]} `, `"{\"a\":1}"`, `"\"{}\""`, `{"a":1,"a":2}`, `{"a":"\u0000"}`, `{"a":"\\u0000"}`, `{"\ud800":1}`,
		`{"a":9.9e400}`, `{"a":10e400}`, `{"a":0.1e-400}`, `{"a":0e999}`, "\ufeff{}", "{}\u00a0", "caf\xe9", "a\x00", "é"[:1], `{} {}`,
		strings.Repeat(`{"a":`, 64) + `[]` + strings.Repeat(`}`, 64),
	} {
		f.Add([]byte(text))
	}
}

// storable reads JSON with another parser, and reports whether it keeps to the limits in the manual.
func storable(raw []byte, maxDepth int) bool {
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.UseNumber()
	for depth := 0; depth <= maxDepth; {
		token, err := dec.Token()
		if err != nil {
			return json.Valid(raw) && utf8.Valid(raw)
		}
		switch token := token.(type) {
		case json.Delim:
			depth += map[json.Delim]int{'{': 1, '[': 1, '}': -1, ']': -1}[token]
		case string:
			if strings.Contains(token, "\x00") {
				return false
			}
		case json.Number:
			low, _ := new(big.Rat).SetString("1e-400")
			high, _ := new(big.Rat).SetString("1e401")
			if n, ok := new(big.Rat).SetString(string(token)); !ok || n.Sign() != 0 && (n.Abs(n).Cmp(low) < 0 || n.Cmp(high) >= 0) {
				return false
			}
		}
	}
	return false
}

func FuzzArgsAreAStorableObjectOrARefusal(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, raw []byte) {
		object, err := Args(raw)
		if err != nil {
			if schemas.CodeOf(err) == "" || CheckText("", err.Error(), 1000) != nil {
				t.Fatalf("not a refusal that can be shown: %q", err)
			}
			return
		}
		if object[0] != '{' || !storable(object, schemas.MaxDepth) {
			t.Fatalf("accepted %q", object)
		}
		quoted, _ := json.Marshal(string(object))
		for _, again := range [][]byte{object, quoted} {
			if same, err := Args(again); err != nil || !bytes.Equal(same, object) {
				t.Fatalf("%q reads as %q, %v", again, same, err)
			}
		}
	})
}

func FuzzAnyAnswerBecomesJSONThatGivesItBack(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		value, encoding, cut := Answer(body, false)
		if len(body) == 0 {
			return
		} else if cut || !json.Valid(value) || !utf8.Valid(value) {
			t.Fatalf("stored as %q", value)
		}
		got, want := value, body
		var text string
		switch _ = json.Unmarshal(value, &text); encoding {
		case schemas.EncodingText:
			got = []byte(text)
		case schemas.EncodingBase64:
			got, _ = base64.StdEncoding.DecodeString(text)
		default:
			want = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("%q reads back as %q", value, got)
		}
		for _, incomplete := range []bool{false, true} {
			if excerpt, _ := Excerpt(body, incomplete); !storable(excerpt, maxAnswerDepth) {
				t.Fatalf("jsonb could not hold the excerpt %q", excerpt)
			}
		}
		if message := Message(string(body)); CheckText("", message, 2000) != nil {
			t.Fatalf("Postgres could not hold the message %q", message)
		}
	})
}
