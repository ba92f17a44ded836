package macvlan_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestLostPairsArePutBack(t *testing.T) {
	for _, restart := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t)
			m, stop := s.start("test")
			lease, err := m.Acquire(t.Context(), pool.Request{Owner: "a", Spec: s.spec, Attributes: &pool.Attributes{Tags: []string{"web"}}})
			require.NoError(t, err)
			time.Sleep(time.Minute)
			before := s.pairs()
			if s.setPairs(); restart {
				stop()
				m, _ = s.start("test")
			}
			time.Sleep(6 * time.Minute)

			assert.ElementsMatch(t, before, s.pairs(), "restart: %t", restart)
			require.NoError(t, m.Snapshot().Leases[0].Err)
			now, _ := m.Lookup("a")
			assert.Equal(t, lease, now)
		})
	}
}

func TestVerifyPutsALostPairBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		drivertest.Acquire(t, m, "a", s.spec)
		time.Sleep(time.Minute)
		s.setPairs()
		lease, err := m.Acquire(t.Context(), pool.Request{Owner: "a", Spec: s.spec, Verify: true})
		require.NoError(t, err)
		s.assertCarried(lease)
	})
}

func TestALostPairThatNoLongerFitsIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		drivertest.Acquire(t, m, "a", s.spec)
		time.Sleep(time.Minute)
		var strangers []ports.AddressPair
		for i := range 10 {
			strangers = append(strangers, ports.AddressPair{IPAddress: fmt.Sprint("192.0.2.", i)})
		}
		s.setPairs(strangers...)
		time.Sleep(12 * time.Minute)
		require.ErrorIs(t, m.Snapshot().Leases[0].Err, pool.ErrBinding)
		assert.Len(t, s.pairs(), 10)
	})
}

// slowFirstWrite has the first write of pairs pass its If-Match, get a 504, and land 20 seconds later.
func (s *site) slowFirstWrite() {
	s.Configure(neutronfake.WithGatewayTimeout(2*time.Second),
		neutronfake.WithLatency(neutronfake.Latency{Ops: map[neutronfake.Op]neutronfake.Cost{neutronfake.OpUpdatePort: {PerCall: 20 * time.Second}}}))
	time.AfterFunc(time.Second, func() { s.Configure(neutronfake.WithLatency(neutronfake.Latency{})) })
}

func TestASlowWriteCutsOffNoPodForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		s.slowFirstWrite()
		var leases []pool.Lease
		for i := range 8 {
			leases = append(leases, drivertest.Acquire(t, m, fmt.Sprint("pod-", i), s.spec))
		}
		time.Sleep(2 * time.Minute)
		for _, lease := range leases {
			s.assertCarried(lease)
		}
	})
}

func TestASlowWriteBringsBackNoPairOfADeletedPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		s.slowFirstWrite()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		require.NoError(t, m.Prewarm(ctx, s.spec, 4))
		require.NoError(t, m.Drain(t.Context(), pool.Selector{All: true}))
		time.Sleep(time.Minute)
		assert.Empty(t, s.pairs())
	})
}

func (s *site) addSLAACSubnet() {
	require.NoError(s.t, subnets.Create(s.t.Context(), s.Client(), subnets.CreateOpts{
		NetworkID: s.spec.NetworkID, IPVersion: 6, CIDR: "fd00::/64", IPv6AddressMode: "slaac", IPv6RAMode: "slaac",
	}).Err)
}

// fillAndAddSLAACSubnet leaves every pod of a full VM with an address that has no room.
func (s *site) fillAndAddSLAACSubnet(m *pool.Manager) (last pool.Lease) {
	for i := range 10 {
		last = drivertest.Acquire(s.t, m, fmt.Sprint("pod-", i), s.spec)
	}
	s.addSLAACSubnet()
	time.Sleep(20 * time.Minute)
	return last
}

func TestANewSLAACSubnetBreaksNoPodOfAFullVM(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		s.fillAndAddSLAACSubnet(m)
		for _, lease := range m.Snapshot().Leases {
			assert.NoError(t, lease.Err)
		}
	})
}

func TestALostPairGetsTheLastRoomBeforeAnySLAACAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		last := s.fillAndAddSLAACSubnet(m)
		s.setPairs(s.pairsWithout(last)...)
		time.Sleep(20 * time.Minute)
		s.assertCarried(last)
	})
}

func TestAPairThatAnotherManagersWriteBringsBackIsTakenOffAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		require.NoError(t, m.Prewarm(t.Context(), s.spec, 1))
		pair := s.pairs()[0]
		require.NoError(t, m.Drain(t.Context(), pool.Selector{All: true}))
		s.setPairs(ports.AddressPair{IPAddress: pair.IP, MACAddress: pair.MAC})
		s.Configure(neutronfake.WithLostRoles(neutronfake.RoleMember, neutronfake.RoleReader))
		time.Sleep(11 * time.Minute)
		s.Configure(neutronfake.WithLostRoles())
		time.Sleep(11 * time.Minute)
		assert.Empty(t, s.pairs())
	})
}

func TestASuccessorDeletesNoPortWhosePairItsPredecessorMayWriteBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, stop := s.start("test")
		_, err := m.Acquire(t.Context(), pool.Request{Owner: "a", Spec: s.spec, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.200")}})
		require.NoError(t, err)
		pair := s.pairs()[0]
		stop()

		cfg := pool.DefaultConfig("test")
		m, stop = drivertest.Start(t)(macvlan.New(s.MemberClient(neutronfake.DefaultProjectID), cfg))
		landed := make(chan struct{})
		time.AfterFunc(cfg.CoolDown/2, func() {
			s.setPairs(ports.AddressPair{IPAddress: pair.IP, MACAddress: pair.MAC})
			close(landed)
		})
		require.NoError(t, m.Release(t.Context(), "a"))
		stop()
		<-landed
		assert.Empty(t, s.pairs())
	})
}

func TestIdlePortsMakeWayForAPodsLostPair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := s.start("test")
		lease := drivertest.Acquire(t, m, "a", s.spec)
		time.Sleep(3 * time.Minute)
		full := append(s.pairsWithout(lease), ports.AddressPair{IPAddress: "192.0.2.1"})
		require.Len(t, full, 10)
		s.setPairs(full...)
		time.Sleep(12 * time.Minute)
		s.assertCarried(lease)
		assert.NoError(t, m.Snapshot().Leases[0].Err)
	})
}

func TestASlowWriteBringsBackNoPairOfAPortThatAPredecessorDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		old, stop := s.start("test")
		require.NoError(t, old.Prewarm(t.Context(), s.spec, 1))
		pair := s.pairs()[0]
		m, _ := drivertest.Start(t)(macvlan.New(s.MemberClient(neutronfake.DefaultProjectID), pool.DefaultConfig("test")))
		s.slowFirstWrite()
		lease := drivertest.Acquire(t, m, "a", s.spec)
		require.NoError(t, old.Drain(t.Context(), pool.Selector{All: true}))
		stop()
		time.Sleep(11 * time.Minute)
		assert.NotContains(t, s.pairs(), pair)
		s.assertCarried(lease)
	})
}

func TestAfterARestartNoNewPodTakesTheRoomOfALostPair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, stop := s.start("test")
		var last pool.Lease
		for i := range 10 {
			last = drivertest.Acquire(t, m, fmt.Sprint("pod-", i), s.spec)
		}
		stop()
		s.setPairs(s.pairsWithout(last)...)

		m, _ = drivertest.Start(t)(macvlan.New(s.MemberClient(neutronfake.DefaultProjectID), pool.DefaultConfig("test")))
		time.Sleep(time.Second)
		_, err := m.Acquire(t.Context(), pool.Request{Owner: "new", Spec: s.spec})
		require.ErrorIs(t, err, pool.ErrNoVLANs)
		s.assertCarried(last)
	})
}

func TestAPairThatOutlivesAPredecessorsDeleteIsTakenOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		old, stop := s.start("test")
		resident, ended := drivertest.Acquire(t, old, "resident", s.spec), drivertest.Acquire(t, old, "ended", s.spec)
		time.Sleep(time.Minute)
		stop()
		m, _ := s.start("test")
		require.NoError(t, s.DeletePort(ended.Port.ID))
		_, err := m.Prune(t.Context(), func(context.Context) ([]string, error) { return []string{"resident"}, nil })
		require.NoError(t, err)
		time.Sleep(11 * time.Minute)
		assert.NotContains(t, fmt.Sprint(s.pairs()), ended.Port.MAC.String())
		s.assertCarried(resident)
	})
}

func (s *site) pairsWithout(lease pool.Lease) (others []ports.AddressPair) {
	for _, pair := range s.pairs() {
		if pair.MAC != lease.Port.MAC.String() {
			others = append(others, ports.AddressPair{IPAddress: pair.IP, MACAddress: pair.MAC})
		}
	}
	return others
}

func TestAPodThatStartedWithASLAACAddressTakesItBackFromAnIdlePort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.addSLAACSubnet()
		cfg := drivertest.Config("test")
		cfg.Min = 0 // so the driver does not learn the VM's limit before the repair
		m, _ := drivertest.Start(t)(macvlan.New(s.MemberClient(neutronfake.DefaultProjectID), cfg))
		require.NoError(t, m.Prewarm(t.Context(), s.spec, 3))
		lease := drivertest.Acquire(t, m, "pod", s.spec)
		time.Sleep(6 * time.Minute)
		pairs := s.pairsWithout(lease)
		for len(pairs) < 9 {
			pairs = append(pairs, ports.AddressPair{IPAddress: fmt.Sprint("192.0.2.", len(pairs))})
		}
		s.setPairs(pairs...)
		_, err := m.Reconcile(t.Context())
		require.NoError(t, err)
		time.Sleep(20 * time.Minute)
		s.assertCarried(lease)
	})
}

func TestAReadFromBeforeOurOwnWriteDoesNotEndAnEditOfPairs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		api, err := neutronapi.New(s.Client(), neutronapi.Driver{Name: macvlan.Name, DeviceOwner: neutronapi.DefaultDeviceOwner})
		require.NoError(t, err)
		s.Configure(neutronfake.WithReadLag(time.Minute / 2))
		set := func(pairs ...neutronapi.AddressPair) error {
			_, err := api.EditPairs(t.Context(), s.vm.PortID, func([]neutronapi.AddressPair) []neutronapi.AddressPair { return pairs })
			return err
		}
		require.Error(t, set(neutronapi.AddressPair{IP: "192.0.2.1"}), "no read confirms it")
		require.Len(t, s.pairs(), 1)

		require.Error(t, set())
		s.Configure(neutronfake.WithReadLag(0))
		require.NoError(t, set())
		assert.Empty(t, s.pairs())
	})
}

func TestListingsThatShowOnlyTheVMCutOffNoPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		old, stop := s.start("test")
		lease := drivertest.Acquire(t, old, "pod", s.spec)
		time.Sleep(time.Minute)
		stop()
		client := s.MemberClient(neutronfake.DefaultProjectID)
		hiding := &showingOnly{RoundTripper: client.HTTPClient.Transport, portID: s.vm.PortID}
		client.HTTPClient.Transport = hiding
		drivertest.Start(t)(macvlan.New(client, drivertest.Config("test")))

		hiding.on.Store(true)
		time.Sleep(15 * time.Minute)

		s.assertCarried(lease)
	})
}

// showingOnly narrows every listing of ports to one port, once it is on.
type showingOnly struct {
	http.RoundTripper
	portID string
	on     atomic.Bool
}

func (s *showingOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	if s.on.Load() && req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/ports") {
		query := req.URL.Query()
		query.Set("id", s.portID)
		req = req.Clone(req.Context())
		req.URL.RawQuery = query.Encode()
	}
	return s.RoundTripper.RoundTrip(req)
}
