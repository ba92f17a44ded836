//go:build live

package nested_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

func TestLiveConformanceAsAMember(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	member := c.Member()
	pooltest.Run(t, pooltest.Fixture{
		NewBackend:   func() (pool.Backend, error) { return nested.NewBackend(member) },
		Spec:         pool.Spec{Host: c.UnpluggedVM(c.Host(0), "").IP, SubnetIDs: c.Network("10.66.0.0/24").SubnetIDs},
		OtherGroupID: c.ClosedGroup(),
		Soil: func(_ *testing.T, id string) {
			c.UpdatePort(id, livetest.Fields{
				"device_id": "someone", "device_owner": "network:dhcp", "allowed_address_pairs": []livetest.Fields{{"ip_address": "0.0.0.0/0"}},
			})
		},
	})
}

func TestLiveSubportsCarryTrafficSurviveARestartAndDrain(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	vm, network := c.VM(c.Host(0)), c.Network("10.67.0.0/24")
	spec := pool.Spec{Host: vm.IP, NetworkID: network.ID, SecurityGroupIDs: []string{c.OpenGroup()}}
	cfg := drivertest.Config(c.Name)
	cfg.Min, cfg.Batch = 0, 2
	start := func() (*pool.Manager, func()) {
		return drivertest.Start(t)(nested.New(c.Member(), cfg, nested.WithNodeSubnets(vm.SubnetID), nested.WithVLANRange(100, 199)))
	}
	m, stop := start()
	a := drivertest.Acquire(t, m, "a", spec)
	foreign, taken := c.CreatePort(network.ID, nil).ID, a.Port.VLAN+1
	c.AddSubport(vm.TrunkID, foreign, taken) // the id that the driver picks next
	require.NoError(t, m.Prewarm(t.Context(), spec, 2))
	b := drivertest.Acquire(t, m, "b", spec)

	onTrunk := c.Subports(vm.TrunkID)
	assert.NotEqual(t, a.Port.VLAN, b.Port.VLAN)
	for _, lease := range []pool.Lease{a, b} {
		assert.True(t, lease.Port.Active)
		assert.Equal(t, "ACTIVE", c.Port(lease.Port.ID).Status)
		assert.Equal(t, onTrunk[lease.Port.ID], lease.Port.VLAN)
		c.Plug(lease.Port.ID)
	}
	assert.True(t, c.Ping(a.Port.ID, b.Port.Addresses[0].Prefix.Addr().String()))

	stop()
	m, _ = start()
	for _, lease := range []pool.Lease{a, b} {
		restored, _ := m.Lookup(lease.Owner)
		assert.Equal(t, lease, restored)
		c.Unplug(lease.Port.ID)
		require.NoError(t, m.Release(t.Context(), lease.Owner))
	}
	require.NoError(t, m.Drain(t.Context(), pool.Selector{All: true}))
	assert.Equal(t, map[string]int{foreign: taken}, c.Subports(vm.TrunkID))
	assert.Len(t, c.Ports(network.ID), 1)
}
