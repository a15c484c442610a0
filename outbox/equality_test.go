package outbox_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/semel-dev/semel/schemas"
)

// -rapid.seed=0 explores at random, and -rapid.checks for longer.
func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "200") }

// value is JSON in which equal values are held alike. spell writes it in any of its ways.
type value interface{ spell(*rapid.T) string }

type (
	word    string // true, false or null
	text    string
	list    []value
	object  map[string]value
	instant time.Time
	// number is digits × 10^exponent, where digits has no zero at either end.
	number struct {
		sign, digits string
		exponent     int
	}
	zero struct{}
)

func space(t *rapid.T) string { return rapid.SampledFrom([]string{"", " ", "\r\n\t"}).Draw(t, "space") }

func (w word) spell(*rapid.T) string { return string(w) }

func (zero) spell(t *rapid.T) string {
	return rapid.SampledFrom([]string{"0", "-0", "0.00", "0e5", "-0.0E-3"}).Draw(t, "zero")
}

func (s text) spell(t *rapid.T) string {
	out := `"`
	for _, r := range s {
		if r >= ' ' && r != '"' && r != '\\' && rapid.Bool().Draw(t, "plain") {
			out += string(r)
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			out += fmt.Sprintf(`\u%04x`, unit)
		}
	}
	return out + `"`
}

func (n number) spell(t *rapid.T) string {
	zeros := rapid.IntRange(0, 4).Draw(t, "zeros")
	digits := n.digits + strings.Repeat("0", zeros)
	point := rapid.IntRange(0, len(digits)).Draw(t, "point")
	out, exponent := strings.TrimSuffix(digits[:point]+"."+digits[point:], "."), n.exponent-zeros+len(digits)-point
	if point == 0 {
		out = "0" + out
	}
	if exponent != 0 {
		out += fmt.Sprintf(rapid.SampledFrom([]string{"e%d", "E%+d", "e%03d"}).Draw(t, "exponent"), exponent)
	}
	return n.sign + out
}

func (i instant) spell(t *rapid.T) string {
	zone := time.FixedZone("", 15*60*rapid.IntRange(-48, 56).Draw(t, "zone"))
	layout := rapid.SampledFrom([]string{time.RFC3339Nano, "2006-01-02T15:04:05.000000000-07:00"}).Draw(t, "layout")
	return `"` + time.Time(i).In(zone).Format(layout) + `"`
}

func (l list) spell(t *rapid.T) string {
	var elements []string
	for _, element := range l {
		elements = append(elements, space(t)+element.spell(t))
	}
	return "[" + strings.Join(elements, ",") + space(t) + "]"
}

func (o object) spell(t *rapid.T) string {
	var members []string
	for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(o))).Draw(t, "order") {
		members = append(members, text(name).spell(t)+space(t)+":"+o[name].spell(t))
	}
	return "{" + space(t) + strings.Join(members, ",") + "}"
}

// Text that looks like numbers and structure is there for the fingerprint, which edits JSON as text.
var texts = rapid.StringOfN(rapid.SampledFrom([]rune("aA 1.0,]}\"\\/\né\u0301鍵😀")), 0, 6, -1)

func anyValue(t *rapid.T, depth int) value {
	switch kind := rapid.IntRange(0, 5).Draw(t, "kind"); {
	case kind == 0 && depth > 0:
		return anyObject(t, depth-1)
	case kind == 1 && depth > 0:
		l := make(list, rapid.IntRange(0, 3).Draw(t, "length"))
		for i := range l {
			l[i] = anyValue(t, depth-1)
		}
		return l
	case kind == 2:
		return text(texts.Draw(t, "text"))
	case kind == 3:
		return rapid.SampledFrom([]value{word("null"), word("true"), word("false"), zero{}}).Draw(t, "word")
	}
	return number{
		rapid.SampledFrom([]string{"", "-"}).Draw(t, "sign"), rapid.StringMatching(`([1-9][0-9]{0,24})?[1-9]`).Draw(t, "digits"),
		rapid.IntRange(-300, 300).Draw(t, "magnitude"),
	}
}

func anyObject(t *rapid.T, depth int) object {
	o := object{}
	for range rapid.IntRange(0, 3).Draw(t, "members") {
		o[texts.Draw(t, "name")] = anyValue(t, depth)
	}
	return o
}

// changed returns a value that differs from v in one small way.
func changed(t *rapid.T, v value) value {
	switch v := v.(type) {
	case number:
		return rapid.SampledFrom([]value{
			number{v.sign, v.digits + "00000000000000000001", v.exponent - 20}, number{v.sign, v.digits, v.exponent + 1},
			number{map[string]string{"": "-"}[v.sign], v.digits, v.exponent}, text(v.spell(t)),
		}).Draw(t, "number")
	case text:
		return v + " "
	case list:
		if i := rapid.IntRange(0, len(v)).Draw(t, "element"); i < len(v) {
			return slices.Concat(v[:i], list{changed(t, v[i])}, v[i+1:])
		}
		return slices.Concat(v, list{word("null")})
	case object:
		name, other := rapid.SampledFrom(append(slices.Sorted(maps.Keys(v)), "new")).Draw(t, "member"), maps.Clone(v)
		if other[name] = word("null"); v[name] != nil {
			other[name] = changed(t, v[name])
		}
		return other
	}
	return list{v}
}

// The tool refund ignores reason, and compares at as an instant.
func TestRespellingIsADuplicateAndAnyRealChangeAConflict(t *testing.T) {
	l, keys := newLedger(t), 0
	rapid.Check(t, func(t *rapid.T) {
		keys++
		key, content := fmt.Sprint(keys), anyObject(t, 3)
		at := time.Unix(rapid.Int64Range(0, 1<<32).Draw(t, "seconds"), rapid.Int64Range(0, 999_999_999).Draw(t, "nanoseconds"))
		spelt := func(content value, at time.Time) []byte {
			args := object{"v": content, "at": instant(at)}
			if rapid.Bool().Draw(t, "has a reason") {
				args["reason"] = anyValue(t, 1)
			}
			written := args.spell(t)
			if rapid.Bool().Draw(t, "as a string") {
				written = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`, "\n", `\n`, "\t", `\t`).Replace(written) + `"`
			}
			return []byte(written)
		}
		submit := func(args []byte, want string) {
			if got := verdict(l.Enqueue(t.Context(), schemas.Request{Tool: "refund", Key: key, Args: args})); !strings.HasPrefix(got, want) {
				t.Fatalf("%s: got %q, want %q", args, got, want)
			}
		}
		submit(spelt(content, at), "new")
		submit(spelt(content, at), "duplicate")
		submit(spelt(changed(t, content), at), "key_conflict v")
		submit(spelt(content, at.Add(time.Nanosecond)), "key_conflict at")

		// Retention leaves only a fingerprint, which has to tell the same.
		if _, err := l.pool.Exec(t.Context(), `
			update semel.intents i set args = null, fingerprint = semel.fingerprint(i.id, i.args, v.identity)
			from semel.tool_versions v where v.id = i.version and i.key = $1`, key); err != nil {
			t.Fatal(err)
		}
		submit(spelt(content, at), "duplicate")
		submit(spelt(changed(t, content), at), "key_conflict")
	})
}
