// Package nodes fills a new node's pool, and drains the pools of a node that is gone.
package nodes

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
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

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/pool"
)

const sweepEvery = time.Minute

// Reconciler works by Spec.Host rather than by node, so that a node whose driver
// or address changes leaves nothing behind.
type Reconciler struct {
	Pool    *pool.Manager
	Planner *plan.Planner
	// Prewarm is the number of ports to make ready on the default network.
	Prewarm int

	locating sync.Mutex
}

// SetUp adds the reconciler to a manager. Call it once the pool is ready.
func (r *Reconciler) SetUp(mgr manager.Manager) error {
	hostChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return !slices.Equal(r.hostOf(e.ObjectOld), r.hostOf(e.ObjectNew))
	}}
	return builder.TypedControllerManagedBy[string](mgr).
		Named("nodes").
		WithOptions(controller.TypedOptions[string]{MaxConcurrentReconciles: 8, ReconciliationTimeout: 5 * time.Minute}).
		Watches(&corev1.Node{}, handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, node client.Object) []string {
			return r.hostOf(node)
		}), builder.WithPredicates(hostChanged)).
		WatchesRawSource(source.TypedFunc[string](func(ctx context.Context, q workqueue.TypedRateLimitingInterface[string]) error {
			go wait.UntilWithContext(ctx, func(ctx context.Context) {
				for _, host := range r.Orphans(ctx) {
					q.Add(host)
				}
			}, sweepEvery)
			return nil
		})).
		Complete(r)
}

func (r *Reconciler) hostOf(node client.Object) []string {
	if host, err := r.Planner.Host(node.(*corev1.Node)); err == nil {
		return []string{host}
	}
	return nil
}

// Orphans lists the hosts that have pools but no node, as when it was deleted
// while no controller ran.
func (r *Reconciler) Orphans(ctx context.Context) []string {
	var hosts []string
	for _, status := range r.Pool.Snapshot().Pools {
		host := status.Key.Spec().Host
		if host == "" || status.Retired || slices.Contains(hosts, host) {
			continue
		}
		if node, err := r.Planner.Node(ctx, host); err == nil && node == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// Reconcile blocks until the host's ports are made or deleted. Ports that pods
// still hold are deleted when those pods are.
func (r *Reconciler) Reconcile(ctx context.Context, host string) (reconcile.Result, error) {
	node, err := r.Planner.Node(ctx, host)
	switch {
	case err != nil:
		return reconcile.Result{}, err
	case node == nil:
		if err := r.Pool.Drain(ctx, pool.Selector{Host: host}); err != nil {
			return reconcile.Result{}, fmt.Errorf("drain %s: %w", host, err)
		}
		log.FromContext(ctx).Info("drained", "host", host)
	default:
		if host, err = r.locate(ctx, node); err != nil {
			return reconcile.Result{}, err
		}
		if !r.Planner.NetworkPerNamespace {
			Warm(ctx, r.Pool, r.Planner.ForAnyPod(ctx, r.Planner.Conf.Spec), host, r.Prewarm)
		}
	}
	return reconcile.Result{}, nil
}

// locate finds the trunks of all new VMs at once, so that no pod need ask Neutron when its node lists a further address.
func (r *Reconciler) locate(ctx context.Context, node *corev1.Node) (string, error) {
	r.locating.Lock()
	defer r.locating.Unlock()
	if !r.Planner.Located(node) {
		if _, err := r.Planner.NodesByHost(ctx); err != nil {
			return "", err
		}
	}
	return r.Planner.Host(node)
}

// Warm waits up to a minute for n idle ports on a host. A failure is only
// logged: the host may never run a pod, and one that does asks again.
func Warm(ctx context.Context, pools *pool.Manager, spec pool.Spec, host string, n int) {
	if n == 0 {
		return
	}
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	spec.Host = host
	if err := pools.Prewarm(limited, spec, n); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Info("cannot prewarm", "host", host, "subnets", spec.SubnetIDs, "cause", err.Error())
	}
}
