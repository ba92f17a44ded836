package neutronfake

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
)

// An addressSpace knows which addresses of a subnet are free.
type addressSpace struct {
	cidr     netip.Prefix
	pools    []addressPool
	holders  map[netip.Addr]*port // nil for a stranded address
	capacity int                  // addresses in the pools, at most math.MaxInt
	pooled   int                  // how many of them are held
	stranded int
}

type addressPool struct {
	Start netip.Addr `json:"start"`
	End   netip.Addr `json:"end"`
}

func parsePool(value any) (p addressPool, err error) {
	o, err := objectWith(value, "start", "end")
	if err != nil {
		return p, err
	}
	if p.Start, err = parseAddress(o["start"]); err != nil {
		return p, err
	}
	p.End, err = parseAddress(o["end"])
	return p, err
}

func (p addressPool) String() string { return p.Start.String() + "-" + p.End.String() }

func (p addressPool) contains(a netip.Addr) bool { return !a.Less(p.Start) && !p.End.Less(a) }

func (p addressPool) size() *big.Int {
	n := new(big.Int).SetBytes(p.End.AsSlice())
	n.Sub(n, new(big.Int).SetBytes(p.Start.AsSlice()))
	return n.Add(n, big.NewInt(1))
}

func clamp(n *big.Int) int {
	if n.Cmp(big.NewInt(math.MaxInt)) > 0 {
		return math.MaxInt
	}
	return int(n.Int64())
}

func versionOf(a netip.Addr) int {
	if a.Is4() {
		return 4
	}
	return 6
}

func lastAddress(p netip.Prefix) netip.Addr {
	b := p.Addr().AsSlice()
	for i, mask := range net.CIDRMask(p.Bits(), p.Addr().BitLen()) {
		b[i] |= ^mask
	}
	last, _ := netip.AddrFromSlice(b)
	return last
}

func offset(a netip.Addr, n int) netip.Addr {
	b := a.As16()
	low, carry := bits.Add64(binary.BigEndian.Uint64(b[8:]), uint64(n), 0)
	binary.BigEndian.PutUint64(b[8:], low)
	binary.BigEndian.PutUint64(b[:], binary.BigEndian.Uint64(b[:])+carry)
	if a.Is4() {
		return netip.AddrFrom16(b).Unmap()
	}
	return netip.AddrFrom16(b)
}

// usable returns the addresses of a prefix that a port may have.
func usable(p netip.Prefix) addressPool {
	all := addressPool{p.Addr(), lastAddress(p)}
	if p.Addr().BitLen()-p.Bits() < 2 {
		return all
	}
	if all.Start = all.Start.Next(); p.Addr().Is4() {
		all.End = all.End.Prev()
	}
	return all
}

func defaultPools(p netip.Prefix, gateway netip.Addr) []addressPool {
	all := usable(p)
	if !all.contains(gateway) {
		return []addressPool{all}
	}
	var pools []addressPool
	if gateway != all.Start {
		pools = append(pools, addressPool{all.Start, gateway.Prev()})
	}
	if gateway != all.End {
		pools = append(pools, addressPool{gateway.Next(), all.End})
	}
	return pools
}

func (s *addressSpace) setPools(pools []addressPool, gateway netip.Addr) error {
	pools = slices.SortedFunc(slices.Values(pools), func(a, b addressPool) int { return a.Start.Compare(b.Start) })
	all := usable(s.cidr)
	for i, p := range pools {
		switch {
		case p.End.Less(p.Start) || p.Start.Is4() != all.Start.Is4() || p.End.Is4() != all.Start.Is4():
			return invalid("InvalidAllocationPool", "The allocation pool %s is not valid.", p)
		case !all.contains(p.Start) || !all.contains(p.End):
			return invalid("OutOfBoundsAllocationPool",
				"The allocation pool %s spans beyond the subnet cidr %s.", p, s.cidr)
		case i > 0 && pools[i-1].contains(p.Start):
			return conflict("OverlappingAllocationPools", "Found overlapping allocation pools: %s %s for subnet %s.", pools[i-1], p, s.cidr)
		}
	}
	for _, p := range pools {
		if p.contains(gateway) {
			return conflict("GatewayConflictWithAllocationPools", "Gateway ip %s conflicts with allocation pool %s.", gateway, p)
		}
	}
	s.pools, s.pooled = pools, 0
	s.capacity = clamp(s.total())
	for a := range s.holders {
		if s.inPools(a) {
			s.pooled++
		}
	}
	return nil
}

func (s *addressSpace) total() *big.Int {
	total := new(big.Int)
	for _, p := range s.pools {
		total.Add(total, p.size())
	}
	return total
}

func (s *addressSpace) inPools(a netip.Addr) bool {
	return slices.ContainsFunc(s.pools, func(p addressPool) bool { return p.contains(a) })
}

func (s *addressSpace) free() int { return s.capacity - s.pooled }

// allocated counts the addresses that ports hold.
func (s *addressSpace) allocated() int { return len(s.holders) - s.stranded }

func (s *addressSpace) taken(a netip.Addr) bool {
	_, ok := s.holders[a]
	return ok
}

// pick returns a free address at random. There must be one.
func (s *addressSpace) pick(random *rand.Rand) netip.Addr {
	// The window keeps IPv6 addresses short, and is never more than half full
	// unless the subnet itself is.
	window := min(s.capacity, max(1<<16, 2*s.pooled+1))
	for {
		if a := s.nth(random.IntN(window)); !s.taken(a) {
			return a
		}
	}
}

func (s *addressSpace) nth(n int) netip.Addr {
	last := len(s.pools) - 1
	for _, p := range s.pools[:last] {
		size := clamp(p.size())
		if n < size {
			return offset(p.Start, n)
		}
		n -= size
	}
	return offset(s.pools[last].Start, n)
}

func (s *addressSpace) take(a netip.Addr, holder *port) {
	s.holders[a] = holder
	if s.inPools(a) {
		s.pooled++
	}
}

func (s *addressSpace) release(a netip.Addr) {
	delete(s.holders, a)
	if s.inPools(a) {
		s.pooled--
	}
}

// strand keeps a held address from everyone, for as long as the subnet lives.
func (s *addressSpace) strand(a netip.Addr) {
	s.holders[a] = nil
	s.stranded++
}

// eui64 returns the address that a MAC gives itself on a /64.
func eui64(p netip.Prefix, mac string) netip.Addr {
	hw, _ := net.ParseMAC(mac)
	b := p.Addr().As16()
	copy(b[8:], []byte{hw[0] ^ 2, hw[1], hw[2], 0xff, 0xfe, hw[3], hw[4], hw[5]})
	return netip.AddrFrom16(b)
}
