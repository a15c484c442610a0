package gate

import (
	"bytes"
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/payload"
)

// mask is also what semel.mask writes.
const mask = "***"

// redactor takes secrets out of what a provider says, since providers echo what they are
// sent. A nil one changes nothing.
type redactor struct {
	// anywhere are replaced wherever they occur, in each spelling that an echo could have.
	anywhere []string
	// words, with the names that they had, would match innocent text. In an error each is replaced
	// where it stands alone; in a result, where a year may be part of an id, only after its name.
	words map[string][]string
	// structured says that JSON has to be read, because an escape could hide a value.
	structured bool
	replacer   *strings.Replacer
}

var (
	shortWord = regexp.MustCompile(`^\w{1,5}$`)
	anyWord   = regexp.MustCompile(`\w+`)
)

// newRedactor finds the sensitive values by where shown differs from whole.
func newRedactor(credentials []string, whole, shown []byte) *redactor {
	masked := !bytes.Equal(whole, shown)
	if !masked && credentials == nil {
		return nil
	}
	r := &redactor{structured: masked}
	for _, secret := range credentials {
		r.add("", secret)
	}
	if masked {
		r.words = map[string][]string{}
		r.compare("", whole, shown)
	}
	return r
}

func (r *redactor) compare(name string, whole, shown jsontext.Value) {
	hidden := string(shown) == `"`+mask+`"`
	switch whole.Kind() {
	case '{':
		var members, theirs map[string]jsontext.Value
		_, _ = json.Unmarshal(whole, &members), json.Unmarshal(shown, &theirs) // shown is the same shape, or the mask
		for name, value := range members {
			if hidden {
				r.compare(name, value, shown)
			} else {
				r.compare(name, value, theirs[name])
			}
		}
	case '[':
		var elements, theirs []jsontext.Value
		_, _ = json.Unmarshal(whole, &elements), json.Unmarshal(shown, &theirs)
		for i, value := range elements {
			if hidden {
				r.compare(name, value, shown)
			} else if i < len(theirs) {
				r.compare(name, value, theirs[i])
			}
		}
	case '"', '0':
		if text, err := jsontext.AppendUnquote(nil, whole); hidden && err == nil {
			r.add(name, string(text))
		} else if hidden {
			r.add(name, string(whole))
		}
	}
}

func (r *redactor) add(name, value string) {
	if len(value) < 6 && shortWord.MatchString(value) {
		r.words[value] = append(r.words[value], name)
	} else if len(value) >= 3 {
		quoted, _ := jsontext.AppendQuote(nil, value) // it came from valid JSON, or a header
		r.anywhere = append(r.anywhere, slices.Compact([]string{
			value, string(quoted[1 : len(quoted)-1]), url.QueryEscape(value), strings.ReplaceAll(url.QueryEscape(value), "+", "%20"),
			strings.ReplaceAll(value, "/", `\/`),
		})...)
	}
}

func (r *redactor) replace(text string) string {
	if r.replacer == nil {
		// The longest first, so that one value inside another leaves no remainder.
		slices.SortFunc(r.anywhere, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
		var pairs []string
		for _, secret := range r.anywhere {
			pairs = append(pairs, secret, mask)
		}
		r.replacer = strings.NewReplacer(pairs...)
	}
	return r.replacer.Replace(text)
}

func (r *redactor) text(text string) string { return r.clean(text, "", false) }

// clean takes the name that the text stands under, and whether it is part of a result.
func (r *redactor) clean(text, name string, result bool) string {
	if r == nil || text == "" {
		return text
	} else if text = r.replace(text); len(r.words) == 0 {
		return text
	}
	return anyWord.ReplaceAllStringFunc(text, func(word string) string {
		names, before := r.words[word], name
		if name = word; names != nil && (!result || slices.ContainsFunc(names, func(own string) bool { return strings.EqualFold(own, before) })) {
			return mask
		}
		return word
	})
}

func (r *redactor) reply(reply *tool.Reply) {
	reply.Message, reply.Body = r.text(reply.Message), r.body(reply.Body, reply.Outcome == tool.Done || reply.Outcome == tool.Partial)
}

// body returns its input if there is nothing to take out.
func (r *redactor) body(body []byte, result bool) []byte {
	if r == nil || len(body) == 0 ||
		!r.structured && !slices.ContainsFunc(r.anywhere, func(secret string) bool { return bytes.Contains(body, []byte(secret)) }) {
		return body
	}
	source := bytes.TrimPrefix(body, []byte("\ufeff"))
	if !jsontext.Value(source).IsValid(payload.Lenient) {
		return []byte(r.clean(string(body), "", result))
	}
	var (
		out    []byte
		copied int64
		name   string
	)
	for dec := jsontext.NewDecoder(bytes.NewBuffer(source), payload.Lenient); dec.PeekKind() != 0; {
		if kind := dec.PeekKind(); kind != '"' && kind != '0' {
			_, _ = dec.ReadToken() // it has been validated
			continue
		}
		raw, _ := dec.ReadValue()
		text := string(raw)
		if unquoted, _ := jsontext.AppendUnquote(nil, raw); raw.Kind() == '"' {
			text = string(unquoted)
		}
		var clean string
		if container, length := dec.StackIndex(dec.StackDepth()); container == '{' && length%2 == 1 {
			name, clean = text, r.replace(text)
		} else {
			clean = r.clean(text, name, result || raw.Kind() == '0')
		}
		if clean != text {
			out, _ = jsontext.AppendQuote(append(out, source[copied:dec.InputOffset()-int64(len(raw))]...), clean)
			copied = dec.InputOffset()
		}
	}
	if out == nil {
		return body
	}
	return append(out, source[copied:]...)
}
