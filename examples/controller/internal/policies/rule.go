package policies

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

// Direction is spelled as Neutron spells it.
type Direction string

// The directions, as a port sees them.
const (
	Ingress Direction = "ingress"
	Egress  Direction = "egress"
)

// Protocol is an IP protocol's number.
type Protocol int

// The protocols that a policy can name.
const (
	AnyProtocol Protocol = -1
	TCP         Protocol = 6
	UDP         Protocol = 17
	SCTP        Protocol = 132
)

// AnyPort stands for an end of a range that is not set.
const AnyPort = -1

// Ports is a protocol and a range of its ports. For ICMP, Min is the type and Max the code.
type Ports struct {
	Protocol Protocol
	Min, Max int
}

// AllPorts matches every protocol.
var AllPorts = Ports{AnyProtocol, AnyPort, AnyPort}

// Rule is a security group rule.
type Rule struct {
	Direction Direction
	IPv6      bool
	Ports
	// Prefix or Group limits the other end. Group is the id of one of the
	// operator's groups, or the name of a compiled one.
	Prefix netip.Prefix
	Group  string
}

// Canonical returns the one spelling of a rule, which is also the one that Neutron stores.
func (r Rule) Canonical() Rule {
	if r.Prefix = r.Prefix.Masked(); r.Prefix.Bits() == 0 {
		r.Prefix = netip.Prefix{}
	}
	if r.Min == 1 && r.Max == 65535 {
		r.Min, r.Max = AnyPort, AnyPort
	}
	return r
}

// Covers reports whether r allows all that other does, whoever is in which group.
func (r Rule) Covers(other Rule) bool {
	anywhere := r.Group == "" && !r.Prefix.IsValid()
	return r.Direction == other.Direction && r.IPv6 == other.IPv6 && r.covers(other.Ports) &&
		(anywhere || r.Group != "" && r.Group == other.Group || contains(r.Prefix, other.Prefix))
}

// String is hashed into a group's name. Changing it has every group made anew.
func (r Rule) String() string {
	return fmt.Sprintf("%s ipv6=%t protocol=%d ports=%d-%d prefix=%s group=%s", r.Direction, r.IPv6, r.Protocol, r.Min, r.Max, r.Prefix.AppendTo(nil), r.Group)
}

func (p Ports) covers(other Ports) bool {
	if p.Protocol == AnyProtocol || p == other {
		return true
	}
	isRange := p.Protocol == TCP || p.Protocol == UDP || p.Protocol == SCTP
	return p.Protocol == other.Protocol && (p.Min == AnyPort || isRange && p.Min <= other.Min && other.Max <= p.Max)
}

// intersect returns what both allow. p must be a policy's, and so is no ICMP type.
func (p Ports) intersect(other Ports) (Ports, bool) {
	switch {
	case p.covers(other):
		return other, true
	case other.covers(p):
		return p, true
	}
	both := Ports{p.Protocol, max(p.Min, other.Min), min(p.Max, other.Max)}
	return both, p.Protocol == other.Protocol && both.Min <= both.Max
}

// minimal drops the rules that another one covers, and sorts the rest.
func minimal(rules []Rule) []Rule {
	slices.SortFunc(rules, func(a, b Rule) int {
		return cmp.Or(cmp.Compare(a.Direction, b.Direction), cmp.Compare(family(a.IPv6), family(b.IPv6)), cmp.Compare(a.Protocol, b.Protocol),
			cmp.Compare(a.Min, b.Min), cmp.Compare(a.Max, b.Max), a.Prefix.Compare(b.Prefix), cmp.Compare(a.Group, b.Group))
	})
	rules = slices.Compact(rules)
	return slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool {
		return slices.ContainsFunc(rules, func(wider Rule) bool { return wider != r && wider.Covers(r) })
	})
}

// Families is a set of IP versions.
type Families uint8

// The IP versions.
const (
	IPv4 Families = 1 << iota
	IPv6
)

func family(ipv6 bool) Families {
	if ipv6 {
		return IPv6
	}
	return IPv4
}

// FamiliesOf returns the IP versions among some ranges.
func FamiliesOf(ranges []netip.Prefix) (families Families) {
	for _, r := range ranges {
		families |= family(r.Addr().Is6())
	}
	return families
}
