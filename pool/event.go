package pool

import "time"

// Event tells [Config.OnEvent] that something happened to an owner or a port.
type Event struct {
	Kind EventKind
	// Owner is empty for an event about a port that nobody holds.
	Owner string
	// PortID is empty for EventFailed, EventDelayed and the events of the brake.
	PortID string
	// Waited is the time from the owner's first request, for EventGranted and EventFailed.
	Waited time.Duration
	// Err is the cause, for the kinds that report trouble.
	Err error
}

// EventKind says what an Event reports. Later versions may add kinds.
type EventKind string

const (
	// EventGranted means that the owner has its lease.
	EventGranted EventKind = "granted"
	// EventDelayed means that the owner keeps waiting, for a new reason.
	EventDelayed EventKind = "delayed"
	// EventFailed means that the owner's wait is over without a port. The next
	// TryAcquire returns the error, unless the turn had expired.
	EventFailed EventKind = "failed"
	// EventActive means that a leased port has turned ACTIVE. The Manager looks
	// for that during WaitActive and after Watch; Notify and reconciles tell it too.
	EventActive EventKind = "active"
	// EventReleased means that the owner's lease has ended.
	EventReleased EventKind = "released"
	// EventPortGone means that someone else deleted a leased port.
	EventPortGone EventKind = "port-gone"
	// EventPortBack means that a port reported as gone has turned up, and is its owner's again.
	EventPortBack EventKind = "port-back"
	// EventPortBroken means that someone else has cut a leased port off: it is
	// disabled, or has lost or changed its binding, trunk, VLAN id, MAC or address.
	EventPortBroken EventKind = "port-broken"
	// EventPortSetAside means that a port seems to be nobody's, but is left alone
	// because a pod may be using it.
	EventPortSetAside EventKind = "port-set-aside"
	// EventBrakeOn means that more ports, records or owners seem to have vanished at
	// once than the Manager believes; see [Manager.ConfirmLoss]. Or it means that another
	// Manager with the same ID is handing out ports, so that this one has stopped. Err says which.
	EventBrakeOn EventKind = "brake-on"
	// EventBrakeOff means that they are back, or that their loss was confirmed.
	EventBrakeOff EventKind = "brake-off"
	// EventPortStuck means that a subport stayed DOWN and is being replaced.
	EventPortStuck EventKind = "port-stuck"
)
