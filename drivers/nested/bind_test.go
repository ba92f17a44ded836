package nested_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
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

// moveWrites are those of a port with a device id: two to park it, a detach, an attach and two to restore it.
const moveWrites = 6

// moving is a lease with a device id and a tag, and a second VM for it to move to.
type moving struct {
	*site
	manager *pool.Manager
	stop    func()
	lease   pool.Lease
	other   neutronfake.VM
}

func newMoving(t *testing.T, opts ...nested.Option) *moving {
	m := &moving{site: newSite(t)}
	m.other = m.AddVM(neutronfake.VMOpts{NetworkID: m.nodes.ID})
	m.start(opts...)
	var err error
	m.lease, err = m.manager.Acquire(t.Context(), pool.Request{
		Owner: "a", Spec: m.spec, Attributes: &pool.Attributes{DeviceID: "pod-a", Tags: []string{"blue"}},
	})
	require.NoError(t, err)
	synctest.Wait()
	return m
}

func (m *moving) start(opts ...nested.Option) {
	cfg := drivertest.Config(deployment)
	cfg.Min = 0
	m.manager, m.stop = drivertest.Start(m.t)(nested.New(m.member(), cfg, opts...))
}

func (m *moving) bind(host string) (pool.Lease, error) {
	ctx, cancel := context.WithTimeout(m.t.Context(), time.Minute)
	defer cancel()
	return m.manager.Bind(ctx, "a", pool.Placement{Host: host})
}

// assertOn checks that the lease and Neutron agree on a VM, and that the port has all that it had.
func (m *moving) assertOn(vm neutronfake.VM) pool.Lease {
	t := m.t
	t.Helper()
	lease, _ := m.manager.Lookup("a")
	stored, _ := m.Port(m.lease.Port.ID)
	assert.Equal(t, vm.TrunkID, stored.TrunkID)
	assert.Equal(t, vm.TrunkID, lease.Port.TrunkID)
	assert.Equal(t, stored.VLAN, lease.Port.VLAN)
	assert.Equal(t, vm.IP.String(), lease.Spec.Host)
	assert.Equal(t, m.lease.Port.Addresses, lease.Port.Addresses)
	assert.Equal(t, m.lease.Port.MAC, lease.Port.MAC)
	assert.Equal(t, "pod-a", stored.DeviceID)
	assert.Equal(t, []string{"blue"}, stored.Tags)
	assert.Len(t, m.NetworkPorts(m.pods.ID), 1)
	return lease
}

// failWrite gives the n-th write a fault, and calls then.
func (m *moving) failWrite(n int, fault neutronfake.Fault, then func()) (met *atomic.Bool) {
	var writes atomic.Int64
	met = new(atomic.Bool)
	m.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
		if call.Method == http.MethodGet || writes.Add(1) != int64(n) {
			return nil
		}
		met.Store(true)
		then()
		return &fault
	})
	return met
}

func TestAMovedSubportKeepsAllItHadAndThenServesItsNewVM(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMoving(t)
		_, err := m.bind(m.other.IP.String())
		require.NoError(t, err)
		assert.True(t, m.assertOn(m.other).Port.Active)

		assert.Zero(t, m.calls(func() { _, err = m.bind(m.other.IP.String()) }, neutronfake.OpAddSubports, neutronfake.OpRemoveSubports))
		require.NoError(t, err)

		require.NoError(t, m.manager.Release(t.Context(), "a"))
		time.Sleep(time.Minute)
		m.spec.Host = m.other.IP.String()
		assert.Equal(t, m.lease.Port.ID, drivertest.Acquire(t, m.manager, "b", m.spec).Port.ID)
	})
}

func TestAMoveOutlastsAFaultInAnyWrite(t *testing.T) {
	for n := 1; n <= moveWrites; n++ {
		for name, fault := range map[string]neutronfake.Fault{
			"busy": {Status: http.StatusServiceUnavailable},
			"lost": {Effect: neutronfake.Applied, Reply: neutronfake.DropConnection},
		} {
			t.Run(fmt.Sprint(name, n), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					m := newMoving(t)
					met := m.failWrite(n, fault, func() {})
					_, err := m.bind(m.other.IP.String())
					require.NoError(t, err)
					require.True(t, met.Load())
					m.assertOn(m.other)
				})
			})
		}
	}
}

func TestACrashAfterAnyWriteOfAMoveLosesNothing(t *testing.T) {
	for n := 1; n <= moveWrites; n++ {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMoving(t)
				m.failWrite(n, neutronfake.Fault{Effect: neutronfake.Applied, Reply: neutronfake.Hang}, func() { time.AfterFunc(time.Second, m.stop) })
				_, err := m.bind(m.other.IP.String())
				require.Error(t, err)
				synctest.Wait()

				m.start()
				time.Sleep(time.Hour) // no reconcile may take it for an orphan
				_, err = m.bind(m.other.IP.String())
				require.NoError(t, err)
				m.assertOn(m.other)
			})
		})
	}
}

// The tag is a stored format: one release may finish the move that another began.
func TestAStoredHalfDoneMoveIsFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMoving(t)
		m.stop()
		m.put("ports/"+m.lease.Port.ID+"/tags", map[string]any{"tags": []string{"blue", "portpool-device-id=pod-a"}})
		m.detach(m.lease.Port.ID)
		m.put("ports/"+m.lease.Port.ID, map[string]any{"port": map[string]any{"device_id": ""}})

		m.start()
		_, err := m.bind(m.other.IP.String())
		require.NoError(t, err)
		m.assertOn(m.other)
	})
}

func TestARefusedMoveLeavesTheSubportOnItsVLAN(t *testing.T) {
	for name, refusal := range map[string]struct {
		prepare func(*moving) (host string)
		want    error
	}{
		"no trunk": {want: pool.ErrBinding, prepare: func(*moving) string { return "192.168.200.200" }},
		"a name":   {want: pool.ErrInvalid, prepare: func(*moving) string { return "node-1" }},
		"no host":  {want: pool.ErrUnsupported, prepare: func(*moving) string { return "" }},
		"a full trunk": {want: pool.ErrNoVLANs, prepare: func(m *moving) string {
			vlans := m.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}})
			for vlan := 1; vlan <= 2; vlan++ {
				m.AddPort(neutronfake.PortOpts{NetworkID: vlans.ID, TrunkID: m.other.TrunkID, VLAN: vlan})
			}
			return m.other.IP.String()
		}},
		"a disabled trunk": {want: pool.ErrConflict, prepare: func(m *moving) string {
			m.put("trunks/"+m.other.TrunkID, map[string]any{"trunk": map[string]any{"admin_state_up": false}})
			return m.other.IP.String()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMoving(t, nested.WithVLANRange(1, 2))
				_, err := m.bind(refusal.prepare(m))
				require.ErrorIs(t, err, refusal.want)
				assert.Equal(t, m.lease.Port.VLAN, m.assertOn(m.vm).Port.VLAN)
			})
		})
	}
}

func TestBindPutsALeaseOnTheNewTrunkOfItsRebuiltVM(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMoving(t)
		require.NoError(t, m.RemoveVM(m.vm))
		rebuilt := m.AddVM(neutronfake.VMOpts{NetworkID: m.nodes.ID, IP: m.spec.Host})
		_, err := m.bind(m.spec.Host)
		require.NoError(t, err)
		m.assertOn(rebuilt)
	})
}

func TestALentPortIsNotPutOnATrunk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		own := s.AddPort(neutronfake.PortOpts{NetworkID: s.pods.ID})
		cfg := drivertest.Config(deployment)
		cfg.Held = func(context.Context) ([]pool.Holding, error) { return nil, nil }
		m, _ := drivertest.Start(t)(nested.New(s.member(), cfg))
		_, err := m.Acquire(t.Context(), pool.Request{Owner: "a", PortID: own.ID, Spec: pool.Spec{Host: s.spec.Host}})
		require.ErrorIs(t, err, pool.ErrUnsupported)
		assert.Equal(t, []neutronfake.Port{own}, s.NetworkPorts(s.pods.ID))
	})
}

func TestAPortThatIsDeletedAmidItsMoveFreesItsVLAN(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMoving(t, nested.WithVLANRange(1, 1))
		m.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 2 * time.Second})
		time.AfterFunc(time.Second, func() { assert.NoError(t, m.DeletePort(m.lease.Port.ID)) })
		_, err := m.bind(m.other.IP.String())
		require.ErrorIs(t, err, pool.ErrPortGone)

		drivertest.Acquire(t, m.manager, "b", m.spec)
	})
}
