//go:build live

package plugin

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/portpool/portpool/examples/cni/internal/testns"
	"github.com/portpool/portpool/examples/cni/internal/testrecord"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// It needs root and 802.1Q, but no cloud: the far end of the trunk is a namespace.
func TestLiveSubportsAreVLANInterfacesOnTheTrunk(t *testing.T) {
	vm, fabric, pod := testns.New(t), testns.New(t), testns.New(t)
	require.NoError(t, testns.Within(vm, func() error {
		return netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: "ens3", MTU: 1442, Flags: net.FlagUp}, PeerName: "tap", PeerNamespace: netlink.NsFd(fabric.Fd()),
		})
	}))
	p, w := newPlugin(t)
	p.Wiring = wiring.Node{TrunkInterface: "ens3"}
	testrecord.OnVM(w.record)
	add := func() error {
		return testns.Within(vm, func() error {
			_, err := p.add(t.Context(), sandbox1, pod.Path(), "uid")
			return err
		})
	}

	peers, err := wiring.PlanPorts(testrecord.OnVM(testrecord.TwoPorts()), wiring.AttachmentID{IfName: "peer"})
	require.NoError(t, err)
	peer := peers[0]
	peer.MAC, peer.Routes = "fa:16:3e:00:00:09", nil
	for i := range peer.Addresses {
		a := &peer.Addresses[i]
		a.Prefix = netip.PrefixFrom(a.Gateway, a.Prefix.Bits())
	}
	err = testns.Within(fabric, func() error {
		return errors.Join(
			netlink.LinkSetUp(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "tap"}}),
			wiring.Node{TrunkInterface: "tap"}.Plug(t.Context(), fabric.Path(), peer))
	})
	if errors.Is(err, unix.EOPNOTSUPP) {
		require.ErrorContains(t, add(), "the kernel has no vlan interfaces")
		assertNothingLeft(t, p, w)
		t.Skip("this kernel has no 802.1Q")
	}
	require.NoError(t, err)

	w.record.Spec.Interfaces[1].MTU = 9000
	require.ErrorContains(t, add(), "MTU, 9000, is above")
	assert.Empty(t, testns.LinkNames(t, pod))

	w.record.Spec.Interfaces[1].MTU = 1400
	require.NoError(t, add())
	assert.Equal(t, []string{"eth0", "eth1"}, testns.LinkNames(t, pod))
	testns.AssertTCP(t, pod, fabric, "10.0.0.1")
	testns.AssertTCP(t, fabric, pod, "fd00::5")
	assert.NoError(t, p.Check(t.Context(), sandbox1, pod.Path()))

	require.NoError(t, p.Del(t.Context(), sandbox1, pod.Path()))
	assert.Empty(t, testns.LinkNames(t, pod))
	require.NoError(t, add(), "the VLAN ids are free again")
	require.NoError(t, testns.Destroy(pod))
	assert.NoError(t, p.Del(t.Context(), sandbox1, pod.Path()), "the namespace is gone")
	assertNothingLeft(t, p, w)
}
