package config

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

func anyVariable(string) (string, bool) { return "https://pay.example", true }

// Parse starts no server and fetches nothing.
func FuzzAFileIsReadAsJSONOrRefusedAtALine(f *testing.F) {
	example, err := os.ReadFile("../../examples/resend.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(example))
	for _, source := range []string{
		"tools:\n  a: &a {http: {url: '${U}/{args.a}', body: [1.10, !!str 2, ~]}}\n  b:\n    <<: [*a]\n    description: |\n      x\n",
		"mcp_servers: {s: {command: [a], tools: {t: {probe: {mcp: {tool: f}, present: data.ok}}}}}\npolicy: [{when: 'true', deny: no}]",
		"a: &a [*a]", "? a\n: b", "%YAML 1.2\n---\n- - a\n...\n", "{a}", "~", "a: &b", "&a a: *a", `a: "\ud800\0"`,
	} {
		f.Add(source)
	}
	located := regexp.MustCompile(`^semel\.yaml:\d+: `)
	f.Fuzz(func(t *testing.T, source string) {
		if _, err := Parse("semel.yaml", []byte(source), anyVariable); err != nil && !located.MatchString(err.Error()) {
			t.Fatalf("no line is named: %v", err)
		}
		doc, err := parseYAML([]byte(source))
		if err != nil {
			return
		} else if !json.Valid(doc.json) {
			t.Fatalf("it became %s", doc.json)
		}
		if !strings.Contains(source, "\r") {
			if windows, err := parseYAML([]byte(strings.ReplaceAll(source, "\n", "\r\n"))); err != nil || string(windows.json) != string(doc.json) {
				t.Fatalf("with CRLF it reads otherwise: %v", err)
			}
		}
	})
}

func TestAMappingMergesSeveralAndTheFirstWins(t *testing.T) {
	doc, err := parseYAML([]byte("- &a {x: 1}\n- &b {<<: *a, y: 2}\n- &c {x: 3, y: 3, z: 3}\n- {<<: [*b, *c], w: 0}"))
	if err != nil || !strings.HasSuffix(string(doc.json), `{"w":0,"y":2,"x":1,"z":3}]`) {
		t.Fatal(doc, err)
	}
}

func TestANoBreakSpaceInTheLayoutIsNamed(t *testing.T) {
	for source, want := range map[string]string{
		"tools:\n\u00a0\u00a0refund: {}":                       "2: a no-break space",
		"lease:\u00a015s\ntools: {}":                           "1: a no-break space",
		"a: prix\u00a0:\u00a010\u00a0€\nb: |\n  \u00a0c\nd: 1": "<nil>",
	} {
		if _, err := parseYAML([]byte(source)); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", source, err, want)
		}
	}
}

func TestABombIsRefusedInBoundedMemory(t *testing.T) {
	multiplied := func(first string) string {
		for i := range 30 {
			first += fmt.Sprintf("\na%d: &a%[1]d [%s]", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
		}
		return first
	}
	merges := "m0: &m0 {a: 1}"
	for i := range 90 {
		merges += fmt.Sprintf("\nm%d: &m%[1]d {<<: [*m%d, *m%[2]d]}", i+1, i)
	}
	for name, source := range map[string]string{
		"aliases":            multiplied("a0: &a0 x"),
		"aliases of text":    multiplied("a0: &a0 " + strings.Repeat("x", 100_000)),
		"merges":             merges,
		"an alias of itself": "a: &a [*a, *a]",
		"a merge of itself":  "a: &a {<<: *a}",
		"brackets":           strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000),
		"braces":             strings.Repeat("{a: ", 50_000) + "1" + strings.Repeat("}", 50_000),
		"dashes":             strings.Repeat("- ", 100_000) + "a",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Parse("semel.yaml", []byte(source), anyVariable)
		runtime.ReadMemStats(&after)
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; !strings.Contains(fmt.Sprint(err), "deep") || allocated > 300 {
			t.Errorf("%s: %d MiB in all, and %.200v", name, allocated, err)
		}
	}
}
