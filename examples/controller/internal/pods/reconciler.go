// Package pods gives each pod its ports, and takes them back.
//
// Two orders keep a port from ever having two pods, wherever the process dies:
//
//	acquire the ports, save the record, and only then does the node plug them;
//	the pod stops, delete the record, and only then release the ports.
package pods

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// Reconciler works by pod UID, so a pod that reuses a name is a stranger to it.
// No call waits for Neutron: the pool's events say when to look again.
type Reconciler struct {
	// Cache must have the index [store.IndexUID].
	Cache   client.Reader
	Store   store.Store
	Pool    *pool.Manager
	Planner *plan.Planner
	Witness *evidence.Witness
	Events  events.EventRecorder
	// ExtraPortLimit is the most further interfaces and kept ports in one namespace. 0 is no limit.
	ExtraPortLimit int
	// OnRecorded, if set, gets a copy of each record just written. It must not block.
	OnRecorded func(*v1.PodPort)

	mu     sync.Mutex // guards claims, bySet, extraPorts and queue, but not what a claim holds
	claims map[types.UID]*claim
	// bySet has the claims that keep their ports, by StatefulSet.
	bySet map[types.UID][]*claim
	// extraPorts counts, by namespace and owner, the claims on the ports that count against the limit.
	extraPorts map[string]map[string]int
	queue      priorityqueue.PriorityQueue[types.UID]
	// kept lets one worker at a time work on the pods that keep their ports, since those share leases.
	kept sync.Mutex
	// inquiries holds at most one request for a reconcile of the pool.
	inquiries chan struct{}
}

// Reconcile brings one pod's ports and record in line with the pod.
func (r *Reconciler) Reconcile(ctx context.Context, uid types.UID) (reconcile.Result, error) {
	var pods corev1.PodList
	if err := r.Cache.List(ctx, &pods, client.MatchingFields{store.IndexUID: string(uid)}); err != nil {
		return reconcile.Result{}, err
	}
	c := r.claim(uid)
	if c != nil && c.keepsPorts() || len(pods.Items) > 0 && store.KeepsAddress(pods.Items[0].Annotations) {
		r.kept.Lock()
		defer r.kept.Unlock()
		c = r.claim(uid) // a namesake may have dropped it meanwhile
	}
	if len(pods.Items) == 0 {
		return r.releaseIfGone(ctx, uid)
	}
	pod := &pods.Items[0]
	if c != nil {
		c.visited = time.Now()
	}
	switch {
	case pod.Spec.NodeName == "" || pod.Spec.HostNetwork:
		return reconcile.Result{}, nil
	case !store.UsesPorts(pod):
		return r.releaseIfGone(ctx, uid)
	case c != nil && c.record != nil:
		// This includes a terminating pod, whose containers still use the ports.
		return r.maintain(ctx, pod, c)
	case r.lostRecord(pod, c):
		return r.restore(ctx, pod)
	case pod.DeletionTimestamp != nil:
		if c == nil {
			return reconcile.Result{}, nil
		}
		return r.release(ctx, c)
	default:
		return r.provide(ctx, pod)
	}
}

// releaseIfGone asks the API server first, because the last leader's cache may
// have been ahead of ours.
func (r *Reconciler) releaseIfGone(ctx context.Context, uid types.UID) (none reconcile.Result, _ error) {
	c := r.claim(uid)
	if c == nil {
		// A write that seemed to fail can land late, and leave a record without a claim.
		var record v1.PodPort
		if err := r.Cache.Get(ctx, client.ObjectKey{Name: string(uid)}, &record); err != nil {
			return none, client.IgnoreNotFound(err)
		}
		if c = (&claim{pod: record.Spec.Pod, record: &record}); c.keepsPorts() {
			r.adopt(c)
			return none, nil
		}
	}
	var pod corev1.Pod
	err := r.Store.API.Get(ctx, client.ObjectKey{Namespace: c.pod.Namespace, Name: c.pod.Name}, &pod)
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return none, fmt.Errorf("check that the pod has stopped: %w", err)
	case pod.UID == uid && store.UsesPorts(&pod):
		return none, fmt.Errorf("the pod %s/%s is not in the cache yet", pod.Namespace, pod.Name)
	}
	return r.release(ctx, c)
}

func (r *Reconciler) release(ctx context.Context, c *claim) (none reconcile.Result, _ error) {
	c.stopMove()
	if keep, err := r.awaitsSuccessor(ctx, c); err != nil {
		return none, err
	} else if keep {
		return reconcile.Result{RequeueAfter: recheckSetEvery}, nil
	}
	if err := r.deleteRecord(ctx, c); err != nil {
		return none, err
	}
	if err := r.releaseInterfaces(ctx, c, r.notPassedOn(c)); err != nil {
		return none, err
	}
	r.dropClaim(c.pod.UID)
	if r.visitNamesakes(c); c.record != nil {
		log.FromContext(ctx).Info("released", "namespace", c.pod.Namespace, "pod", c.pod.Name)
	}
	return none, nil
}

func (r *Reconciler) deleteRecord(ctx context.Context, c *claim) error {
	if c.record == nil {
		return nil
	}
	c.doubted.Store(true)
	record := &v1.PodPort{ObjectMeta: metav1.ObjectMeta{Name: string(c.pod.UID)}}
	if err := r.Store.Client.Delete(ctx, record); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete the record: %w", err)
	}
	return nil
}

func (r *Reconciler) releaseInterfaces(ctx context.Context, c *claim, names []string) error {
	for _, name := range names {
		if err := r.Pool.Release(ctx, c.owner(name)); err != nil {
			return fmt.Errorf("release %s: %w", name, err)
		}
	}
	return nil
}
