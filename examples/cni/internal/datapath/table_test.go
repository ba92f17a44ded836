package datapath

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/cni/internal/testrecord"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

var address = netip.MustParseAddr

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

func TestAPodsPlanUsesOnlyPortsOnItsOwnSubnets(t *testing.T) {
	ports, err := wiring.PlanPorts(testrecord.TwoPorts(), wiring.AttachmentID{IfName: "eth0"})
	require.NoError(t, err)
	pod := wiring.Attachment{Ports: ports}
	table := Table{
		Addresses: prefixes("10.1.0.7/24"), Services: prefixes("10.96.0.0/12", "fd96::/112"), Destinations: prefixes("10.0.0.0/25"),
		External: []netip.Addr{address("203.0.113.1"), address("10.1.0.80")},
		Nodes: []NodeAddress{
			{Address: address("192.0.2.2"), Routed: true, Gateways: []netip.Addr{address("10.1.0.8"), address("10.0.0.8")}},
			{Address: address("192.0.2.3"), Routed: true, Gateways: []netip.Addr{address("10.1.0.9")}},
			{Address: address("198.51.100.4")},
		},
	}
	_, ok := table.PlanFor(pod)
	assert.False(t, ok, "the node is only on the pod's second network")

	table.Addresses = append(table.Addresses, prefixes("10.0.0.7/24", "fd00::7/64")...)
	plan, ok := table.PlanFor(pod)
	require.True(t, ok)
	assert.Equal(t, table.Services, plan.services)
	assert.Equal(t, prefixes("192.0.2.2/32", "192.0.2.3/32", "198.51.100.4/32", "203.0.113.1/32"), plan.maybeServices)
	nextHops := map[string]string{}
	for _, r := range plan.routes {
		nextHops[r.Destination.String()] = r.NextHop.String()
	}
	assert.Equal(t, map[string]string{
		"10.96.0.0/12": "10.0.0.7", "fd96::/112": "fd00::7", "192.0.2.2/32": "10.0.0.8", "192.0.2.3/32": "10.0.0.7",
	}, nextHops)
}

func TestOfTwoShortcutsFromOnePlaceTheFirstWins(t *testing.T) {
	from, to := netip.MustParseAddrPort("192.0.2.1:80"), netip.MustParseAddrPort
	_, hostPorts := mapElements(ipv4, []Shortcut{{6, from, to("[fd00::5]:1")}, {6, from, to("10.0.0.5:2")}, {6, from, to("10.0.0.6:3")}})
	assert.Equal(t, []string{"192.0.2.1 . 6 . 80 : 10.0.0.5 . 2"}, hostPorts)
}
