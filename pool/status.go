package pool

import "time"

// Snapshot is the Manager's state at one moment. It is a copy, sorted by key or owner.
type Snapshot struct {
	Stats
	Pools   []PoolStatus
	Leases  []LeaseStatus
	Waiters []Waiter
}

// Stats is the part of a Snapshot whose size does not grow with the cluster.
type Stats struct {
	Phase Phase
	// RecoveryErr is why the last attempt at recovery failed, until one succeeds.
	// With several drivers, the Manager runs as soon as one has recovered.
	RecoveryErr error
	// LastReconcile is when a recovery or reconcile last succeeded.
	LastReconcile time.Time
	// BrakeErr says why the brake is on: for a mass loss, or because another Manager
	// has the same ID. It is nil while the brake is off.
	// See [Manager.ConfirmLoss].
	BrakeErr error
	// Ports counts the ports of all pools.
	Ports Counts
	// PoolCount and WaiterCount are the lengths of a Snapshot's Pools and Waiters.
	PoolCount, WaiterCount int
	// Hits counts the leases that found an idle port, and Misses those that waited for one.
	Hits, Misses uint64
	// StuckPorts counts the subports replaced for staying DOWN.
	StuckPorts uint64
	// DroppedEvents counts the events that OnEvent was too slow for.
	DroppedEvents uint64
	// Calls counts the calls to the Backend. One call is one or a few requests.
	Calls       []CallCount
	Concurrency Concurrency
}

// Concurrency describes the calls to the Backend at one moment.
type Concurrency struct {
	// Limit is the number of calls at once that Neutron is found to handle, up to
	// [Config.MaxCalls]. Calls that hang do not count against it.
	Limit            int
	UnderWay, Queued int
	// BreakerOpen says that calls are paced, because they keep failing or Neutron asked for a pause.
	BreakerOpen bool
}

// Phase is a stage in a Manager's life.
type Phase string

// The phases, in order.
const (
	PhaseNew        Phase = "new" // Start has not been called, as on a standby replica
	PhaseRecovering Phase = "recovering"
	PhaseRunning    Phase = "running"
	PhaseClosed     Phase = "closed"
)

// Counts is a number of ports for each state.
type Counts struct {
	// Creating ports have been ordered; Activating subports are not ACTIVE yet.
	Creating, Activating int
	Idle, Leased         int
	// Cooling ports rest after a release; Cleaning ones are being checked and reset.
	Cooling, Cleaning int
	Deleting          int
	// SetAside ports are left alone, since a pod may be using them. The record
	// contradicts itself about them, or lacks them although they are in use.
	SetAside int
}

// CallCount counts the calls of one Backend method.
type CallCount struct {
	// Op is the method's name in lower case, such as "create".
	Op string
	// Total includes the failures, which are Refused (permanent), Passing or of Unknown outcome.
	Total, Refused, Passing, Unknown uint64
}

// PoolStatus describes one pool.
type PoolStatus struct { //nolint:revive // of one pool, beside LeaseStatus
	Key   Key
	Size  Size
	Ports Counts
	// IdlePortIDs are in the order they will be handed out.
	IdlePortIDs []string
	Waiters     int
	// Retired says that the pool was drained and has not been used since.
	Retired bool
	// Err is why the last create failed, until one succeeds.
	Err error
}

// LeaseStatus describes one lease.
type LeaseStatus struct {
	Lease
	// Borrowed says that the port came through [Request.PortID].
	Borrowed bool
	// Err is why the port is unusable, such as ErrPortGone.
	Err error
}

// Waiter says why an owner has no port yet.
type Waiter struct {
	Owner string
	// Spec is what the owner asked for.
	Spec  Spec
	Since time.Time
	// Position counts the owners ahead in the same pool.
	Position int
	Reason   WaitReason
	// Err is the last failure on the way to this owner's port.
	Err error
	// NextRetry is when the failed call is repeated, if that is known.
	NextRetry time.Time
	// Behind says what keeps the next call for this owner from starting, if it is queued.
	Behind string
}

// WaitReason says what a Waiter waits for. Later versions may add reasons.
type WaitReason string

// The reasons.
const (
	WaitRecovery   WaitReason = "recovery"   // the Manager has not recovered yet, or the ports it adopted still rest
	WaitResolving  WaitReason = "resolving"  // the Spec's network, groups or trunk are being looked up
	WaitCreating   WaitReason = "creating"   // a port is being made, or is next in line to be
	WaitActivating WaitReason = "activating" // a subport is not ACTIVE yet
	WaitBackOff    WaitReason = "back-off"   // a create failed and will be repeated
	WaitRoom       WaitReason = "room"       // the quota, subnet or trunk is full, but holds ports that will come free
	WaitWriting    WaitReason = "writing"    // the port's name, groups or binding are being written
)

// Report says what a reconcile found and did, or in a dry run would do. Deletes
// and resets that it lists may still be under way.
type Report struct {
	// Listed counts the ports that were compared.
	Listed   int
	Findings []Finding
}

// Finding is one difference between the Manager's view and Neutron's.
type Finding struct {
	Action Action
	PortID string
	// Owner and Host are empty if the port has none.
	Owner, Host string
	// Detail is for people.
	Detail string
}

// Action is what a reconcile does about a Finding. Later versions may add actions.
type Action string

// The actions.
const (
	ActionRestore  Action = "restore"   // a lease is restored from the record
	ActionTakeIn   Action = "take-in"   // a marked port joins its pool
	ActionAdopt    Action = "adopt"     // an unmarked port joins its pool
	ActionRepair   Action = "repair"    // a port is changed back
	ActionDelete   Action = "delete"    // an unusable port is deleted
	ActionForget   Action = "forget"    // an unleased port has vanished
	ActionSetAside Action = "set-aside" // a port is left alone, since a pod may be using it
	ActionReport   Action = "report"    // nothing can be done, as for a lease whose port is gone
)

// HostFit says whether a host can serve a request; see [Manager.FilterHosts].
type HostFit struct {
	Host string
	Fits Verdict
	// Reason is set when Fits is VerdictNo.
	Reason Misfit
	// Warm counts the host's idle ports that could serve the request.
	Warm int
}

// Misfit says why a host cannot serve a request. Later versions may add reasons.
type Misfit string

// The reasons.
const (
	MisfitNoSegment    Misfit = "no-segment"    // the host does not reach the network
	MisfitSegmentFull  Misfit = "segment-full"  // the subnets it reaches have no address left
	MisfitOtherSegment Misfit = "other-segment" // the port's address, or the subnet asked for, is on another segment
	MisfitTrunkFull    Misfit = "trunk-full"    // its trunk has no VLAN id left
	MisfitOtherTrunk   Misfit = "other-trunk"   // the owner's subport is on another host's trunk
)
