package neutronfake

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

const (
	slaac          = "slaac"
	dhcpStateless  = "dhcpv6-stateless"
	maxNameservers = 5
	maxHostRoutes  = 20
)

type subnet struct {
	record
	addressSpace
	network             *network
	segment             *segment
	gateway             netip.Addr
	dhcp                bool
	dns                 []netip.Addr
	routes              []hostRoute
	raMode, addressMode string
	source              *subnetPool
	serviceTypes        []string // the device owners that it is kept for
}

type hostRoute struct {
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nexthop"`
}

var ipv6Mode = oneOf("dhcpv6-stateful", dhcpStateless, slaac)

var subnetSchema = &schema[*subnet]{
	title: "Subnet", one: "subnet", missingMsg: "Subnet %s could not be found.",
	alsoReads: func(c caller, s *subnet) bool {
		return c.is(reader, &s.network.record) && c.features.cover(since26) || s.network.grantedTo(c.project, accessShared) ||
			s.network.grantedTo(c.project, accessExternal) && c.features.cover(since26)
	},
	alsoWrites: func(c caller, s *subnet, _ string) bool { return c.is(member, &s.network.record) },
	attributes: withStandard([]attribute[*subnet]{
		{"name", writable | searchable, text, nameOf[*subnet]},
		{"description", writable | filterable, text, descriptionOf[*subnet]},
		{"network_id", onCreate | required | searchable | indexed, identifier, func(s *subnet) any { return s.network.id }},
		{"ip_version", onCreate | required | searchable, ipVersion, func(s *subnet) any { return versionOf(s.cidr.Addr()) }},
		{"cidr", onCreate | searchable, cidr, func(s *subnet) any { return s.cidr.String() }},
		{"gateway_ip", writable | searchable, nullable(typed(parseAddress)), func(s *subnet) any { return orNull(s.gateway) }},
		{"allocation_pools", writable, listOf(parsePool), func(s *subnet) any { return orEmpty(s.pools) }},
		{"dns_nameservers", writable, nullable(setOf(parseAddress)), func(s *subnet) any { return orEmpty(s.dns) }},
		{"host_routes", writable, nullable(setOf(parseRoute)), func(s *subnet) any { return orEmpty(s.routes) }},
		{"enable_dhcp", writable | searchable, boolean, func(s *subnet) any { return s.dhcp }},
		{"ipv6_ra_mode", onCreate | searchable, ipv6Mode, func(s *subnet) any { return orNull(s.raMode) }},
		{"ipv6_address_mode", onCreate | searchable, ipv6Mode, func(s *subnet) any { return orNull(s.addressMode) }},
		{"segment_id", writable | searchable | adminOnly, nullable(identifier),
			func(s *subnet) any { return orNull(s.segmentID()) }},
		{"subnetpool_id", onCreate | searchable | indexed, nullable(poolID), func(s *subnet) any { return orNull(cmp.Or(s.source, noPool).id) }},
		{"prefixlen", onCreate, natural, nil},
		{"use_default_subnetpool", onCreate, boolean, nil},
		{"service_types", writable, listOf(parseServiceType), func(s *subnet) any { return s.serviceTypes }},
		{"shared", filterable | hidden, boolean, func(s *subnet) any { return sharing{&s.network.record} }},
		{attrExternal, filterable | since26, boolean, func(s *subnet) any { return s.network.external() }},
		{"dns_publish_fixed_ip", writable, boolean, nil},
	}),
}

var subnets = resource[*subnet]{
	schema: subnetSchema, table: func(st *state) *table[*subnet] { return &st.subnets },
	create: (*state).createSubnet, update: (*state).updateSubnet, remove: (*state).deleteSubnet,
}

func poolID(value any) (any, error) {
	if value == "prefix_delegation" {
		return unimplemented("prefix delegation")(value)
	}
	return identifier(value)
}

func parseServiceType(value any) (string, error) {
	owner, _ := value.(string)
	// Neutron means to allow the prefix "compute:", but allows each of its letters.
	if !strings.HasPrefix(owner, "network:") && !strings.HasPrefix(owner, "neutron:") && strings.IndexAny(owner, "compute:") != 0 {
		return "", invalid("InvalidSubnetServiceType", "Subnet service type %v does not correspond to a valid device owner.", value)
	}
	return owner, nil
}

func cidr(value any) (any, error) {
	prefix, err := parseRange(value)
	if err != nil {
		return nil, invalidInput("%v", notA("CIDR", value))
	}
	return prefix.Masked(), nil
}

func parseRoute(value any) (r hostRoute, err error) {
	o, err := objectWith(value, "destination", "nexthop")
	if err != nil {
		return r, err
	}
	if r.Destination, err = parsePrefix(o["destination"]); err != nil {
		return r, err
	}
	r.NextHop, err = parseAddress(o["nexthop"])
	return r, err
}

func (s *subnet) segmentID() string {
	if s.segment == nil {
		return ""
	}
	return s.segment.id
}

// automatic reports whether ports derive their address from their MAC.
func (s *subnet) automatic() bool {
	modes := []string{s.raMode, s.addressMode}
	return slices.Contains(modes, slaac) || slices.Contains(modes, dhcpStateless)
}

// routeToPeers gives each subnet of a routed network routes to the other segments.
func (st *state) routeToPeers(n *network) {
	for _, s := range n.subnets {
		routes := slices.Clone(s.routes)
		for _, peer := range n.subnets {
			route := hostRoute{peer.cidr, s.gateway}
			if peer.segment != s.segment && peer.cidr.Addr().BitLen() == s.gateway.BitLen() && !slices.Contains(routes, route) {
				routes = append(routes, route)
			}
		}
		if len(routes) > len(s.routes) {
			st.setRoutes(s, routes)
		}
	}
}

func (st *state) setRoutes(s *subnet, routes []hostRoute) {
	s.routes = routes
	st.touch(&s.record)
	st.touch(&s.network.record)
}

func (st *state) createSubnet(c caller, f fields) (*subnet, error) {
	n, err := st.networks.find(c, f.text("network_id"))
	if err != nil {
		return nil, err
	}
	s := &subnet{
		record: st.newRecord(f), network: n, dhcp: true,
		raMode: f.text("ipv6_ra_mode"), addressMode: f.text("ipv6_address_mode"),
	}
	s.revision, s.holders = 0, map[netip.Addr]*port{}
	if !c.is(member, &n.record) {
		return nil, forbidden("create_subnet")
	}
	if err := st.choosePrefix(c, s, f); err != nil {
		return nil, err
	}
	if s.gateway = s.cidr.Addr(); s.gateway.Is4() || s.source != nil && !f.has("cidr") {
		s.gateway = s.gateway.Next()
	}
	if err := st.setSubnet(s, f, true); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(n.subnets, func(other *subnet) bool { return other.cidr.Overlaps(s.cidr) }) {
		return nil, invalidInput("Requested subnet with cidr: %s for network: %s overlaps with another subnet", s.cidr, n.id)
	}
	n.subnets = append(n.subnets, s)
	st.touch(&n.record)
	st.subnets.insert(s)
	if s.automatic() {
		st.addAutomaticAddresses(s)
	}
	shown := *s
	st.routeToPeers(n)
	return &shown, nil
}

func (st *state) choosePrefix(c caller, s *subnet, f fields) (err error) {
	named := assign(f, "cidr", &s.cidr)
	if s.source, err = st.poolFor(c, f); err != nil {
		return err
	}
	switch {
	case named && f.has("prefixlen"):
		return badResource("subnets", "cidr and prefixlen must not be supplied together")
	case !named && s.source == nil:
		return badResource("subnets", "a subnetpool must be specified in the absence of a cidr")
	case named && versionOf(s.cidr.Addr()) != f["ip_version"]:
		return invalidInput("cidr '%s' does not match the ip_version '%d'", s.cidr, f["ip_version"])
	case s.source == nil:
	case s.source.version() != f["ip_version"]:
		return badResource("subnets", "Cannot allocate IPv%d subnet from IPv%d subnet pool", f["ip_version"], s.source.version())
	case !named && f.has("allocation_pools"):
		return badResource("subnets", "allocation_pools allowed only for specific subnet requests")
	default:
		if err := st.carve(s, f); err != nil {
			return err
		}
	}
	return s.checkAffinity()
}

func (st *state) updateSubnet(_ caller, s *subnet, f fields) (*subnet, error) {
	next := *s
	if err := st.setSubnet(&next, f, false); err != nil {
		return nil, err
	}
	if p := s.holders[s.gateway]; next.gateway != s.gateway && next.gateway.IsValid() && p != nil && p.deviceOwner == interfaceOwner {
		return nil, conflict("GatewayIpInUse", "Current gateway ip %s already in use by port %s. Unable to update.", s.gateway, p.id)
	}
	*s = next
	st.touch(&s.record)
	st.touch(&s.network.record)
	return s, nil
}

func (st *state) setSubnet(s *subnet, f fields, creating bool) error {
	s.setText(f)
	assign(f, "gateway_ip", &s.gateway)
	assign(f, "enable_dhcp", &s.dhcp)
	assign(f, "dns_nameservers", &s.dns)
	assign(f, "host_routes", &s.routes)
	assign(f, "service_types", &s.serviceTypes)
	if err := s.validate(); err != nil {
		return err
	}
	pools := s.pools
	if assign(f, "allocation_pools", &pools); creating && len(pools) == 0 {
		pools = defaultPools(s.cidr, s.gateway)
	}
	if err := s.setPools(pools, s.gateway); err != nil {
		return err
	}
	if creating || f.has("segment_id") {
		return st.placeSubnet(s, f.text("segment_id"), creating)
	}
	return nil
}

func (s *subnet) validate() error {
	first := s.cidr.Addr()
	foreign := func(a netip.Addr) bool { return a.Is4() != first.Is4() }
	hasMode := s.raMode != "" || s.addressMode != ""
	switch {
	case s.cidr.Bits() == 0:
		return invalidInput("0 is not allowed as CIDR prefix length")
	case s.dhcp && (first.BitLen()-s.cidr.Bits() < 2 || first.IsMulticast() || first.IsLoopback()):
		return invalidInput("Subnet %s is incompatible with DHCP service enabled", s.cidr)
	case s.gateway.IsValid() && foreign(s.gateway):
		return invalidInput("gateway_ip '%s' does not match the ip_version", s.gateway)
	case first.Is4() && (s.gateway == first || s.gateway == lastAddress(s.cidr)) && s.cidr.Bits() < 31:
		return invalidInput("Gateway is not valid on subnet")
	case len(s.dns) > maxNameservers:
		return invalid("DNSNameServersExhausted", "The number of DNS nameservers exceeds the limit %d.", maxNameservers)
	case len(s.routes) > maxHostRoutes:
		return invalid("HostRoutesExhausted", "The number of host routes exceeds the limit %d.", maxHostRoutes)
	case slices.ContainsFunc(s.routes, func(r hostRoute) bool { return foreign(r.NextHop) || foreign(r.Destination.Addr()) }):
		return invalidInput("A host route does not match the ip_version")
	case hasMode && (first.Is4() || !s.dhcp):
		return invalidInput("ipv6_ra_mode and ipv6_address_mode need IPv6 and enable_dhcp")
	case s.raMode != "" && s.addressMode != "" && s.raMode != s.addressMode:
		return invalidInput("ipv6_ra_mode and ipv6_address_mode must be the same when both are set")
	case s.automatic() && s.cidr.Bits() != 64:
		return invalidInput("Invalid CIDR %s for IPv6 address mode: the prefix must be /64", s.cidr)
	}
	return nil
}

// placeSubnet puts a subnet on a segment, or on none.
func (st *state) placeSubnet(s *subnet, segmentID string, creating bool) error {
	n := s.network
	if !creating && segmentID == s.segmentID() {
		return nil
	}
	if creating && len(n.subnets) > 0 && n.routed() != (segmentID != "") || !creating && (s.segment != nil || len(n.subnets) > 1) {
		return invalid("SubnetsNotAllAssociatedWithSegments",
			"All of the subnets on network '%s' must either all be associated with segments or all not associated with any segment.", n.id)
	}
	if segmentID == "" {
		return nil
	}
	var err error
	if s.segment, err = st.segments.find(st.operator(), segmentID); err == nil && s.segment.network != n {
		return invalid("NetworkIdsDontMatch",
			"The subnet's network id, '%s', doesn't match the network_id of segment '%s'", n.id, segmentID)
	}
	return err
}

func (st *state) deleteSubnet(s *subnet) error {
	routed := slices.ContainsFunc(slices.Collect(maps.Values(s.holders)), func(p *port) bool { return p != nil && p.deviceOwner == interfaceOwner })
	if routed || s.allocated() > 0 && !s.automatic() {
		return conflict("SubnetInUse",
			"Unable to complete operation on subnet %s: One or more ports have an IP allocation from this subnet.", s.id)
	}
	for _, p := range s.holders {
		if p != nil {
			p.addresses = slices.DeleteFunc(slices.Clone(p.addresses), func(a address) bool { return a.subnet == s })
		}
	}
	s.network.subnets = without(s.network.subnets, s)
	st.touch(&s.network.record)
	st.subnets.remove(s)
	for _, peer := range s.network.subnets {
		if route := (hostRoute{s.cidr, peer.gateway}); s.segment != nil && slices.Contains(peer.routes, route) {
			st.setRoutes(peer, without(peer.routes, route))
		}
	}
	return nil
}
