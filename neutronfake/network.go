package neutronfake

import (
	"cmp"
	"slices"
	"strings"
)

const (
	attrNetworkType  = "provider:network_type"
	attrPhysnet      = "provider:physical_network"
	attrSegmentation = "provider:segmentation_id"
	attrPortSecurity = "port_security_enabled"

	physicalMTU = 1500
	geneveMTU   = 1442
)

type network struct {
	record
	adminUp, shared, external, portSecurity bool
	justCreated                             bool // set only on the copy that a reply shows
	mtu                                     int
	subnets                                 []*subnet
	segments                                []*segment
	macs                                    map[string]bool
}

var networkSchema = &schema[*network]{
	one: "network", many: "networks", missing: "NetworkNotFound", missingMsg: "Network %s could not be found.",
	visible: func(c caller, n *network) bool { return c.owns(&n.record) || n.shared || n.external },
	attributes: withStandard([]attribute[*network]{
		{"name", writable | searchable, text, nameOf[*network]},
		{"description", writable | filterable, text, descriptionOf[*network]},
		{"admin_state_up", writable | searchable, boolean, func(n *network) any { return n.adminUp }},
		{"status", searchable, nil, constant[*network](statusActive)},
		{"shared", writable | filterable | adminWrite, boolean, func(n *network) any { return n.shared }},
		{"router:external", writable | filterable | adminWrite, boolean, func(n *network) any { return n.external }},
		{"is_default", writable | filterable | adminWrite, boolean, func(n *network) any { return onlyIf(n.external || n.justCreated, false) }},
		{"mtu", writable | searchable, integer, func(n *network) any { return n.mtu }},
		{attrPortSecurity, writable, boolean, func(n *network) any { return n.portSecurity }},
		{"subnets", 0, nil, func(n *network) any { return each(n.subnets, idOf) }},
		{"l2_adjacency", 0, nil, func(n *network) any { return !n.routed() }},
		{"availability_zones", 0, nil, constant[*network]([]string{})},
		{"availability_zone_hints", onCreate, listOf(parseAs[string](text)), constant[*network]([]string{})},
		{"ipv4_address_scope", 0, nil, constant[*network](nil)},
		{"ipv6_address_scope", 0, nil, constant[*network](nil)},
		{attrNetworkType, writable | filterable | adminOnly, text, providerValue(attrNetworkType)},
		{attrPhysnet, writable | filterable | adminOnly, text, providerValue(attrPhysnet)},
		{attrSegmentation, writable | filterable | adminOnly, integer, providerValue(attrSegmentation)},
		{"segments", adminRead, nil, func(n *network) any {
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

func (st *state) createNetwork(_ caller, f fields) (*network, error) {
	n := &network{record: st.newRecord(f), adminUp: true, portSecurity: true, macs: map[string]bool{}}
	first := &segment{record: st.newRecord(nil), network: n, implicit: true, kind: f.text(attrNetworkType), physnet: f.text(attrPhysnet)}
	assign(f, attrSegmentation, &first.number)
	if first.kind == "" && (f.has(attrPhysnet) || f.has(attrSegmentation)) {
		return nil, invalidInput("network_type required")
	}
	first.kind = cmp.Or(first.kind, geneve)
	if err := st.reserveSegment(first, f.has(attrSegmentation)); err != nil {
		return nil, err
	}
	n.segments, n.mtu = []*segment{first}, first.mtu()
	if err := n.set(f); err != nil {
		return nil, err
	}
	st.defaultGroup(n.project)
	st.networks.insert(n)
	st.segments.insert(first)
	shown := *n
	shown.justCreated = true
	return &shown, nil
}

func (n *network) set(f fields) error {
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
	assign(f, "shared", &n.shared)
	assign(f, "router:external", &n.external)
	assign(f, attrPortSecurity, &n.portSecurity)
	return nil
}

func (st *state) updateNetwork(_ caller, n *network, f fields) (*network, error) {
	for _, key := range []string{attrNetworkType, attrPhysnet, attrSegmentation} {
		if f.has(key) && f[key] != providerValue(key)(n) {
			return nil, invalidInput("Plugin does not support updating %s", key)
		}
	}
	next := *n
	if err := next.set(f); err != nil {
		return nil, err
	}
	if n.shared && !next.shared &&
		slices.ContainsFunc(st.ports.where("network_id", n.id), func(p *port) bool { return p.project != n.project }) {
		return nil, conflict("InvalidSharedSetting",
			"Unable to reconfigure sharing settings for network %s. Multiple tenants are using it.", n.name)
	}
	*n = next
	st.touch(&n.record)
	return n, nil
}

func (st *state) deleteNetwork(n *network) error {
	if users := st.ports.where("network_id", n.id); len(users) > 0 {
		return conflict("NetworkInUse", "Unable to complete operation on network %s. "+
			"There are one or more ports still in use on the network, id for these ports is: %s.",
			n.id, strings.Join(each(users, idOf), ","))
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
