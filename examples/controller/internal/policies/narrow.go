package policies

import (
	"maps"
	"net/netip"
	"slices"
)

// groupFor returns a group with the rules that both a policy and the endpoint's
// configured groups allow, or nil if there are none.
func (c *compiler) groupFor(p *policy, e *Endpoint) (*Group, error) {
	var limits, rules []Rule
	for _, id := range e.Configured {
		limits = append(limits, c.configured(id).Rules...)
	}
	limits = minimal(slices.DeleteFunc(limits, func(r Rule) bool { return e.Families&family(r.IPv6) == 0 }))
	for _, clause := range p.clauses {
		for _, resolved := range c.resolve(clause, e) {
			for _, limit := range limits {
				if rules = append(rules, c.intersect(resolved, limit)...); len(rules) > MaxRules && p.name != "" {
					return nil, errTooLarge
				}
			}
		}
	}
	if len(rules) == 0 {
		return nil, nil
	}
	for i := range rules {
		rules[i] = rules[i].Canonical()
	}
	rules = minimal(rules)
	return c.intern(&Group{Name: name(Allow, rules), Rules: rules}), nil
}

// resolve turns a clause's named port into numbers. For egress there is a clause for
// each number that some peer gives the name, and it allows only those peers.
func (c *compiler) resolve(cl clause, e *Endpoint) (resolved []clause) {
	var numbers []int
	switch {
	case cl.name == "":
		return []clause{cl}
	case cl.direction == Egress:
		numbers = slices.Sorted(maps.Keys(c.numbersOf(cl)))
	case e.resolve(cl.portName()) != 0:
		numbers, cl.name = []int{e.resolve(cl.portName())}, ""
	}
	for _, number := range numbers {
		cl.Min, cl.Max = number, number
		resolved = append(resolved, cl)
	}
	return resolved
}

// intersect returns rules for the traffic that both allow. A rule has one remote end,
// so where both limit it, the pods that meet both limits form a peer group.
func (c *compiler) intersect(cl clause, limit Rule) (rules []Rule) {
	ports, ok := cl.intersect(limit.Ports)
	if !ok || cl.direction != limit.Direction {
		return nil
	}
	allow := func(prefix netip.Prefix, group string) {
		rules = append(rules, Rule{Direction: cl.direction, IPv6: limit.IPv6, Ports: ports, Prefix: prefix, Group: group})
	}
	ranges := []netip.Prefix{everywhere(limit.IPv6)}
	if limit.Prefix.IsValid() {
		ranges[0] = limit.Prefix
	}
	if cl.pods == nil {
		if ranges = clip(cl.ranges, ranges[0]); len(ranges) == 0 {
			return nil
		}
	}
	unlimited, onlyPods := ranges[0].Bits() == 0, cl.pods != nil || cl.name != ""
	switch {
	case onlyPods:
	case limit.Group == "":
		for _, prefix := range ranges {
			allow(prefix, "")
		}
		return rules
	case unlimited:
		allow(netip.Prefix{}, limit.Group)
		if standIn := c.standIn(limit.Group); standIn != nil {
			allow(netip.Prefix{}, standIn.Name)
		}
		return rules
	default:
		c.plan.NeedsMembersOf.Insert(limit.Group)
		for _, address := range c.Members[limit.Group] {
			if host := netip.PrefixFrom(address, address.BitLen()); overlap([]netip.Prefix{host}, ranges) {
				allow(host, "")
			}
		}
	}

	// No pod can meet these limits, so a group for them would only use up quota.
	if _, podsHaveIt := c.Configured[limit.Group]; limit.Group != "" && !podsHaveIt || !unlimited && !overlap(ranges, c.PodRanges) {
		return rules
	}
	members := peers{selection: cl.podsOrAll(), configured: limit.Group}
	if !unlimited {
		members.ranges = ranges
	}
	if cl.name != "" {
		members.port, members.number = cl.portName(), cl.Min
	}
	allow(netip.Prefix{}, c.intern(&Group{Name: name(Peers, members), peers: members}).Name)
	return rules
}

func (cl clause) podsOrAll() *selection {
	if cl.pods == nil {
		return allPods
	}
	return cl.pods
}

// standIn returns nil for a group that no pod has, or that no rule names.
func (c *compiler) standIn(id string) *Group {
	if !c.Configured[id].Named {
		return nil
	}
	if c.plan.standIns[id] == nil {
		c.plan.standIns[id] = c.intern(&Group{Name: name(StandIn, id), StandsFor: id})
	}
	return c.plan.standIns[id]
}
