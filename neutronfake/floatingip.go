package neutronfake

import (
	"cmp"
	"net/netip"
	"slices"
)

const floatingIPOwner = "network:floatingip"

type floatingIP struct {
	record
	dnsRecord
	association
	own         *port // holds its address on the external network
	forwardings []*forwarding
	// lagging is set only on the copy that a reply shows, whose status is the one before the write.
	lagging string
}

// An association is where a floating IP leads. One with port forwardings has only a router.
type association struct {
	target *port
	fixed  address
	router *router
}

var floatingIPSchema = &schema[*floatingIP]{
	title: "FloatingIP", one: "floatingip", missingMsg: "Floating IP %s could not be found",
	attributes: withStandard([]attribute[*floatingIP]{
		{"description", writable | filterable, text, descriptionOf[*floatingIP]},
		{"floating_network_id", onCreate | required | searchable, identifier, func(ip *floatingIP) any { return ip.own.network.id }},
		{"floating_ip_address", onCreate | searchable | adminWrite | orManager, nullable(typed(parseAddress)),
			func(ip *floatingIP) any { return orNull(ip.address()) }},
		{"subnet_id", onCreate, nullable(identifier), nil},
		{"port_id", writable | filterable | indexed, nullable(identifier), func(ip *floatingIP) any { return orNull(ip.portID()) }},
		{"fixed_ip_address", writable | searchable, nullable(typed(parseAddress)),
			func(ip *floatingIP) any { return orNull(ip.fixed.addr) }},
		{"router_id", searchable, nil, func(ip *floatingIP) any { return orNull(cmp.Or(ip.router, &router{}).id) }},
		{"status", searchable, nil, func(ip *floatingIP) any { return ip.status() }},
		{"port_details", 0, nil, (*floatingIP).portDetails},
		{"dns_name", onCreate, dnsName, func(ip *floatingIP) any { return ip.dnsName }},
		{"dns_domain", onCreate, dnsDomain, func(ip *floatingIP) any { return ip.dnsDomain }},
		{attrQoS, writable | withQoS, nullable(identifier), qosOf[*floatingIP]},
		{"port_forwardings", withForwarding, nil, func(ip *floatingIP) any { return each(ip.forwardings, (*forwarding).inFloatingIP) }},
	}),
}

var floatingIPs = resource[*floatingIP]{
	schema: floatingIPSchema, table: func(st *state) *table[*floatingIP] { return &st.floatingIPs },
	create: (*state).createFloatingIP, update: (*state).updateFloatingIP, remove: (*state).deleteFloatingIP,
}

func (ip *floatingIP) address() netip.Addr { return first(ip.own.addresses).addr }

func (ip *floatingIP) status() string {
	return cmp.Or(ip.lagging, activeOrDown(ip.target != nil || len(ip.forwardings) > 0))
}

func (ip *floatingIP) shownWith(status string) *floatingIP {
	shown := *ip
	shown.lagging = status
	return &shown
}

func (ip *floatingIP) portID() string {
	if ip.target == nil {
		return ""
	}
	return ip.target.id
}

func (ip *floatingIP) portDetails() any {
	p := ip.target
	if p == nil {
		return nil
	}
	return object{
		"name": p.name, "network_id": p.network.id, "mac_address": p.mac, "admin_state_up": p.adminUp,
		"status": p.status(), "device_id": p.deviceID, "device_owner": p.deviceOwner,
	}
}

func badFloatingIP(format string, args ...any) error {
	return badResource("floatingip", format, args...)
}

func (st *state) createFloatingIP(c caller, f fields) (*floatingIP, error) {
	n, err := st.networks.find(c, f.text("floating_network_id"))
	if err != nil {
		return nil, err
	}
	if !n.external() {
		return nil, badFloatingIP("Network %s is not a valid external network", n.id)
	}
	if !slices.ContainsFunc(n.subnets, func(s *subnet) bool { return s.cidr.Addr().Is4() }) {
		return nil, badFloatingIP("Network %s does not contain any IPv4 subnet", n.id)
	}
	ip := &floatingIP{record: st.newRecord(f), own: &port{network: n}}
	if err := st.setQoS(c, &ip.record, f); err != nil {
		return nil, err
	}
	if ip.association, err = st.associate(c, ip, f); err != nil {
		return nil, err
	}
	wish := addressWish{subnetID: f.text("subnet_id")}
	assign(f, "floating_ip_address", &wish.addr)
	if s := st.subnets.rows[wish.subnetID]; s != nil && s.cidr.Addr().Is6() || wish.addr.Is6() {
		return nil, badFloatingIP("A floating IP must be an IPv4 address")
	}
	if ip.own, err = st.addServicePort(n, "", floatingIPOwner, ip.id, without([]addressWish{wish}, addressWish{})); err != nil {
		return nil, err
	}
	st.touch(&ip.own.record)
	st.setDNS(&ip.dnsRecord, f)
	ip.revision = 0
	st.floatingIPs.insert(ip)
	return ip.shownWith(statusDown), nil
}

// associate returns where a request points ip.
func (st *state) associate(c caller, ip *floatingIP, f fields) (association, error) {
	wanted, _ := f["fixed_ip_address"].(netip.Addr)
	switch {
	case f.text("port_id") == "" && wanted.IsValid():
		return association{}, badFloatingIP("fixed_ip_address cannot be specified without a port_id")
	case !f.has("port_id") || f.text("port_id") == "" && ip.target == nil:
		return ip.association, nil
	case f.text("port_id") == "":
		return association{}, nil
	case len(ip.forwardings) > 0:
		return association{}, conflict("FipInUseByPortForwarding", "Floating IP %s in use by Port Forwarding resources.", ip.id)
	}
	p, err := st.ports.find(c, f.text("port_id"))
	if err != nil {
		return association{}, err
	}
	if p.project != ip.project && !c.isAdmin() {
		return association{}, badFloatingIP("Port %s is owned by a different tenant", p.id)
	}
	usable := p.addresses.ipv4().at(wanted)
	if len(usable) != 1 {
		return association{}, badFloatingIP("Port %s has %d matching IPv4 addresses, and one is needed", p.id, len(usable))
	}
	external := ip.own.network
	a := association{p, usable[0], st.routerBetween(usable[0].subnet, external)}
	if a.router == nil {
		return a, notFound("ExternalGatewayForFloatingIPNotFound", "External network %s is not reachable from subnet %s.  "+
			"Therefore, cannot associate Port %s with a Floating IP.", external.id, a.fixed.subnet.id, p.id)
	}
	for _, other := range st.floatingIPs.where("port_id", p.id) {
		if other != ip && other.fixed == a.fixed && other.own.network == external {
			return a, alreadyAssociated(ip, p, a.fixed)
		}
	}
	return a, nil
}

func alreadyAssociated(ip *floatingIP, p *port, fixed address) error {
	return conflict("FloatingIPPortAlreadyAssociated", "Cannot associate floating IP %s (%s) with port %s using fixed IP %s, as that "+
		"fixed IP already has a floating IP on external network %s.", ip.address(), ip.id, p.id, fixed.addr, ip.own.network.id)
}

func (st *state) updateFloatingIP(c caller, ip *floatingIP, f fields) (*floatingIP, error) {
	if len(f) == 0 { // clients once had no other way to say so
		f = fields{"port_id": nil}
	}
	a, err := st.associate(c, ip, f)
	if err != nil {
		return nil, err
	}
	next := ip.record
	if err := st.setQoS(c, &next, f); err != nil {
		return nil, err
	}
	ip.record = next
	ip.setText(f)
	before := ip.status()
	st.pointFloatingIP(ip, a)
	return ip.shownWith(before), nil
}

func (st *state) pointFloatingIP(ip *floatingIP, a association) {
	st.floatingIPs.change(ip, func() { ip.association = a })
	st.touch(&ip.record)
}

func (st *state) routedBy(r *router) []*floatingIP {
	return st.floatingIPs.filter(func(ip *floatingIP) bool { return ip.router == r })
}

func (st *state) deleteFloatingIP(ip *floatingIP) error {
	for _, fw := range ip.forwardings {
		st.forwardings.remove(fw)
	}
	st.floatingIPs.remove(ip)
	if !ip.own.deleted {
		_ = st.deletePort(ip.own) // if someone has made it part of a trunk, it stays
	}
	return nil
}
