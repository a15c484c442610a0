package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/semel-dev/semel/schemas"
)

const problemType = "application/problem+json"

// problem is an RFC 9457 problem.
type problem struct {
	Title  string          `json:"title"`
	Status int             `json:"status"`
	Code   schemas.Code    `json:"code" doc:"Stable; branch on this."`
	Detail string          `json:"detail"`
	Intent *schemas.Intent `json:"intent,omitempty" doc:"With key_conflict, the first intent."`
	Fields []string        `json:"fields,omitempty" doc:"With key_conflict, the arguments that differ."`
}

func (p *problem) Error() string             { return p.Detail }
func (p *problem) GetStatus() int            { return p.Status }
func (p *problem) ContentType(string) string { return problemType }

var statuses = map[schemas.Code]int{
	schemas.CodeInvalidRequest: http.StatusBadRequest,
	schemas.CodeInvalidArgs:    http.StatusBadRequest,
	schemas.CodeMissingKey:     http.StatusBadRequest,
	schemas.CodeUnauthorized:   http.StatusUnauthorized,
	schemas.CodeForbidden:      http.StatusForbidden,
	schemas.CodeDenied:         http.StatusForbidden,
	schemas.CodeNotFound:       http.StatusNotFound,
	schemas.CodeWrongState:     http.StatusConflict,
	schemas.CodeTooLarge:       http.StatusRequestEntityTooLarge,
	schemas.CodeUnknownTool:    http.StatusUnprocessableEntity,
	schemas.CodeKeyConflict:    http.StatusUnprocessableEntity,
	schemas.CodeUnavailable:    http.StatusServiceUnavailable,
}

func newProblem(e *schemas.Error) *problem {
	status := statuses[e.Code]
	return &problem{Title: http.StatusText(status), Status: status, Code: e.Code, Detail: e.Message, Intent: e.Intent, Fields: e.Fields}
}

// problem shows a refusal as it is. Any other error goes to the log, since it may
// name hosts and roles.
func (d *door) problem(err error) *problem {
	if refusal, ok := errors.AsType[*schemas.Error](err); ok {
		return newProblem(refusal)
	}
	if !errors.Is(err, context.Canceled) {
		d.trouble.Report(err)
	}
	return newProblem(&schemas.Error{
		Code:    schemas.CodeUnavailable,
		Message: "Semel could not finish this, and it may or may not have been stored. Send the same request again, with the same key",
	})
}

// huma makes its own errors, about parameters, through this variable alone.
func init() {
	huma.NewError = func(_ int, message string, causes ...error) huma.StatusError {
		var details []string
		for _, cause := range causes {
			if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok {
				details = append(details, fmt.Sprintf("%.100s: %.200s", detail.Location, detail.Message))
			}
		}
		if len(details) > 0 {
			message = strings.Join(details, "; ")
		}
		return newProblem(&schemas.Error{Code: schemas.CodeInvalidRequest, Message: message})
	}
}
