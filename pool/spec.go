package pool

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Spec says what kind of port is wanted. It must name a network or a subnet.
type Spec struct {
	// Host is the node's name or, for the nested driver, the address of its
	// trunk's parent port. Empty means not placed yet; see [Manager.Bind].
	Host string
	// ProjectID owns the port. Empty means the network's project.
	ProjectID string
	// NetworkID may be left empty when SubnetIDs is set.
	NetworkID string
	// SubnetIDs gives the port one address from each. Empty lets Neutron choose.
	SubnetIDs []string
	// SecurityGroupIDs is a set: order and repetition do not matter.
	SecurityGroupIDs []string
	// Security says what an empty SecurityGroupIDs means.
	Security Security
	// VNICType is Neutron's binding:vnic_type. Empty means "normal".
	VNICType string
}

// Security says how a port's traffic is filtered.
type Security uint8

const (
	// SecurityGroups applies the Spec's groups or, if it has none, what Neutron
	// gives a new port on that network: usually the project's default group.
	SecurityGroups Security = iota
	// DenyAll keeps port security on with no group, which drops all traffic.
	DenyAll
	// SecurityOff turns port security off: no groups and no anti-spoofing.
	SecurityOff
)

// String returns "groups", "deny-all" or "off".
func (s Security) String() string {
	switch s {
	case SecurityGroups:
		return "groups"
	case DenyAll:
		return "deny-all"
	case SecurityOff:
		return "off"
	}
	return fmt.Sprintf("Security(%d)", uint8(s))
}

// MarshalText gives the same words as String.
func (s Security) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads what MarshalText wrote. Anything else is [ErrInvalid].
func (s *Security) UnmarshalText(text []byte) error {
	return parseWord(s, text, SecurityGroups, DenyAll, SecurityOff)
}

func parseWord[T fmt.Stringer](into *T, text []byte, values ...T) error {
	i := slices.IndexFunc(values, func(value T) bool { return value.String() == string(text) })
	if i < 0 {
		return fmt.Errorf("%w word %q: it must be one of %q", ErrInvalid, text, values)
	}
	*into = values[i]
	return nil
}

// canonical returns a copy whose sets are sorted and share no memory with s.
func (s Spec) canonical() Spec {
	subnets, groups := cloneBoth(s.SubnetIDs, s.SecurityGroupIDs)
	s.SubnetIDs, s.SecurityGroupIDs = sortInPlace(subnets), sortInPlace(groups)
	return s
}

func sortedSet(ids []string) []string { return sortInPlace(slices.Clone(ids)) }

// sortInPlace also drops duplicates, and returns nil for no ids.
func sortInPlace(ids []string) []string {
	switch len(ids) {
	case 0:
		return nil
	case 1:
		return ids
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (s Spec) filter() Filter {
	return Filter{Security: s.Security, SecurityGroupIDs: s.SecurityGroupIDs}
}

func (s Spec) withFilter(f Filter) Spec {
	s.Security, s.SecurityGroupIDs = f.Security, f.SecurityGroupIDs
	return s
}

// equal expects sorted sets.
func (s Spec) equal(other Spec) bool {
	return s.Host == other.Host && s.ProjectID == other.ProjectID && s.NetworkID == other.NetworkID &&
		s.VNICType == other.VNICType && slices.Equal(s.SubnetIDs, other.SubnetIDs) && s.filter().equal(other.filter())
}

// contradiction names the first field that s sets and the resolved Spec of a
// port does not satisfy. Groups never contradict, since they can be changed.
func (s Spec) contradiction(port Spec) string {
	differs := func(want, have string) bool { return want != "" && !strings.EqualFold(want, have) }
	switch {
	case s.Host != port.Host && differs(canonicalHost(s.Host), port.Host):
		return fmt.Sprintf("host %q, not %q", port.Host, s.Host)
	case differs(s.ProjectID, port.ProjectID):
		return fmt.Sprintf("project %q, not %q", port.ProjectID, s.ProjectID)
	case differs(s.NetworkID, port.NetworkID):
		return fmt.Sprintf("network %q, not %q", port.NetworkID, s.NetworkID)
	case differs(s.VNICType, port.VNICType):
		return fmt.Sprintf("VNIC type %q, not %q", port.VNICType, s.VNICType)
	case !containsAll(port.SubnetIDs, lowerSet(s.SubnetIDs)):
		return fmt.Sprintf("subnets %q, not %q", port.SubnetIDs, s.SubnetIDs)
	}
	return ""
}

// canonicalHost spells an IP address as the nested driver does.
func canonicalHost(host string) string {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().String()
	}
	return host
}

// lowerSet spells UUIDs as Neutron does.
func lowerSet(ids []string) []string {
	var lower []string
	for _, id := range ids {
		lower = append(lower, strings.ToLower(id))
	}
	return sortedSet(lower)
}

func containsAll(set, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(id string) bool { return !slices.Contains(set, id) })
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(id string) bool { return slices.Contains(b, id) })
}
