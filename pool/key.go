package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Key identifies a pool: a driver and a Spec with its defaults filled in.
// Keys are comparable, and Specs that mean the same have the same Key.
type Key struct {
	driver, host, project, network, vnicType string
	subnets, groups                          string // sorted, joined by commas
	security                                 Security
	// fixed spells out the addresses and MAC of a request that chooses them.
	fixed string
}

func (k Key) isFixed() bool { return k.fixed != "" }

func newKey(driver string, s Spec) Key {
	return Key{
		driver: driver, host: s.Host, project: s.ProjectID, network: s.NetworkID, vnicType: s.VNICType,
		subnets: joinSet(s.SubnetIDs), groups: joinSet(s.SecurityGroupIDs), security: s.Security,
	}
}

func joinSet(ids []string) string {
	if len(ids) > 1 {
		ids = sortedSet(ids)
	}
	return strings.Join(ids, ",")
}

func splitSet(joined string) []string {
	if joined == "" {
		return nil
	}
	return strings.Split(joined, ",")
}

// Driver names the backend that makes the pool's ports.
func (k Key) Driver() string { return k.driver }

// Spec returns the Spec that the pool serves.
func (k Key) Spec() Spec {
	return Spec{
		Host: k.host, ProjectID: k.project, NetworkID: k.network, VNICType: k.vnicType,
		SubnetIDs: splitSet(k.subnets), SecurityGroupIDs: splitSet(k.groups), Security: k.security,
	}
}

// String is for people; do not parse or store it.
func (k Key) String() string {
	groups := k.groups
	if k.security != SecurityGroups {
		groups = k.security.String()
	}
	text := fmt.Sprintf("%s host=%s project=%s network=%s subnets=%s groups=%s vnic=%s",
		k.driver, k.host, k.project, k.network, k.subnets, groups, k.vnicType)
	if k.isFixed() {
		return text + " fixed=" + k.fixed
	}
	return text
}

func (k Key) compare(other Key) int {
	return cmp.Or(
		cmp.Compare(k.host, other.host), cmp.Compare(k.network, other.network), cmp.Compare(k.subnets, other.subnets),
		cmp.Compare(k.project, other.project), cmp.Compare(k.security, other.security), cmp.Compare(k.groups, other.groups),
		cmp.Compare(k.vnicType, other.vnicType), cmp.Compare(k.driver, other.driver), cmp.Compare(k.fixed, other.fixed))
}

// family is what pools share if one can use the other's ports.
func (k Key) family() Key {
	k.subnets, k.groups, k.security = "", "", SecurityGroups
	return k
}

// blank is the Key of the pool whose ports differ in having no group.
func (k Key) blank() Key {
	k.groups, k.security = "", DenyAll
	return k
}

// anySubnet is the Key of the pool that leaves the choice of subnet to Neutron.
func (k Key) anySubnet() Key {
	k.subnets = ""
	return k
}

// Selector picks pools and ports. The fields that are set must all match, and
// a Selector with none set is [ErrInvalid], so that a variable left empty by
// mistake does not select everything.
type Selector struct {
	Host, ProjectID, NetworkID, SubnetID, SecurityGroupID string
	// All selects every pool, unless other fields narrow it.
	All bool
}

func (s Selector) validate() error {
	if s == (Selector{}) {
		return invalid("selector", []error{errors.New("set a field, or All")})
	}
	return nil
}

// Matches reports whether s selects a resolved Spec, such as that of a Key or
// a Lease. The zero Selector matches nothing.
func (s Selector) Matches(spec Spec) bool {
	is := func(want, have string) bool { return want == "" || want == have }
	has := func(want string, have []string) bool { return want == "" || slices.Contains(have, want) }
	return s != Selector{} &&
		is(s.Host, spec.Host) && is(s.ProjectID, spec.ProjectID) && is(s.NetworkID, spec.NetworkID) &&
		has(s.SubnetID, spec.SubnetIDs) && has(s.SecurityGroupID, spec.SecurityGroupIDs)
}

// matchesSource is Matches for a pool, whose ports may come from any of subnets.
func (s Selector) matchesSource(spec Spec, subnets []string) bool {
	if len(spec.SubnetIDs) == 0 {
		spec.SubnetIDs = subnets
	}
	return s.Matches(spec)
}

func (t Target) isDrainedBy(drains []Selector) bool {
	return slices.ContainsFunc(drains, func(s Selector) bool { return s.matchesSource(t.Spec, t.DrawsFrom) })
}

// canonical spells s as resolved Specs are spelled.
func (s Selector) canonical() Selector {
	s.Host, s.NetworkID = canonicalHost(s.Host), strings.ToLower(s.NetworkID)
	s.SubnetID, s.SecurityGroupID = strings.ToLower(s.SubnetID), strings.ToLower(s.SecurityGroupID)
	return s
}
