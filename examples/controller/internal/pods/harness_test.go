package pods

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/examples/controller/internal/secgroups"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// harness plays controller-runtime's part, in simulated time.
type harness struct {
	*rig.Rig
	t          *testing.T
	reconciler *Reconciler
	stop       func()
	// cache stands in for the informers' view, which a test may let lag.
	cache    client.Reader
	enforcer *secgroups.Enforcer
	// These take effect at the next restart.
	policiesOff    bool
	extraPortLimit int
}

func scenario(t *testing.T, play func(*testing.T, *harness)) {
	synctest.Test(t, func(t *testing.T) {
		h := &harness{Rig: rig.New(t), t: t, stop: func() {}}
		h.cache = h.API
		h.restart()
		defer func() { h.stop() }()
		play(t, h)
	})
}

// restart starts a controller that remembers nothing.
func (h *harness) restart() {
	h.stop()
	r := &Reconciler{Cache: h.cache, Store: h.Store, Planner: h.Planner, Events: h.Events, ExtraPortLimit: h.extraPortLimit}
	r.Witness = &evidence.Witness{Store: h.Store, Planner: h.Planner}
	h.Planner.Conf.Pool.OnEvent, h.Planner.Conf.Pool.Held = r.OnEvent, r.Witness.Held
	h.StartPool(func(p *pool.Manager) { r.Witness.Pool = p })
	r.Pool, h.reconciler = h.Pool, r
	e := secgroups.New(secgroups.Config{Planner: h.Planner, Store: h.Store, Neutron: h.Neutron.Client(), Pool: h.Pool, Pods: r, Events: h.Events, Off: h.policiesOff})
	h.enforcer, h.Planner.Enforcer = e, e
	r.OnRecorded = func(*v1.PodPort) { e.RecordChanged() }
	require.NoError(h.t, r.Recover(h.t.Context()))
	require.NoError(h.t, e.Recover(h.t.Context()))

	ctx, cancel := context.WithCancel(h.t.Context())
	wait := work(ctx, r)
	var enforcing sync.WaitGroup
	enforcing.Go(func() { e.Run(ctx) })
	h.stop = func() { cancel(); wait(); enforcing.Wait() }
	for _, uid := range r.podsIn(ctx, metav1.NamespaceAll) {
		r.Visit(uid)
	}
	rig.Pass(moment)
}

// work starts a reconciler's queue. Call wait once ctx has ended.
func work(ctx context.Context, r *Reconciler) (wait func()) {
	queue := priorityqueue.New[types.UID]("")
	var worker sync.WaitGroup
	worker.Go(func() {
		for uid, closed := queue.Get(); !closed; uid, closed = queue.Get() {
			result, err := r.Reconcile(ctx, uid)
			if err != nil {
				result.RequeueAfter = time.Second
			}
			if result.RequeueAfter > 0 {
				queue.AddAfter(uid, result.RequeueAfter)
			}
			queue.Done(uid)
		}
	})
	r.start(ctx, queue)
	return sync.OnceFunc(func() { queue.ShutDown(); worker.Wait() })
}

// moment is enough for a port to be made, and less than a cool-down.
const moment = 100 * time.Millisecond

func (h *harness) notice(pod *corev1.Pod) {
	h.reconciler.Visit(pod.UID)
	rig.Pass(moment)
}

func (h *harness) pod(name string, edits ...func(*corev1.Pod)) *corev1.Pod {
	pod := h.NewPod(name)
	for _, edit := range edits {
		edit(pod)
	}
	h.Create(pod)
	h.notice(pod)
	return pod
}

func annotated(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

func (h *harness) edit(pod *corev1.Pod, edit func(*corev1.Pod)) {
	require.NoError(h.t, h.API.Get(h.t.Context(), client.ObjectKeyFromObject(pod), pod))
	edit(pod)
	require.NoError(h.t, h.API.Update(h.t.Context(), pod))
	h.notice(pod)
}

func (h *harness) setStatus(pod *corev1.Pod, status corev1.PodStatus) {
	require.NoError(h.t, h.API.Get(h.t.Context(), client.ObjectKeyFromObject(pod), pod))
	pod.Status = status
	require.NoError(h.t, h.API.Status().Update(h.t.Context(), pod))
	h.notice(pod)
}

func (h *harness) delete(pod *corev1.Pod) {
	require.NoError(h.t, h.API.Delete(h.t.Context(), pod))
	h.notice(pod)
}

func (h *harness) annotateNamespace(key, value string) {
	metav1.SetMetaDataAnnotation(&h.Namespace.ObjectMeta, key, value)
	require.NoError(h.t, h.API.Update(h.t.Context(), h.Namespace))
	for _, uid := range h.reconciler.podsIn(h.t.Context(), h.Namespace.Name) {
		h.reconciler.Visit(uid)
	}
	rig.Pass(moment)
}

// interfaces is nil for a pod without a record.
func (h *harness) interfaces(pod *corev1.Pod) []v1.Interface {
	var record v1.PodPort
	require.NoError(h.t, client.IgnoreNotFound(h.API.Get(h.t.Context(), client.ObjectKey{Name: string(pod.UID)}, &record)))
	return record.Spec.Interfaces
}

// port is Neutron's view of a pod's main port.
func (h *harness) port(pod *corev1.Pod) neutronfake.Port {
	h.t.Helper()
	interfaces := h.interfaces(pod)
	require.NotEmpty(h.t, interfaces, "%s has no record; events:\n%s", pod.Name, h.Events)
	port, ok := h.Neutron.Port(interfaces[0].PortID)
	require.True(h.t, ok, "the port of %s does not exist", pod.Name)
	return port
}

func (h *harness) leased() int { return h.Pool.Stats().Ports.Leased }

func (h *harness) extraNetwork(name, cidr string) neutronfake.Network {
	network := h.Neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{cidr}})
	h.Definition(h.Namespace.Name, name, `{"subnetId": "`+network.Subnets[0].ID+`"}`)
	return network
}
