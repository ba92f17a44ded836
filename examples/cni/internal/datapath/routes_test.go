package datapath

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/cni/internal/testrecord"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

func TestAPodIsRoutedThroughTheNodesAddressOnItsOwnSubnetInEachFamily(t *testing.T) {
	ports, err := wiring.PlanPorts(testrecord.TwoPorts(), wiring.AttachmentID{IfName: "eth0"})
	require.NoError(t, err)
	table := Table{Addresses: prefixes("10.1.0.7/24"), Destinations: prefixes("10.96.0.0/12", "fd96::/112", "10.0.0.0/24")}
	_, ok := table.RoutesFor(ports[0])
	assert.False(t, ok, "the node is only on another network")

	table.Addresses = append(table.Addresses, prefixes("10.0.0.7/24", "fd00::7/64")...)
	routes, ok := table.RoutesFor(ports[0])
	assert.True(t, ok)
	assert.Equal(t, []wiring.Route{
		{Destination: table.Destinations[0], NextHop: netip.MustParseAddr("10.0.0.7")},
		{Destination: table.Destinations[1], NextHop: netip.MustParseAddr("fd00::7"), Metric: 1024},
	}, routes, "the pod's own subnet stays on the link")
}
