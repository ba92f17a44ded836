package pool

import (
	"context"
	"slices"
)

// Backend knows how to make and change ports in Neutron; the Manager decides
// what and when. Package pooltest checks an implementation.
//
// Methods are called concurrently, each with a deadline, and must return once
// their context ends. The Manager does the retrying, and sorts errors thus:
//
//   - One that matches ErrQuota, ErrNoAddresses, ErrNoVLANs, ErrBinding,
//     ErrNotFound, ErrForbidden, ErrInvalid, ErrConflict, ErrUnsupported or
//     ErrPortGone (the very port of the call does not exist) is permanent.
//   - One that matches ErrOutcomeUnknown or a context error may still take effect.
//   - Any other is passing, and must have had no effect.
//
// Neither side changes a slice it got from, or gave to, the other.
//
// Further abilities are separate interfaces: [Attacher], [Binder],
// [AddressCounter], [Surveyor] and [Dispatcher]. Neither they nor Backend ever gain
// a method. A field that a later version adds to Order, Query, Change or Move
// is set only for a Backend that opts in, through a new interface or its Target.
type Backend interface {
	// Resolve fills in a Spec's defaults. The Manager remembers the answer for
	// as long as the pool lives.
	Resolve(ctx context.Context, spec Spec) (Target, error)
	// Create makes up to order.Count ports, and never repeats a request that may
	// have landed. It returns every port it knows it made, also with an error,
	// and also those that have a Defect.
	Create(ctx context.Context, order Order) ([]Observation, error)
	// List returns all the ports that match, or an error: never a part. It costs
	// a few requests, not some for each port.
	List(ctx context.Context, query Query) ([]Observation, error)
	// Active says for each port whether it is ACTIVE, in as few requests as
	// possible. Ports that do not exist are left out.
	Active(ctx context.Context, ports []Handle) (map[string]bool, error)
	// Update applies a change, in one request unless it has Tags or Scrub.
	Update(ctx context.Context, port Handle, change Change) error
	// Delete detaches and deletes ports of one driver. It returns the ids of
	// those that no longer exist, whoever deleted them, also with an error.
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
	// TakesTags asks for [Order.Tags].
	TakesTags bool
	// SafeToOverrun says that a bulk create for more addresses than are free does
	// no harm, so the Manager need not count them first.
	SafeToOverrun bool
}

// Order asks for new ports.
type Order struct {
	Target            Target
	Count             int
	Name, Description string
	// Tags are set only if the Target takes them. The Manager writes them to
	// each port that comes back without them.
	Tags []string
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
	// Disabled says that admin_state_up is false, so the port carries no traffic.
	Disabled bool
	// Defect says why nobody can use the port: a failed binding, a missing
	// address, a subport on no trunk. It matches ErrNotReady if Neutron is still
	// at work on the port, and otherwise a permanent error.
	Defect error
}

// Query selects ports. Exactly one of its fields is set.
type Query struct {
	// MarkID selects the ports whose description is one of [Query.Marks].
	MarkID string
	// Ports selects by id, whatever the description. The Manager takes a port
	// that is left out of the answer as deleted. An empty id selects nothing,
	// although in Neutron's filters it matches every port.
	Ports []Handle
	// Adopt selects the ports on its networks that have one of its device
	// owners and all of its tags, and are of the kind this backend makes.
	Adopt *Adoption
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
	return marks
}

// Change lists what to write to a port. Nil fields stay as they are.
type Change struct {
	Name, Description *string
	Filter            *Filter
	Tags              *[]string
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

// isDefault reports a Filter that only [Backend.Resolve] can spell out.
func (f Filter) isDefault() bool {
	return f.Security == SecurityGroups && len(f.SecurityGroupIDs) == 0
}

// Attacher is a Backend whose ports need a second step before they work.
type Attacher interface {
	// Attach makes ports that Create has just returned subports of the target's
	// host. It returns those that are attached, with their present status, also
	// with an error. After an error that is not permanent it is called again
	// with the others, and must first find out what the earlier call did.
	Attach(ctx context.Context, target Target, ports []Observation) ([]Observation, error)
}

// Binder is a Backend that can place and move ports.
type Binder interface {
	// Bind writes a port's placement, and may be repeated. A refusal leaves the
	// port as it was. If Neutron accepts the write but fails to bind, the result
	// has a Defect and the error is nil.
	Bind(ctx context.Context, port Handle, move Move) (Observation, error)
}

// Move asks for a new placement. On a routed network the port's addresses
// follow it to the host's segment, and are given back when it is unplaced.
type Move struct {
	Placement
	// KeepAddresses forbids changing or giving back addresses that the port has.
	KeepAddresses bool
}

// AddressCounter is a Backend that can tell how full subnets are. Without it,
// ports are created one at a time: a bulk call that overruns a subnet destroys
// its free addresses on Neutron before 24.
type AddressCounter interface {
	// FreeAddresses counts afresh the free addresses of a network's subnets, by
	// subnet id. It leaves out those that it cannot count.
	FreeAddresses(ctx context.Context, networkID string) (map[string]int, error)
}

// Surveyor is a Backend that can tell which hosts reach a network.
type Surveyor interface {
	// Survey returns a Site for each host, in order, for a number of requests
	// that does not grow with the hosts. It ignores spec.Host.
	Survey(ctx context.Context, spec Spec, hosts []string) ([]Site, error)
}

// Site is what one host can offer a Spec.
type Site struct {
	// Reaches says whether the host reaches the network.
	Reaches Verdict
	// SubnetIDs are the Spec's subnets, or the network's if it names none, that
	// a port on this host can use.
	SubnetIDs []string
	// HasAddress says whether those subnets can address one more port.
	HasAddress Verdict
	// TrunkFull says that the host's trunk has no VLAN id left.
	TrunkFull bool
}

// Verdict is an answer that admits to not knowing.
type Verdict uint8

// The verdicts.
const (
	VerdictUnknown Verdict = iota
	VerdictYes
	VerdictNo
)

// String returns "unknown", "yes" or "no".
func (v Verdict) String() string {
	switch v {
	case VerdictYes:
		return "yes"
	case VerdictNo:
		return "no"
	default:
		return "unknown"
	}
}

// MarshalText gives the same words as String.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what MarshalText wrote. Anything else is [ErrInvalid].
func (v *Verdict) UnmarshalText(text []byte) error {
	return parseWord(v, text, VerdictUnknown, VerdictYes, VerdictNo)
}

// Dispatcher is a Backend made of several, with one chosen for each host.
type Dispatcher interface {
	// DriverFor names the driver for new ports on a host. It is called for every
	// request, so it must answer from memory.
	DriverFor(ctx context.Context, host string) (driver string, err error)
	// Pooled reports whether a driver's ports are kept for reuse.
	Pooled(driver string) bool
}
