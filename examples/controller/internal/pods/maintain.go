package pods

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// maintain keeps a recorded pod's groups and status up to date.
func (r *Reconciler) maintain(ctx context.Context, pod *corev1.Pod, c *claim) (reconcile.Result, error) {
	spec := r.Witness.Finding(pod.UID).Amend(c.record.DeepCopy().Spec)
	var troubles []error
	if len(spec.InDoubt) > 0 {
		troubles = append(troubles, fmt.Errorf("%w: %s", errInDoubt, strings.Join(spec.InDoubt, ", ")))
	} else if evidence.Contradicts(pod, spec.Interfaces[0]) {
		r.inquire(c)
	}
	pairs, err := r.Planner.Pairs(pod)
	troubles = append(troubles, err)
	stuck, unseen := false, false
	for i, old := range spec.Interfaces {
		choice, err := r.chooseGroups(ctx, pod, &spec, old)
		if err != nil && (i == 0 || !errors.Is(err, plan.ErrRefused)) {
			troubles = append(troubles, err)
		}
		want := plan.Interface{Name: old.Name}
		if i == 0 && !slices.Equal(store.Texts(pairs), old.AddressPairs) {
			want.Pairs = append([]netip.Addr{}, pairs...)
		}
		lease, err := r.refresh(ctx, pod, c, want, choice)
		if err != nil {
			troubles, stuck = append(troubles, fmt.Errorf("%s: %w", old.Name, err)), true
		}
		if lease.Port.ID != "" {
			spec.Interfaces[i] = store.Interface(old.Name, lease)
			spec.Interfaces[i].AddressPairs, spec.Interfaces[i].ConfiguredGroupIDs = old.AddressPairs, old.ConfiguredGroupIDs
			unseen = unseen || old.NetworkID == "" && lease.Spec.NetworkID != ""
		}
		if choice != nil {
			noteChoice(&spec, i, choice, err == nil && c.settled(old.Name, lease, choice))
		}
		if req := c.requests[old.Name]; req != nil && req.granted && req.want.Pairs != nil {
			spec.Interfaces[i].AddressPairs = store.Texts(req.want.Pairs)
		}
		if lease.Port.ID == old.PortID && lease.Port.VIFType == old.VIFType {
			// A listing shows more details than a create. That is no reason to rewrite every record after a restart.
			spec.Interfaces[i].VIFDetails = old.VIFDetails
		}
	}
	c.stuck.Store(stuck)
	if err := r.save(ctx, c, spec); err != nil {
		r.report(ctx, pod, c, err)
		return reconcile.Result{}, err
	}
	troubles = append(troubles, r.publishStatus(ctx, pod, spec.Interfaces))
	if r.watch(c); unseen {
		r.Visit(pod.UID)
	}
	return r.report(ctx, pod, c, errors.Join(troubles...)), nil
}

// refresh returns an interface's lease, if it has one, also with an error.
// Nil groups, and nil pairs in want, leave the port's as they are.
func (r *Reconciler) refresh(ctx context.Context, pod *corev1.Pod, c *claim, want plan.Interface, groups *plan.Choice) (pool.Lease, error) {
	name := want.Name
	lease, ok := r.Pool.Lookup(c.owner(name))
	switch {
	case !ok && pod.Status.PodIP != "":
		return pool.Lease{}, fmt.Errorf("%w, or claimed by another pod too; delete the pod", pool.ErrPortGone)
	case !ok:
		return r.replace(ctx, pod, c, name)
	case want.Pairs == nil && (groups == nil || c.settled(name, lease, groups)):
		return lease, nil
	}
	if want.Spec = lease.Spec; groups != nil {
		want.Spec.Security, want.Spec.SecurityGroupIDs = groups.Security, groups.SecurityGroupIDs
	}
	regrouped, err := c.ask(ctx, r.Pool, want)
	switch {
	case errors.Is(err, pool.ErrNotReady):
		return lease, nil // an event follows
	case err != nil:
		return lease, fmt.Errorf("change the security groups or address pairs: %w", err)
	}
	return regrouped, nil
}

// replace gets another port for an interface that lost its own before the pod started.
func (r *Reconciler) replace(ctx context.Context, pod *corev1.Pod, c *claim, name string) (pool.Lease, error) {
	wanted, err := r.plan(ctx, pod)
	if err != nil {
		return pool.Lease{}, err
	}
	i := slices.IndexFunc(wanted, func(want plan.Interface) bool { return want.Name == name })
	if i < 0 {
		return pool.Lease{}, fmt.Errorf("%w; delete the pod", pool.ErrPortGone)
	}
	if _, err := r.narrow(ctx, pod, c, &wanted[i]); err != nil {
		return pool.Lease{}, err
	}
	lease, err := c.ask(ctx, r.Pool, wanted[i])
	if !errors.Is(err, pool.ErrPortGone) {
		return lease, err
	}
	// The record still names the old port, which is safe because that port no longer exists.
	if err := r.Pool.Release(ctx, c.owner(name)); err != nil {
		return pool.Lease{}, err
	}
	delete(c.requests, name)
	return c.ask(ctx, r.Pool, wanted[i])
}

// watch has the pool report when the ports that are still DOWN turn ACTIVE.
func (r *Reconciler) watch(c *claim) {
	owners := c.inactiveOwners()
	if len(owners) > 0 && !time.Now().Before(c.watchAt) {
		r.Pool.Watch(owners...)
		c.watchAt = time.Now().Add(renewEvery)
	}
}

func (c *claim) inactiveOwners() []string {
	var owners []string
	for _, iface := range c.record.Spec.Interfaces {
		if !iface.Active {
			owners = append(owners, c.owner(iface.Name))
		}
	}
	return owners
}

// save writes the record unless the API server is known to hold it.
func (r *Reconciler) save(ctx context.Context, c *claim, spec v1.PodPortSpec) error {
	doubted := c.doubted.Swap(false)
	switch {
	case c.record == nil:
		c.record = r.Store.NewPodPort(spec)
	case !doubted && equality.Semantic.DeepEqual(c.record.Spec, spec):
		return nil
	case !slices.EqualFunc(c.record.Spec.Interfaces, spec.Interfaces, func(a, b v1.Interface) bool { return a.PortID == b.PortID }):
		c.watchAt = time.Time{}
	}
	c.record.Spec = spec
	saved, err := r.Store.Save(ctx, c.record)
	if err != nil {
		c.doubted.Store(true)
		return fmt.Errorf("save the record: %w", err)
	}
	c.record = saved
	if r.OnRecorded != nil {
		r.OnRecorded(c.record.DeepCopy())
	}
	return nil
}
