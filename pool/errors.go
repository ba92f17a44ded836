package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Errors to test for with [errors.Is].
var (
	// ErrNotReady means "ask again": recovery has not ended, or the port is on its way.
	ErrNotReady = errors.New("not ready")
	// ErrQuota means that the project's port quota, or the idle budget, is used up.
	ErrQuota = errors.New("port quota exhausted")
	// ErrNoAddresses means that the subnet or segment is full.
	ErrNoAddresses = errors.New("no free address")
	// ErrAddressInUse means that another owner's port, or a stranger's, has the
	// address or MAC that a Request asks for.
	ErrAddressInUse = errors.New("address in use")
	// ErrPortTaken, an [ErrConflict], refuses to delete, move or relabel a port
	// that somebody has attached to a server or router.
	ErrPortTaken = fmt.Errorf("%w: a device has the port", ErrConflict)
	// ErrNoVLANs means that a VM takes no more ports: its trunk has no VLAN id left
	// or, with the macvlan driver, its port has as many address pairs as Neutron allows.
	ErrNoVLANs = errors.New("no free VLAN id")
	// ErrBinding means that the host is unknown, down or cannot reach the network.
	ErrBinding = errors.New("cannot bind to host")
	// ErrNotFound means that a network, subnet, group, trunk or lent port does not exist.
	ErrNotFound = errors.New("not found")
	// ErrForbidden means that the credentials lack a right.
	ErrForbidden = errors.New("forbidden")
	// ErrInvalid means that an argument or setting is wrong.
	ErrInvalid = errors.New("invalid")
	// ErrConflict means that a request contradicts a lease or the state of a resource.
	ErrConflict = errors.New("conflict")
	// ErrUnknownOwner means that the owner holds no lease.
	ErrUnknownOwner = errors.New("unknown owner")
	// ErrPortGone means that someone else deleted the port. Release its owner to start over.
	ErrPortGone = errors.New("port is gone")
	// ErrUnsupported means that the driver cannot do that.
	ErrUnsupported = errors.New("unsupported")
	// ErrClosed means that the context given to Start has ended.
	ErrClosed = errors.New("manager is closed")
	// ErrDrained means that [Manager.Drain] retired the pool during the wait.
	ErrDrained = errors.New("pool was drained")
	// ErrNotActive means that a subport stayed DOWN for [Config.SettleTimeout].
	// It is replaced, so callers see this only as the cause of a long wait.
	ErrNotActive = errors.New("subport did not become ACTIVE")
	// ErrOutcomeUnknown means that a write got no clear answer, and may still take effect.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// CallError is a failed call to Neutron. Find it with [errors.As].
type CallError struct {
	// Op says what was tried, such as "create ports".
	Op string
	// Kind is the error of this package that the failure amounts to, or nil for
	// a transient error that had no effect.
	Kind error
	// Status is the HTTP status, or 0 if no answer came.
	Status int
	// Type and Message are those of the NeutronError in the answer.
	Type, Message string
	// RequestID finds the call in Neutron's logs.
	RequestID string
	// RetryAfter is the pause the server asked for. All pools keep it.
	RetryAfter time.Duration
	// Err is the underlying error, if there is more to say.
	Err error
}

// Error implements error.
func (e *CallError) Error() string {
	parts := []string{e.Op}
	if e.Kind != nil {
		parts = append(parts, e.Kind.Error())
	}
	if e.Status != 0 {
		parts = append(parts, strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.Status, e.Type)))
	}
	if e.Message != "" {
		parts = append(parts, e.Message)
	} else if e.Err != nil {
		parts = append(parts, e.Err.Error())
	}
	if e.RequestID != "" {
		return fmt.Sprintf("%s (%s)", strings.Join(parts, ": "), e.RequestID)
	}
	return strings.Join(parts, ": ")
}

// Is matches Kind.
func (e *CallError) Is(target error) bool { return e.Kind != nil && errors.Is(e.Kind, target) }

// Unwrap returns Err.
func (e *CallError) Unwrap() error { return e.Err }

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// isScarcity reports a refusal that deleting other ports may lift.
func isScarcity(err error) bool { return isAny(err, ErrQuota, ErrNoAddresses, ErrNoVLANs) }

// isPermanent reports a refusal that repeating the call will not change.
func isPermanent(err error) bool {
	return isScarcity(err) ||
		isAny(err, ErrBinding, ErrNotFound, ErrForbidden, ErrInvalid, ErrConflict, ErrPortGone, ErrUnsupported, ErrUnknownOwner, ErrAddressInUse)
}

// mayStillLand reports a write that Neutron may have carried out, or may yet.
func mayStillLand(err error) bool {
	return isAny(err, ErrOutcomeUnknown, context.DeadlineExceeded, context.Canceled)
}

func isTimeout(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// errCallerLeft marks a read that was cancelled along with its caller.
var errCallerLeft = errors.New("its caller has left")

// notReady names the cause without wrapping it: a waiter's last failure must
// not read as the answer.
func notReady(reason WaitReason, cause error) error {
	if cause == nil {
		return fmt.Errorf("%w: %s", ErrNotReady, reason)
	}
	return fmt.Errorf("%w: %s; last cause: %s", ErrNotReady, reason, cause.Error())
}

// wrap says what was being done when err happened, unless it is nil.
func wrap(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
}

// withCause adds the last failure to the error that ended a wait.
func withCause(err, cause error) error {
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w; last cause: %w", err, cause)
}
