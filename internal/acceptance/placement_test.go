package acceptance_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
)

// assertBinds binds a lease's port, and checks its one address in the lease and in Neutron.
func (s *stage) assertBinds(lease pool.Lease, host, subnetID string) {
	t := s.t
	t.Helper()
	bound, err := s.Bind(s.ctx(), lease.Owner, pool.Placement{Host: host})
	require.NoError(t, err)
	assert.Equal(t, lease.Port.ID, bound.Port.ID)
	require.Len(t, bound.Port.Addresses, 1)
	stored := s.port(lease.Port.ID)
	assert.Equal(t, []livetest.FixedIP{{SubnetID: subnetID, Address: bound.Port.Addresses[0].Prefix.Addr().String()}}, stored.FixedIPs)
	assert.Equal(t, host, stored.Host)
	assert.Equal(t, "ovs", stored.VIFType)
}

func bindAndMove(t *testing.T, s *stage) {
	network := s.RoutedNetwork("10.11.0.0/24", "10.12.0.0/24")
	spec := pool.Spec{NetworkID: network.ID}
	s.start()
	lease := s.acquire(spec, "a")[0]
	require.Empty(t, lease.Port.Addresses)

	_, err := s.Bind(s.ctx(), "a", pool.Placement{Host: s.Host(2)})
	assert.ErrorIs(t, err, pool.ErrBinding)
	s.assertBinds(lease, s.Host(0), network.SubnetIDs[0])
	s.assertBinds(lease, s.Host(1), network.SubnetIDs[1])

	s.stop()
	s.start()
	assert.Equal(t, lease.Port.ID, s.acquire(spec, "a")[0].Port.ID, "after a restart")
	_, err = s.Bind(s.ctx(), "a", pool.Placement{})
	require.NoError(t, err)
	assert.Empty(t, s.port(lease.Port.ID).FixedIPs, "unplacing gives the address back")
	s.assertBinds(lease, s.Host(0), network.SubnetIDs[0])
	s.assertNoLeak(network.ID)
}

func fullSegment(t *testing.T, s *stage) {
	network := s.RoutedNetwork("10.11.0.0/29", "10.12.0.0/24")
	spec, writes := pool.Spec{NetworkID: network.ID}, s.count(http.MethodPut)
	full, free, apart := s.Host(0), s.Host(1), s.Host(2)
	s.useStore()
	s.start()
	s.acquire(on(full, spec), pods(5)...)
	lease := s.acquire(spec, "unplaced")[0]

	for _, owner := range []string{"unplaced", "new"} {
		fits, err := s.FilterHosts(s.ctx(), pool.Request{Owner: owner, Spec: spec}, []string{full, free, apart})
		require.NoError(t, err)
		assert.Equal(t, []pool.HostFit{
			{Host: full, Fits: pool.VerdictNo, Reason: pool.MisfitSegmentFull},
			{Host: free, Fits: pool.VerdictYes},
			{Host: apart, Fits: pool.VerdictNo, Reason: pool.MisfitNoSegment},
		}, fits, owner)
	}

	writes.Store(0)
	_, err := s.Bind(s.ctx(), "unplaced", pool.Placement{Host: full})
	assert.ErrorIs(t, err, pool.ErrNoAddresses)
	assert.LessOrEqual(t, writes.Load(), int64(1))
	s.assertBinds(lease, free, network.SubnetIDs[1])

	assert.ErrorIs(t, s.refusal(on(full, spec), "sixth"), pool.ErrNoAddresses)
	for _, served := range s.acquire(on(free, spec), "b", "c") {
		assert.Equal(t, network.SubnetIDs[1], served.Port.Addresses[0].SubnetID)
	}
}

func borrowedPort(t *testing.T, s *stage) {
	network := s.RoutedNetwork("10.11.0.0/24", "10.12.0.0/24")
	own := s.CreatePort(network.ID, fields{"name": "vip", "fixed_ips": []fields{{"subnet_id": network.SubnetIDs[0]}}})
	sweep := func() {
		require.NoError(t, s.Drain(s.ctx(), pool.Selector{All: true}))
		_, err := s.Reconcile(s.ctx())
		require.NoError(t, err)
		s.stop()
		s.start()
	}
	s.useStore()
	s.start()
	lease, err := s.Acquire(s.ctx(), pool.Request{Owner: "a", PortID: own.ID})
	require.NoError(t, err)
	s.held = []pool.Holding{{Owner: "a", PortID: own.ID, Borrowed: true}}
	s.assertBinds(lease, s.Host(0), network.SubnetIDs[0])

	sweep()

	restored, _ := s.Lookup("a")
	assert.Equal(t, own.ID, restored.Port.ID)
	assert.Equal(t, s.Host(0), s.port(own.ID).Host)

	s.held = nil
	s.release("a")
	sweep()

	assert.Equal(t, []livetest.Port{own}, s.ports(network.ID))
}
