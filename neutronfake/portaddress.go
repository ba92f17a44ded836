package neutronfake

import (
	"net/netip"
	"slices"
	"strings"
)

// The values of ip_allocation.
const (
	immediate    = "immediate"
	deferred     = "deferred"
	noAllocation = "none"
)

type address struct {
	subnet *subnet
	addr   netip.Addr
}

type addressList []address

// An addressWish is an entry of fixed_ips in a request. Either part may be missing.
type addressWish struct {
	subnetID string
	addr     netip.Addr
}

func addressWishes(value any) (any, error) {
	wishes, err := parseAs[[]addressWish](listOf(parseAddressWish))(value)
	named := slices.DeleteFunc(each(wishes, func(w addressWish) netip.Addr { return w.addr }),
		func(a netip.Addr) bool { return !a.IsValid() })
	if hasDuplicates(named) {
		return nil, notA("list of distinct addresses", value)
	}
	return wishes, err
}

func parseAddressWish(value any) (w addressWish, err error) {
	o, err := parseAs[object](dictionary)(value)
	if id, ok := o["subnet_id"]; ok {
		w.subnetID, err = parseAs[string](identifier)(id)
	}
	if ip, ok := o["ip_address"]; ok && err == nil {
		w.addr, err = parseAddress(ip)
	}
	return w, err
}

func (l addressList) appendTo(b []byte) []byte {
	return appendList(b, l, func(b []byte, a address) []byte {
		b = append(append(b, `{"subnet_id":"`...), a.subnet.id...)
		return append(a.addr.AppendTo(append(b, `","ip_address":"`...)), `"}`...)
	})
}

// addressFilter groups values such as "subnet_id=X" by their key.
func addressFilter(values []string) map[string][]string {
	wanted := map[string][]string{}
	for _, v := range values {
		key, value, _ := strings.Cut(v, "=")
		wanted[key] = append(wanted[key], value)
	}
	return wanted
}

func (l addressList) matches(values []string) bool {
	wanted := addressFilter(values)
	for key, of := range map[string]func(address) string{
		"ip_address": func(a address) string { return a.addr.String() },
		"subnet_id":  func(a address) string { return a.subnet.id },
	} {
		if len(wanted[key]) > 0 && !slices.ContainsFunc(l, func(a address) bool { return slices.Contains(wanted[key], of(a)) }) {
			return false
		}
	}
	parts := wanted["ip_address_substr"]
	return len(parts) == 0 || slices.ContainsFunc(l, func(a address) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(a.addr.String(), part) })
	})
}

func (l addressList) MarshalJSON() ([]byte, error) { return l.appendTo(nil), nil }

func (l addressList) where(keep func(address) bool) addressList {
	return slices.DeleteFunc(slices.Clone(l), func(a address) bool { return !keep(a) })
}

func (l addressList) ipv4() addressList { return l.where(func(a address) bool { return a.addr.Is4() }) }

func (l addressList) on(s *subnet) addressList {
	return l.where(func(a address) bool { return a.subnet == s })
}

// at keeps one address, or all if none is named.
func (l addressList) at(wanted netip.Addr) addressList {
	return l.where(func(a address) bool { return !wanted.IsValid() || a.addr == wanted })
}

func (l addressList) wishes() []addressWish {
	return each(l, func(a address) addressWish { return addressWish{a.subnet.id, a.addr} })
}

func (l addressList) take(holder *port) {
	for _, a := range l {
		a.subnet.take(a.addr, holder)
	}
}

func (l addressList) release() {
	for _, a := range l {
		a.subnet.release(a.addr)
	}
}

func (l addressList) strand() {
	for _, a := range l {
		a.subnet.strand(a.addr)
	}
}

// sorted puts IPv4 first, as Neutron does.
func (l addressList) sorted() addressList {
	return slices.SortedFunc(slices.Values(l), func(a, b address) int { return a.addr.Compare(b.addr) })
}

// firstAddresses gives a new port its addresses, unless they must wait for a host.
func (st *state) firstAddresses(p *port, f fields) (err error) {
	wishes, wished := f["fixed_ips"].([]addressWish)
	switch {
	case wished && len(wishes) == 0:
		p.allocation = noAllocation
	case !wished && p.host == "" && p.network.routed():
		p.allocation = deferred
	default:
		p.allocation = immediate
		p.addresses, err = st.allocate(p, p, wishes, nil)
	}
	return err
}

// changeAddresses moves a stored port's holdings to what next, its new form, asks for.
func (st *state) changeAddresses(p, next *port, f fields) (err error) {
	if wishes, wished := f["fixed_ips"].([]addressWish); wished {
		return st.replaceAddresses(p, next, wishes)
	}
	switch {
	case next.host == "" || next.host == p.host:
	case len(p.addresses) > 0:
		reachable, err := st.subnetsFor(next, nil)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(p.addresses, func(a address) bool { return !slices.Contains(reachable, a.subnet) }) {
			return conflict("HostNotCompatibleWithFixedIps", "Host %s is not connected to a segment where the existing "+
				"fixed_ips on port %s will function given the routed network topology.", next.host, p.id)
		}
	case p.allocation == deferred && p.host == "":
		next.addresses, err = st.allocate(p, next, nil, nil)
	}
	return err
}

func (st *state) replaceAddresses(p, next *port, wishes []addressWish) (err error) {
	if slices.Contains(wishes, addressWish{}) {
		return errInternal
	}
	var kept addressList
	dropped, added := slices.Clone(p.addresses), []addressWish{}
	keep := func(match func(address) bool) bool {
		i := slices.IndexFunc(dropped, match)
		if i >= 0 {
			kept, dropped = append(kept, dropped[i]), slices.Delete(dropped, i, i+1)
		}
		return i >= 0
	}
	// Wishes that name an address choose first.
	for _, w := range wishes {
		if w.addr.IsValid() && !keep(func(a address) bool { return a.addr == w.addr }) {
			added = append(added, w)
		}
	}
	for _, w := range wishes {
		if !w.addr.IsValid() && !keep(func(a address) bool { return a.subnet.id == w.subnetID }) {
			added = append(added, w)
		}
	}
	for keep(func(a address) bool { return a.subnet.automatic() }) {
		continue
	}
	dropped.release()
	if next.addresses, err = st.allocate(p, next, added, kept); err != nil {
		dropped.take(p)
	}
	return err
}

// allocate takes addresses in holder's name, all or none, and returns them with
// kept. Nil wishes ask for one address of each IP version.
func (st *state) allocate(holder, p *port, wishes []addressWish, kept addressList) (addressList, error) {
	reachable, err := st.subnetsFor(p, append(each(kept, func(a address) addressWish {
		return addressWish{subnetID: a.subnet.id}
	}), wishes...))
	if err != nil {
		return nil, err
	}
	choices, err := st.choices(p, reachable, wishes)
	if err != nil {
		return nil, err
	}
	for _, s := range reachable {
		// An address by SLAAC comes unasked, except to a router's interface.
		asked := wishes == nil || slices.ContainsFunc(wishes, func(w addressWish) bool { return w.names(s) })
		if s.automatic() && p.deviceOwner != interfaceOwner && len(kept.on(s)) == 0 && (asked || holder == p) {
			choices = append(choices, choice{[]*subnet{s}, eui64(s.cidr, p.mac)})
		}
	}
	var taken addressList
	for _, c := range choices {
		a, err := st.choose(c, p.network)
		if err != nil {
			taken.release()
			return nil, err
		}
		a.subnet.take(a.addr, holder)
		taken = append(taken, a)
	}
	return append(taken, kept...).sorted(), nil
}

// A choice is one address to take: addr, or any from the first subnet with room.
type choice struct {
	from []*subnet
	addr netip.Addr
}

func (st *state) choices(p *port, reachable []*subnet, wishes []addressWish) ([]choice, error) {
	var named, open []choice
	if wishes == nil {
		for _, v4 := range []bool{true, false} {
			from := slices.DeleteFunc(slices.Clone(reachable), func(s *subnet) bool { return s.automatic() || s.cidr.Addr().Is4() != v4 })
			if len(from) > 0 {
				open = append(open, choice{from: servingOwner(from, p.deviceOwner)})
			}
		}
	}
	for _, w := range wishes {
		s, err := st.subnetOfWish(p.network, reachable, w)
		switch {
		case err != nil:
			return nil, err
		case s.automatic() && p.deviceOwner != interfaceOwner && w.addr == eui64(s.cidr, p.mac):
		case s.automatic() && p.deviceOwner != interfaceOwner && w.addr.IsValid():
			return nil, invalid("AllocationOnAutoAddressSubnet", "IPv6 address %s cannot be directly assigned to a port "+
				"on subnet %s as the subnet is configured for automatic addresses", w.addr, s.id)
		case w.addr.IsValid():
			named = append(named, choice{[]*subnet{s}, w.addr})
		case !s.automatic():
			open = append(open, choice{from: []*subnet{s}})
		}
	}
	return append(named, open...), nil
}

// servingOwner returns the subnets that are kept for a device owner, and then those kept for none.
func servingOwner(subnets []*subnet, owner string) []*subnet {
	var kept, open []*subnet
	for _, s := range subnets {
		if len(s.serviceTypes) == 0 {
			open = append(open, s)
		} else if slices.Contains(s.serviceTypes, owner) {
			kept = append(kept, s)
		}
	}
	return append(kept, open...)
}

func (st *state) choose(c choice, n *network) (address, error) {
	for _, s := range c.from {
		switch {
		case c.addr.IsValid() && s.taken(c.addr):
			return address{}, conflict("IpAddressAlreadyAllocated", "IP address %s already allocated in subnet %s", c.addr, s.id)
		case c.addr.IsValid():
			return address{s, c.addr}, nil
		case s.free() > 0:
			return address{s, s.pick(st.random)}, nil
		}
	}
	return address{}, conflict("IpAddressGenerationFailure", "No more IP addresses available on network %s.", n.id)
}

func (w addressWish) names(s *subnet) bool {
	return s.id == w.subnetID || w.subnetID == "" && usable(s.cidr).contains(w.addr)
}

func (st *state) subnetOfWish(n *network, reachable []*subnet, w addressWish) (*subnet, error) {
	switch i := slices.IndexFunc(reachable, w.names); {
	case len(reachable) == 0:
		return nil, invalidInput("IP allocation requires subnets for network")
	case i >= 0 && w.addr.IsValid() && !usable(reachable[i].cidr).contains(w.addr):
		return nil, invalid("InvalidIpForSubnet", "IP address %s is not a valid IP for the specified subnet.", w.addr)
	case i >= 0:
		return reachable[i], nil
	case w.subnetID != "" && st.subnets.rows[w.subnetID] == nil:
		return nil, st.subnets.notFound(w.subnetID)
	case w.subnetID != "":
		return nil, invalidInput("Failed to create port on network %s, because fixed_ips included invalid subnet %s", n.id, w.subnetID)
	case w.addr.IsValid():
		return nil, invalid("InvalidIpForNetwork",
			"IP address %s is not a valid IP for any of the subnets on the specified network.", w.addr)
	default:
		return nil, invalidInput("IP allocation requires subnet_id or ip_address")
	}
}

// subnetsFor returns the subnets that a port can use. On a routed network they
// are those of its host's segment, or without a host those of the wishes' segment.
func (st *state) subnetsFor(p *port, wishes []addressWish) ([]*subnet, error) {
	n := p.network
	if !n.routed() {
		return n.subnets, nil
	}
	var found []*segment
	for _, s := range n.subnets {
		wanted := slices.ContainsFunc(wishes, func(w addressWish) bool { return w.names(s) })
		if (p.host == "" && wanted || p.host != "" && st.reaches(p.host, s.segment)) && !slices.Contains(found, s.segment) {
			found = append(found, s.segment)
		}
	}
	switch {
	case len(found) == 1:
		return found[0].subnets(), nil
	case p.host == "" && len(wishes) == 0:
		return nil, nil
	case p.host == "" && len(found) == 0:
		return n.subnets, nil
	case p.host == "":
		return nil, invalid("FixedIpsSubnetsNotOnSameSegment", "Cannot allocate addresses from different segments.")
	case len(found) == 0:
		return nil, conflict("HostNotConnectedToAnySegment", "Host %s is not connected to any segments on routed "+
			"provider network '%s'.  It should be connected to one.", p.host, n.id)
	default:
		return nil, conflict("HostConnectedToMultipleSegments", "Host %s is connected to multiple segments on routed "+
			"provider network '%s'.  It should be connected to one.", p.host, n.id)
	}
}

// addAutomaticAddresses gives the ports of a network an address on its new SLAAC subnet.
func (st *state) addAutomaticAddresses(s *subnet) {
	for _, p := range st.ports.where("network_id", s.network.id) {
		if p.deviceOwner != interfaceOwner && (s.segment == nil || len(p.addresses) > 0 && p.addresses[0].subnet.segment == s.segment) {
			added := addressList{{s, eui64(s.cidr, p.mac)}}
			added.take(p)
			p.addresses = append(added, p.addresses...).sorted()
			st.touch(&p.record)
		}
	}
}
