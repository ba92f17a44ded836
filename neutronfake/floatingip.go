package neutronfake

import (
	"net/netip"
	"slices"
)

const floatingIPOwner = "network:floatingip"

type floatingIP struct {
	record
	own    *port // holds its address on the external network
	target *port
	fixed  address
}

var floatingIPSchema = &schema[*floatingIP]{
	one: "floatingip", many: "floatingips", missing: "FloatingIPNotFound", missingMsg: "Floating IP %s could not be found",
	attributes: withStandard([]attribute[*floatingIP]{
		{"description", writable | filterable, text, descriptionOf[*floatingIP]},
		{"floating_network_id", onCreate | required | searchable, identifier, func(ip *floatingIP) any { return ip.own.network.id }},
		{"floating_ip_address", onCreate | searchable | adminWrite, nullable(typed(parseAddress)),
			func(ip *floatingIP) any { return orNull(ip.address()) }},
		{"subnet_id", onCreate, nullable(identifier), nil},
		{"port_id", writable | filterable | indexed, nullable(identifier), func(ip *floatingIP) any { return orNull(ip.portID()) }},
		{"fixed_ip_address", writable | searchable, nullable(typed(parseAddress)),
			func(ip *floatingIP) any { return orNull(ip.fixed.addr) }},
		{"router_id", searchable, nil, constant[*floatingIP](nil)},
		{"status", searchable, nil, func(ip *floatingIP) any { return activeOrDown(ip.target != nil) }},
		{"port_details", 0, nil, (*floatingIP).portDetails},
		{"dns_name", onCreate, text, constant[*floatingIP]("")},
		{"dns_domain", onCreate, text, constant[*floatingIP]("")},
	}),
}

var floatingIPs = resource[*floatingIP]{
	schema: floatingIPSchema, table: func(st *state) *table[*floatingIP] { return &st.floatingIPs },
	create: (*state).createFloatingIP, update: (*state).updateFloatingIP, remove: (*state).deleteFloatingIP,
}

func (ip *floatingIP) address() netip.Addr {
	if len(ip.own.addresses) == 0 {
		return netip.Addr{}
	}
	return ip.own.addresses[0].addr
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
	return invalid("BadRequest", "Bad floatingip request: "+format+".", args...)
}

func (st *state) createFloatingIP(c caller, f fields) (*floatingIP, error) {
	n, err := st.networks.find(c, f.text("floating_network_id"))
	if err != nil {
		return nil, err
	}
	if !n.external {
		return nil, badFloatingIP("Network %s is not a valid external network", n.id)
	}
	if !slices.ContainsFunc(n.subnets, func(s *subnet) bool { return s.cidr.Addr().Is4() }) {
		return nil, badFloatingIP("Network %s does not contain any IPv4 subnet", n.id)
	}
	ip := &floatingIP{record: st.newRecord(f)}
	target, fixed, err := st.floatingTarget(c, ip, n, f)
	if err != nil {
		return nil, err
	}
	own := fields{"network_id": n.id, "device_owner": floatingIPOwner, "device_id": ip.id}
	wish := addressWish{subnetID: f.text("subnet_id")}
	if assign(f, "floating_ip_address", &wish.addr); wish != (addressWish{}) {
		own["fixed_ips"] = []addressWish{wish}
	}
	if ip.own, err = st.draftPort(defaultAdmin, own); err != nil {
		return nil, err
	}
	ip.own.portSecurity = false
	st.storePort(ip.own)
	st.touch(&ip.own.record)
	ip.revision, ip.target, ip.fixed = 0, target, fixed
	st.floatingIPs.insert(ip)
	return ip, nil
}

// floatingTarget returns the port and address that a request points ip at, if any.
func (st *state) floatingTarget(c caller, ip *floatingIP, external *network, f fields) (*port, address, error) {
	wanted, _ := f["fixed_ip_address"].(netip.Addr)
	if f.text("port_id") == "" {
		if wanted.IsValid() {
			return nil, address{}, badFloatingIP("fixed_ip_address cannot be specified without a port_id")
		}
		return nil, address{}, nil
	}
	p, err := st.ports.find(c, f.text("port_id"))
	if err != nil {
		return nil, address{}, err
	}
	usable := slices.DeleteFunc(slices.Clone(p.addresses), func(a address) bool {
		return !a.addr.Is4() || wanted.IsValid() && a.addr != wanted
	})
	if len(usable) != 1 {
		return nil, address{}, badFloatingIP("Port %s has %d matching IPv4 addresses, and one is needed", p.id, len(usable))
	}
	for _, other := range st.floatingIPs.where("port_id", p.id) {
		if other != ip && other.fixed == usable[0] && other.own.network == external {
			return nil, address{}, conflict("FloatingIPPortAlreadyAssociated",
				"Cannot associate a floating IP with port %s using fixed IP %s, as that fixed IP already has one.", p.id, usable[0].addr)
		}
	}
	return p, usable[0], nil
}

func (st *state) updateFloatingIP(c caller, ip *floatingIP, f fields) (*floatingIP, error) {
	target, fixed, err := st.floatingTarget(c, ip, ip.own.network, f)
	if err != nil {
		return nil, err
	}
	if !f.has("port_id") {
		target, fixed = ip.target, ip.fixed
	}
	ip.setText(f)
	st.pointFloatingIP(ip, target, fixed)
	return ip, nil
}

func (st *state) pointFloatingIP(ip *floatingIP, target *port, fixed address) {
	st.floatingIPs.change(ip, func() { ip.target, ip.fixed = target, fixed })
	st.touch(&ip.record)
}

func (st *state) deleteFloatingIP(ip *floatingIP) error {
	st.floatingIPs.remove(ip)
	if !ip.own.deleted {
		_ = st.deletePort(ip.own) // if someone has made it part of a trunk, it stays
	}
	return nil
}
