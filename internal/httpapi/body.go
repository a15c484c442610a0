package httpapi

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// Content reads a request's body. huma's own decoding would pass numbers through
// a float, and take the last of two members with one name.
type Content struct{ request huma.Context }

// Resolve is how huma hands over the request.
func (c *Content) Resolve(request huma.Context) []error {
	c.request = request
	return nil
}

func (c *Content) content() *Content { return c }

// read returns the body as UTF-8, whatever its declared type.
func (c *Content) read(limit int) ([]byte, error) {
	tooLarge := schemas.Errorf(schemas.CodeTooLarge, "the body is larger than the limit of %s; the limit for args is %s",
		payload.Size(limit), payload.Size(schemas.MaxArgsBytes))
	declared, _ := strconv.Atoi(c.request.Header("Content-Length"))
	if declared > limit {
		return nil, tooLarge
	}
	body := bytes.NewBuffer(make([]byte, 0, min(declared, 64<<10)+bytes.MinRead))
	if _, err := body.ReadFrom(io.LimitReader(c.request.BodyReader(), int64(limit)+1)); err != nil {
		return nil, schemas.Errorf(schemas.CodeInvalidRequest, "the body broke off, or came too slowly")
	} else if body.Len() > limit {
		return nil, tooLarge
	}
	return payload.Decode(body.Bytes())
}

// decode reads the body into v. An empty body leaves v as it is.
func decode[T any](c *Content, limit int, v *T, options ...json.Options) error {
	body, err := c.read(limit)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	return unmarshal(body, v, options...)
}

var integer = regexp.MustCompile(`^-?[0-9]+$`)

// Agents number their steps, and use order numbers as keys.
var strict = json.JoinOptions(json.RejectUnknownMembers(true), json.WithUnmarshalers(
	json.UnmarshalFromFunc(func(dec *jsontext.Decoder, text *string) error {
		if dec.PeekKind() != '0' {
			return errors.ErrUnsupported
		}
		number, err := dec.ReadValue()
		if *text = string(number); err == nil && !integer.Match(number) {
			return errors.New("not an integer")
		}
		return err
	})))

func unmarshal[T any](data []byte, v *T, options ...json.Options) error {
	err := json.Unmarshal(data, v, append(options, strict)...)
	if err == nil || schemas.CodeOf(err) != "" {
		return err
	}
	if !utf8.Valid(data) {
		return schemas.Errorf(schemas.CodeInvalidRequest, "the request is not UTF-8; send it in that encoding")
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return schemas.Errorf(schemas.CodeInvalidRequest, "the request: %s", payload.Describe(err))
	}
	field := cmp.Or(strings.TrimPrefix(string(semantic.JSONPointer), "/"), "the request")
	if errors.Is(err, json.ErrUnknownName) {
		return schemas.Errorf(schemas.CodeInvalidRequest, "%.80q is not a field; the fields are %s",
			field, strings.Join(payload.Fields(reflect.TypeFor[T]()), ", "))
	}
	return schemas.Errorf(schemas.CodeInvalidRequest, "%s must be %s", field, payload.Expected(semantic.GoType))
}
