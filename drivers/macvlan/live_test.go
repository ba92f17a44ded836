//go:build live

package macvlan_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

func TestLiveConformance(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	vm, member := c.UnpluggedVM(c.Host(0), ""), c.Member()
	pooltest.Run(t, pooltest.Fixture{
		NewBackend:   func() (pool.Backend, error) { return macvlan.NewBackend(member) },
		Spec:         pool.Spec{Host: vm.IP, NetworkID: vm.NetworkID},
		OtherGroupID: c.ClosedGroup(),
	})
}

func TestLiveMacvlanCarriesTrafficUpToTheLimitOfPairs(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	vm, peer := c.VM(c.Host(0)), c.VM(c.Host(1))
	for _, v := range []livetest.VM{vm, peer} {
		c.UpdatePort(v.ParentPortID, livetest.Fields{"security_groups": []string{c.OpenGroup()}})
	}
	spec := pool.Spec{Host: vm.IP, NetworkID: vm.NetworkID}
	m, _ := drivertest.Start(t)(macvlan.New(c.Member(), drivertest.Config(c.Name)))
	port := drivertest.Acquire(t, m, "pod", spec).Port

	// OVN has a rule for the MAC from each of the two ports, and may send its frames to the unbound one.
	if os.Getenv("LAB_BACKEND") == "ovs" {
		out, err := c.Exec(vm.ParentPortID, "sh", "-ec", `ip link add pod0 link eth0 address "$0" type macvlan mode bridge
			ip addr flush dev eth0; ip addr add "$1" dev pod0; ip link set pod0 up`, port.MAC.String(), port.Addresses[0].Prefix.String())
		require.NoError(t, err, out)
		assert.Eventually(t, func() bool { return c.Ping(peer.ParentPortID, port.Addresses[0].Prefix.Addr().String()) }, 30*time.Second, time.Second)
	}

	for i := range 9 {
		drivertest.Acquire(t, m, fmt.Sprint("pod-", i), spec)
	}
	_, err := m.Acquire(t.Context(), pool.Request{Owner: "one-more", Spec: spec})
	require.ErrorIs(t, err, pool.ErrNoVLANs)

	for _, lease := range m.Snapshot().Leases {
		require.NoError(t, m.Release(t.Context(), lease.Owner))
	}
	require.NoError(t, m.Drain(t.Context(), pool.Selector{All: true}))
	var reply struct {
		Port struct {
			Pairs []livetest.Fields `json:"allowed_address_pairs"`
		}
	}
	c.Get("ports/"+vm.ParentPortID, &reply)
	assert.Empty(t, reply.Port.Pairs)
	assert.Len(t, c.Ports(vm.NetworkID), 2)
}
