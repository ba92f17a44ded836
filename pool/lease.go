package pool

import (
	"cmp"
	"encoding/json"
	"net"
	"net/netip"
	"slices"
)

// Lease is an owner's hold on a port. It is a copy: changing it changes nothing.
type Lease struct {
	Owner string
	// Spec describes the port as it is, with every default filled in.
	Spec Spec
	Port Port
}

// Port has what a CNI plugin needs to plug a Neutron port.
type Port struct {
	ID string
	// TrunkID and VLAN are set for a subport.
	TrunkID string
	VLAN    int
	// ParentID is set for a port in a VM that has no trunk. It is the VM's own
	// port, which lets this one's addresses and MAC through.
	ParentID string
	// Active says that Neutron was seen to report the port ACTIVE for this owner.
	Active bool
	MAC    net.HardwareAddr
	// Addresses is empty only for an unplaced port on a routed network.
	Addresses []Address
	MTU       int
	// VIFType and VIFDetails, a JSON object, are Neutron's binding:vif_type and
	// binding:vif_details. Its default policy hides both from project members.
	VIFType    string
	VIFDetails json.RawMessage
	// Profile is the [Placement.Profile] that a bare-metal port has.
	Profile json.RawMessage
}

// Address is one of a port's addresses, with the settings of its subnet.
type Address struct {
	SubnetID string
	// Prefix is the port's address with the subnet's length, such as 10.0.0.5/24.
	Prefix netip.Prefix
	// Gateway is the zero Addr if the subnet has none.
	Gateway netip.Addr
	Routes  []Route
	DNS     []netip.Addr
}

// Route is one of a subnet's host routes.
type Route struct {
	Destination netip.Prefix
	NextHop     netip.Addr
}

// Holding is one entry of the integrator's own record; see [Config.Held].
type Holding struct {
	Owner, PortID string
	// Borrowed says that the port came through [Request.PortID].
	Borrowed bool
}

// Placement says where [Manager.Bind] puts a port.
type Placement struct {
	// Host is the node's name. Empty unplaces the port.
	Host string
	// Profile, a JSON object, replaces binding:profile. Empty clears it.
	Profile json.RawMessage
}

func (p Placement) hasProfile() bool {
	var keys map[string]json.RawMessage
	return json.Unmarshal(p.Profile, &keys) == nil && len(keys) > 0
}

func (l Lease) clone() Lease {
	l.Spec = l.Spec.canonical()
	l.Port.MAC, l.Port.VIFDetails = cloneBoth[byte](l.Port.MAC, l.Port.VIFDetails)
	l.Port.Addresses, l.Port.Profile = slices.Clone(l.Port.Addresses), slices.Clone(l.Port.Profile)
	for i := range l.Port.Addresses {
		a := &l.Port.Addresses[i]
		a.Routes, a.DNS = slices.Clone(a.Routes), slices.Clone(a.DNS)
	}
	return l
}

// cloneBoth takes one allocation for two slices. Copying the lease is a sixth of a warm Acquire.
func cloneBoth[E any](a, b []E) ([]E, []E) {
	if len(a) == 0 || len(b) == 0 {
		return slices.Clone(a), slices.Clone(b)
	}
	both := append(append(make([]E, 0, len(a)+len(b)), a...), b...)
	return both[:len(a):len(a)], both[len(a):]
}

// uplink is what carries a port's traffic to its VM, and is empty on bare metal.
func (p Port) uplink() string { return cmp.Or(p.TrunkID, p.ParentID) }

// isInVM reports a port whose status follows its VM's, whether a pod uses it or not.
func (p Port) isInVM() bool { return p.uplink() != "" }

func (p Port) hasAddress(address netip.Addr) bool {
	return slices.ContainsFunc(p.Addresses, func(a Address) bool { return a.Prefix.Addr() == address })
}

func (p Port) hasAddressesOf(other Port) bool {
	return len(p.Addresses) == len(other.Addresses) && !slices.ContainsFunc(p.Addresses, func(a Address) bool {
		return !slices.ContainsFunc(other.Addresses, func(b Address) bool { return a.Prefix == b.Prefix })
	})
}
