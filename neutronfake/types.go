package neutronfake

import "net/netip"

// A Network is a copy of a stored network.
type Network struct {
	ID, Name, ProjectID string
	MTU                 int
	Subnets             []Subnet  // in order of creation
	Segments            []Segment // of a routed network, in order of creation
}

// A Subnet is a copy of a stored subnet.
type Subnet struct {
	ID, NetworkID, SegmentID string
	CIDR                     netip.Prefix
	Gateway                  netip.Addr
	Free                     int // addresses that can still be allocated, at most math.MaxInt
	Stranded                 int // addresses lost to failed bulk creates
}

// A Segment is one part of a routed network.
type Segment struct {
	ID, PhysicalNetwork string
	SubnetIDs           []string
}

// A SecurityGroup is a copy of a stored security group.
type SecurityGroup struct {
	ID, Name, ProjectID string
}

// A SecurityGroupRule is a copy of a stored rule, or describes one for [Server.AddSecurityGroupRule].
type SecurityGroupRule struct {
	ID, GroupID                 string
	Direction                   string // ingress, the default, or egress
	EtherType                   string // IPv4, the default, or IPv6
	Protocol                    string // empty for any
	PortMin, PortMax            int    // 0 for any; PortMax defaults to PortMin
	RemotePrefix, RemoteGroupID string
}

// A Router is a copy of a stored router.
type Router struct {
	ID string
	RouterOpts
}

// RouterOpts describes a router for [Server.AddRouter]. Every field is optional.
type RouterOpts struct {
	Name, ProjectID   string
	ExternalNetworkID string   // where its gateway is
	SubnetIDs         []string // one interface on each
}

// A Port is a copy of a stored port.
type Port struct {
	ID, Name, Description string
	ProjectID, NetworkID  string
	DeviceID, DeviceOwner string
	MAC                   string
	FixedIPs              []FixedIP
	Status                string // ACTIVE or DOWN
	AdminStateUp          bool
	PortSecurity          bool
	SecurityGroupIDs      []string // sorted
	AddressPairs          []AddressPair
	DHCPOptions           []DHCPOption
	Tags                  []string // sorted
	Host                  string
	VIFType, VNICType     string
	Plugged               bool
	TrunkID               string // the trunk it is a subport of
	VLAN                  int    // its VLAN id on that trunk
	Revision              int
}

// A FixedIP is one address of a port.
type FixedIP struct {
	SubnetID string
	Address  netip.Addr
}

// An AddressPair is an entry of a port's allowed_address_pairs.
type AddressPair struct {
	IP, MAC string // IP is an address or a prefix
}

// A DHCPOption is an entry of a port's extra_dhcp_opts.
type DHCPOption struct {
	Name, Value string
	IPVersion   int
}

// A Trunk is a copy of a stored trunk.
type Trunk struct {
	ID, Name, ProjectID string
	ParentPortID        string
	Status              string
	Subports            []Subport // sorted by VLAN id
}

// A Subport is a port's place on a trunk.
type Subport struct {
	PortID string
	VLAN   int
}

// A FloatingIP is a copy of a stored floating IP.
type FloatingIP struct {
	ID, ProjectID string
	Address       netip.Addr
	PortID        string // empty when it is attached to no port
}

// A VM is a server whose port is the parent of a trunk.
type VM struct {
	Host            string
	PortID, TrunkID string
	IP              netip.Addr // the parent port's first address
}

// NetworkOpts describes a network for [Server.AddNetwork]. Every field is optional.
type NetworkOpts struct {
	Name           string
	ProjectID      string
	CIDRs          []string      // one subnet for each
	Segments       []SegmentOpts // makes it a routed network; not with CIDRs
	MTU            int           // default 1442; 1500 on a routed network
	Shared         bool
	External       bool // routers can have their gateway on it, and floating IPs their address
	NoPortSecurity bool
}

// SegmentOpts describes one segment of a routed network.
type SegmentOpts struct {
	CIDRs []string // one subnet for each
	Hosts []string // the hosts that reach it
}

// SubnetOpts describes a subnet for [Server.AddSubnet]. Its gateway is the
// first address of CIDR, and ports can have all the others.
type SubnetOpts struct {
	NetworkID string // required
	CIDR      string // required; IPv4 or IPv6
	Name      string
	SegmentID string
	DNS       []string
	Routes    []Route
}

// A Route is an entry of a subnet's host_routes.
type Route struct {
	Destination, NextHop string
}

// SecurityGroupOpts describes a group for [Server.AddSecurityGroup]. Every field is optional.
type SecurityGroupOpts struct {
	Name, ProjectID string
}

// PortOpts describes a port for [Server.AddPort].
type PortOpts struct {
	NetworkID             string // required
	ProjectID             string // default: the network's
	Name, Description     string
	DeviceID, DeviceOwner string
	Host                  string
	SubnetIDs             []string // one address from each; default: as Neutron chooses
	SecurityGroupIDs      []string // nil: the project's default group; empty: none
	Tags                  []string
	TrunkID               string // makes it a subport of this trunk
	VLAN                  int    // required with TrunkID
}

// VMOpts describes a VM for [Server.AddVM]. Every field is optional.
type VMOpts struct {
	NetworkID string // default: a network for VMs, 172.16.0.0/16, made on first use
	ProjectID string // default: DefaultProjectID
	IP        string // default: a free address
	Host      string // the hypervisor; default "hypervisor"
	Unplugged bool   // leaves the parent port DOWN, and so its subports
}
