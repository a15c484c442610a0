package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// count writes 12,345.
func count[N int | int32 | int64](n N) string {
	digits := strconv.FormatInt(int64(n), 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func plural[N int | int32 | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return count(n) + " " + many
}

func times(n int) string {
	switch n {
	case 1:
		return "once"
	case 2:
		return "twice"
	}
	return count(n) + " times"
}

// span writes a duration in its two largest units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(large time.Duration, largeName string, small time.Duration, smallName string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d %s %d %s", d/large, largeName, rest, smallName)
		}
		return fmt.Sprintf("%d %s", d/large, largeName)
	}
	switch {
	case d < time.Millisecond:
		return "0 s"
	case d < time.Second:
		return fmt.Sprintf("%d ms", d/time.Millisecond)
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return two(time.Minute, "min", time.Second, "s")
	case d < day:
		return two(time.Hour, "h", time.Minute, "min")
	}
	return two(day, "d", time.Hour, "h")
}

func seconds(s float64) string { return span(time.Duration(s * float64(time.Second))) }

// since is coarse, since it is stale as soon as it is drawn.
func since(t time.Time) string {
	d := time.Since(t).Abs()
	if d >= time.Minute {
		return span(d.Truncate(time.Minute))
	}
	return span(d.Truncate(time.Second))
}

func relative(t time.Time) string {
	switch d := time.Until(t); {
	case d.Abs() < time.Second:
		return "now"
	case d > 0:
		return "in " + since(t)
	}
	return since(t) + " ago"
}

func stamp(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

func iso(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func label(state schemas.State) string { return strings.ReplaceAll(string(state), "_", " ") }

func capital(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

func sentence(text string) string { return capital(strings.TrimSuffix(text, ".")) + "." }

// visible spells out the characters that draw nothing, or turn the text around them:
// an approver must read what the provider will get.
func visible(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// shown is JSON as text. Size is set if Text is only its beginning.
type shown struct{ Text, Size string }

func excerpt(value json.RawMessage) shown { return indented(value, 2<<10) }

// whole has room for the largest arguments.
func whole(value json.RawMessage) shown { return indented(value, schemas.MaxArgsBytes) }

// indented never parses a number, so every digit stays.
func indented(value json.RawMessage, limit int) shown {
	if len(value) > limit {
		return shown{visible(strings.ToValidUTF8(string(value[:limit]), "")), payload.Size(len(value))}
	}
	const worthIndenting = 32 << 10 // deep nesting multiplies the size
	var out bytes.Buffer
	if len(value) > worthIndenting || json.Indent(&out, value, "", "  ") != nil {
		return shown{Text: visible(string(value))}
	}
	return shown{Text: visible(out.String())}
}

// oneLine is enough of some arguments to tell the rows of a table apart.
func oneLine(value json.RawMessage) string { return visible(fmt.Sprintf("%.120s", []byte(value))) }
