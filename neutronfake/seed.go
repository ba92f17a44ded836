package neutronfake

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func asIs(s string) any { return s }

// AddNetwork adds a network with its subnets, or a routed one with its segments.
func (s *Server) AddNetwork(o NetworkOpts) Network {
	st := s.lock()
	defer s.mu.Unlock()
	return st.seedNetwork(o).export()
}

func (st *state) seedNetwork(o NetworkOpts) *network {
	if len(o.CIDRs) > 0 && len(o.Segments) > 0 {
		panic("neutronfake: a network has CIDRs or Segments, not both")
	}
	attributes := object{
		"name": o.Name, "project_id": cmp.Or(o.ProjectID, DefaultProjectID),
		"shared": o.Shared, "router:external": o.External, attrPortSecurity: !o.NoPortSecurity,
	}
	physnets := each(o.Segments, func(SegmentOpts) string { return "fake-physnet-" + strconv.Itoa(st.serial()) })
	if len(physnets) > 0 {
		attributes[attrNetworkType], attributes[attrPhysnet] = flat, physnets[0]
	}
	n := must(networks.add(st, attributes))
	n.mtu = cmp.Or(o.MTU, n.mtu)
	for _, cidr := range o.CIDRs {
		st.seedSubnet(SubnetOpts{NetworkID: n.id, CIDR: cidr})
	}
	for i, part := range o.Segments {
		if i > 0 {
			must(segments.add(st, object{"network_id": n.id, "network_type": flat, "physical_network": physnets[i]}))
		}
		st.physnets[physnets[i]] = true
		for _, name := range part.Hosts {
			st.host(name, physnets[i])
		}
		for _, cidr := range part.CIDRs {
			st.seedSubnet(SubnetOpts{NetworkID: n.id, CIDR: cidr, SegmentID: n.segments[i].id})
		}
	}
	return n
}

// AddSubnet adds a subnet.
func (s *Server) AddSubnet(o SubnetOpts) Subnet {
	st := s.lock()
	defer s.mu.Unlock()
	return st.seedSubnet(o).export()
}

func (st *state) seedSubnet(o SubnetOpts) *subnet {
	n := must(st.networks.find(st.operator(), o.NetworkID))
	prefix := must(parsePrefix(o.CIDR)).Masked()
	return must(subnets.add(st, object{
		"network_id": n.id, "project_id": n.project, "name": o.Name, "segment_id": orNull(o.SegmentID),
		"cidr": o.CIDR, "ip_version": versionOf(prefix.Addr()), "gateway_ip": prefix.Addr().Next().String(),
		"enable_dhcp": false, "dns_nameservers": each(o.DNS, asIs),
		"host_routes": each(o.Routes, func(r Route) any { return object{"destination": r.Destination, "nexthop": r.NextHop} }),
	}))
}

// AddSecurityGroup adds a security group.
func (s *Server) AddSecurityGroup(o SecurityGroupOpts) SecurityGroup {
	st := s.lock()
	defer s.mu.Unlock()
	g := must(groups.add(st, object{"name": o.Name, "project_id": cmp.Or(o.ProjectID, DefaultProjectID)}))
	return SecurityGroup{ID: g.id, Name: g.name, ProjectID: g.project}
}

// AddSecurityGroupRule adds a rule to a group, and returns it with its ID.
func (s *Server) AddSecurityGroupRule(r SecurityGroupRule) SecurityGroupRule {
	st := s.lock()
	defer s.mu.Unlock()
	attributes := object{
		"security_group_id": r.GroupID, "project_id": must(st.groups.find(st.operator(), r.GroupID)).project,
		"direction": cmp.Or(r.Direction, "ingress"), "ethertype": cmp.Or(r.EtherType, ipv4), "protocol": orNull(r.Protocol),
		"remote_ip_prefix": orNull(r.RemotePrefix), "remote_group_id": orNull(r.RemoteGroupID),
	}
	if r.PortMin != 0 || r.PortMax != 0 {
		attributes["port_range_min"], attributes["port_range_max"] = r.PortMin, cmp.Or(r.PortMax, r.PortMin)
	}
	return must(rules.add(st, attributes)).export()
}

// AddRouter adds a router, with its gateway and interfaces.
func (s *Server) AddRouter(o RouterOpts) Router {
	st := s.lock()
	defer s.mu.Unlock()
	return must(st.seedRouter(o)).export()
}

func (st *state) seedRouter(o RouterOpts) (*router, error) {
	attributes := object{"name": o.Name, "project_id": cmp.Or(o.ProjectID, DefaultProjectID)}
	if o.ExternalNetworkID != "" {
		attributes[attrGateway] = object{"network_id": o.ExternalNetworkID}
	}
	r, err := routers.add(st, attributes)
	for _, id := range o.SubnetIDs {
		if err == nil {
			_, err = st.addInterfaceBySubnet(st.operator(), r, id)
		}
	}
	return r, err
}

// AddPort adds a port, or a subport.
func (s *Server) AddPort(o PortOpts) Port {
	st := s.lock()
	defer s.mu.Unlock()
	n := must(st.networks.find(st.operator(), o.NetworkID))
	attributes := object{
		"network_id": n.id, "project_id": cmp.Or(o.ProjectID, n.project), "name": o.Name, "description": o.Description,
		"device_owner": o.DeviceOwner, attrHost: o.Host,
	}
	if len(o.SubnetIDs) > 0 {
		attributes["fixed_ips"] = each(o.SubnetIDs, func(id string) any { return object{"subnet_id": id} })
	}
	if o.SecurityGroupIDs != nil {
		attributes[attrGroups] = each(o.SecurityGroupIDs, asIs)
	}
	p := must(ports.add(st, attributes))
	p.tags = slices.Compact(slices.Sorted(slices.Values(o.Tags)))
	if o.TrunkID != "" {
		t := must(st.trunks.find(st.operator(), o.TrunkID))
		if err := st.addSubports(st.operator(), t, []subportEntry{{PortID: p.id, Type: vlan, VLAN: o.VLAN}}); err != nil {
			panic(err)
		}
		st.activate(t)
	}
	p.deviceID = o.DeviceID // last, since it would keep the port off a trunk
	return p.export()
}

// AddHost declares a host, or revives one. From the first call on, unknown
// hosts fail to bind; the hosts of segments and VMs are known without it.
func (s *Server) AddHost(name string, physicalNetworks ...string) {
	st := s.lock()
	defer s.mu.Unlock()
	st.hostsDeclared = true
	st.host(name, physicalNetworks...).dead = false
}

// RemoveHost makes new bindings to a host fail, as a dead agent does, until [Server.AddHost].
func (s *Server) RemoveHost(name string) {
	st := s.lock()
	defer s.mu.Unlock()
	st.host(name).dead = true
}

// AddVM adds a plugged port with a trunk. It is ACTIVE at once, whatever the activation delay.
func (s *Server) AddVM(o VMOpts) VM {
	st := s.lock()
	defer s.mu.Unlock()
	if o.NetworkID == "" {
		if st.vmNetwork == nil || st.vmNetwork.deleted {
			// Its MTU admits subports of routed networks too.
			st.vmNetwork = st.seedNetwork(NetworkOpts{Name: "vms", CIDRs: []string{"172.16.0.0/16"}, MTU: physicalMTU})
		}
		o.NetworkID = st.vmNetwork.id
	}
	project := cmp.Or(o.ProjectID, DefaultProjectID)
	attributes := object{
		"network_id": o.NetworkID, "project_id": project, attrHost: st.host(cmp.Or(o.Host, "hypervisor")).name,
		"device_owner": "compute:nova", "device_id": newUUID(st.random),
	}
	if o.IP != "" {
		attributes["fixed_ips"] = []any{object{"ip_address": o.IP}}
	}
	p := must(ports.add(st, attributes))
	p.plugged = !o.Unplugged
	st.refreshStatus(p)
	st.reachStatus(p)
	t := must(trunks.add(st, object{"port_id": p.id, "project_id": project}))
	return VM{Host: p.host, PortID: p.id, TrunkID: t.id, IP: first(p.addresses).addr}
}

// RemoveVM deletes a VM's trunk and port. Its subports stay, detached. It fails
// if the port is gone.
func (s *Server) RemoveVM(vm VM) error {
	return s.withPort(vm.PortID, func(st *state, p *port) error {
		if t := p.parentOf; t != nil {
			t.adminUp = true
			if err := st.deleteTrunk(t); err != nil {
				return err
			}
		}
		return st.deletePort(p)
	})
}

// SetPortQuota limits a project's ports; -1 is no limit.
func (s *Server) SetPortQuota(projectID string, limit int) {
	st := s.lock()
	defer s.mu.Unlock()
	st.setQuota(projectID, "port", limit)
}

// AttachFloatingIP points a new floating IP at a port's first IPv4 address. It
// comes from an external network, 198.18.0.0/15, that is made on first use, and
// has a port of its own there. The first one on a subnet also
// adds a router, which has a port on each side. It fails if the port is gone, has no IPv4
// address, or has a floating IP already.
func (s *Server) AttachFloatingIP(portID string) (attached FloatingIP, err error) {
	err = s.withPort(portID, func(st *state, p *port) error {
		if st.publicNetwork == nil || st.publicNetwork.deleted {
			st.publicNetwork = st.seedNetwork(NetworkOpts{Name: "public", CIDRs: []string{"198.18.0.0/15"}, External: true})
		}
		if err := st.routeToPublic(p); err != nil {
			return err
		}
		attributes := object{"floating_network_id": st.publicNetwork.id, "project_id": p.project, "port_id": p.id}
		if len(p.addresses) > 0 {
			attributes["fixed_ip_address"] = p.addresses[0].addr.String()
		}
		ip, err := floatingIPs.add(st, attributes)
		if err == nil {
			attached = ip.export()
		}
		return err
	})
	return attached, err
}

// routeToPublic joins a port's subnet to the public network, where a floating IP needs that.
func (st *state) routeToPublic(p *port) error {
	s := first(p.addresses.ipv4()).subnet
	if s == nil || st.routerBetween(s, st.publicNetwork) != nil {
		return nil
	}
	_, err := st.seedRouter(RouterOpts{ProjectID: s.project, ExternalNetworkID: st.publicNetwork.id, SubnetIDs: []string{s.id}})
	return err
}

// DeletePort deletes a port behind its user's back, taking it off its trunk
// first. It fails if the port is gone or is a trunk's parent.
func (s *Server) DeletePort(id string) error {
	return s.withPort(id, func(st *state, p *port) error {
		if t := p.subportOf; t != nil {
			st.detach(p)
			st.touch(&t.record)
		}
		return st.deletePort(p)
	})
}

// Plug plugs a bound port on its host, which turns it ACTIVE, and its subports
// too. It may be repeated. It fails if the port is gone or not bound.
func (s *Server) Plug(portID string) error {
	return s.withPort(portID, func(st *state, p *port) error {
		if p.vifType != vifOVS {
			return fmt.Errorf("neutronfake: cannot plug port %s: its binding:vif_type is %s", p.id, p.vifType)
		}
		p.plugged = true
		st.refreshStatus(p)
		return nil
	})
}

// Unplug undoes [Server.Plug]. It may be repeated, and fails if the port is gone.
func (s *Server) Unplug(portID string) error {
	return s.withPort(portID, func(st *state, p *port) error {
		p.plugged = false
		st.refreshStatus(p)
		return nil
	})
}

func (s *Server) withPort(id string, act func(*state, *port) error) error {
	st := s.lock()
	defer s.mu.Unlock()
	p, err := st.ports.find(st.operator(), id)
	if err != nil {
		return err
	}
	return act(st, p)
}
