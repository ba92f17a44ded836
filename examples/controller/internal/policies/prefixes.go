package policies

import (
	"net/netip"
	"slices"
)

func contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// subtract returns the fewest ranges that make up block without the holes.
func subtract(block netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	var inside []netip.Prefix
	for _, hole := range holes {
		if contains(hole, block) {
			return nil
		}
		if contains(block, hole) {
			inside = append(inside, hole)
		}
	}
	if len(inside) == 0 {
		return []netip.Prefix{block}
	}
	bytes := block.Addr().AsSlice()
	bytes[block.Bits()/8] |= 0x80 >> (block.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	return append(subtract(netip.PrefixFrom(block.Addr(), block.Bits()+1), inside), subtract(netip.PrefixFrom(upper, block.Bits()+1), inside)...)
}

// clip returns the parts of the ranges that lie in limit.
func clip(ranges []netip.Prefix, limit netip.Prefix) (clipped []netip.Prefix) {
	for _, r := range ranges {
		if contains(limit, r) {
			clipped = append(clipped, r)
		} else if contains(r, limit) {
			clipped = append(clipped, limit)
		}
	}
	return clipped
}

func overlap(a, b []netip.Prefix) bool {
	return slices.ContainsFunc(a, func(r netip.Prefix) bool { return slices.ContainsFunc(b, r.Overlaps) })
}

// within reports whether the ranges of the limits' IP version all lie in them, and there is one.
func within(ranges, limits []netip.Prefix) (found bool) {
	for _, r := range ranges {
		if r.Addr().Is6() != limits[0].Addr().Is6() {
			continue
		}
		if found = slices.ContainsFunc(limits, func(limit netip.Prefix) bool { return contains(limit, r) }); !found {
			return false
		}
	}
	return found
}

func everywhere(ipv6 bool) netip.Prefix {
	if ipv6 {
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}
