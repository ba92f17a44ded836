package pods

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/store"
)

// inquiryPause keeps many pods from causing a listing of all ports each.
const inquiryPause = 10 * time.Second

var (
	errRecordLost = errors.New("the pod runs without a record, and no port with its address is its alone; if this lasts, delete the pod")
	errInDoubt    = errors.New("the pod may be using ports that its record cannot name; they stay reserved until you delete the pod")
)

// lostRecord reports whether a pod without a record may be running with one of our ports.
func (r *Reconciler) lostRecord(pod *corev1.Pod, c *claim) bool {
	asked := c != nil && len(c.requests) > 0
	return pod.Status.PodIP != "" && !asked && !r.Witness.Finding(pod.UID).Elsewhere && !slices.Contains(pod.Finalizers, kuryr.PodFinalizer)
}

// restore writes a running pod's record again. It never takes a new port, which
// would hide that the pod uses another.
func (r *Reconciler) restore(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	found := r.Witness.Finding(pod.UID).Spec
	if len(store.PortIDs(found)) == 0 {
		namespace, err := r.Planner.Namespace(ctx, pod.Namespace)
		if err != nil || !r.Planner.Serves(namespace) {
			return reconcile.Result{}, nil //nolint:nilerr // the namespace's arrival wakes the pod
		}
	}
	c := r.ensureClaim(store.NewSpec(pod).Pod)
	if _, leased := r.Pool.Lookup(c.owner(v1.MainInterface)); !leased || len(found.Interfaces) == 0 {
		r.inquire(c)
		c.planRetry.postpone()
		return r.report(ctx, pod, c, fmt.Errorf("%s: %w", pod.Status.PodIP, errRecordLost)), nil
	}
	c.record = r.Store.NewPodPort(found)
	c.doubted.Store(true)
	r.countRecorded(c)
	log.FromContext(ctx).Info("restoring a lost record", "namespace", pod.Namespace, "pod", pod.Name, "port", found.Interfaces[0].PortID)
	r.emit(pod, corev1.EventTypeNormal, "RecordRestored", "the record was lost; the pod keeps port "+found.Interfaces[0].PortID)
	return r.maintain(ctx, pod, c)
}

// inquire has the pool read [evidence.Witness.Held] ahead of its next reconcile, once for each pod.
func (r *Reconciler) inquire(c *claim) {
	if c.inquired {
		return
	}
	c.inquired = true
	select {
	case r.inquiries <- struct{}{}:
	default:
	}
}

// answerInquiries blocks until ctx ends.
func (r *Reconciler) answerInquiries(ctx context.Context) {
	for {
		select {
		case <-r.inquiries:
		case <-ctx.Done():
			return
		}
		if _, err := r.Pool.Reconcile(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "cannot look for the ports of running pods")
		}
		select {
		case <-time.After(inquiryPause):
		case <-ctx.Done():
		}
	}
}
