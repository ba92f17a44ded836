package gateways

import (
	"context"
	"slices"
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
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

const (
	// failurePause keeps a node whose port is refused from asking again at once.
	failurePause = 5 * time.Second
	// surveyEvery is the pause between looks at the ranges, and at the nodes' ports in Neutron.
	surveyEvery = 10 * time.Second

	// These share the queue with the nodes, whose names have no slash.
	rangesKey, portsKey = "/ranges", "/ports"
)

// SetUp adds the reconciler to a manager. Call it once the pool is ready.
func (r *Reconciler) SetUp(mgr manager.Manager) error {
	enqueue := func(keys func(context.Context, client.Object) []string) handler.TypedEventHandler[client.Object, string] {
		return handler.TypedEnqueueRequestsFromMapFunc(keys)
	}
	nodeChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		hostBefore, _ := r.Planner.Host(before)
		hostAfter, _ := r.Planner.Host(after)
		return hostBefore != hostAfter || !slices.Equal(before.Status.Addresses, after.Status.Addresses)
	}}
	// A pod's coming and going is seen in its record.
	relabelled := predicate.And[client.Object](predicate.LabelChangedPredicate{}, predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { return false }, DeleteFunc: func(event.DeleteEvent) bool { return false },
	})
	b := builder.TypedControllerManagedBy[string](mgr).
		Named("gateways").
		WithOptions(controller.TypedOptions[string]{
			MaxConcurrentReconciles: 8,
			ReconciliationTimeout:   5 * time.Minute,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[string](500*time.Millisecond, time.Minute),
		}).
		Watches(&corev1.Node{}, enqueue(func(_ context.Context, node client.Object) []string {
			return []string{rangesKey, node.GetName()}
		}), builder.WithPredicates(nodeChanged)).
		Watches(&v1.NodeGateway{}, enqueue(func(_ context.Context, record client.Object) []string { return []string{record.GetName()} })).
		WatchesRawSource(source.TypedFunc[string](func(_ context.Context, q workqueue.TypedRateLimitingInterface[string]) error {
			r.Start(q)
			return nil
		}))
	if !r.On {
		return b.Complete(r)
	}
	return b.
		Watches(&v1.PodPort{}, enqueue(func(_ context.Context, record client.Object) []string { return store.NodeOf(record) })).
		Watches(&corev1.Pod{}, enqueue(func(_ context.Context, pod client.Object) []string {
			return []string{pod.(*corev1.Pod).Spec.NodeName}
		}), builder.WithPredicates(relabelled)).
		Watches(&corev1.Namespace{}, enqueue(func(ctx context.Context, namespace client.Object) []string {
			if namespace.GetDeletionTimestamp() == nil || !r.Planner.NetworkPerNamespace {
				return nil
			}
			return r.nodeNames(ctx)
		})).
		Watches(&corev1.Service{}, enqueue(func(ctx context.Context, service client.Object) []string {
			if !keepsClientAddress(service.(*corev1.Service)) {
				return nil
			}
			return r.nodeNames(ctx)
		})).
		Complete(r)
}

// Reconcile takes a node's name, or the key of a survey.
func (r *Reconciler) Reconcile(ctx context.Context, key string) (reconcile.Result, error) {
	survey, ok := map[string]func(context.Context) error{rangesKey: r.learnRanges, portsKey: r.lookForLostPorts}[key]
	switch {
	case key == "" || ok && !r.On:
		return reconcile.Result{}, nil
	case !ok:
		return reconcile.Result{}, r.reconcileNode(ctx, key)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// Returning the error would slow the surveys down for long after an outage.
	if err := survey(ctx); err != nil {
		log.FromContext(ctx).Error(err, "a survey for the nodes' ports failed", "survey", key)
	}
	return reconcile.Result{RequeueAfter: surveyEvery}, nil
}

// Start begins the surveys, and visits every node that holds a port, since it may
// have gone with its record during the pool's recovery. SetUp has the manager call it.
func (r *Reconciler) Start(queue workqueue.TypedRateLimitingInterface[string]) {
	queue.Add(rangesKey)
	queue.Add(portsKey)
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

func (r *Reconciler) visit(nodes ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, node := range nodes {
		if r.queue != nil {
			r.queue.Add(node)
		}
	}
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
