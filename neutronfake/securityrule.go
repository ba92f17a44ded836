package neutronfake

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const (
	ipv4    = "IPv4"
	ipv6    = "IPv6"
	anyPort = -1

	protoICMP   = 1
	protoICMPv6 = 58
)

var protocolNumbers = map[string]int{
	"ah": 51, "dccp": 33, "egp": 8, "esp": 50, "gre": 47, "hopopt": 0, "icmp": protoICMP, "icmpv6": protoICMPv6,
	"igmp": 2, "ip": 0, "ipip": 4, "ipv6-encap": 41, "ipv6-frag": 44, "ipv6-icmp": protoICMPv6, "ipv6-nonxt": 59,
	"ipv6-opts": 60, "ipv6-route": 43, "ospf": 89, "pgm": 113, "rsvp": 46, "sctp": 132, "tcp": 6, "udp": 17,
	"udplite": 136, "vrrp": 112,
}

type rule struct {
	record
	match
	group *securityGroup
	stock bool // came with its group
}

// A match is the traffic that a rule lets through.
type match struct {
	direction, ethertype, protocol string
	low, high                      int
	prefix                         netip.Prefix
	remote                         *securityGroup
	addressGroupID                 string
}

type ruleList []*rule

func (l ruleList) seenBy(v view) any {
	shown := withTags(ruleSchema.offered(v.caller)) // a rule shows tags only as a part of its group
	return rawJSON(appendList(nil, l, func(b []byte, r *rule) []byte { return appendRow(b, r, shown, v) }))
}

var ruleSchema = &schema[*rule]{
	title: "SecurityGroupRule", one: "security_group_rule", missingMsg: "Security group rule %s does not exist",
	alsoReads: func(c caller, r *rule) bool { return c.is(reader, &r.group.record) },
	alsoWrites: func(c caller, r *rule, _ string) bool {
		return c.is(member, &r.group.record) && c.features.cover(since26)
	},
	attributes: withOwner([]attribute[*rule]{
		{"description", onCreate | filterable, text, func(r *rule) any { return unless(r.stock, r.description) }},
		{"security_group_id", onCreate | required | searchable | indexed, text, func(r *rule) any { return r.group.id }},
		{"direction", onCreate | required | searchable, oneOf("ingress", "egress"), func(r *rule) any { return r.direction }},
		{"ethertype", onCreate | searchable, ethertype, func(r *rule) any { return r.ethertype }},
		{"protocol", onCreate | searchable, nullable(protocol), func(r *rule) any { return orNull(r.protocol) }},
		{"port_range_min", onCreate | searchable, nullable(portNumber), func(r *rule) any { return unless(r.low == anyPort, r.low) }},
		{"port_range_max", onCreate | searchable, nullable(portNumber), func(r *rule) any { return unless(r.high == anyPort, r.high) }},
		{"remote_ip_prefix", onCreate | searchable, nullable(remotePrefix), func(r *rule) any { return orNull(r.prefix) }},
		{"normalized_cidr", searchable | derived | ignoredFilter, nil, func(r *rule) any { return orNull(r.prefix.Masked()) }},
		{"remote_group_id", onCreate | searchable | indexed, nullable(text), func(r *rule) any {
			if r.remote == nil {
				return nil
			}
			return r.remote.id
		}},
		{"remote_address_group_id", onCreate | searchable | indexed, nullable(identifier), func(r *rule) any { return orNull(r.addressGroupID) }},
		{"belongs_to_default_sg", filterable | ignoredFilter | since26, boolean, func(r *rule) any { return r.group.name == defaultGroupName }},
	}),
}

var rules = resource[*rule]{
	schema: ruleSchema, table: func(st *state) *table[*rule] { return &st.rules },
	create: (*state).createRule, remove: (*state).deleteRule,
}

func unless(null bool, value any) any {
	if null {
		return nil
	}
	return value
}

func ethertype(value any) (any, error) {
	for _, known := range []string{ipv4, ipv6} {
		if s, _ := value.(string); strings.EqualFold(s, known) {
			return known, nil
		}
	}
	return nil, invalid("SecurityGroupRuleInvalidEtherType", "Security group rule for ethertype '%v' not supported.", value)
}

func protocol(value any) (any, error) {
	name := strings.ToLower(fmt.Sprint(value))
	if _, ok := protocolNumber(name); !ok {
		return nil, invalid("SecurityGroupRuleInvalidProtocol", "Security group rule protocol %v not supported.", value)
	}
	return name, nil
}

func protocolNumber(name string) (int, bool) {
	if n, err := strconv.ParseUint(name, 10, 8); err == nil {
		return int(n), true
	}
	n, ok := protocolNumbers[name]
	return n, ok
}

func portNumber(value any) (any, error) {
	n, err := strconv.ParseUint(fmt.Sprint(value), 10, 16)
	if err != nil {
		return nil, invalid("SecurityGroupInvalidPortValue", "Invalid value for port %v", value)
	}
	return int(n), nil
}

func remotePrefix(value any) (any, error) {
	prefix, err := parseRange(value)
	if err != nil {
		return nil, invalid("InvalidCIDR", "Invalid CIDR %v given as IP prefix.", value)
	}
	return prefix, nil
}

func (st *state) createRule(c caller, f fields) (*rule, error) {
	r := &rule{record: st.newRecord(f), match: match{
		direction: f.text("direction"), ethertype: ipv4, protocol: f.text("protocol"), low: anyPort, high: anyPort,
	}}
	assign(f, "ethertype", &r.ethertype)
	assign(f, "remote_ip_prefix", &r.prefix)
	if low, ok := f["port_range_min"].(int); ok {
		r.low = low
	}
	if high, ok := f["port_range_max"].(int); ok {
		r.high = high
	}
	err := r.validate()
	if err != nil {
		return nil, err
	}
	if err := st.setRemote(c, r, f); err != nil {
		return nil, err
	}
	if r.group, err = st.groups.find(c, f.text("security_group_id")); err != nil {
		return nil, err
	}
	if !c.is(member, &r.group.record) {
		if st.offers(since26) {
			return nil, forbidden("create_security_group_rule")
		}
		return nil, st.groups.notFound(r.group.id)
	}
	if i := slices.IndexFunc(r.group.rules, func(old *rule) bool { return old.canonical() == r.canonical() }); i >= 0 {
		return nil, conflict("SecurityGroupRuleExists", "Security group rule already exists. Rule id is %s.", r.group.rules[i].id)
	}
	st.storeRule(r)
	st.touch(&r.group.record)
	return r, nil
}

func (st *state) setRemote(c caller, r *rule, f fields) (err error) {
	groupID := f.text("remote_group_id")
	r.addressGroupID = f.text("remote_address_group_id")
	switch {
	case groupID != "" && r.addressGroupID != "" || groupID+r.addressGroupID != "" && r.prefix.IsValid():
		return invalid("SecurityGroupMultipleRemoteEntites",
			"Only one of remote_ip_prefix or remote_group_id or remote_address_group_id may be provided.")
	case groupID != "":
		r.remote, err = st.groups.find(c, groupID)
	case r.addressGroupID != "":
		_, err = st.addressGroups.find(c, r.addressGroupID)
	}
	return err
}

func (m *match) validate() error {
	number, _ := protocolNumber(m.protocol)
	switch {
	case m.ethertype == ipv4 && slices.Contains([]int{41, 43, 44, protoICMPv6, 59, 60}, number):
		return invalid("SecurityGroupEthertypeConflictWithProtocol", "Invalid ethertype %s for protocol %s.", m.ethertype, m.protocol)
	case m.prefix.IsValid() && m.prefix.Addr().Is4() != (m.ethertype == ipv4):
		return invalid("SecurityGroupRuleParameterConflict", "Conflicting value ethertype %s for CIDR %s", m.ethertype, m.prefix)
	case m.low == anyPort && m.high == anyPort:
		return nil
	case m.protocol == "":
		return invalid("SecurityGroupProtocolRequiredWithPorts", "Must also specify protocol if port range is given.")
	case number == protoICMP || number == protoICMPv6:
		return m.validateICMP()
	case !slices.Contains([]int{6, 17, 33, 132, 136}, number):
		return invalid("SecurityGroupInvalidProtocolForPort", "Ports cannot be specified for protocol %s.", m.protocol)
	case m.low == 0 || m.high == 0:
		return invalid("SecurityGroupInvalidPortValue", "Invalid value for port 0")
	case m.low == anyPort || m.low > m.high:
		return invalid("SecurityGroupInvalidPortRange", "For TCP/UDP protocols, port_range_min must be <= port_range_max")
	case m.low == 1 && m.high == 65535:
		m.low, m.high = anyPort, anyPort
	}
	return nil
}

// validateICMP reads the port range as a type and a code.
func (m *match) validateICMP() error {
	switch {
	case m.low > 255:
		return invalid("SecurityGroupInvalidIcmpValue", "Invalid value for ICMP type (port-range-min) %d. It must be 0 to 255.", m.low)
	case m.high > 255:
		return invalid("SecurityGroupInvalidIcmpValue", "Invalid value for ICMP code (port-range-max) %d. It must be 0 to 255.", m.high)
	case m.low == anyPort:
		return invalid("SecurityGroupMissingIcmpType", "ICMP code %d is provided but ICMP type is missing.", m.high)
	}
	return nil
}

// canonical makes equal the matches that differ only in spelling.
func (m *match) canonical() match {
	c := *m
	if number, ok := protocolNumber(m.protocol); ok {
		c.protocol = strconv.Itoa(number)
	}
	if m.prefix.Bits() == 0 {
		c.prefix = netip.Prefix{}
	}
	return c
}

func (st *state) storeRule(r *rule) {
	r.revision = 0
	r.group.rules = append(r.group.rules, r)
	st.rules.insert(r)
}

func (st *state) deleteRule(r *rule) error {
	r.group.rules = without(r.group.rules, r)
	st.touch(&r.group.record)
	st.rules.remove(r)
	return nil
}
