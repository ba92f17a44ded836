package nodes_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/controller/internal/nodes"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/pool"
)

func reconcile(t *testing.T, r *rig.Rig, hosts ...string) *nodes.Reconciler {
	reconciler := &nodes.Reconciler{Pool: r.Pool, Planner: r.Planner, Prewarm: 2}
	for _, host := range hosts {
		_, err := reconciler.Reconcile(t.Context(), host)
		require.NoError(t, err)
	}
	return reconciler
}

func TestNodeDeletedWhileNoControllerRanIsDrainedButItsPodKeepsItsPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.New(t)
		node, vm := r.VMNode("vm-1")
		r.StartPool()
		reconcile(t, r, "node-1", vm.IP.String())
		require.Len(t, r.Neutron.NetworkPorts(r.Network.ID), 4)
		request := pool.Request{Owner: "web", Spec: r.Planner.Conf.Spec}
		request.Host = vm.IP.String()
		lease, err := r.Pool.Acquire(t.Context(), request)
		require.NoError(t, err)

		require.NoError(t, r.API.Delete(t.Context(), node))
		r.Planner.Conf.Pool.Held = func(context.Context) ([]pool.Holding, error) {
			return []pool.Holding{{Owner: "web", PortID: lease.Port.ID}}, nil
		}
		r.StartPool()
		orphans := reconcile(t, r).Orphans(t.Context())
		assert.Equal(t, []string{vm.IP.String()}, orphans)
		assert.Empty(t, reconcile(t, r, orphans...).Orphans(t.Context()))
		assert.Len(t, r.Neutron.NetworkPorts(r.Network.ID), 3)

		require.NoError(t, r.Pool.Release(t.Context(), "web"))
		rig.Pass(time.Minute)
		assert.Len(t, r.Neutron.NetworkPorts(r.Network.ID), 2)
	})
}

func TestNodeWhoseDriverChangesLeavesNoPortsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.New(t)
		node, vm := r.VMNode("vm-1")
		r.StartPool()
		reconcile(t, r, vm.IP.String())

		node.Labels[plan.PodVIF] = "neutron-vif"
		require.NoError(t, r.API.Update(t.Context(), node))
		reconcile(t, r, vm.IP.String())
		assert.Empty(t, r.Neutron.NetworkPorts(r.Network.ID))
	})
}
