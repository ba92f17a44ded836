//go:build live

package main

import (
	"testing"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/cni/internal/testns"
	"github.com/portpool/portpool/internal/livetest"
)

func TestLiveAPortHearsNothingUntilTheAgentWiresIt(t *testing.T) {
	livetest.New(t).RequireBackend("ovs")
	l := newLab(t, nil)
	h := l.host(1)
	l.startController()
	otherNetwork := l.Network("10.51.0.0/24").ID
	talker, neighbour := h.plugStranger(otherNetwork), h.plugStranger(otherNetwork)

	resume := l.Pause(h.name + "-agent")
	onePod, twoPod := l.Pod(l.namespace, h.name), l.Pod(l.namespace, h.name)
	one, two := h.start(onePod, settings{"wait": "none"}), h.start(twoPod, settings{"wait": "none"})

	// Each of these pings starts with an ARP broadcast.
	before := framesReceived(t, neighbour.netns)
	require.False(t, l.Ping(talker.portID, "10.51.0.250"))
	require.Greater(t, framesReceived(t, neighbour.netns), before, "the broadcasts reach their own network")
	assert.False(t, one.pings(two, 2))
	assert.False(t, two.pings(one, 2))
	assert.Zero(t, framesReceived(t, one.netns))
	assert.Zero(t, framesReceived(t, two.netns))

	resume()
	l.AwaitStatus(l.portOf(onePod), "ACTIVE")
	l.AwaitStatus(l.portOf(twoPod), "ACTIVE")
	assert.True(t, one.pings(two, 10), "the agent lifts the isolation")
}

// stranger is a wired port that the plugin has nothing to do with.
type stranger struct {
	portID string
	netns  ns.NetNS
}

func (h *host) plugStranger(networkID string) stranger {
	id := h.CreatePort(networkID, livetest.Fields{"binding:host_id": h.name, "port_security_enabled": false}).ID
	netns, err := ns.GetNS("/run/netns/" + h.Plug(id))
	require.NoError(h.t, err)
	h.t.Cleanup(func() { _ = netns.Close() })
	h.AwaitStatus(id, "ACTIVE")
	return stranger{portID: id, netns: netns}
}

func framesReceived(t *testing.T, netns ns.NetNS) (frames uint64) {
	require.NoError(t, testns.Within(netns, func() error {
		link, err := netlinksafe.LinkByName("eth0")
		if err == nil {
			frames = link.Attrs().Statistics.RxPackets
		}
		return err
	}))
	return frames
}
