package neutronfake

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const (
	attrHost    = "binding:host_id"
	attrProfile = "binding:profile"
	attrVNIC    = "binding:vnic_type"
	attrPairs   = "allowed_address_pairs"
	attrDHCP    = "extra_dhcp_opts"
	attrGroups  = "security_groups"

	maxAddressPairs = 10
)

// A port's slices are replaced and never edited, so a copy of it is a snapshot.
type port struct {
	record
	binding
	dnsRecord
	trustedVIF            any // nil until it is set
	network               *network
	mac                   string
	deviceID, deviceOwner string
	adminUp, portSecurity bool
	addresses             addressList
	allocation            string // immediate, deferred or none: as at its creation
	groups                groupList
	pairs                 []addressPair
	dhcpOptions           []dhcpOption

	parentOf  *trunk
	subportOf *trunk
	vlan      int
}

type addressPair struct {
	IP  string `json:"ip_address"`
	MAC string `json:"mac_address"`
}

type dhcpOption struct {
	Name    string `json:"opt_name"`
	Value   string `json:"opt_value"`
	Version int    `json:"ip_version"`
	remove  bool
}

var vnicType = oneOf(vnicNormal, "direct", "macvtap", "baremetal", "direct-physical", "virtio-forwarder", "smart-nic",
	"vdpa", "accelerator-direct", "accelerator-direct-physical", "remote-managed")

var portSchema = &schema[*port]{
	title: "Port", one: "port", missingMsg: "Port %s could not be found.",
	serviceCreates: true, alsoReads: readsPort, alsoWrites: writesPort,
	attributes: withTagsInCreate(withStandard([]attribute[*port]{
		{"name", writable | searchable, text, nameOf[*port]},
		{"description", writable | filterable | indexed, text, descriptionOf[*port]},
		{"network_id", onCreate | required | searchable | indexed, identifier, func(p *port) any { return p.network.id }},
		{"mac_address", writable | searchable, nullable(typed(parseMAC)), func(p *port) any { return p.mac }},
		{"admin_state_up", writable | searchable, boolean, func(p *port) any { return p.adminUp }},
		{"status", searchable, nil, func(p *port) any { return p.status() }},
		{"device_id", writable | searchable, text, func(p *port) any { return p.deviceID }},
		{"device_owner", writable | searchable, text, func(p *port) any { return p.deviceOwner }},
		{"fixed_ips", writable | filterable | keyedFilter, addressWishes, func(p *port) any { return p.addresses }},
		{"ip_allocation", searchable, nil, func(p *port) any { return p.allocation }},
		{attrGroups, writable | filterable, nullable(setOf(parseAs[string](identifier))), func(p *port) any { return p.groups }},
		{attrPortSecurity, writable, boolean, func(p *port) any { return p.portSecurity }},
		{attrPairs, writable, nullable(addressPairs), func(p *port) any { return orEmpty(p.pairs) }},
		{attrDHCP, writable, nullable(asInvalidInput(listOf(parseDHCPOption))), func(p *port) any { return orEmpty(p.dhcpOptions) }},
		{attrVNIC, writable, vnicType, func(p *port) any { return p.vnic }},
		{attrHost, writable | filterable | indexed | adminOnly | orService, nullable(text), func(p *port) any { return p.host }},
		{attrProfile, writable | adminRead | orService | serviceWrite, nullable(dictionary), func(p *port) any { return p.shownProfile() }},
		{"binding:vif_type", adminRead | orService, nil, func(p *port) any { return p.vifType }},
		{"binding:vif_details", adminRead | orService, nil, func(p *port) any { return vifDetails{&p.binding} }},
		{"trunk_details", 0, nil, func(p *port) any { return onlyIf(p.parentOf != nil, trunkDetails{p.parentOf}) }},
		{attrQoS, writable | withQoS, nullable(identifier), qosOf[*port]},
		{"qos_network_policy_id", withQoS, nil, func(p *port) any { return qosOf(p.network) }},
		{"resource_request", adminRead | withQoS, nil, constant[*port](nil)},
		{"trusted", writable | adminOnly | withTrusted | since26, boolean, func(p *port) any { return p.trustedVIF }},
		{"dns_name", writable | withDNS, portDNSName, func(p *port) any { return p.dnsName }},
		{"dns_domain", writable | withDNS, dnsDomain, func(p *port) any { return p.dnsDomain }},
		{"dns_assignment", withDNS, nil, (*port).dnsAssignment},
		{"device_profile", onCreate, unimplemented("device_profile"), nil},
		{"numa_affinity_policy", writable, unimplemented("numa_affinity_policy"), nil},

		// Without its DNS driver, Neutron accepts these and drops them.
		{"dns_name", writable | withoutDNS, text, nil},
		{"dns_domain", writable | withoutDNS, text, nil},
	})),
}

var ports = resource[*port]{
	schema: portSchema, table: func(st *state) *table[*port] { return &st.ports },
	create: (*state).createPort, createBulk: (*state).createPorts,
	update: (*state).updatePort, remove: (*state).deletePort,
	narrow: (*state).portsByAddress, replica: (*state).portReplica,
}

// withTagsInCreate lets a create hold tags. Without a driver for that, Neutron drops them.
func withTagsInCreate(attributes []attribute[*port]) []attribute[*port] {
	i := slices.IndexFunc(attributes, func(a attribute[*port]) bool { return a.name == "tags" })
	attributes[i].flags, attributes[i].check = onCreate, anything
	return attributes
}

func (p *port) status() string {
	if p.deviceOwner == floatingIPOwner && p.project == "" {
		return "N/A"
	}
	return activeOrDown(p.active)
}

func readsPort(c caller, p *port) bool { return c.service || c.is(reader, &p.network.record) }

func writesPort(c caller, p *port, verb string) bool {
	return c.service || verb == "delete" && c.is(member, &p.network.record)
}

func portInUse(p *port) error {
	return conflict("PortInUse", "Unable to complete operation on port %s for network %s. "+
		"Port already has an attached device %s.", p.id, p.network.id, p.deviceID)
}

func addressPairs(value any) (any, error) {
	if items, ok := value.([]any); !ok {
		return nil, badRequest("Allowed address pairs must be a list.")
	} else if len(items) > maxAddressPairs {
		return nil, invalid("AllowedAddressPairExhausted",
			"The number of allowed address pair exceeds the maximum %d.", maxAddressPairs)
	}
	pairs, err := parseAs[[]addressPair](listOf(parseAddressPair))(value)
	if hasDuplicates(pairs) {
		return nil, errDuplicatePair
	}
	return pairs, err
}

var errDuplicatePair = invalid("DuplicateAddressPairInRequest", "Request contains duplicate address pair.")

func parseAddressPair(value any) (pair addressPair, err error) {
	o, err := objectWith(value, "ip_address", "mac_address")
	if err != nil {
		return pair, err
	}
	if mac, ok := o["mac_address"]; ok {
		if pair.MAC, err = parseMAC(mac); err != nil {
			return pair, err
		}
	}
	ip, ok := o["ip_address"]
	if !ok {
		return pair, invalid("AllowedAddressPairsMissingIP", "AllowedAddressPair must contain ip_address")
	}
	pair.IP, _ = ip.(string)
	_, err = parseRange(ip)
	return pair, err
}

func parseDHCPOption(value any) (dhcpOption, error) {
	o, err := objectWith(value, "opt_name", "opt_value", "ip_version")
	if err != nil {
		return dhcpOption{}, err
	}
	option := dhcpOption{Version: 4}
	option.Name, _ = o["opt_name"].(string)
	content, sent := o["opt_value"]
	if option.remove = content == nil; !option.remove {
		option.Value, err = parseAs[string](text)(content)
	}
	mayBeBlank := option.remove || option.Name == "router" || option.Name == "classless-static-route"
	if err != nil || !sent || strings.TrimSpace(option.Name) == "" || !mayBeBlank && strings.TrimSpace(option.Value) == "" {
		return option, errors.New("an option needs opt_name and opt_value")
	}
	if version, ok := o["ip_version"]; ok {
		option.Version, err = parseAs[int](ipVersion)(version)
	}
	return option, err
}

// mergeDHCPOptions keeps the options that changes does not name.
func mergeDHCPOptions(options, changes []dhcpOption) []dhcpOption {
	options = slices.Clone(options)
	for _, change := range changes {
		options = slices.DeleteFunc(options, func(o dhcpOption) bool { return o.Name == change.Name && o.Version == change.Version })
		if !change.remove {
			options = append(options, change)
		}
	}
	return options
}

type groupList []*securityGroup

func (l groupList) appendTo(b []byte) []byte { return appendJSON(b, each(l, idOf)) }

func (l groupList) matches(wanted []string) bool {
	return slices.ContainsFunc(l, func(g *securityGroup) bool { return slices.Contains(wanted, g.id) })
}

// portsByAddress serves the filter fixed_ips=ip_address=X from the subnets' own records.
func (st *state) portsByAddress(query url.Values) ([]*port, bool) {
	wanted := addressFilter(query["fixed_ips"])["ip_address"]
	var found []*port
	for _, text := range wanted {
		addr, _ := netip.ParseAddr(text)
		for _, s := range st.subnets.rows {
			if p := s.holders[addr]; p != nil {
				found = append(found, p)
			}
		}
	}
	slices.SortFunc(found, byID)
	return slices.Compact(found), len(wanted) > 0
}
