package neutron_test

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const serverID = "5e12be12-0000-4000-8000-000000000001"

// managed is a site with a Manager, and the lease of one owner.
type managed struct {
	*site
	m      *pool.Manager
	stop   func()
	broken atomic.Int64
}

func (s *managed) start(t *testing.T, noPool bool, opts ...neutron.Option) {
	if s.stop != nil {
		s.stop()
	}
	cfg := drivertest.Config("test")
	cfg.Min, cfg.NoPool = 0, noPool
	cfg.OnEvent = func(e pool.Event) {
		if e.Kind == pool.EventPortBroken {
			s.broken.Add(1)
		}
	}
	s.m, s.stop = drivertest.Start(t)(neutron.New(s.Client(), cfg, opts...))
}

func (s *managed) acquire(t *testing.T, req pool.Request) (string, error) {
	req.Owner, req.Spec = "owner", s.spec
	lease, err := s.m.Acquire(t.Context(), req)
	return lease.Port.ID, err
}

func (s *managed) attach(id, zone, hypervisor string) {
	s.edit(id, map[string]any{"device_id": serverID, "device_owner": "compute:" + zone, "binding:host_id": hypervisor})
}

func (s *managed) port(t *testing.T, id string) neutronfake.Port {
	port, exists := s.Port(id)
	require.True(t, exists, "the port was deleted")
	return port
}

func TestAServersPortIsSafeUnderEveryOption(t *testing.T) {
	for name, c := range map[string]struct {
		owner   string
		noPool  bool
		request pool.Request
	}{
		"default":          {owner: "compute:kuryr"},
		"Nova's own owner": {owner: "compute:zone-a"},
		"no pool":          {owner: "compute:kuryr", noPool: true},
		"chosen address":   {owner: "compute:kuryr", request: pool.Request{Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.9")}}},
		"attributes":       {owner: "compute:kuryr", request: pool.Request{Attributes: &pool.Attributes{Tags: []string{"job"}}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &managed{site: newSite(t, neutronfake.NetworkOpts{})}
				s.spec.Host = ""
				s.start(t, c.noPool, neutron.WithDeviceOwner(c.owner))
				id, err := s.acquire(t, c.request)
				require.NoError(t, err)
				for _, hypervisor := range []string{"hv-1", "hv-2"} {
					s.attach(id, "zone-a", hypervisor)
					time.Sleep(6 * time.Minute)
				}
				s.start(t, c.noPool, neutron.WithDeviceOwner(c.owner))
				_, err = s.acquire(t, c.request)
				require.NoError(t, err)
				_, err = s.acquire(t, pool.Request{Attributes: &pool.Attributes{DeviceID: "pod"}})
				require.ErrorIs(t, err, pool.ErrPortTaken)
				_, err = s.m.Bind(t.Context(), "owner", pool.Placement{Host: host})
				require.ErrorIs(t, err, pool.ErrPortTaken)

				require.NoError(t, s.m.Release(t.Context(), "owner"))
				_ = s.m.Drain(t.Context(), pool.Selector{All: true}) // it may report the port
				time.Sleep(10 * time.Minute)
				port := s.port(t, id)
				assert.Equal(t, []string{serverID, "hv-2", pool.IdleName}, []string{port.DeviceID, port.Host, port.Name})
				assert.Zero(t, s.broken.Load(), "a migration is no damage")

				s.edit(id, map[string]any{"device_id": "", "device_owner": "", "binding:host_id": ""})
				time.Sleep(time.Minute)
				require.NoError(t, s.m.Drain(t.Context(), pool.Selector{All: true}))
				assert.Empty(t, s.Ports(), "once the server has let go")
			})
		})
	}
}

func TestAPodsUIDDoesNotPassForAServers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &managed{site: newSite(t, neutronfake.NetworkOpts{})}
		s.start(t, false, neutron.WithDeviceOwner("compute:mine"))
		id, err := s.acquire(t, pool.Request{Attributes: &pool.Attributes{DeviceID: uuid.NewString()}})
		require.NoError(t, err)
		require.NoError(t, s.m.Release(t.Context(), "owner"))
		time.Sleep(time.Minute)
		port := s.port(t, id)
		assert.Equal(t, []string{"", "compute:mine"}, []string{port.DeviceID, port.DeviceOwner})
	})
}

func TestAttributesWriteOnlyWhatChangedAndNothingIfRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &managed{site: newSite(t, neutronfake.NetworkOpts{}, neutronfake.WithExtensions(neutronfake.ExtQoS))}
		s.start(t, false)
		id, err := s.acquire(t, pool.Request{Attributes: &pool.Attributes{Tags: []string{"a"}}})
		require.NoError(t, err)
		s.edit(id, map[string]any{"allowed_address_pairs": []map[string]string{{"ip_address": "192.0.2.1"}}})

		_, err = s.acquire(t, pool.Request{Attributes: &pool.Attributes{Tags: []string{"b"}, QoSPolicyID: uuid.NewString()}})
		require.ErrorIs(t, err, pool.ErrNotFound)
		assert.Equal(t, []string{"a"}, s.port(t, id).Tags)

		_, err = s.acquire(t, pool.Request{Attributes: &pool.Attributes{Tags: []string{"b"}, DeviceID: "pod"}})
		require.NoError(t, err)
		assert.Len(t, s.port(t, id).AddressPairs, 1, "which the caller never named")
	})
}

func TestARefusedBindLeavesThePortAsItWas(t *testing.T) {
	for name, c := range map[string]struct{ hostDiesMidway, addressIsTaken bool }{
		"host is down": {}, "host dies midway": {hostDiesMidway: true}, "address is taken": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &managed{site: newSite(t, neutronfake.NetworkOpts{Segments: []neutronfake.SegmentOpts{
					{CIDRs: []string{"10.1.0.0/24"}, Hosts: []string{host}}, {CIDRs: []string{"10.2.0.0/24"}, Hosts: []string{"far"}},
				}})}
				s.start(t, false)
				id, err := s.acquire(t, pool.Request{})
				require.NoError(t, err)
				before, err := s.m.Bind(t.Context(), "owner", pool.Placement{Host: host, Profile: []byte(`{"pci_slot": "01"}`)})
				require.NoError(t, err)
				require.JSONEq(t, `{"pci_slot":"01"}`, string(before.Port.Profile))
				address, writes := before.Port.Addresses[0].Prefix.Addr(), 0
				s.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
					if call.Op != neutronfake.OpUpdatePort {
						return nil
					}
					if writes++; writes == 1 {
						s.RemoveHost("far")
					} else if writes == 2 && c.addressIsTaken {
						thief := s.AddPort(neutronfake.PortOpts{NetworkID: s.spec.NetworkID, Host: host})
						s.edit(thief.ID, map[string]any{"fixed_ips": []map[string]string{{"ip_address": address.String()}}})
					}
					return nil
				})
				if !c.hostDiesMidway {
					s.RemoveHost("far")
				}

				_, err = s.m.Bind(t.Context(), "owner", pool.Placement{Host: "far"})

				require.ErrorIs(t, err, pool.ErrBinding)
				time.Sleep(10 * time.Minute)
				after, _ := s.m.Lookup("owner")
				assert.Equal(t, host, s.port(t, id).Host)
				assert.Equal(t, before.Port.Profile, after.Port.Profile)
				assert.Equal(t, c.addressIsTaken, s.port(t, id).FixedIPs[0].Address != address)
				assert.Equal(t, c.addressIsTaken, s.broken.Load() == 1, "the owner is told")
				assert.Equal(t, c.hostDiesMidway, writes > 0)
			})
		})
	}
}

func TestAttributesOnAPortThatReadsDoNotShowYetCostNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &managed{site: newSite(t, neutronfake.NetworkOpts{}, neutronfake.WithReadLag(3*time.Second))}
		s.start(t, false)
		_, err := s.acquire(t, pool.Request{Attributes: &pool.Attributes{DeviceID: "pod"}})
		require.NoError(t, err)
		assert.Len(t, s.Ports(), 1)
	})
}

func TestTheNextLeaseHasNoneOfTheLastOwnersProfile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &managed{site: newSite(t, neutronfake.NetworkOpts{})}
		s.start(t, false)
		first, err := s.acquire(t, pool.Request{})
		require.NoError(t, err)
		_, err = s.m.Bind(t.Context(), "owner", pool.Placement{Host: host, Profile: []byte(`{"pci_slot": "01"}`)})
		require.NoError(t, err)
		require.NoError(t, s.m.Release(t.Context(), "owner"))
		time.Sleep(time.Minute)
		next := drivertest.Acquire(t, s.m, "next", s.spec).Port
		require.Equal(t, first, next.ID)
		assert.Empty(t, next.Profile)
	})
}

func TestAServerThatReadsDoNotShowYetKeepsItsPort(t *testing.T) {
	for _, age := range []time.Duration{0, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s := &managed{site: newSite(t, neutronfake.NetworkOpts{}, neutronfake.WithReadLag(3*time.Second))}
			s.start(t, true)
			id, err := s.acquire(t, pool.Request{})
			require.NoError(t, err)
			time.Sleep(age)
			s.attach(id, "nova", "hv-1")
			require.NoError(t, s.m.Release(t.Context(), "owner"))
			time.Sleep(time.Minute)
			assert.Equal(t, serverID, s.port(t, id).DeviceID)
		})
	}
}

func TestASuccessorKeepsWhatItsPredecessorDidAtTheLastMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &managed{site: newSite(t, neutronfake.NetworkOpts{})}
		start := func() (*pool.Manager, func()) {
			cfg := pool.DefaultConfig("test")
			cfg.Logger = drivertest.Config("").Logger
			return drivertest.Start(t)(neutron.New(s.Client(), cfg))
		}
		old, stopOld := start()
		id := drivertest.Acquire(t, old, "owner", s.spec).Port.ID
		time.Sleep(time.Minute)
		successor, _ := start()
		require.NoError(t, old.SetSecurityGroups(t.Context(), "owner", nil))
		_, err := old.Bind(t.Context(), "owner", pool.Placement{Host: "node-2"})
		require.NoError(t, err)
		stopOld()

		s.RemoveHost("down")
		_, err = successor.Bind(t.Context(), "owner", pool.Placement{Host: "down"})
		require.ErrorIs(t, err, pool.ErrBinding)
		time.Sleep(10 * time.Minute)
		assert.Empty(t, s.port(t, id).SecurityGroupIDs)
		assert.Equal(t, "node-2", s.port(t, id).Host)
	})
}
