package main

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubefake "sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/portpool/portpool/neutronfake"
)

func TestAPodKeepsItsPortUntilItIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // time is simulated in here
		cloud := neutronfake.Start(t)
		network := cloud.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "1"},
			Spec:       corev1.PodSpec{NodeName: "node-1"},
		}
		kube, ref := kubefake.NewClientBuilder().WithObjects(pod).Build(), refTo(pod)

		lead := func() (c *podController, stop func()) {
			c, err := newController(kube, kube, cloud.Client(), network.ID)
			require.NoError(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { _ = c.ports.Start(ctx) })
			synctest.Wait() // for its recovery
			return c, func() { cancel(); running.Wait() }
		}

		// Neutron makes the first port, but its reply is lost.
		cloud.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Effect: neutronfake.Applied, Status: 504})
		first, stop := lead()
		_, err := first.Reconcile(t.Context(), ref)
		require.NoError(t, err)
		require.NoError(t, kube.Get(t.Context(), ref.Key, pod))
		saved, found := recordOf(pod)
		require.True(t, found)
		stop()

		// The next leader learns from the record who holds it.
		second, stop := lead()
		defer stop()
		lease, _ := second.ports.Lookup(ref.owner())
		require.Equal(t, saved.PortID, lease.Port.ID)

		// Nobody reports the deletion. The port is freed all the same, and none has leaked.
		require.NoError(t, kube.Delete(t.Context(), pod))
		time.Sleep(10 * time.Minute)
		require.Zero(t, second.ports.Snapshot().Ports.Leased)
		require.Len(t, cloud.Ports(), second.ports.Snapshot().Ports.Idle)
	})
}
