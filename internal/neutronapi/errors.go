package neutronapi

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/pool"
)

const requestIDHeader = "X-Openstack-Request-Id"

var errIncomplete = errors.New("it lacks what was asked for")

// kinds has the NeutronError types that mean more than their status. Nil is a passing fault.
var kinds = map[string]error{
	"OverQuota":                            pool.ErrQuota,
	"IpAddressGenerationFailure":           pool.ErrNoAddresses,
	"IpAddressGenerationFailureAllSubnets": pool.ErrNoAddresses,
	"HostNotConnectedToAnySegment":         pool.ErrBinding,
	"HostNotCompatibleWithFixedIps":        pool.ErrBinding,
	"HostConnectedToMultipleSegments":      pool.ErrBinding,
	"SubPortMtuGreaterThanTrunkPortMtu":    pool.ErrInvalid,
	// Unless we chose the address, these are races between Neutron's own workers.
	"IpAddressAlreadyAllocated": nil,
	"MacAddressInUse":           nil,
}

// Refused reports whether err is a NeutronError of one of the given types.
func Refused(err error, types ...string) bool {
	failure, ok := errors.AsType[*pool.CallError](err)
	return ok && slices.Contains(types, failure.Type)
}

// Reclassify returns a failed call as another kind, for a caller that knows
// more than Neutron's error type says.
func Reclassify(err, kind error) error {
	failure, ok := errors.AsType[*pool.CallError](err)
	if !ok {
		return err
	}
	changed := *failure
	changed.Kind = kind
	return &changed
}

// Blames reports whether err is a NeutronError of one of the given types that names the culprit: a port's id, or an attribute.
func Blames(err error, culprit string, types ...string) bool {
	failure, ok := errors.AsType[*pool.CallError](err)
	return ok && culprit != "" && slices.Contains(types, failure.Type) &&
		strings.Contains(strings.ToLower(failure.Message), strings.ToLower(culprit))
}

// notServed reports a path that this Neutron lacks, or hides from these credentials.
func notServed(err error) bool { return Refused(err, "HTTPNotFound") }

// isRefusal reports a failure that says nothing against making other calls.
func isRefusal(err error) bool {
	failure, ok := errors.AsType[*pool.CallError](err)
	return !ok || failure.Kind != nil && !errors.Is(failure.Kind, pool.ErrOutcomeUnknown)
}

// unclear is the kind of a call that got no clear answer. A read has no outcome to doubt.
func (r call) unclear() error {
	if r.method == http.MethodGet {
		return nil
	}
	return pool.ErrOutcomeUnknown
}

func (r call) badReply(reply *http.Response, err error) error {
	return &pool.CallError{
		Op: r.op, Kind: r.unclear(), Status: reply.StatusCode, RequestID: reply.Header.Get(requestIDHeader),
		Err: fmt.Errorf("unusable reply: %w", err),
	}
}

func (r call) classify(err error) error {
	if login, ok := errors.AsType[*gophercloud.ErrUnableToReauthenticate](err); ok {
		failure := &pool.CallError{Op: r.op, Status: http.StatusUnauthorized, Err: err}
		if answer, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](login.ErrOriginal); ok {
			failure = r.answered(answer)
		}
		failure.Message = "cannot renew the token: " + excerpt(login.ErrReauth.Error())
		return failure
	}
	if answer, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); ok {
		return r.answered(answer)
	}
	if !neverSent(err) {
		return &pool.CallError{Op: r.op, Kind: r.unclear(), Err: err}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		// A dial's timeout matches a context's, which would say "may still land".
		return &pool.CallError{Op: r.op, Message: err.Error()}
	}
	return &pool.CallError{Op: r.op, Err: err}
}

func neverSent(err error) bool {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Op == "dial" || failed.Op == "proxyconnect"
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted
}

func (r call) answered(answer gophercloud.ErrUnexpectedResponseCode) *pool.CallError {
	var body struct {
		NeutronError struct{ Type, Message string }
	}
	if json.Unmarshal(answer.Body, &body) != nil || body.NeutronError.Message == "" {
		body.NeutronError.Message = excerpt(string(answer.Body))
	}
	failure := &pool.CallError{
		Op: r.op, Status: answer.Actual, Type: body.NeutronError.Type, Message: body.NeutronError.Message,
		RequestID:  answer.ResponseHeader.Get(requestIDHeader),
		RetryAfter: retryAfter(answer.ResponseHeader.Get("Retry-After")),
		Err:        answer,
	}
	failure.Kind = r.kindOf(failure)
	return failure
}

func (r call) kindOf(failure *pool.CallError) error {
	if Blames(failure, r.port, "PortNotFound") {
		return pool.ErrPortGone
	}
	if kind, known := kinds[failure.Type]; known {
		return kind
	}
	const rateLimited = 498 // what some proxies send for 429
	switch status := failure.Status; {
	case status == http.StatusUnauthorized, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests,
		status == rateLimited, status == http.StatusServiceUnavailable:
		return nil
	case status >= 400 && status < 500 && failure.Type == "":
		return nil // Neutron's refusals have a type, so this is a gateway's, which passed nothing on
	case failure.Type == "HTTPNotFound" && r.port != "" && r.path[len(r.path)-1] == r.port:
		return nil // the port exists, and policy hides it, as a worker that has only just started does
	case status == http.StatusForbidden:
		return pool.ErrForbidden
	case status == http.StatusNotFound:
		return pool.ErrNotFound
	case status == http.StatusConflict, status == http.StatusPreconditionFailed:
		return pool.ErrConflict
	case status >= 400 && status < 500:
		return pool.ErrInvalid
	default:
		return r.unclear()
	}
}

// retryAfter reads a number of seconds or a date.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(header); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}

// excerpt fits a proxy's error page on a line.
func excerpt(text string) string {
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(text), " "))
}
