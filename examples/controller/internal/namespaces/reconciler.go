// Package namespaces gives each namespace a network of its own, for as long as it exists.
package namespaces

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/nodes"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// podsPoll is the pause between looks at a deleted namespace whose pods are still stopping.
const podsPoll = time.Second

// Key identifies a namespace, also after its name has been reused.
type Key struct {
	Name string
	UID  types.UID
}

// Reconciler needs no finalizer, since its record outlives the namespace. So a
// Neutron outage or a removed controller never holds up a namespace's deletion.
type Reconciler struct {
	Cache    client.Reader
	Store    store.Store
	Pool     *pool.Manager
	Planner  *plan.Planner
	Events   events.EventRecorder
	Networks Networks
	// RouterID is the router that new subnets join, if any.
	RouterID string
	// Prewarm is the number of ports to make ready on each node for a new namespace.
	Prewarm int
}

// SetUp adds the reconciler to a manager. Call it once the pool is ready.
func (r *Reconciler) SetUp(mgr manager.Manager) error {
	// Warming has workers of its own, so that it delays no other namespace's network.
	for name, step := range map[string]reconcile.TypedFunc[Key]{"namespaces": r.Reconcile, "prewarm": r.Warm} {
		err := builder.TypedControllerManagedBy[Key](mgr).
			Named(name).
			WithOptions(controller.TypedOptions[Key]{
				MaxConcurrentReconciles: 4,
				ReconciliationTimeout:   5 * time.Minute,
				RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[Key](200*time.Millisecond, time.Minute),
			}).
			Watches(&corev1.Namespace{}, handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, namespace client.Object) []Key {
				return []Key{{namespace.GetName(), namespace.GetUID()}}
			})).
			Watches(&v1.NamespaceNetwork{}, handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, record client.Object) []Key {
				return []Key{{record.(*v1.NamespaceNetwork).Spec.Namespace, types.UID(record.GetName())}}
			})).
			Complete(step)
		if err != nil {
			return err
		}
	}
	return nil
}

// read returns nil for a namespace that is gone or going, and for a record that does not exist.
func read(ctx context.Context, from client.Reader, key Key) (*corev1.Namespace, *v1.NamespaceNetwork, error) {
	namespace, record := &corev1.Namespace{}, &v1.NamespaceNetwork{}
	if err := from.Get(ctx, client.ObjectKey{Name: key.Name}, namespace); client.IgnoreNotFound(err) != nil {
		return nil, nil, err
	}
	if namespace.UID != key.UID || namespace.DeletionTimestamp != nil {
		namespace = nil
	}
	if err := from.Get(ctx, client.ObjectKey{Name: string(key.UID)}, record); err != nil {
		return namespace, nil, client.IgnoreNotFound(err)
	}
	return namespace, record, nil
}

// Reconcile makes or deletes a namespace's network, and blocks on Neutron meanwhile.
func (r *Reconciler) Reconcile(ctx context.Context, key Key) (reconcile.Result, error) {
	namespace, record, err := read(ctx, r.Cache, key)
	if err != nil || !r.needsWork(namespace, record) {
		return reconcile.Result{}, err
	}
	// Never create or delete on the word of a cache.
	namespace, record, err = read(ctx, r.Store.API, key)
	switch {
	case err != nil || !r.needsWork(namespace, record):
		return reconcile.Result{}, err
	case namespace == nil:
		return r.remove(ctx, key, record)
	}
	if err = r.create(ctx, key, record); err != nil {
		r.Events.Eventf(namespace, nil, corev1.EventTypeWarning, "NetworkFailed", "CreateNetwork", "%.900s", err.Error())
	}
	return reconcile.Result{}, err
}

func (r *Reconciler) needsWork(namespace *corev1.Namespace, record *v1.NamespaceNetwork) bool {
	switch {
	case record == nil:
		return namespace != nil && r.Planner.NetworkPerNamespace && r.Planner.Serves(namespace)
	case record.Labels[v1.LabelID] != r.Store.ID:
		return false
	default:
		return namespace == nil || record.Spec.SubnetID == "" && r.Planner.NetworkPerNamespace
	}
}

func (r *Reconciler) create(ctx context.Context, key Key, record *v1.NamespaceNetwork) error {
	if record == nil {
		record = &v1.NamespaceNetwork{ObjectMeta: r.Store.Meta(key.UID), Spec: v1.NamespaceNetworkSpec{Namespace: key.Name}}
	}
	// The operator may have corrected the router.
	if record.ResourceVersion == "" || record.Spec.RouterID != r.RouterID {
		record.Spec.RouterID = r.RouterID
		if err := r.Store.Write(ctx, record); err != nil {
			return fmt.Errorf("save the record: %w", err)
		}
	}
	subnet, err := r.Networks.ensure(ctx, key, record.Spec.RouterID)
	if err != nil {
		return err
	}
	record.Spec.NetworkID, record.Spec.SubnetID, record.Spec.CIDR = subnet.NetworkID, subnet.ID, subnet.CIDR
	if err := r.Store.Client.Update(ctx, record); err != nil {
		return fmt.Errorf("save the record: %w", err)
	}
	log.FromContext(ctx).Info("created a network", "namespace", key.Name, "network", subnet.NetworkID, "cidr", subnet.CIDR)
	return nil
}

func (r *Reconciler) remove(ctx context.Context, key Key, record *v1.NamespaceNetwork) (reconcile.Result, error) {
	if id := record.Spec.NetworkID; id != "" {
		if err := r.Pool.Drain(ctx, pool.Selector{NetworkID: id}); err != nil {
			return reconcile.Result{}, fmt.Errorf("drain the network: %w", err)
		}
		// Pods that are stopping still need their router.
		if slices.ContainsFunc(r.Pool.Snapshot().Leases, func(lease pool.LeaseStatus) bool { return lease.Spec.NetworkID == id }) {
			return reconcile.Result{RequeueAfter: podsPoll}, nil
		}
	}
	if err := r.Networks.remove(ctx, key, record.Spec); err != nil {
		return reconcile.Result{}, err
	}
	if err := r.Store.Client.Delete(ctx, record); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("delete the record: %w", err)
	}
	log.FromContext(ctx).Info("deleted a network", "namespace", key.Name, "network", record.Spec.NetworkID)
	return reconcile.Result{}, nil
}

// RemoveAll deletes every network and its record. No pod may hold a port, and the reconciler must not be running.
func (r *Reconciler) RemoveAll(ctx context.Context) error {
	var records v1.NamespaceNetworkList
	if err := r.Store.API.List(ctx, &records, client.MatchingLabels{v1.LabelID: r.Store.ID}); err != nil {
		return fmt.Errorf("list NamespaceNetworks: %w", err)
	}
	for _, record := range records.Items {
		if _, err := r.remove(ctx, Key{record.Spec.Namespace, types.UID(record.Name)}, &record); err != nil {
			return err
		}
	}
	return nil
}

// Warm fills a new network's pool on every node, once, and blocks until then.
func (r *Reconciler) Warm(ctx context.Context, key Key) (reconcile.Result, error) {
	namespace, record, err := read(ctx, r.Cache, key)
	if err != nil || namespace == nil || record == nil || record.Spec.SubnetID == "" || record.Spec.Prewarmed {
		return reconcile.Result{}, err
	}
	spec, err := r.Planner.Network(ctx, namespace)
	if err != nil {
		return reconcile.Result{}, err
	}
	groups, err := r.Planner.Groups(namespace, nil)
	if err != nil {
		return reconcile.Result{}, reconcile.TerminalError(err) // until the namespace is edited
	}
	hosts, err := r.Planner.Hosts(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	var warming errgroup.Group
	warming.SetLimit(8)
	for _, host := range hosts {
		warming.Go(func() error {
			// Prewarm would revive a pool that the namespace's deletion has drained.
			namespace, _, err := read(ctx, r.Cache, key)
			if namespace != nil {
				nodes.Warm(ctx, r.Pool, r.Planner.ForAnyPod(ctx, groups.Apply(spec)), host, r.Prewarm)
			}
			return err
		})
	}
	if err := warming.Wait(); err != nil {
		return reconcile.Result{}, err
	}
	done := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"prewarmed":true}}`))
	return reconcile.Result{}, client.IgnoreNotFound(r.Store.Client.Patch(ctx, record, done))
}
