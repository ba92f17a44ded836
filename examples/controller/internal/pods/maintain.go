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
	"k8s.io/apimachinery/pkg/util/sets"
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
	groups, err := r.groups(ctx, pod)
	troubles := []error{err}
	if len(spec.InDoubt) > 0 {
		troubles = append(troubles, fmt.Errorf("%w: %s", errInDoubt, strings.Join(spec.InDoubt, ", ")))
	} else if evidence.Contradicts(pod, spec.Interfaces[0]) {
		r.inquire(c)
	}
	if groups != nil && spec.KeepSecurityGroups {
		if spec.KeepSecurityGroups = !groups.Annotated; spec.KeepSecurityGroups {
			groups = nil
		}
	}
	pairs, err := r.Planner.Pairs(pod)
	troubles = append(troubles, err)
	for i, old := range spec.Interfaces {
		want := plan.Interface{Name: old.Name}
		if i == 0 && !slices.Equal(texts(pairs), old.AddressPairs) {
			want.Pairs = append([]netip.Addr{}, pairs...)
		}
		lease, err := r.refresh(ctx, pod, c, want, groups)
		if err != nil {
			troubles = append(troubles, fmt.Errorf("%s: %w", old.Name, err))
		}
		if lease.Port.ID != "" {
			spec.Interfaces[i] = store.Interface(old.Name, lease)
			spec.Interfaces[i].AddressPairs = old.AddressPairs
		}
		if req := c.requests[old.Name]; req != nil && req.granted && req.want.Pairs != nil {
			spec.Interfaces[i].AddressPairs = texts(req.want.Pairs)
		}
		if lease.Port.ID == old.PortID && lease.Port.VIFType == old.VIFType {
			// A listing shows more details than a create. That is no reason to rewrite every record after a restart.
			spec.Interfaces[i].VIFDetails = old.VIFDetails
		}
	}
	if err := r.save(ctx, c, spec); err != nil {
		r.report(ctx, pod, c, err)
		return reconcile.Result{}, err
	}
	r.watch(c)
	return r.report(ctx, pod, c, errors.Join(troubles...)), nil
}

func texts(addresses []netip.Addr) (texts []string) {
	for _, address := range addresses {
		texts = append(texts, address.String())
	}
	return texts
}

func (r *Reconciler) groups(ctx context.Context, pod *corev1.Pod) (*plan.Groups, error) {
	namespace, err := r.Planner.Namespace(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	return r.Planner.Groups(namespace, pod)
}

// refresh returns an interface's lease, if it has one, also with an error.
// Nil groups, and nil pairs in want, leave the port's as they are.
func (r *Reconciler) refresh(ctx context.Context, pod *corev1.Pod, c *claim, want plan.Interface, groups *plan.Groups) (pool.Lease, error) {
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
		want.Spec = groups.Apply(lease.Spec)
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

// settled goes by the last request if there was one, because a lease spells out
// Neutron's default group, and asking the pool about that can cost a lookup.
func (c *claim) settled(name string, lease pool.Lease, groups *plan.Groups) bool {
	if req := c.requests[name]; req != nil {
		return req.granted && hasGroups(req.want.Spec, groups)
	}
	return hasGroups(lease.Spec, groups)
}

func hasGroups(spec pool.Spec, groups *plan.Groups) bool {
	return spec.Security == groups.Security && sets.New(spec.SecurityGroupIDs...).Equal(sets.New(groups.SecurityGroupIDs...))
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
