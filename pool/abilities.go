package pool

import "context"

// Abilities are the optional interfaces of a [Backend]. Those that it lacks are nil.
type Abilities struct {
	Attacher       Attacher
	Binder         Binder
	AddressCounter AddressCounter
	Surveyor       Surveyor
	Dispatcher     Dispatcher
	Pager          Pager
	Customizer     Customizer
}

// AbilitiesOf finds what a Backend can do. A Backend that wraps another, say to
// add tracing, keeps all of the other's abilities by having the method
//
//	Unwrap() Backend
//
// An ability that the wrapper implements itself takes precedence. Every create and
// update goes through its Create and Update. If it changes List, it must change ListPage too.
func AbilitiesOf(b Backend) Abilities {
	return Abilities{
		Attacher: ability[Attacher](b), Binder: ability[Binder](b), AddressCounter: ability[AddressCounter](b),
		Surveyor: ability[Surveyor](b), Dispatcher: ability[Dispatcher](b), Pager: ability[Pager](b), Customizer: ability[Customizer](b),
	}
}

func ability[T any](b Backend) (found T) {
	if found, ok := b.(T); ok {
		return found
	}
	if wrapper, ok := b.(interface{ Unwrap() Backend }); ok {
		return ability[T](wrapper.Unwrap())
	}
	return found
}

// Pager is a Backend that can list in pages. Without it, all of a deployment's
// ports must fit one call, which a gateway may cut short.
type Pager interface {
	// ListPage returns the next ports that a query selects. A port that exists from
	// the first page to the last is on at least one of them. If the cursor is no
	// longer valid, the error is [ErrNotFound], and the listing starts over.
	ListPage(ctx context.Context, query PageQuery) (Page, error)
}

// PageQuery selects one page of ports, by MarkID or Adopt.
type PageQuery struct {
	Query
	// MadeFor, if set, needs only the ports that a Create for this target has made
	// and nobody has attached or plugged since. Others may be returned too.
	MadeFor *Target
	// Name, if set, needs only the ports with this name. Others may be returned too.
	Name string
	// Cursor is empty for the first page, and then the last page's Next.
	Cursor string
	// Limit is the most ports to ask Neutron for.
	Limit int
}

// Page is a part of a listing.
type Page struct {
	Ports []Observation
	// Next is empty on the last page.
	Next string
}

// Customizer is a Backend that acts on [Order.Addresses], [Order.MAC] and [Change.Attributes].
// Any other is never given them, and requests that need them are [ErrUnsupported].
type Customizer interface {
	// Customizes only declares the ability, and is never called.
	Customizes()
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
	// Restore is set if the move undoes another. It is the port as it was on that
	// host, whose addresses and VLAN id it gets back unless they have been taken.
	Restore *Port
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

// Dispatcher is a Backend made of several, with one chosen for each host. If it has the method
//
//	Drivers() []string
//
// it must heed [Query.Driver]. Each of those drivers is then recovered and compared
// by itself, so that one which fails does not hold up the others.
type Dispatcher interface {
	// DriverFor names the driver for new ports on a host. It is called for every
	// request, so it must answer from memory.
	DriverFor(ctx context.Context, host string) (driver string, err error)
	// Pooled reports whether a driver's ports are kept for reuse.
	Pooled(driver string) bool
}
