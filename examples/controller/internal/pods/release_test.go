package pods

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestTerminatingPodKeepsItsPortUntilItIsGone(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.pod("old", func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/stopping"} })
		id := h.port(pod).ID
		h.delete(pod)
		rig.Pass(6 * time.Minute)
		assert.NotEqual(t, id, h.port(h.pod("early")).ID)

		h.edit(pod, func(pod *corev1.Pod) { pod.Finalizers = nil })
		assert.Empty(t, h.interfaces(pod))
		rig.Pass(5 * time.Second)
		assert.Equal(t, id, h.port(h.pod("late")).ID)
	})
}

func TestCompletedPodIsReleasedAndGetsNoOtherPort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		for _, phase := range []corev1.PodPhase{corev1.PodSucceeded, corev1.PodFailed} {
			pod := h.pod("job-" + string(phase))
			require.Equal(t, 1, h.leased())
			h.setStatus(pod, corev1.PodStatus{Phase: phase})
			h.notice(pod)
			assert.Empty(t, h.interfaces(pod))
			assert.Zero(t, h.leased())
		}
	})
}

func TestPodsThatWentWhileTheControllerWasDownAreReleased(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		stays, deleted, recreated := h.pod("stays"), h.pod("deleted"), h.pod("recreated")
		id := h.port(stays).ID
		h.stop()
		require.NoError(t, h.API.Delete(t.Context(), deleted))
		require.NoError(t, h.API.Delete(t.Context(), recreated))
		h.Create(h.NewPod("recreated"))

		h.restart()
		assert.Empty(t, h.interfaces(deleted))
		assert.Empty(t, h.interfaces(recreated))
		assert.Equal(t, id, h.port(stays).ID)
		assert.Equal(t, 2, h.leased(), "the one that stayed, and the new one")
	})
}

func emptyCache(h *harness) client.Reader {
	return interceptor.NewClient(h.API, interceptor.Funcs{
		List: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) error { return nil },
	})
}

func TestPodMissingOnlyFromTheCacheKeepsItsPort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.pod("web")
		h.cache = emptyCache(h)
		h.restart()
		rig.Pass(time.Minute)
		assert.Len(t, h.interfaces(pod), 1)
		assert.Equal(t, 1, h.leased())
	})
}

func TestPortIsNotReleasedWhileItsRecordCannotBeDeleted(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.pod("web")
		recovers := time.Now().Add(time.Minute)
		h.reconciler.Store.Client = interceptor.NewClient(h.API, interceptor.Funcs{
			Delete: func(ctx context.Context, api client.WithWatch, object client.Object, _ ...client.DeleteOption) error {
				if time.Now().Before(recovers) {
					return errors.New("etcd is down")
				}
				return api.Delete(ctx, object)
			},
		})
		h.delete(pod)
		rig.Pass(30 * time.Second)
		assert.Equal(t, 1, h.leased())
		rig.Pass(time.Minute)
		assert.Zero(t, h.leased())
	})
}

func TestRecordThatLandsAfterItsPodWentIsDeletedAndSparesThePortsNewOwner(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		old := h.pod("old")
		late := h.Store.NewPodPort(v1.PodPortSpec{Pod: v1.PodReference{Namespace: "shop", Name: "old", UID: old.UID}, Interfaces: h.interfaces(old)})
		h.delete(old)
		rig.Pass(5 * time.Second)
		require.Equal(t, late.Spec.Interfaces[0].PortID, h.port(h.pod("new")).ID)

		h.Create(late)
		h.notice(old)
		assert.Empty(t, h.interfaces(old))
		assert.Equal(t, 1, h.leased())
	})
}

func TestPodDeletedWhileWaitingGivesUpItsTurn(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Neutron.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 5 * time.Second})
		h.delete(h.pod("web"))
		rig.Pass(time.Minute)
		assert.Equal(t, pool.Counts{Idle: 1}, h.Pool.Stats().Ports)
	})
}

func TestPruneReleasesOnlyLeasesWithoutAPod(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.pod("web")
		stray := pool.Request{Owner: "shop/vanished/some-uid/eth0", Spec: h.Planner.Conf.Spec}
		stray.Host = "node-1"
		_, err := h.Pool.Acquire(t.Context(), stray)
		require.NoError(t, err)
		_, err = h.Pool.Acquire(t.Context(), pool.Request{Owner: "node:node-1:ppgw0", Spec: stray.Spec})
		require.NoError(t, err)
		rig.Pass(moment)

		h.reconciler.prune(t.Context())
		_, held := h.Pool.Lookup(stray.Owner)
		assert.False(t, held)
		assert.Equal(t, 2, h.leased(), "the pod's and the node's")
	})
}
