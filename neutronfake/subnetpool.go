package neutronfake

import (
	"cmp"
	"math"
	"net/http"
	"net/netip"
	"slices"
)

type subnetPool struct {
	record
	prefixes                 []netip.Prefix
	shortest, usual, longest int // prefix lengths
	quota                    any // IPv4 addresses or IPv6 /64s for each project, or nil
	isDefault                bool
	scopeID                  string
}

// noPool stands in for the pool of a subnet that has none.
var noPool = &subnetPool{}

var subnetPoolSchema = &schema[*subnetPool]{
	title: "SubnetPool", one: "subnetpool", missingMsg: "Subnet pool %s could not be found.",
	attributes: withStandard([]attribute[*subnetPool]{
		{"name", writable | required | searchable, nonBlank, nameOf[*subnetPool]},
		{"description", writable | filterable, text, descriptionOf[*subnetPool]},
		{"prefixes", writable | required, prefixList, func(p *subnetPool) any { return orEmpty(p.prefixes) }},
		{"ip_version", searchable, nil, func(p *subnetPool) any { return p.version() }},
		{"min_prefixlen", writable | searchable, natural, func(p *subnetPool) any { return quoted(p.shortest) }},
		{"default_prefixlen", writable | searchable, natural, func(p *subnetPool) any { return quoted(p.usual) }},
		{"max_prefixlen", writable | searchable, natural, func(p *subnetPool) any { return quoted(p.longest) }},
		{"default_quota", writable | searchable, natural, func(p *subnetPool) any { return p.quota }},
		{"is_default", writable | searchable | adminWrite, boolean, func(p *subnetPool) any { return p.isDefault }},
		{"shared", onCreate | searchable | derived | adminWrite, boolean, sharedOf[*subnetPool]},
		{"address_scope_id", writable | searchable | indexed, nullable(identifier), func(p *subnetPool) any { return orNull(p.scopeID) }},
	}),
}

var subnetPools = plain(subnetPoolSchema, func(st *state) *table[*subnetPool] { return &st.subnetPools },
	subnetPool{}, (*state).setSubnetPool, (*state).releaseSubnetPool)

func (p *subnetPool) version() int {
	if len(p.prefixes) == 0 {
		return 4
	}
	return versionOf(p.prefixes[0].Addr())
}

func (st *state) setSubnetPool(c caller, p *subnetPool, f fields) error {
	old := *p
	assign(f, "prefixes", &p.prefixes)
	if len(subtract(old.prefixes, p.prefixes)) > 0 {
		return invalid("IllegalSubnetPoolPrefixUpdate", "Illegal update to prefixes: Existing prefixes must be a subset of the new prefixes.")
	}
	if err := p.setPrefixes(p.prefixes); err != nil {
		return err
	}
	if err := p.setLengths(f); err != nil {
		return err
	}
	assign(f, "default_quota", &p.quota)
	if assign(f, "is_default", &p.isDefault); p.isDefault && !old.isDefault && st.defaultPool(p.version()) != nil {
		return invalidInput("A default subnetpool for this IP family has already been set. Only one default may exist per IP family")
	}
	if scope := st.scopes.rows[old.scopeID]; scope != nil && !c.is(unranked, &scope.record) {
		return invalid("IllegalSubnetPoolUpdate", "Illegal subnetpool update : subnetpool %s cannot be updated when "+
			"associated with shared address scope %s.", p.id, scope.id)
	}
	assign(f, "address_scope_id", &p.scopeID)
	return st.checkScope(c, p)
}

func (p *subnetPool) setPrefixes(prefixes []netip.Prefix) error {
	if len(prefixes) == 0 {
		return invalid("EmptySubnetPoolPrefixList", "Empty subnet pool prefix list.")
	}
	if prefixes = merge(prefixes); prefixes[0].Addr().Is4() != prefixes[len(prefixes)-1].Addr().Is4() {
		return invalid("PrefixVersionMismatch", "Cannot mix IPv4 and IPv6 prefixes in a subnet pool.")
	}
	p.prefixes = prefixes
	return nil
}

func (p *subnetPool) setLengths(f fields) error {
	bits, creating := p.prefixes[0].Addr().BitLen(), p.longest == 0
	if creating {
		p.shortest, p.longest = map[int]int{4: 8, 6: 64}[p.version()], bits
	}
	assign(f, "min_prefixlen", &p.shortest)
	assign(f, "max_prefixlen", &p.longest)
	if !assign(f, "default_prefixlen", &p.usual) && creating {
		p.usual = p.shortest
	}
	if p.shortest > p.usual || p.usual > p.longest || p.longest > bits {
		return invalid("IllegalSubnetPoolPrefixBounds",
			"Illegal prefix bounds: min_prefixlen=%d, default_prefixlen=%d, max_prefixlen=%d.", p.shortest, p.usual, p.longest)
	}
	return nil
}

func (st *state) checkScope(c caller, p *subnetPool) error {
	if p.scopeID == "" {
		return nil
	}
	scope, err := st.scopes.find(c, p.scopeID)
	if err != nil {
		return err
	}
	if scope.version != p.version() {
		return invalid("IllegalSubnetPoolIpVersionAssociationToAddressScope", "Illegal subnetpool association: subnetpool %s "+
			"cannot associate with address scope %s because subnetpool ip_version is not %d.", p.id, scope.id, scope.version)
	}
	for _, other := range st.subnetPools.where("address_scope_id", scope.id) {
		if other.id != p.id && slices.ContainsFunc(p.prefixes, overlapsAny(other.prefixes)) {
			return conflict("AddressScopePrefixConflict",
				"Failed to associate address scope: subnetpools within an address scope must have unique prefixes.")
		}
	}
	return nil
}

func (st *state) releaseSubnetPool(p *subnetPool) error {
	if st.subnets.count("subnetpool_id", p.id) > 0 {
		return invalid("SubnetPoolDeleteError", "Unable to delete subnet pool: Subnet pool has existing allocations.")
	}
	return nil
}

func (st *state) defaultPool(version int) *subnetPool {
	return first(st.subnetPools.filter(func(p *subnetPool) bool { return p.isDefault && p.version() == version }))
}

// poolFor returns the pool that a new subnet asks for, if any.
func (st *state) poolFor(c caller, f fields) (*subnetPool, error) {
	id := f.text("subnetpool_id")
	version, _ := f["ip_version"].(int)
	switch fallback := st.defaultPool(version); {
	case f["use_default_subnetpool"] != true && id == "":
		return nil, nil
	case f["use_default_subnetpool"] != true:
		return st.subnetPools.find(c, id)
	case id != "":
		return nil, badResource("subnets", "subnetpool_id and use_default_subnetpool cannot both be specified")
	case fallback == nil || !st.subnetPools.inScope(c, fallback):
		return nil, badResource("subnets", "No default subnetpool found for IPv%d", version)
	default:
		return fallback, nil
	}
}

func (st *state) allocations(p *subnetPool) []netip.Prefix {
	return each(st.subnets.where("subnetpool_id", p.id), func(s *subnet) netip.Prefix { return s.cidr })
}

// carve gives a subnet its prefix from its pool: the one it names, or one from the smallest gap that fits.
func (st *state) carve(s *subnet, f fields) error {
	p, length := s.source, s.source.usual
	if assign(f, "prefixlen", &length); s.cidr.IsValid() {
		length = s.cidr.Bits()
	}
	switch {
	case length < p.shortest:
		return invalid("MinPrefixSubnetAllocationError",
			"Unable to allocate subnet with prefix length %d, minimum allowed prefix is %d.", length, p.shortest)
	case length > p.longest:
		return invalid("MaxPrefixSubnetAllocationError",
			"Unable to allocate subnet with prefix length %d, maximum allowed prefix is %d.", length, p.longest)
	case st.overPoolQuota(s, length):
		return conflict("SubnetPoolQuotaExceeded", "Per-tenant subnet pool prefix quota exceeded.")
	}
	gaps := subtract(p.prefixes, st.allocations(p))
	slices.SortStableFunc(gaps, func(a, b netip.Prefix) int { return b.Bits() - a.Bits() })
	for _, gap := range gaps {
		if wanted := cmp.Or(s.cidr, netip.PrefixFrom(gap.Addr(), length)); covers(gap, wanted) {
			s.cidr = wanted
			return nil
		}
	}
	return refuse(http.StatusInternalServerError, "SubnetAllocationError",
		"Failed to allocate subnet: Insufficient prefix space to allocate subnet size /%d.", length)
}

func (st *state) overPoolQuota(s *subnet, length int) bool {
	size := func(length int) float64 {
		return math.Exp2(float64(map[int]int{4: 32, 6: 64}[s.source.version()] - length))
	}
	used := size(length)
	for _, other := range st.subnets.where("subnetpool_id", s.source.id) {
		if other.project == s.project {
			used += size(other.cidr.Bits())
		}
	}
	quota, _ := s.source.quota.(int)
	return quota > 0 && used > float64(quota)
}

// checkAffinity keeps a network's subnets of one IP version in one address scope, or else in one pool.
func (s *subnet) checkAffinity() error {
	scope := func(s *subnet) string { return cmp.Or(s.source, noPool).scopeID }
	for _, other := range s.network.subnets {
		switch {
		case other.cidr.Addr().Is4() != s.cidr.Addr().Is4():
		case scope(other) != scope(s) && s.source != nil && other.source != nil:
			return invalid("NetworkAddressScopeAffinityError",
				"Subnets of the same address family hosted on the same network must all participate in the same address scope.")
		case other.source != s.source && (scope(s) == "" || other.source == nil):
			return invalid("NetworkSubnetPoolAffinityError", "Subnets hosted on the same network must be allocated from the same subnet pool.")
		}
	}
	return nil
}
