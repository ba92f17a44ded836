package gateways

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/pool"
)

// failurePause keeps a node whose port is refused from asking again at once.
const failurePause = 5 * time.Second

// SetUp adds the reconciler to a manager. Call it once the pool is ready.
func (r *Reconciler) SetUp(mgr manager.Manager) error {
	itsNode := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []string {
		return []string{object.GetName()}
	})
	everyNode := handler.TypedEnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []string { return r.nodeNames(ctx) })
	hostChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, _ := r.Planner.Host(e.ObjectOld.(*corev1.Node))
		after, _ := r.Planner.Host(e.ObjectNew.(*corev1.Node))
		return before != after
	}}
	return builder.TypedControllerManagedBy[string](mgr).
		Named("gateways").
		WithOptions(controller.TypedOptions[string]{
			MaxConcurrentReconciles: 8,
			ReconciliationTimeout:   5 * time.Minute,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[string](500*time.Millisecond, time.Minute),
		}).
		Watches(&corev1.Node{}, itsNode, builder.WithPredicates(hostChanged)).
		Watches(&v1.NodeGateway{}, itsNode).
		Watches(&corev1.Namespace{}, everyNode).
		Watches(&v1.NamespaceNetwork{}, everyNode).
		WatchesRawSource(source.TypedFunc[string](func(_ context.Context, q workqueue.TypedRateLimitingInterface[string]) error {
			r.start(q)
			return nil
		})).
		Complete(r)
}

// start visits every node that holds a port, since it may have gone with its record during the pool's recovery.
func (r *Reconciler) start(queue workqueue.TypedRateLimitingInterface[string]) {
	for _, lease := range r.Pool.Snapshot().Leases {
		if node, name, ok := parseOwner(lease.Owner); ok {
			r.remember(node, name)
			queue.Add(node)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = queue
}

func (r *Reconciler) nodeNames(ctx context.Context) []string {
	var nodes corev1.NodeList
	if err := r.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "cannot list nodes")
	}
	names := make([]string, len(nodes.Items))
	for i := range nodes.Items {
		names[i] = nodes.Items[i].Name
	}
	return names
}

// OnEvent is for [pool.Config.OnEvent].
func (r *Reconciler) OnEvent(e pool.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch node, _, ok := parseOwner(e.Owner); {
	case !ok || r.queue == nil:
	case e.Kind == pool.EventGranted || e.Kind == pool.EventPortGone:
		r.queue.Add(node)
	case e.Kind == pool.EventFailed:
		r.queue.AddAfter(node, failurePause)
	}
}
