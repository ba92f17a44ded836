package neutronfake

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// A forwarding sends some ports of a floating IP to a Neutron port.
type forwarding struct {
	record
	target             *port
	fixed              address
	protocol           string
	external, internal portRange
}

type portRange struct{ low, high int }

var forwardingSchema = &schema[*forwarding]{
	title: "PortForwarding", one: "port_forwarding", path: "floatingips/{}/port_forwardings",
	missingMsg: "Port Forwarding %s could not be found.", needs: withForwarding,
	attributes: withID([]attribute[*forwarding]{
		{"description", writable | filterable, text, descriptionOf[*forwarding]},
		{"protocol", writable | required | searchable, asInvalidInput(forwardedProtocol), func(f *forwarding) any { return f.protocol }},
		{"internal_port_id", writable | required | searchable | indexed, identifier, func(f *forwarding) any { return f.target.id }},
		{"internal_ip_address", writable | required, typed(parseAddress), func(f *forwarding) any { return f.fixed.addr }},
		{"internal_port", writable, nullable(between(1, 65535)), func(f *forwarding) any { return f.internal.single() }},
		{"external_port", writable | searchable, nullable(between(1, 65535)), func(f *forwarding) any { return f.external.single() }},
		{"internal_port_range", writable, nullable(typed(parsePortRange)), func(f *forwarding) any { return f.internal.String() }},
		{"external_port_range", writable | searchable, nullable(typed(parsePortRange)), func(f *forwarding) any { return f.external.String() }},
		{"project_id", onCreate, text, nil},
		{"tenant_id", onCreate, text, nil},
	}),
}

var forwardings = plain(forwardingSchema, func(st *state) *table[*forwarding] { return &st.forwardings },
	forwarding{}, (*state).setForwarding, (*state).releaseForwarding).under(floatingIPs.findRecord)

func forwardedProtocol(value any) (any, error) {
	return oneOf("dccp", "icmp", "ipv6-icmp", "sctp", "tcp", "udp")(strings.ToLower(fmt.Sprint(value)))
}

func parsePortRange(value any) (portRange, error) {
	low, high, _ := strings.Cut(fmt.Sprint(value), ":")
	from, lowErr := parseAs[int](between(1, 65535))(low)
	to, highErr := parseAs[int](between(from, 65535))(cmp.Or(high, low))
	if lowErr != nil || highErr != nil {
		return portRange{}, notA("port range", value)
	}
	return portRange{from, to}, nil
}

func (r portRange) String() string { return fmt.Sprint(r.low, ":", r.high) }

func (r portRange) single() any { return unless(r.low != r.high, r.low) }

func (r portRange) overlaps(other portRange) bool { return r.low <= other.high && other.low <= r.high }

// set reads a side's port, or its range.
func (r *portRange) set(f fields, key string) {
	if given, ok := f[key+"_range"].(portRange); ok {
		*r = given
	} else if n, ok := f[key].(int); ok {
		*r = portRange{n, n}
	}
}

func (f *forwarding) inFloatingIP() object {
	o := object{"id": f.id, "protocol": f.protocol, "internal_ip_address": f.fixed.addr, "internal_port_id": f.target.id}
	if f.external.low == f.external.high {
		o["internal_port"], o["external_port"] = f.internal.single(), f.external.single()
	}
	return o
}

func (st *state) setForwarding(c caller, fw *forwarding, f fields) (err error) {
	ip, creating := st.floatingIPs.rows[fw.parent.id], fw.target == nil
	assign(f, "protocol", &fw.protocol)
	fw.external.set(f, "external_port")
	fw.internal.set(f, "internal_port")
	if width := fw.internal.high - fw.internal.low; fw.internal.low == 0 || fw.external.low == 0 ||
		width > 0 && width != fw.external.high-fw.external.low {
		return badResource("port_forwarding", "The relation between internal and external ports must be N-N or 1-N")
	}
	if f.has("internal_port_id") {
		if fw.target, err = st.ports.find(c, f.text("internal_port_id")); err != nil {
			return err
		}
	}
	wanted, _ := f["internal_ip_address"].(netip.Addr)
	if !f.has("internal_port_id") {
		wanted = cmp.Or(wanted, fw.fixed.addr)
	}
	if fw.fixed = first(fw.target.addresses.ipv4().at(wanted)); fw.fixed.subnet == nil {
		return badResource("port_forwarding", "Requested internal IP address is not suitable for internal neutron port %s", fw.target.id)
	}
	r, err := st.checkForwarding(ip, fw)
	if err != nil {
		return err
	}
	if ip.router = r; creating {
		ip.forwardings = append(ip.forwardings, fw)
	}
	return nil
}

// checkForwarding returns the router that a forwarding goes through.
func (st *state) checkForwarding(ip *floatingIP, fw *forwarding) (*router, error) {
	if slices.ContainsFunc(slices.Concat(ip.forwardings, st.forwardings.where("internal_port_id", fw.target.id)), fw.collides) {
		return nil, badResource("port_forwarding", "A duplicate port forwarding entry with same attributes already exists")
	}
	if bound := first(st.floatingIPs.where("port_id", fw.target.id)); bound != nil {
		return nil, conflict("PortHasBindingFloatingIP", "Cannot create port forwarding to floating IP %s (%s) with port %s using "+
			"fixed IP %s, as that port already has a binding floating IP.", bound.address(), bound.id, fw.target.id, fw.fixed.addr)
	}
	if ip.target != nil {
		return nil, alreadyAssociated(ip, fw.target, fw.fixed)
	}
	r := st.routerBetween(fw.fixed.subnet, ip.own.network)
	if r == nil || ip.router != nil && ip.router != r {
		return nil, badResource("port_forwarding", "External network %s is not reachable from subnet %s", ip.own.network.id, fw.fixed.subnet.id)
	}
	return r, nil
}

func (f *forwarding) collides(other *forwarding) bool {
	return other.id != f.id && other.protocol == f.protocol &&
		(other.parent == f.parent && other.external.overlaps(f.external) || other.fixed == f.fixed && other.internal.overlaps(f.internal))
}

func (st *state) releaseForwarding(fw *forwarding) error {
	ip := st.floatingIPs.rows[fw.parent.id]
	if ip.forwardings = without(ip.forwardings, fw); len(ip.forwardings) == 0 {
		ip.router = nil
	}
	return nil
}

// dropForwardings removes those that lead to an address which a port no longer has.
func (st *state) dropForwardings(p *port) {
	for _, fw := range st.forwardings.where("internal_port_id", p.id) {
		if p.deleted || !slices.Contains(p.addresses, fw.fixed) {
			_ = st.releaseForwarding(fw) // it cannot fail
			st.forwardings.remove(fw)
		}
	}
}
