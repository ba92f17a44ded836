//go:build live

package main

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/containernetworking/plugins/pkg/testutils"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// newNetns makes a network namespace that lasts until the test ends.
func newNetns(t testing.TB) ns.NetNS {
	if os.Geteuid() != 0 {
		t.Skip("network namespaces need root")
	}
	netns, err := testutils.NewNS()
	require.NoError(t, err)
	t.Cleanup(func() { _ = destroy(netns) }) // the test may have done so
	return netns
}

func destroy(netns ns.NetNS) error { return errors.Join(netns.Close(), testutils.UnmountNS(netns)) }

func within(netns ns.NetNS, do func() error) error {
	return netns.Do(func(ns.NetNS) error { return do() })
}

func linkNames(t testing.TB, netns ns.NetNS) (names []string) {
	require.NoError(t, within(netns, func() error {
		links, err := netlinksafe.LinkList()
		for _, link := range links {
			if link.Type() == "veth" || link.Type() == "vlan" {
				names = append(names, link.Attrs().Name)
			}
		}
		return err
	}))
	return names
}

// assertTCP also shows that checksums are right, which a ping does not.
func assertTCP(t *testing.T, from, to ns.NetNS, address string) {
	t.Helper()
	var listener net.Listener
	require.NoError(t, within(to, func() (err error) {
		listener, err = net.Listen("tcp", net.JoinHostPort(address, "0"))
		return err
	}))
	defer listener.Close()
	assert.NoError(t, within(from, func() error {
		conn, err := net.DialTimeout("tcp", listener.Addr().String(), 5*time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	}))
}

// It needs root and 802.1Q, but no cloud: the far end of the trunk is a namespace.
func TestLiveSubportsAreVLANInterfacesOnTheTrunk(t *testing.T) {
	vm, fabric, pod := newNetns(t), newNetns(t), newNetns(t)
	require.NoError(t, within(vm, func() error {
		return netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: "ens3", MTU: 1442, Flags: net.FlagUp}, PeerName: "tap", PeerNamespace: netlink.NsFd(fabric.Fd()),
		})
	}))
	p, w := newPlugin(t)
	p.wiring = node{trunkInterface: "ens3"}
	onVM(w.record)
	add := func() error {
		return within(vm, func() error {
			_, err := p.add(t.Context(), sandbox1, pod.Path(), "uid")
			return err
		})
	}

	peer := port{Name: "peer", VLAN: 100, MAC: "fa:16:3e:00:00:09", MTU: 1442}
	require.NoError(t, peer.planAddresses(twoPorts().Spec.Interfaces[0].Addresses, 1))
	for i := range peer.Addresses {
		a := &peer.Addresses[i]
		a.Prefix = netip.PrefixFrom(a.Gateway, a.Prefix.Bits())
	}
	err := within(fabric, func() error {
		return errors.Join(
			netlink.LinkSetUp(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "tap"}}),
			node{trunkInterface: "tap"}.plug(t.Context(), fabric.Path(), peer))
	})
	if errors.Is(err, unix.EOPNOTSUPP) {
		require.ErrorContains(t, add(), "the kernel has no vlan interfaces")
		assertNothingLeft(t, p, w)
		t.Skip("this kernel has no 802.1Q")
	}
	require.NoError(t, err)

	w.record.Spec.Interfaces[1].MTU = 9000
	require.ErrorContains(t, add(), "MTU, 9000, is above")
	assert.Empty(t, linkNames(t, pod))

	w.record.Spec.Interfaces[1].MTU = 1400
	require.NoError(t, add())
	assert.Equal(t, []string{"eth0", "eth1"}, linkNames(t, pod))
	assertTCP(t, pod, fabric, "10.0.0.1")
	assertTCP(t, fabric, pod, "fd00::5")
	assert.NoError(t, p.check(t.Context(), sandbox1, pod.Path()))

	require.NoError(t, p.del(t.Context(), sandbox1))
	assert.Empty(t, linkNames(t, pod))
	require.NoError(t, add(), "the VLAN ids are free again")
	require.NoError(t, destroy(pod))
	assert.NoError(t, p.del(t.Context(), sandbox1), "the namespace is gone")
	assertNothingLeft(t, p, w)
}
