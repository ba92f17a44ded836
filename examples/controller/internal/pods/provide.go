package pods

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

const (
	// renewEvery keeps turns and watches, which the pool forgets after 5 minutes.
	renewEvery = 2 * time.Minute
	// plugTime is left to the node before the first question about a port's
	// status: until it has plugged the port, the answer is DOWN.
	plugTime = 500 * time.Millisecond
)

var errKuryrsPod = errors.New("the pod has Kuryr's finalizer; run the controller with --migrate-from-kuryr")

// provide gets a pod its first record.
func (r *Reconciler) provide(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	namespace, err := r.Planner.Namespace(ctx, pod.Namespace)
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err) // its arrival wakes the pod
	}
	if !r.Planner.Serves(namespace) && r.claim(pod.UID) == nil {
		return reconcile.Result{}, nil
	}
	c := r.ensureClaim(r.reference(pod))
	wanted, err := r.plan(ctx, pod)
	if err == nil {
		err = r.admit(c, wanted)
	}
	if err == nil {
		err = r.moveKeptPorts(ctx, c, wanted)
	}
	if err != nil {
		c.planRetry.postpone()
		return r.report(ctx, pod, c, err), nil
	}
	if err := r.releaseUnwanted(ctx, c, wanted); err != nil {
		return reconcile.Result{}, err
	}

	// Ask for all before looking at any answer, so that cold pools fill side by side.
	spec := v1.PodPortSpec{Pod: c.pod, NodeName: pod.Spec.NodeName, Interfaces: make([]v1.Interface, len(wanted))}
	var troubles []error
	for i, want := range wanted {
		lease, choice, err := r.acquire(ctx, pod, c, want)
		if errors.Is(err, pool.ErrPortGone) {
			if _, err = r.replace(ctx, pod, c, want.Name); err == nil {
				lease, choice, err = r.acquire(ctx, pod, c, want)
			}
		}
		if errors.Is(err, pool.ErrConflict) && len(r.namesakes(c)) > 0 {
			r.emit(pod, corev1.EventTypeWarning, "KeptPortGivenUp", want.Name+": "+err.Error())
			return reconcile.Result{RequeueAfter: time.Millisecond}, r.giveUpKeptPort(ctx, c, want.Name)
		}
		if err != nil {
			troubles = append(troubles, fmt.Errorf("%s: %w", want.Name, err))
			continue
		}
		spec.Interfaces[i] = store.Interface(want.Name, lease)
		spec.Interfaces[i].AddressPairs = store.Texts(want.Pairs)
		noteChoice(&spec, i, choice, true)
	}
	if len(troubles) > 0 {
		return r.report(ctx, pod, c, errors.Join(troubles...)), nil
	}

	if err := r.save(ctx, c, spec); err != nil {
		r.report(ctx, pod, c, err)
		return reconcile.Result{}, err
	}
	log.FromContext(ctx).Info("recorded", "namespace", pod.Namespace, "pod", pod.Name, "port", spec.Interfaces[0].PortID)
	c.watchAt = time.Now().Add(plugTime)
	r.visitNamesakes(c)
	return r.report(ctx, pod, c, nil), nil
}

// acquire returns a lease with the groups that the pod's policies give it now. It chooses
// them again once it has the port, since they can depend on its address, and time has passed.
func (r *Reconciler) acquire(ctx context.Context, pod *corev1.Pod, c *claim, configured plan.Interface) (lease pool.Lease, _ *plan.Choice, _ error) {
	for {
		want := configured
		choice, err := r.narrow(ctx, pod, c, &want)
		if err != nil || lease.Port.ID != "" && c.settled(want.Name, lease, choice) {
			return lease, choice, err
		}
		if lease, err = c.ask(ctx, r.Pool, want); err != nil {
			return lease, nil, err
		}
	}
}

// plan returns a pod's interfaces, placed on its node.
func (r *Reconciler) plan(ctx context.Context, pod *corev1.Pod) ([]plan.Interface, error) {
	if slices.Contains(pod.Finalizers, kuryr.PodFinalizer) {
		return nil, errKuryrsPod
	}
	var node corev1.Node
	if err := r.Cache.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node); err != nil {
		return nil, fmt.Errorf("read the node: %w", err)
	}
	host, err := r.Planner.Locate(ctx, &node)
	if err != nil {
		return nil, err
	}
	interfaces, err := r.Planner.Interfaces(ctx, pod)
	for i := range interfaces {
		interfaces[i].Spec.Host = host
	}
	return interfaces, err
}

// releaseUnwanted gives up what was asked for under an earlier plan. Nothing
// is recorded yet, so no node can have plugged it.
func (r *Reconciler) releaseUnwanted(ctx context.Context, c *claim, wanted []plan.Interface) error {
	if len(r.namesakes(c)) > 0 {
		return nil // an earlier pod's record names the same ports
	}
	for name, req := range c.requests {
		if slices.ContainsFunc(wanted, func(want plan.Interface) bool {
			return want.Name == name && want.Spec.Host == req.want.Spec.Host && slices.Equal(want.Spec.SubnetIDs, req.want.Spec.SubnetIDs) &&
				slices.Equal(want.Addresses, req.want.Addresses) && slices.Equal(want.MAC, req.want.MAC)
		}) {
			continue
		}
		if err := r.Pool.Release(ctx, c.owner(name)); err != nil {
			return fmt.Errorf("release %s: %w", name, err)
		}
		delete(c.requests, name)
	}
	return nil
}
