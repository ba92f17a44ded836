package pool

import (
	"errors"
	"time"
)

// warmUpTime covers a restarted Neutron's workers, which are not all ready at once.
const warmUpTime = 10 * time.Second

// warmUp notices that Neutron is back after being unreachable. A worker that is
// still loading its policy denies or hides what it will allow a moment later.
type warmUp struct {
	unreachable bool
	ends        time.Time
}

// excuse takes the outcome of every call, and makes a denial during the warm-up transient.
func (w *warmUp) excuse(err error, now time.Time) error {
	if isUnreachable(err) {
		w.unreachable = true
	} else if w.unreachable {
		w.unreachable, w.ends = false, now.Add(warmUpTime)
	}
	if now.Before(w.ends) && isAny(err, ErrForbidden, ErrNotFound) && !mayStillLand(err) {
		return errors.New("just after an outage: " + err.Error())
	}
	return err
}

// isUnreachable reports a call that got no answer, or only a gateway's.
func isUnreachable(err error) bool {
	const badGateway = 502
	failure, ok := errors.AsType[*CallError](err)
	if !ok || isPermanent(err) || errors.Is(err, errCallerLeft) {
		return false
	}
	return failure.Status == 0 || failure.Status >= badGateway
}
