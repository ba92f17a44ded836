package neutronfake

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// A neutronError is a refusal, as Neutron words it.
type neutronError struct {
	status        int
	kind, message string
}

func (e *neutronError) Error() string { return "neutronfake: " + e.kind + ": " + e.message }

func refuse(status int, kind, format string, args ...any) error {
	return &neutronError{status, kind, fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "HTTPBadRequest", format, args...)
}

func invalid(kind, format string, args ...any) error {
	return refuse(http.StatusBadRequest, kind, format, args...)
}

func invalidInput(format string, args ...any) error {
	return invalid("InvalidInput", "Invalid input for operation: "+format+".", args...)
}

func conflict(kind, format string, args ...any) error {
	return refuse(http.StatusConflict, kind, format, args...)
}

func forbidden(rule string) error {
	return refuse(http.StatusForbidden, "PolicyNotAuthorized", "rule:%s is disallowed by policy", rule)
}

var (
	errNoSuchPath = refuse(http.StatusNotFound, "HTTPNotFound", "The resource could not be found.")
	errInternal   = refuse(http.StatusInternalServerError, "HTTPInternalServerError",
		"Request Failed: internal server error while processing your request.")
)

// genericError is the refusal that names no cause but its status.
func genericError(status int) *neutronError {
	text := http.StatusText(status)
	return &neutronError{status, "HTTP" + strings.ReplaceAll(text, " ", ""), text}
}

func errorReply(err error) reply {
	e, ok := errors.AsType[*neutronError](err)
	if !ok {
		e = genericError(http.StatusInternalServerError)
	}
	switch e.status {
	case http.StatusUnauthorized:
		return keystoneError(e.status, "The request you have made requires authentication.")
	case http.StatusRequestURITooLong:
		return reply{status: e.status}
	}
	return jsonReply(e.status, object{"NeutronError": object{"type": e.kind, "message": e.message, "detail": ""}})
}
