package nested_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestFiveThousandSubportsOverFiftyTrunks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trunks, each = 50, 100
		s := newSite(t)
		cfg := drivertest.Config(deployment)
		cfg.Min, cfg.Batch = 0, each
		var (
			mu   sync.Mutex
			held []pool.Holding
			all  sync.WaitGroup
		)
		cfg.Held = func(context.Context) ([]pool.Holding, error) { return held, nil }
		m, stop := drivertest.Start(t)(nested.New(s.member(), cfg))
		for range trunks {
			spec := pool.Spec{Host: s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID}).IP.String(), NetworkID: s.pods.ID}
			all.Go(func() {
				assert.NoError(t, m.Prewarm(t.Context(), spec, each))
				for i := range each {
					lease, err := m.Acquire(t.Context(), pool.Request{Owner: fmt.Sprint(spec.Host, "/", i), Spec: spec})
					assert.NoError(t, err)
					mu.Lock()
					held = append(held, pool.Holding{Owner: lease.Owner, PortID: lease.Port.ID})
					mu.Unlock()
				}
			})
		}
		all.Wait()
		stop()

		s.ResetCalls()
		m, _ = drivertest.Start(t)(nested.New(s.member(), cfg))
		assert.LessOrEqual(t, s.CallCount(), 10, "a restart takes a few listings")
		leases := m.Snapshot().Leases
		require.Len(t, leases, trunks*each)
		for _, lease := range leases {
			stored, _ := s.Port(lease.Port.ID)
			require.NoError(t, lease.Err)
			require.Equal(t, stored.TrunkID, lease.Port.TrunkID)
			require.Equal(t, stored.VLAN, lease.Port.VLAN)
		}
	})
}

func TestAFullTrunkServesAgainOnceAPortIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.foreignSubport(s.vm, 3)
		m, _ := drivertest.Start(t)(nested.New(s.member(), drivertest.Config(deployment), nested.WithVLANRange(1, 4)))
		for _, owner := range []string{"a", "b", "c"} {
			drivertest.Acquire(t, m, owner, s.spec)
		}
		_, err := m.Acquire(t.Context(), pool.Request{Owner: "d", Spec: s.spec})
		require.ErrorIs(t, err, pool.ErrNoVLANs)
		assert.Len(t, s.NetworkPorts(s.pods.ID), 4, "no port is left off the trunk")

		require.NoError(t, m.Release(t.Context(), "a"))
		drivertest.Acquire(t, m, "d", s.spec)
	})
}

func TestAnOwnerMayNameItsVMByEitherAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		parent, _ := s.Port(s.AddVM(neutronfake.VMOpts{NetworkID: s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"172.20.0.0/24", "fd00::/64"}}).ID}).PortID)
		m, _ := drivertest.Start(t)(nested.New(s.member(), drivertest.Config(deployment)))
		ports := map[string]bool{}
		for _, i := range []int{1, 1, 0} {
			s.spec.Host = parent.FixedIPs[i].Address.String()
			ports[drivertest.Acquire(t, m, "a", s.spec).Port.ID] = true
		}
		assert.Len(t, ports, 1)
	})
}
