package neutronfake

import "slices"

// Port returns one port.
func (s *Server) Port(id string) (Port, bool) { return inspect(s, ports, id, (*port).export) }

// Network returns one network.
func (s *Server) Network(id string) (Network, bool) {
	return inspect(s, networks, id, (*network).export)
}

// Subnet returns one subnet.
func (s *Server) Subnet(id string) (Subnet, bool) { return inspect(s, subnets, id, (*subnet).export) }

// Trunk returns one trunk.
func (s *Server) Trunk(id string) (Trunk, bool) { return inspect(s, trunks, id, (*trunk).export) }

// Ports returns all ports, those of VMs and floating IPs included, sorted by id.
func (s *Server) Ports() []Port { return inspectAll(s, ports, (*port).export) }

// Trunks returns all trunks, sorted by id.
func (s *Server) Trunks() []Trunk { return inspectAll(s, trunks, (*trunk).export) }

// FloatingIPs returns all floating IPs, sorted by id.
func (s *Server) FloatingIPs() []FloatingIP { return inspectAll(s, floatingIPs, (*floatingIP).export) }

// Routers returns all routers, sorted by id.
func (s *Server) Routers() []Router { return inspectAll(s, routers, (*router).export) }

// SecurityGroupRules returns the rules of one group, those that it came with included, sorted by id.
func (s *Server) SecurityGroupRules(groupID string) []SecurityGroupRule {
	st := s.lock()
	defer s.mu.Unlock()
	return each(rules.table(st).where("security_group_id", groupID), (*rule).export)
}

// NetworkPorts returns the ports of one network, sorted by id.
func (s *Server) NetworkPorts(networkID string) []Port {
	st := s.lock()
	defer s.mu.Unlock()
	return each(st.ports.where("network_id", networkID), (*port).export)
}

func inspect[T row, Copy any](s *Server, res resource[T], id string, export func(T) Copy) (c Copy, ok bool) {
	st := s.lock()
	defer s.mu.Unlock()
	found, ok := res.table(st).rows[id]
	if !ok {
		return c, false
	}
	return export(found), true
}

func inspectAll[T row, Copy any](s *Server, res resource[T], export func(T) Copy) []Copy {
	st := s.lock()
	defer s.mu.Unlock()
	return each(res.table(st).all(), export)
}

func (n *network) export() Network {
	c := Network{ID: n.id, Name: n.name, ProjectID: n.project, MTU: n.mtu, Subnets: each(n.subnets, (*subnet).export)}
	if n.routed() || len(n.segments) > 1 {
		c.Segments = each(n.segments, func(s *segment) Segment {
			return Segment{ID: s.id, PhysicalNetwork: s.physnet, SubnetIDs: each(s.subnets(), idOf)}
		})
	}
	return c
}

func (s *subnet) export() Subnet {
	return Subnet{
		ID: s.id, NetworkID: s.network.id, SegmentID: s.segmentID(),
		CIDR: s.cidr, Gateway: s.gateway, Free: s.free(), Stranded: s.stranded,
	}
}

func (p *port) export() Port {
	c := Port{
		ID: p.id, Name: p.name, Description: p.description, ProjectID: p.project, NetworkID: p.network.id,
		DeviceID: p.deviceID, DeviceOwner: p.deviceOwner, MAC: p.mac,
		Status: p.status(), AdminStateUp: p.adminUp, PortSecurity: p.portSecurity,
		Host: p.host, VIFType: p.vifType, VNICType: p.vnic, Plugged: p.plugged, VLAN: p.vlan, Revision: p.revision,

		FixedIPs:         each(p.addresses, func(a address) FixedIP { return FixedIP{a.subnet.id, a.addr} }),
		SecurityGroupIDs: each(p.groups, idOf),
		AddressPairs:     each(p.pairs, func(a addressPair) AddressPair { return AddressPair(a) }),
		DHCPOptions:      each(p.dhcpOptions, func(o dhcpOption) DHCPOption { return DHCPOption{o.Name, o.Value, o.Version} }),
		Tags:             slices.Clone(p.tags),
	}
	if p.subportOf != nil {
		c.TrunkID = p.subportOf.id
	}
	return c
}

func (t *trunk) export() Trunk {
	return Trunk{
		ID: t.id, Name: t.name, ProjectID: t.project, ParentPortID: t.parent.id, Status: t.status,
		Subports: each(t.sorted(), func(p *port) Subport { return Subport{p.id, p.vlan} }),
	}
}

func (ip *floatingIP) export() FloatingIP {
	return FloatingIP{ID: ip.id, ProjectID: ip.project, Address: ip.address(), PortID: ip.portID()}
}

func (r *router) export() Router {
	c := Router{ID: r.id, RouterOpts: RouterOpts{Name: r.name, ProjectID: r.project}}
	c.SubnetIDs = each(addressesOf(r.interfaces...), func(a address) string { return a.subnet.id })
	if r.gateway != nil {
		c.ExternalNetworkID = r.gateway.network.id
	}
	return c
}

func (r *rule) export() SecurityGroupRule {
	c := SecurityGroupRule{
		ID: r.id, GroupID: r.group.id, Direction: r.direction, EtherType: r.ethertype, Protocol: r.protocol,
		PortMin: max(r.low, 0), PortMax: max(r.high, 0),
	}
	if r.prefix.IsValid() {
		c.RemotePrefix = r.prefix.String()
	}
	if r.remote != nil {
		c.RemoteGroupID = r.remote.id
	}
	return c
}
