package macvlan_test

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

// site is a fake with a VM on the pods' network.
type site struct {
	*neutronfake.Server
	t    *testing.T
	vm   neutronfake.VM
	spec pool.Spec
}

func newSite(t *testing.T, cidrs ...string) *site {
	s := &site{Server: neutronfake.Start(t), t: t}
	network := s.AddNetwork(neutronfake.NetworkOpts{CIDRs: append([]string{"10.0.0.0/24"}, cidrs...)})
	s.vm = s.AddVM(neutronfake.VMOpts{NetworkID: network.ID})
	s.spec = pool.Spec{Host: s.vm.IP.String(), NetworkID: network.ID}
	return s
}

func (s *site) start(id string) (m *pool.Manager, stop func()) {
	return drivertest.Start(s.t)(macvlan.New(s.MemberClient(neutronfake.DefaultProjectID), drivertest.Config(id)))
}

func (s *site) pairs() []neutronfake.AddressPair {
	port, _ := s.Port(s.vm.PortID)
	return port.AddressPairs
}

func (s *site) setPairs(pairs ...ports.AddressPair) {
	pairs = append([]ports.AddressPair{}, pairs...)
	require.NoError(s.t, ports.Update(s.t.Context(), s.Client(), s.vm.PortID, ports.UpdateOpts{AllowedAddressPairs: &pairs}).Err)
}

func (s *site) assertCarried(lease pool.Lease) {
	s.t.Helper()
	assert.Equal(s.t, s.vm.PortID, lease.Port.ParentID)
	for _, address := range lease.Port.Addresses {
		assert.Contains(s.t, fmt.Sprint(s.pairs()), fmt.Sprint(address.Prefix.Addr(), " ", lease.Port.MAC))
	}
}

func TestConformance(t *testing.T) {
	s := newSite(t)
	pooltest.Run(t, drivertest.OnFake(s.Server, pooltest.Fixture{
		NewBackend: func() (pool.Backend, error) { return macvlan.NewBackend(s.MemberClient(neutronfake.DefaultProjectID)) },
		Spec:       s.spec,
	}))
}

func TestPortsAreReusedSurviveARestartAndLeaveOnlyStrangersPairs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "fd00::/64")
		s.setPairs(ports.AddressPair{IPAddress: "192.0.2.0/24"})
		strangers := s.pairs()
		m, stop := s.start("test")
		lease := drivertest.Acquire(t, m, "a", s.spec)
		require.Len(t, lease.Port.Addresses, 2)
		s.assertCarried(lease)
		require.NoError(t, m.WaitActive(t.Context(), "a"))
		synctest.Wait()

		stop()
		m, _ = s.start("test")
		restored, _ := m.Lookup("a")
		assert.Equal(t, lease, restored)
		require.NoError(t, m.Release(t.Context(), "a"))
		time.Sleep(time.Minute)
		assert.Contains(t, m.Snapshot().Pools[0].IdlePortIDs, lease.Port.ID)

		require.NoError(t, m.Drain(t.Context(), pool.Selector{All: true}))
		assert.Equal(t, strangers, s.pairs())
		assert.Len(t, s.Ports(), 1)
	})
}

func TestAFullVMRefusesPromptlyAndCostsNoPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		for i := range 10 {
			s.assertCarried(drivertest.Acquire(t, m, fmt.Sprint("pod-", i), s.spec))
		}
		began := time.Now()
		_, err := m.Acquire(t.Context(), pool.Request{Owner: "one-more", Spec: s.spec})
		require.ErrorIs(t, err, pool.ErrNoVLANs)
		require.ErrorContains(t, err, "max_allowed_address_pair")
		assert.Less(t, time.Since(began), 5*time.Second)

		require.NoError(t, m.Release(t.Context(), "pod-0"))
		s.assertCarried(drivertest.Acquire(t, m, "one-more", s.spec))
		time.Sleep(time.Minute)
		assert.Len(t, s.Ports(), 11)
	})
}

func TestTwoDeploymentsOnOneVMKeepEachOthersPairs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Configure(neutronfake.WithIfMatchRace(50 * time.Millisecond))
		leases := make([]pool.Lease, 2)
		var both sync.WaitGroup
		for i := range leases {
			cfg := drivertest.Config(fmt.Sprint("deployment-", i))
			cfg.Min = 0
			m, _ := drivertest.Start(t)(macvlan.New(s.Client(), cfg))
			both.Go(func() {
				time.Sleep(time.Duration(i) * 70 * time.Millisecond)
				leases[i], _ = m.Acquire(t.Context(), pool.Request{Owner: "pod", Spec: s.spec})
			})
		}
		both.Wait()
		s.assertCarried(leases[0])
		s.assertCarried(leases[1])
	})
}

func TestAWriteThatAnotherOverwritesAtOnceIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		written, overwritten := false, false
		s.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
			if written && !overwritten && call.Op == neutronfake.OpGetPort {
				overwritten = true
				s.setPairs()
			}
			written = written || call.Op == neutronfake.OpUpdatePort
			return nil
		})
		s.assertCarried(drivertest.Acquire(t, m, "a", s.spec))
		assert.True(t, overwritten)
	})
}

func TestAChosenAddressWorksAndWhatWouldHaveNoEffectIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		chosen := netip.MustParseAddr("10.0.0.77")
		lease, err := m.Acquire(t.Context(), pool.Request{Owner: "a", Spec: s.spec, Addresses: []netip.Addr{chosen}})
		require.NoError(t, err)
		assert.Equal(t, chosen, lease.Port.Addresses[0].Prefix.Addr())
		s.assertCarried(lease)

		vip := &pool.Attributes{AddressPairs: []pool.AddressPair{{Prefix: netip.MustParsePrefix("10.0.0.99/32")}}}
		_, err = m.Acquire(t.Context(), pool.Request{Owner: "b", Spec: s.spec, Attributes: vip})
		require.ErrorIs(t, err, pool.ErrUnsupported)
		_, err = m.Acquire(t.Context(), pool.Request{Owner: "c", Spec: pool.Spec{Host: "10.0.0.250", NetworkID: s.spec.NetworkID}})
		require.ErrorIs(t, err, pool.ErrNotFound)
	})
}

func TestAdoptionTakesOnlyWhatOurVMsCarry(t *testing.T) {
	s := newSite(t)
	ours := s.AddPort(neutronfake.PortOpts{NetworkID: s.spec.NetworkID, DeviceOwner: "compute:kuryr"})
	s.AddPort(neutronfake.PortOpts{NetworkID: s.spec.NetworkID, DeviceOwner: "compute:kuryr"})
	s.setPairs(ports.AddressPair{IPAddress: ours.FixedIPs[0].Address.String(), MACAddress: ours.MAC})
	backend, err := macvlan.NewBackend(s.Client())
	require.NoError(t, err)
	for host, want := range map[string]int{s.spec.Host: 1, "10.0.0.250": 0} {
		hosts := func(context.Context) ([]string, error) { return []string{host}, nil }
		found, err := backend.List(t.Context(), pool.Query{Adopt: &pool.Adoption{NetworkIDs: []string{s.spec.NetworkID}, Hosts: hosts}})
		require.NoError(t, err)
		assert.Len(t, found, want)
	}
}

func TestPortsThatSomebodyDeletesOrReaddressesLeaveNoPair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		deleted, readdressed := drivertest.Acquire(t, m, "a", s.spec).Port, drivertest.Acquire(t, m, "b", s.spec).Port
		time.Sleep(time.Minute)
		require.NoError(t, s.DeletePort(deleted.ID))
		require.NoError(t, s.DeletePort(m.Snapshot().Pools[0].IdlePortIDs[0]))
		require.NoError(t, ports.Update(t.Context(), s.Client(), readdressed.ID, ports.UpdateOpts{FixedIPs: []ports.IP{{SubnetID: readdressed.Addresses[0].SubnetID, IPAddress: "10.0.0.254"}}}).Err)
		time.Sleep(10 * time.Minute)
		assert.Contains(t, fmt.Sprint(s.pairs()), deleted.MAC.String(), "its pod may still be running")

		require.NoError(t, m.Release(t.Context(), "a"))
		require.NoError(t, m.Release(t.Context(), "b"))
		require.NoError(t, m.Drain(t.Context(), pool.Selector{All: true}))
		time.Sleep(time.Minute)
		assert.Empty(t, s.pairs())
	})
}
