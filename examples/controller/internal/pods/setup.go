package pods

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

const (
	// workers wait for the API server, and briefly for a write to a port.
	workers    = 16
	pruneEvery = 5 * time.Minute
)

type queue = workqueue.TypedRateLimitingInterface[types.UID]

// Recover reads the records. Call it once the pool is ready, before any Reconcile.
func (r *Reconciler) Recover(ctx context.Context) error {
	records, err := r.Store.PodPorts(ctx)
	for i := range records {
		c := r.ensureClaim(records[i].Spec.Pod)
		c.record = &records[i]
		r.countRecorded(c)
	}
	return err
}

// SetUp adds the reconciler to a manager. Call it after Recover.
func (r *Reconciler) SetUp(mgr manager.Manager) error {
	return builder.TypedControllerManagedBy[types.UID](mgr).
		Named("pods").
		WithOptions(controller.TypedOptions[types.UID]{
			MaxConcurrentReconciles: workers,
			UsePriorityQueue:        new(true),
			ReconciliationTimeout:   time.Minute,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](20*time.Millisecond, 30*time.Second),
		}).
		Watches(&corev1.Pod{}, handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) []types.UID {
			return []types.UID{pod.GetUID()}
		})).
		Watches(&corev1.Namespace{}, handler.TypedEnqueueRequestsFromMapFunc(func(ctx context.Context, namespace client.Object) []types.UID {
			return r.podsIn(ctx, namespace.GetName())
		})).
		Watches(&v1.NamespaceNetwork{}, handler.TypedEnqueueRequestsFromMapFunc(func(ctx context.Context, network client.Object) []types.UID {
			return r.podsIn(ctx, network.(*v1.NamespaceNetwork).Spec.Namespace)
		})).
		Watches(&v1.PodPort{}, handler.TypedFuncs[client.Object, types.UID]{
			CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { q.Add(types.UID(e.Object.GetName())) },
			DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ queue) { r.recordDeleted(types.UID(e.Object.GetName())) },
		}).
		WatchesRawSource(source.TypedFunc[types.UID](func(ctx context.Context, q queue) error {
			r.start(ctx, q.(priorityqueue.PriorityQueue[types.UID]))
			go wait.UntilWithContext(ctx, r.prune, pruneEvery)
			return nil
		})).
		Complete(r)
}

// start visits every claim, since its pod may have gone while nobody was leading.
func (r *Reconciler) start(ctx context.Context, q priorityqueue.PriorityQueue[types.UID]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue, r.inquiries = q, make(chan struct{}, 1)
	go r.answerInquiries(ctx)
	for uid := range r.claims {
		q.Add(uid)
	}
}

// Visit has a pod reconciled soon. It does not block.
func (r *Reconciler) Visit(uid types.UID) { r.enqueue(uid, 0) }

// VisitLater is Visit after the pods that have news of their own. A change of groups
// holds a worker for up to two seconds, and a new pod must not queue behind thousands.
func (r *Reconciler) VisitLater(uid types.UID) { r.enqueue(uid, -1) }

func (r *Reconciler) enqueue(uid types.UID, priority int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queue != nil {
		r.queue.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, uid)
	}
}

// recordDeleted has the record written again if its pod still runs.
func (r *Reconciler) recordDeleted(uid types.UID) {
	if c := r.claim(uid); c != nil {
		c.doubted.Store(true)
		r.Visit(uid)
	}
}

func (r *Reconciler) podsIn(ctx context.Context, namespace string) []types.UID {
	var pods corev1.PodList
	if err := r.Cache.List(ctx, &pods, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "cannot list pods", "namespace", namespace)
	}
	uids := make([]types.UID, len(pods.Items))
	for i := range pods.Items {
		uids[i] = pods.Items[i].UID
	}
	return uids
}

// OnEvent is for [pool.Config.OnEvent].
func (r *Reconciler) OnEvent(e pool.Event) {
	uid, ok := v1.OwnerUID(e.Owner)
	if !ok || e.Kind == pool.EventReleased {
		return
	}
	if r.claim(uid) == nil { // it may be a StatefulSet's
		for _, c := range r.keptClaims(e.Owner) {
			uid = c.pod.UID
			r.Visit(uid)
		}
	}
	r.Visit(uid)

	// TryAcquire and Lookup do not tell these apart from a healthy wait or lease.
	reason := map[pool.EventKind]string{pool.EventDelayed: "PortDelayed", pool.EventPortBroken: "PortBroken"}[e.Kind]
	if reason == "" || e.Err == nil {
		return
	}
	var pods corev1.PodList
	if err := r.Cache.List(context.Background(), &pods, client.MatchingFields{store.IndexUID: string(uid)}); err == nil && len(pods.Items) > 0 {
		r.emit(&pods.Items[0], corev1.EventTypeWarning, reason, e.Err.Error())
	}
}
