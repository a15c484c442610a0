// Package payload checks and encodes the JSON that Semel carries for others:
// arguments, metadata and tools' answers. Numbers never pass through a float.
package payload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel-dev/semel/schemas"
)

// Longer numbers overflow the Postgres type in which requests are compared.
const maxNumberLength = 1000

// Args returns the object that raw is or holds; missing, null and "" mean {}.
func Args(raw []byte) ([]byte, error) {
	raw = bytes.TrimSpace(raw)
	// Escaping makes a string at most six times as long as its content.
	if len(raw) > 0 && raw[0] == '"' && len(raw) <= 6*schemas.MaxArgsBytes {
		inner, err := jsontext.AppendUnquote(nil, raw)
		if err != nil {
			return nil, schemas.Errorf(schemas.CodeInvalidArgs, "args is not valid JSON: %s", Describe(err))
		}
		raw = inner
	}
	object, err := checkObject("args", schemas.CodeInvalidArgs, raw, schemas.MaxArgsBytes)
	if object == nil && err == nil {
		return []byte("{}"), nil
	}
	return object, err
}

// Metadata returns raw if it is an object, and nil if it is missing or null.
func Metadata(raw []byte) ([]byte, error) {
	return checkObject("metadata", schemas.CodeInvalidRequest, raw, schemas.MaxMetadataBytes)
}

func checkObject(name string, code schemas.Code, raw []byte, limit int) ([]byte, error) {
	raw = bytes.TrimSpace(raw)
	switch {
	case len(raw) == 0 || string(raw) == "null":
		return nil, nil
	case len(raw) > limit:
		return nil, schemas.Errorf(schemas.CodeTooLarge, "%s is %d bytes; the limit is %d (%s)", name, len(raw), limit, Size(limit))
	case raw[0] != '{':
		return nil, schemas.Errorf(code, "%s must be a JSON object", name)
	}
	if err := walk(raw, schemas.MaxDepth, true); err != nil {
		return nil, schemas.Errorf(code, "%s: %s", name, Describe(err))
	}
	return raw, nil
}

// Size writes a limit the way the manual does.
func Size(n int) string {
	if n >= 1<<20 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d KiB", n>>10)
}

// Describe words a JSON syntax error for the sender.
func Describe(err error) string {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err.Error()
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Sprintf("the name %.80q appears twice in one object", syntax.JSONPointer.LastToken())
	case strings.Count(string(syntax.JSONPointer), "/") > maxAnswerDepth: // the decoder has a limit of its own
		return fmt.Sprintf("nested deeper than the limit of %d levels", schemas.MaxDepth)
	default:
		return fmt.Sprintf("not valid JSON at byte %d: %v", syntax.ByteOffset, syntax.Err)
	}
}

type walker struct {
	input   bytes.Buffer
	decoder jsontext.Decoder
}

var walkers = sync.Pool{New: func() any { return new(walker) }}

// walk checks that raw is one JSON value. Strict adds what jsonb needs to compare it.
func walk(raw []byte, maxDepth int, strict bool) error {
	w := walkers.Get().(*walker)
	defer walkers.Put(w)
	w.input = *bytes.NewBuffer(raw)
	dec := &w.decoder
	dec.Reset(&w.input, jsontext.AllowDuplicateNames(!strict))
	mayHoldNUL := strict && bytes.Contains(raw, []byte(`\u0000`))
	for {
		token, err := dec.ReadToken()
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		switch kind := token.Kind(); {
		case dec.StackDepth() > maxDepth:
			return fmt.Errorf("nested deeper than the limit of %d levels", maxDepth)
		case kind == '0' && strict && !numberFits(token.String()):
			return fmt.Errorf("the number at %.80q is past the limit: exponents within ±%d, and %d digits",
				dec.StackPointer(), schemas.MaxExponent, maxNumberLength)
		case kind == '"' && mayHoldNUL && bytes.IndexByte([]byte(token.String()), 0) >= 0:
			return fmt.Errorf(`the text at %.80q holds a NUL (\u0000), which cannot be stored`, dec.StackPointer())
		}
		if dec.StackDepth() == 0 {
			if len(bytes.Trim(raw[dec.InputOffset():], " \t\r\n")) > 0 {
				return fmt.Errorf("not valid JSON at byte %d: more text follows the value", dec.InputOffset())
			}
			return nil
		}
	}
}

// numberFits bounds a number's written exponent and its order of magnitude.
func numberFits(number string) bool {
	if len(number) > maxNumberLength {
		return false
	}
	digits, exponent := bytes.TrimPrefix([]byte(number), []byte("-")), 0
	if at := bytes.IndexAny(digits, "eE"); at >= 0 {
		var err error
		if exponent, err = strconv.Atoi(string(digits[at+1:])); err != nil || !exponentFits(exponent) {
			return false
		}
		digits = digits[:at]
	}
	whole, fraction, _ := bytes.Cut(digits, []byte("."))
	if whole[0] != '0' {
		return exponentFits(exponent + len(whole) - 1)
	}
	significant := bytes.TrimLeft(fraction, "0")
	return len(significant) == 0 || exponentFits(exponent-(len(fraction)-len(significant))-1)
}

func exponentFits(e int) bool { return -schemas.MaxExponent <= e && e <= schemas.MaxExponent }
