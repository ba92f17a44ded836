package pooladmin

import (
	"errors"
	"net/http"

	"github.com/portpool/portpool/pool"
)

// errorKinds are the errors that keep their identity between handler and client.
var errorKinds = []struct {
	name   string
	err    error
	status int
}{
	{"invalid", pool.ErrInvalid, http.StatusBadRequest},
	{"forbidden", pool.ErrForbidden, http.StatusForbidden},
	{"not-found", pool.ErrNotFound, http.StatusNotFound},
	{"quota", pool.ErrQuota, http.StatusConflict},
	{"no-addresses", pool.ErrNoAddresses, http.StatusConflict},
	{"no-vlans", pool.ErrNoVLANs, http.StatusConflict},
	{"binding", pool.ErrBinding, http.StatusConflict},
	{"conflict", pool.ErrConflict, http.StatusConflict},
	{"drained", pool.ErrDrained, http.StatusConflict},
	{"unsupported", pool.ErrUnsupported, http.StatusNotImplemented},
	{"not-ready", pool.ErrNotReady, http.StatusServiceUnavailable},
	{"closed", pool.ErrClosed, http.StatusServiceUnavailable},
}

// replyError is the body of a failed request.
type replyError struct {
	Message string `json:"error"`
	Kind    string `json:"kind,omitempty"`
}

func newReplyError(err error) (status int, body *replyError) {
	for _, kind := range errorKinds {
		if errors.Is(err, kind.err) {
			return kind.status, &replyError{Message: err.Error(), Kind: kind.name}
		}
	}
	return http.StatusBadGateway, &replyError{Message: err.Error()}
}

func (e *replyError) Error() string { return e.Message }

func (e *replyError) Unwrap() error {
	for _, kind := range errorKinds {
		if kind.name == e.Kind {
			return kind.err
		}
	}
	return nil
}
