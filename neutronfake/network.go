package neutronfake

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

const (
	attrNetworkType  = "provider:network_type"
	attrPhysnet      = "provider:physical_network"
	attrSegmentation = "provider:segmentation_id"
	attrExternal     = "router:external"
	attrPortSecurity = "port_security_enabled"

	physicalMTU = 1500
	geneveMTU   = 1442
)

type network struct {
	record
	dnsRecord
	adminUp, portSecurity, isDefault bool
	justCreated                      bool // set only on the copy that a reply shows
	mtu                              int
	subnets                          []*subnet
	segments                         []*segment
	macs                             map[string]bool
	paired                           map[netip.Addr]int // how many address pairs name each address
}

var networkSchema = &schema[*network]{
	title: "Network", one: "network", missingMsg: "Network %s could not be found.",
	alsoReads: func(c caller, n *network) bool { return c.service || n.grantedTo(c.project, accessExternal) },
	attributes: withStandard([]attribute[*network]{
		{"name", writable | searchable, text, nameOf[*network]},
		{"description", writable | filterable, text, descriptionOf[*network]},
		{"admin_state_up", writable | searchable, boolean, func(n *network) any { return n.adminUp }},
		{"status", searchable, nil, constant[*network](statusActive)},
		{"shared", writable | filterable | adminWrite, boolean, sharedOf[*network]},
		{attrExternal, writable | filterable | adminWrite, boolean, func(n *network) any { return n.external() }},
		{"is_default", writable | filterable | adminWrite, boolean, func(n *network) any { return onlyIf(n.external() || n.justCreated, n.isDefault) }},
		{"mtu", writable | searchable, integer, func(n *network) any { return n.mtu }},
		{attrPortSecurity, writable, boolean, func(n *network) any { return n.portSecurity }},
		{"subnets", 0, nil, func(n *network) any { return each(n.subnets, idOf) }},
		{"l2_adjacency", 0, nil, func(n *network) any { return !n.routed() }},
		{"availability_zones", 0, nil, constant[*network]([]string{})},
		{"availability_zone_hints", onCreate | sortable, listOf(parseAs[string](text)), constant[*network]([]string{})},
		{"ipv4_address_scope", 0, nil, scopeOf(4)},
		{"ipv6_address_scope", 0, nil, scopeOf(6)},
		{attrQoS, writable | withQoS, nullable(identifier), qosOf[*network]},
		{"dns_domain", writable | withDNS, dnsDomain, func(n *network) any { return n.dnsDomain }},
		{"dns_domain", writable | withoutDNS, dnsDomain, nil},
		{attrNetworkType, writable | filterable | adminOnly, text, providerValue(attrNetworkType)},
		{attrPhysnet, writable | filterable | adminOnly, text, providerValue(attrPhysnet)},
		{attrSegmentation, writable | filterable | adminOnly, integer, providerValue(attrSegmentation)},
		{"segments", onCreate | adminOnly, listOf(parseProvider), func(n *network) any {
			return onlyIf(len(n.segments) > 1, each(n.segments, (*segment).provider))
		}},
	}),
}

var networks = resource[*network]{
	schema: networkSchema, table: func(st *state) *table[*network] { return &st.networks },
	create: (*state).createNetwork, update: (*state).updateNetwork, remove: (*state).deleteNetwork,
}

func onlyIf(shown bool, value any) any {
	if !shown {
		return absent{}
	}
	return value
}

func providerValue(key string) func(*network) any {
	return func(n *network) any {
		if len(n.segments) == 0 {
			return nil
		}
		return onlyIf(len(n.segments) == 1, n.segments[0].provider()[key])
	}
}

func (n *network) routed() bool {
	return slices.ContainsFunc(n.subnets, func(s *subnet) bool { return s.segment != nil })
}

// external reports whether any project may use the network as a way out.
func (n *network) external() bool {
	return slices.ContainsFunc(n.grants, func(g *grant) bool { return g.action == accessExternal })
}

// parseProvider reads an item of segments.
func parseProvider(value any) (fields, error) {
	o, err := objectWith(value, attrNetworkType, attrPhysnet, attrSegmentation)
	f := fields(maps.Clone(o))
	if err == nil && f.has(attrSegmentation) {
		f[attrSegmentation], err = integer(o[attrSegmentation])
	}
	return f, err
}

func (st *state) createNetwork(c caller, f fields) (*network, error) {
	n := &network{record: st.newRecord(f), adminUp: true, portSecurity: true, macs: map[string]bool{}, paired: map[netip.Addr]int{}, mtu: physicalMTU}
	providers, _ := f["segments"].([]fields)
	if len(providers) == 0 {
		providers = []fields{f}
	} else if f.has(attrNetworkType) || f.has(attrPhysnet) || f.has(attrSegmentation) {
		return nil, invalid("SegmentsSetInConjunctionWithProviders", "Segments and provider values cannot both be set.")
	}
	for _, provider := range providers {
		if err := st.draftSegment(n, provider); err != nil {
			return nil, err
		}
	}
	n.qosID = st.defaultQoS(n.project)
	if err := checkZoneHints(f); err != nil {
		return nil, err
	}
	if err := st.setNetwork(c, n, f); err != nil {
		return nil, err
	}
	st.defaultGroup(n.project)
	st.networks.insert(n)
	for _, s := range n.segments {
		st.segments.insert(s)
	}
	st.publish(n, f)
	shown := *n
	shown.justCreated = true
	return &shown, nil
}

// draftSegment adds a segment to a network that is not stored yet.
func (st *state) draftSegment(n *network, f fields) error {
	s := &segment{record: st.newRecord(nil), network: n, implicit: true, kind: f.text(attrNetworkType), physnet: f.text(attrPhysnet)}
	if s.kind == "" && (f.has(attrPhysnet) || f.has(attrSegmentation)) {
		return invalidInput("network_type required")
	}
	s.kind = cmp.Or(s.kind, geneve)
	if err := st.reserveSegment(s, assign(f, attrSegmentation, &s.number)); err != nil {
		return err
	}
	n.segments, n.mtu = append(n.segments, s), min(n.mtu, s.mtu())
	return nil
}

// publish turns the flags shared and router:external into grants.
func (st *state) publish(n *network, f fields) {
	st.setPublic(&n.record, "network", accessShared, f["shared"])
	if !n.external() {
		st.setPublic(&n.record, "network", accessExternal, f[attrExternal])
	}
	for _, g := range n.grants {
		if g.action == accessExternal && f[attrExternal] == false {
			st.dropGrant(g)
		}
	}
}

func (st *state) setNetwork(c caller, n *network, f fields) error {
	if mtu, _ := f["mtu"].(int); mtu != 0 {
		if mtu < 0 {
			return badRequest("Invalid input for mtu. Reason: '%d' should be non-negative.", mtu)
		}
		if slices.ContainsFunc(n.segments, func(s *segment) bool { return mtu > s.mtu() }) {
			return invalidInput("Requested MTU is too big, maximum is %d", n.segments[0].mtu())
		}
		n.mtu = mtu
	}
	n.setText(f)
	assign(f, "admin_state_up", &n.adminUp)
	assign(f, attrPortSecurity, &n.portSecurity)
	if assign(f, "is_default", &n.isDefault); f[attrExternal] != true && !n.external() {
		n.isDefault = false
	}
	st.setDNS(&n.dnsRecord, f)
	return st.setQoS(c, &n.record, f)
}

func (st *state) updateNetwork(c caller, n *network, f fields) (*network, error) {
	for _, key := range []string{attrNetworkType, attrPhysnet, attrSegmentation} {
		if f.has(key) && f[key] != providerValue(key)(n) {
			if key == attrSegmentation && len(n.segments) == 1 && n.segments[0].kind == vlan {
				return nil, notImplemented("changing " + key)
			}
			return nil, invalidInput("Plugin does not support updating %s", key)
		}
	}
	next := *n
	if err := st.setNetwork(c, &next, f); err != nil {
		return nil, err
	}
	if f[attrExternal] == false && slices.ContainsFunc(st.ports.where("network_id", n.id), func(p *port) bool { return p.deviceOwner == gatewayOwner }) {
		return nil, conflict("ExternalNetworkInUse",
			"External network %s cannot be updated to be made non-external, since it has existing gateway ports.", n.id)
	}
	if st.unshares(&n.record, f) {
		return nil, conflict("InvalidSharedSetting",
			"Unable to reconfigure sharing settings for network %s. Multiple tenants are using it.", n.name)
	}
	*n = next
	st.publish(n, f)
	st.touch(&n.record)
	return n, nil
}

// goesWithNetwork reports whether Neutron deletes a port unasked: a DHCP server's, or an idle floating IP's.
func (st *state) goesWithNetwork(p *port) bool {
	ip := st.floatingIPs.rows[p.deviceID]
	return p.checkOffTrunks() == nil && (p.deviceOwner == "network:dhcp" || ip != nil && ip.own == p && ip.target == nil && len(ip.forwardings) == 0)
}

func (st *state) deleteNetwork(n *network) error {
	all := st.ports.where("network_id", n.id)
	if users := slices.DeleteFunc(slices.Clone(all), st.goesWithNetwork); len(users) > 0 {
		return conflict("NetworkInUse", "Unable to complete operation on network %s. "+
			"There are one or more ports still in use on the network, id for these ports is: %s.",
			n.id, strings.Join(each(users, idOf), ","))
	}
	for _, p := range all {
		if ip := st.floatingIPs.rows[p.deviceID]; ip != nil {
			st.floatingIPs.remove(ip)
		}
		st.dropPort(p)
	}
	for _, s := range n.subnets {
		st.subnets.remove(s)
	}
	for _, s := range n.segments {
		st.segments.remove(s)
	}
	st.networks.remove(n)
	return nil
}

// checkZoneHints refuses any, as a Neutron does whose hosts are in no availability zone.
func checkZoneHints(f fields) error {
	var hints []string
	if assign(f, "availability_zone_hints", &hints); len(hints) > 0 {
		return notFound("AvailabilityZoneNotFound", "AvailabilityZone %s could not be found.", hints[0])
	}
	return nil
}
