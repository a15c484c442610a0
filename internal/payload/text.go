package payload

import (
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/semel-dev/semel/schemas"
)

// Decoded reads a text file as UTF-8, past any byte-order mark.
func Decoded(file io.Reader) io.Reader {
	return transform.NewReader(file, byMark())
}

// Decode is Decoded, for text that is in memory.
func Decode(text []byte) ([]byte, error) {
	decoded, _, err := transform.Bytes(byMark(), text)
	return decoded, err
}

func byMark() transform.Transformer { return unicode.BOMOverride(encoding.Nop.NewDecoder()) }

// Message makes a tool's error text short and safe to store.
func Message(text string) string {
	const limit = 2000
	return strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), limit)], "\x00", "\ufffd"), "\ufffd")
}

// CheckText refuses text of more than limit characters, and what Postgres cannot store.
func CheckText(name, text string, limit int) error {
	switch {
	case len(text) > limit && utf8.RuneCountInString(text) > limit:
		return schemas.Errorf(schemas.CodeInvalidRequest, "%s is longer than the limit of %d characters", name, limit)
	case !utf8.ValidString(text) || strings.IndexByte(text, 0) >= 0:
		return schemas.Errorf(schemas.CodeInvalidRequest, "%s must be UTF-8 text without NUL", name)
	}
	return nil
}

// CheckName is CheckText for text that cannot be blank.
func CheckName(name, text string, limit int) error {
	if strings.TrimSpace(text) == "" {
		return schemas.Errorf(schemas.CodeInvalidRequest, "%s is missing or blank", name)
	}
	return CheckText(name, text, limit)
}
