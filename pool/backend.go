package pool

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

// Backend knows how to make and change ports in Neutron; the Manager decides
// what and when. Package pooltest checks an implementation.
//
// Methods are called concurrently, each with a deadline, and must return once
// their context ends. The Manager does the retrying, and sorts errors thus:
//
//   - One that matches ErrQuota, ErrNoAddresses, ErrNoVLANs, ErrBinding,
//     ErrNotFound, ErrForbidden, ErrInvalid, ErrConflict, ErrUnsupported,
//     ErrAddressInUse or ErrPortGone (the very port of the call does not exist)
//     is permanent.
//   - One that matches ErrOutcomeUnknown or a context error may still take effect.
//   - Any other is transient, and must have had no effect.
//
// Neither side changes a slice it got from, or gave to, the other.
//
// Further abilities are separate interfaces, which [Abilities] lists.
type Backend interface {
	// Resolve fills in a Spec's defaults. The Manager remembers the answer for
	// as long as the pool lives.
	Resolve(ctx context.Context, spec Spec) (Target, error)
	// Create makes up to order.Count ports, and never repeats a request that may
	// have landed. It returns every port it knows it made, also with an error,
	// and also those that have a Defect. If others may have been made, the error
	// matches ErrOutcomeUnknown. Order.Description must be sent in the create call
	// itself, since it is how the ports of a lost reply are found.
	Create(ctx context.Context, order Order) ([]Observation, error)
	// List returns all the ports that match, or an error: never a part. It costs
	// a few requests, not some for each port. If it runs out of time while it makes
	// progress, its error matches ErrNotReady too, and the next call gets longer.
	// A port that it leaves out twice, when asked for it by id, is taken as deleted.
	// Whatever a user has left on a port passes to the next owner, unless List reports
	// it as Residue or Spoiled.
	List(ctx context.Context, query Query) ([]Observation, error)
	// Active says for each port whether it is ACTIVE, in as few requests as
	// possible. Ports that do not exist are left out.
	Active(ctx context.Context, ports []Handle) (map[string]bool, error)
	// Update applies a change, in one request unless it has Tags or Scrub.
	Update(ctx context.Context, port Handle, change Change) error
	// Delete detaches and deletes ports of one driver. It returns the ids of
	// those that no longer exist, whoever deleted them, also with an error.
	// A port that a server or router has is left alone, with [ErrPortTaken].
	Delete(ctx context.Context, ports []Handle) ([]string, error)
}

// Target is a resolved Spec.
type Target struct {
	// Driver names the backend in marks: lower-case letters, digits and ".-_".
	Driver string
	// Spec has every field in the form that List reports for a port made from
	// it: project, network, VNIC type, and either groups or another Security.
	// SubnetIDs stays empty only if Neutron has a choice among several subnets,
	// or the port is unplaced on a routed network and gets no address yet.
	Spec Spec
	// DrawsFrom lists the subnets that a new port may take an address from. If
	// it is empty, ports are created one at a time.
	DrawsFrom []string
	// NeedsAttach says that a new port must go through [Attacher.Attach].
	NeedsAttach bool
	// SafeToOverrun says that a bulk create for more addresses than are free does
	// no harm, so the Manager need not count them first.
	SafeToOverrun bool
}

// Order asks for new ports.
type Order struct {
	Target            Target
	Count             int
	Name, Description string
	// Tags may be left out. The Manager writes them to each port that comes back without them.
	Tags []string
	// Addresses and MAC, for a [Customizer], are exactly what the order's one port must have.
	// Either may be empty. If another port has one of them, the error is [ErrAddressInUse].
	Addresses []netip.Addr
	MAC       net.HardwareAddr
}

// Handle is a port as the Manager last saw it. If the Manager has never seen
// it, only Port.ID is set.
type Handle struct {
	// Driver names the backend that made the port, or would serve it.
	Driver string
	// Spec describes the port as it is. SubnetIDs are those of its addresses.
	// Host is empty for a subport that is on no trunk.
	Spec Spec
	Port Port
}

// Observation is a port as Neutron showed it.
type Observation struct {
	Handle
	Name, Description string
	Tags              []string
	// Residue names the attributes, other than those above, that differ from a
	// new port's and that [Change.Scrub] resets: device id and owner, admin state,
	// address pairs, DHCP options, DNS name, QoS policy and binding profile.
	Residue []string
	// Spoiled says why the port cannot be reset for another owner: a floating IP,
	// which the port itself does not show, a second address in a subnet, or a trunk
	// that the driver did not put it on. It is no fault while the port is leased.
	Spoiled string
	// InUse says that a device uses the port: it has a device_id, or is a
	// trunk's parent or subport, or belongs to the network itself.
	InUse bool
	// TakenBy names a server or router that somebody attached the port to. The
	// Manager neither resets nor deletes such a port, but sets it aside.
	TakenBy string
	// Detached says that the port's VM has lost what Attach wrote to it, and that
	// [Change.Reattach] can put that back. The rest describes the port as it will then be.
	Detached bool
	// NeedsRoom says that the port's VM is too full for all that Attach would write. If the port is leased,
	// the Manager deletes idle ports of that VM.
	NeedsRoom bool
	// Disabled says that admin_state_up is false, so the port carries no traffic.
	Disabled bool
	// Age is the least time for which the port has not been written, by Neutron's
	// own clock. It is 0 if that is not known.
	Age time.Duration
	// Defect says why nobody can use the port: a failed binding, a missing
	// address, a subport on no trunk. It matches ErrNotReady if Neutron is still
	// at work on the port, and otherwise a permanent error. If that is ErrNoVLANs,
	// the port's VM has no room to take it back, and idle ports make way for a leased one.
	Defect error
}

// Query selects ports. Exactly one of MarkID, Ports and Adopt is set.
type Query struct {
	// MarkID selects the ports whose description is one of [Query.Marks].
	MarkID string
	// Ports selects by id, whatever the description. A port that does not exist
	// is left out of the answer. An empty id selects nothing,
	// although in Neutron's filters it matches every port.
	Ports []Handle
	// Adopt selects the ports on its networks that have one of its device
	// owners and all of its tags, and are of the kind this backend makes.
	Adopt *Adoption

	// Driver, if set, asks a [Dispatcher] for the ports of that driver alone.
	Driver string
	// Brief says that none of the Ports is about to get a new owner. So the Backend
	// may leave out the costly part of the search for what [Observation.Spoiled] names.
	Brief bool
}

// Marks returns the descriptions that MarkID selects for a driver. Neutron's
// filters ignore case and trailing spaces, so compare its answer with them.
func (q Query) Marks(driver string) []string {
	if q.MarkID == "" {
		return nil
	}
	var marks []string
	for _, record := range []RecordMode{RecordNames, RecordHeld, RecordAdopted} {
		marks = append(marks, Mark{ID: q.MarkID, Driver: driver, Record: record}.String())
	}
	for _, record := range []RecordMode{RecordNames, RecordHeld} {
		marks = append(marks, Mark{ID: q.MarkID, Driver: driver, Record: record, SingleUse: true}.String())
	}
	return marks
}

// Change lists what to write to a port. Nil fields stay as they are.
type Change struct {
	Name, Description *string
	Filter            *Filter
	Tags              *[]string
	// Attributes, for a [Customizer], replace a lease's. Their tags are part of Tags.
	// Previous are those that the lease had, so that only the differences need
	// be written. It is nil if they are not known.
	Attributes, Previous *Attributes
	// IfFree asks for [ErrPortTaken], and no write, if a server or router has the port.
	IfFree bool
	// Reattach writes again what [Observation.Detached] says is lost.
	Reattach bool
	// Scrub resets all that [Observation.Residue] would name.
	Scrub bool
}

// Filter is a port's security: groups if Security is SecurityGroups, else none.
type Filter struct {
	Security         Security
	SecurityGroupIDs []string
}

// equal expects sorted groups.
func (f Filter) equal(other Filter) bool {
	return f.Security == other.Security && slices.Equal(f.SecurityGroupIDs, other.SecurityGroupIDs)
}

// isWithin reports that f lets nothing through that other does not.
func (f Filter) isWithin(other Filter) bool {
	return f.Security == DenyAll || f.Security == other.Security && containsAll(other.SecurityGroupIDs, f.SecurityGroupIDs)
}

// isDefault reports a Filter that only [Backend.Resolve] can spell out.
func (f Filter) isDefault() bool {
	return f.Security == SecurityGroups && len(f.SecurityGroupIDs) == 0
}
