package schemas

import (
	"errors"
	"fmt"
)

// Code is the stable name of a refusal.
type Code string

// The reasons for which Semel refuses a call.
const (
	CodeInvalidRequest Code = "invalid_request"
	CodeInvalidArgs    Code = "invalid_args"
	CodeMissingKey     Code = "missing_key"
	CodeUnknownTool    Code = "unknown_tool"
	CodeTooLarge       Code = "too_large"
	CodeKeyConflict    Code = "key_conflict"
	CodeNotFound       Code = "not_found"
	CodeWrongState     Code = "wrong_state"
	CodeUnauthorized   Code = "unauthorized"
	CodeForbidden      Code = "forbidden"
	CodeDenied         Code = "denied"
	CodeUnavailable    Code = "unavailable"
)

// Error is a refusal: the call was understood and changed nothing.
type Error struct {
	Code    Code
	Message string
	// Intent is the first intent, for CodeKeyConflict.
	Intent *Intent
	// Fields are the arguments that differ, for CodeKeyConflict.
	Fields []string
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// Errorf returns a refusal with a formatted message.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of the refusal in err, or "" if there is none.
func CodeOf(err error) Code {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return ""
}
