package payload

import (
	"reflect"
	"strconv"
	"strings"
	"time"
)

// Fields lists the JSON names of a struct, for an error about one that is not among them.
func Fields(t reflect.Type) []string {
	var names []string
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(names, name)
		}
	}
	return names
}

// Duration is time.ParseDuration, and also reads a whole number of days, such as 30d.
func Duration(text string) (time.Duration, error) {
	if number, ok := strings.CutSuffix(text, "d"); ok {
		days, err := strconv.ParseInt(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err
	}
	return time.ParseDuration(text)
}

// Expected says, in a writer's words, what a value of type t looks like.
func Expected(t reflect.Type) string {
	switch {
	case t == nil:
		return "a value of another kind"
	case t == reflect.TypeFor[time.Time]():
		return "an RFC 3339 time with a zone, such as 2027-03-01T09:00:00Z"
	case t == reflect.TypeFor[time.Duration]():
		return "a duration with a unit, such as 500ms, 30s, 5m, 12h or 30d"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return Expected(t.Elem())
	case reflect.String:
		return "text in quotes"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list, such as [a, b]"
	case reflect.Struct, reflect.Map:
		return "an object of names and values"
	default:
		return "a whole number"
	}
}
