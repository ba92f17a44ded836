package neutronfake

import (
	"net/netip"
	"slices"
)

// prefixList checks a list of prefixes, and returns them masked and sorted.
func prefixList(value any) (any, error) {
	list, err := parseAs[[]netip.Prefix](setOf(parsePrefix))(value)
	return slices.Compact(slices.SortedFunc(slices.Values(each(list, netip.Prefix.Masked)), netip.Prefix.Compare)), err
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

func overlapsAny(list []netip.Prefix) func(netip.Prefix) bool {
	return func(p netip.Prefix) bool { return slices.ContainsFunc(list, p.Overlaps) }
}

// subtract returns the fewest prefixes that hold what is in from and not in taken.
func subtract(from, taken []netip.Prefix) []netip.Prefix {
	var rest []netip.Prefix
	for _, p := range from {
		switch {
		case !overlapsAny(taken)(p):
			rest = append(rest, p)
		case !slices.ContainsFunc(taken, func(t netip.Prefix) bool { return covers(t, p) }):
			halves := []netip.Prefix{netip.PrefixFrom(p.Addr(), p.Bits()+1), netip.PrefixFrom(lastAddress(p), p.Bits()+1).Masked()}
			rest = append(rest, subtract(halves, taken)...)
		}
	}
	return rest
}

// merge returns the fewest prefixes that hold the same addresses.
func merge(list []netip.Prefix) []netip.Prefix {
	everything := []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	return subtract(everything, subtract(everything, list))
}
