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
	return &neutronError{status: status, kind: kind, message: fmt.Sprintf(format, args...)}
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

func notFound(kind, format string, args ...any) error {
	return refuse(http.StatusNotFound, kind, format, args...)
}

func denied(kind, format string, args ...any) error {
	return refuse(http.StatusForbidden, kind, format, args...)
}

func badResource(resource, format string, args ...any) error {
	return invalid("BadRequest", "Bad "+resource+" request: "+format+".", args...)
}

// notImplemented names what Neutron has and the fake lacks.
func notImplemented(what string) error {
	return refuse(http.StatusNotImplemented, "NotImplemented", "neutronfake does not implement %s.", what)
}

func forbidden(rule string) error {
	return denied("PolicyNotAuthorized", "rule:%s is disallowed by policy", rule)
}

var (
	errNoSuchPath = refuse(http.StatusNotFound, "HTTPNotFound", "The resource could not be found.")
	errInternal   = refuse(http.StatusInternalServerError, "HTTPInternalServerError",
		"Request Failed: internal server error while processing your request.")
)

// genericError is the refusal that names no cause but its status.
func genericError(status int) *neutronError {
	text := http.StatusText(status)
	return &neutronError{status: status, kind: "HTTP" + strings.ReplaceAll(text, " ", ""), message: text}
}

func asRefusal(err error) *neutronError {
	if e, ok := errors.AsType[*neutronError](err); ok {
		return e
	}
	return genericError(http.StatusInternalServerError)
}

// refusalOf words an error as the service that r was sent to does.
func (r *request) refusalOf(err error) reply {
	e := asRefusal(err)
	if isKeystonePath(r.path) && e.status != http.StatusUnauthorized {
		return keystoneError(e.status, e.message)
	}
	return errorReply(e)
}

func errorReply(e *neutronError) reply {
	switch e.status {
	case http.StatusUnauthorized:
		return keystoneError(e.status, "The request you have made requires authentication.")
	case http.StatusRequestURITooLong:
		return reply{status: e.status}
	}
	return jsonReply(e.status, object{"NeutronError": object{"type": e.kind, "message": e.message, "detail": ""}})
}
