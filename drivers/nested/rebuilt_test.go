package nested_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// Whatever first shows that a VM has a new trunk, none of the old one's idle subports is handed out after it.
func TestARebuiltVMGetsNoSubportOfItsOldTrunk(t *testing.T) {
	for name, sign := range map[string]func(*testing.T, *site, *pool.Manager){
		"a reconcile": func(t *testing.T, _ *site, m *pool.Manager) {
			_, err := m.Reconcile(t.Context())
			require.NoError(t, err)
		},
		"a returned port": func(t *testing.T, _ *site, m *pool.Manager) {
			require.NoError(t, m.Release(t.Context(), "before"))
		},
		"a refill": func(t *testing.T, s *site, m *pool.Manager) {
			require.NoError(t, m.Prewarm(t.Context(), s.spec, 20))
		},
		"a verified request": func(t *testing.T, s *site, m *pool.Manager) {
			_, err := m.Acquire(t.Context(), pool.Request{Owner: "careful", Spec: s.spec, Verify: true})
			require.NoError(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, cfg := newSite(t), drivertest.Config(deployment)
				cfg.Held = func(context.Context) ([]pool.Holding, error) { return nil, nil } // so a hand-over makes no request
				m, _ := drivertest.Start(t)(nested.New(s.member(), cfg))
				before := drivertest.Acquire(t, m, "before", s.spec)
				rebuilt := s.rebuild()

				sign(t, s, m)
				time.Sleep(10 * time.Second)

				assert.Equal(t, rebuilt.TrunkID, drivertest.Acquire(t, m, "after", s.spec).Port.TrunkID)
				time.Sleep(time.Minute)
				for _, port := range s.NetworkPorts(s.pods.ID) {
					assert.True(t, port.TrunkID == rebuilt.TrunkID || port.ID == before.Port.ID, "an idle port of the old VM is left")
				}
			})
		})
	}
}

func TestWritingItsOwnersNameShowsThatASubportHasLostItsTrunk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		m, _ := drivertest.Start(t)(nested.New(s.member(), drivertest.Config(deployment)))
		require.NoError(t, m.Prewarm(t.Context(), s.spec, 3))
		rebuilt := s.rebuild()

		lease, err := m.Acquire(t.Context(), pool.Request{Owner: "a", Spec: s.spec})
		if err != nil {
			require.ErrorIs(t, err, pool.ErrBinding)
			time.Sleep(5 * time.Second)
			lease = drivertest.Acquire(t, m, "a", s.spec)
		}
		assert.Equal(t, rebuilt.TrunkID, lease.Port.TrunkID)
	})
}

// rebuild lets the pool fill, and replaces the VM with one that has the same address.
func (s *site) rebuild() neutronfake.VM {
	time.Sleep(time.Minute)
	require.NoError(s.t, s.RemoveVM(s.vm))
	return s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID, IP: s.spec.Host})
}
