package neutronfake

import (
	"slices"
)

// interfaceIDs reads the body of add_router_interface and remove_router_interface.
func interfaceIDs(body object) (portID, subnetID string, err error) {
	portID, portErr := parseAs[string](nullable(identifier))(body["port_id"])
	subnetID, subnetErr := parseAs[string](nullable(identifier))(body["subnet_id"])
	if portErr != nil || subnetErr != nil || portID+subnetID == "" {
		return "", "", badResource("router", "Either subnet_id or port_id must be specified, as a UUID")
	}
	return portID, subnetID, nil
}

func (st *state) interfaceChanged(r *router, p *port, changed addressList) object {
	st.touch(&r.record)
	ids := each(changed, func(a address) string { return a.subnet.id })
	return object{"id": r.id, "tenant_id": p.project, "port_id": p.id, "network_id": p.network.id, "subnet_id": first(ids), "subnet_ids": ids}
}

func (st *state) addInterface(c caller, r *router, body object) (any, error) {
	portID, subnetID, err := interfaceIDs(body)
	switch {
	case err != nil:
		return nil, err
	case portID != "" && subnetID != "":
		return nil, badResource("router", "Cannot specify both subnet-id and port-id")
	case portID != "":
		return st.addInterfaceByPort(c, r, portID)
	default:
		return st.addInterfaceBySubnet(c, r, subnetID)
	}
}

func (r *router) checkInterface(subnets ...*subnet) error {
	for _, s := range subnets {
		if s.raMode == "" && s.addressMode != "" {
			return badResource("router", "IPv6 subnet %s configured to receive RAs from an external router cannot be added to Neutron Router", s.id)
		}
	}
	return r.checkNewSubnets(subnets)
}

// ipv6Interface returns the one port that holds all of a router's IPv6 addresses on a network.
func (r *router) ipv6Interface(n *network) *port {
	return first(slices.DeleteFunc(slices.Clone(r.interfaces), func(p *port) bool {
		return p.network != n || len(p.addresses.ipv4()) == len(p.addresses)
	}))
}

func (st *state) addInterfaceByPort(c caller, r *router, id string) (any, error) {
	p, err := st.ports.find(c, id)
	switch {
	case err != nil:
		return nil, err
	case p.deviceID != "":
		return nil, portInUse(p)
	case len(p.addresses) == 0:
		return nil, badResource("router", "Router port must have at least one fixed IP")
	case len(p.addresses.ipv4()) > 1:
		return nil, badResource("router", "Cannot have multiple IPv4 subnets on router port")
	case len(p.addresses.ipv4()) < len(p.addresses) && r.ipv6Interface(p.network) != nil:
		return nil, badResource("router", "Cannot have multiple router ports with the same network id if both contain IPv6 subnets")
	}
	if err := r.checkInterface(each(p.addresses, func(a address) *subnet { return a.subnet })...); err != nil {
		return nil, err
	}
	p.deviceID, p.deviceOwner = r.id, interfaceOwner
	st.touch(&p.record)
	st.connect(r, p)
	return st.interfaceChanged(r, p, p.addresses), nil
}

func (st *state) addInterfaceBySubnet(c caller, r *router, id string) (any, error) {
	s, err := st.subnets.find(c, id)
	switch {
	case err != nil:
		return nil, err
	case !s.gateway.IsValid():
		return nil, badResource("router", "Subnet for router interface must have a gateway IP")
	case !c.is(unranked, &s.record) && s.network.findGrant(c.project, accessShared) == nil:
		return nil, badResource("router", "Cannot add interface to router because subnet %s is not owned by project making the request", s.id)
	}
	if err := r.checkInterface(s); err != nil {
		return nil, err
	}
	wish := addressWish{s.id, s.gateway}
	p := r.ipv6Interface(s.network)
	if p != nil && s.gateway.Is6() {
		_, err = st.updatePort(st.operator(), p, fields{"fixed_ips": append(p.addresses.wishes(), wish)})
	} else if p, err = st.addServicePort(s.network, r.project, interfaceOwner, r.id, []addressWish{wish}); err == nil {
		st.connect(r, p)
	}
	if err != nil {
		return nil, err
	}
	return st.interfaceChanged(r, p, p.addresses.on(s)), nil
}

func (st *state) connect(r *router, p *port) {
	r.interfaces = append(r.interfaces, p)
	p.plugged = true
	st.refreshStatus(p)
	st.plugGateway(r)
}

// plugGateway turns a gateway ACTIVE once its router has an interface. OVN takes a moment for that.
func (st *state) plugGateway(r *router) {
	if r.gateway != nil && len(r.interfaces) > 0 {
		r.gateway.plugged = true
		st.refreshStatus(r.gateway)
	}
}

func (st *state) removeInterface(c caller, r *router, body object) (any, error) {
	p, removed, err := st.findInterface(c, r, body)
	if err != nil {
		return nil, err
	}
	for _, a := range removed {
		if err := st.checkSubnetUnrouted(r, a.subnet); err != nil {
			return nil, err
		}
	}
	if kept := slices.DeleteFunc(slices.Clone(p.addresses), among(removed)); len(kept) > 0 {
		removed.release()
		p.addresses = kept
		st.touch(&p.record)
	} else if err := p.checkOffTrunks(); err != nil {
		return nil, err
	} else {
		st.dropPort(p)
	}
	return st.interfaceChanged(r, p, removed), nil
}

// findInterface returns the port that a removal names, and the addresses that it is to lose.
func (st *state) findInterface(c caller, r *router, body object) (*port, addressList, error) {
	portID, subnetID, err := interfaceIDs(body)
	if err != nil {
		return nil, nil, err
	}
	if portID != "" {
		p := st.ports.rows[portID]
		if !slices.Contains(r.interfaces, p) {
			return nil, nil, notFound("RouterInterfaceNotFound", "Router %s does not have an interface with id %s", r.id, portID)
		}
		if subnetID != "" && len(p.addresses.on(st.subnets.rows[subnetID])) == 0 {
			return nil, nil, invalid("SubnetMismatchForPort", "Subnet on port %s does not match the requested subnet %s.", p.id, subnetID)
		}
		return p, p.addresses, nil
	}
	s, err := st.subnets.find(c, subnetID)
	if err != nil {
		return nil, nil, err
	}
	for _, p := range r.interfaces {
		if on := p.addresses.on(s); len(on) > 0 {
			return p, on, nil
		}
	}
	return nil, nil, notFound("RouterInterfaceNotFoundForSubnet", "Router %s has no interface on subnet %s", r.id, s.id)
}

func (st *state) checkSubnetUnrouted(r *router, s *subnet) error {
	const inUse = "Router interface for subnet %s on router %s cannot be deleted, as it is required by one or more "
	for _, ip := range st.routedBy(r) {
		if ip.fixed.subnet == s || slices.ContainsFunc(ip.forwardings, func(f *forwarding) bool { return f.fixed.subnet == s }) {
			return conflict("RouterInterfaceInUseByFloatingIP", inUse+"floating IPs.", s.id, r.id)
		}
	}
	if slices.ContainsFunc(r.routes, func(route hostRoute) bool { return s.cidr.Contains(route.NextHop) }) {
		return conflict("RouterInterfaceInUseByRoute", inUse+"routes.", s.id, r.id)
	}
	return nil
}
