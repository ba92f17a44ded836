package pods

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/pool"
)

// narrow replaces the configured groups of a port that is not plugged yet with those that its policies give.
func (r *Reconciler) narrow(ctx context.Context, pod *corev1.Pod, c *claim, want *plan.Interface) (*plan.Choice, error) {
	port := plan.Port{Pod: pod, Name: want.Name, Further: want.Name != v1.MainInterface, Spec: want.Spec, Pairs: want.Pairs}
	if lease, held := r.Pool.Lookup(c.owner(want.Name)); held {
		for _, address := range lease.Port.Addresses {
			port.Addresses = append(port.Addresses, address.Prefix.Addr())
		}
	}
	choice, err := r.Planner.Choose(ctx, port)
	if err == nil {
		want.Spec.Security, want.Spec.SecurityGroupIDs = choice.Security, choice.SecurityGroupIDs
	}
	return choice, err
}

// chooseGroups returns those of a recorded interface, also with an error. Nil leaves them as they are.
func (r *Reconciler) chooseGroups(ctx context.Context, pod *corev1.Pod, spec *v1.PodPortSpec, iface v1.Interface) (*plan.Choice, error) {
	if iface.NetworkID == "" {
		return nil, nil // the record must first say which groups the port came with
	}
	namespace, err := r.Planner.Namespace(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	configured, _ := r.Planner.Groups(namespace, pod)
	spec.KeepSecurityGroups = r.Planner.KeepsGroups(spec, configured)
	port, refusal := r.Planner.RunningPort(namespace, pod, spec, iface)
	if lease, held := r.Pool.Lookup(spec.Owner(iface.Name)); held {
		port.Held = lease.Spec.SecurityGroupIDs // the record lags behind a write
	}
	choice, err := r.Planner.Choose(ctx, port)
	if choice != nil && port.Kept && !port.Narrowed && len(choice.Policies)+len(choice.Configured) == 0 {
		choice = nil // its record cannot tell no groups from no port security
	}
	return choice, cmp.Or(err, refusal)
}

// noteChoice records where an interface's groups come from. The configured ones are
// noted before a write that takes them away lands, and until one that brings them back has.
func noteChoice(spec *v1.PodPortSpec, i int, choice *plan.Choice, applied bool) {
	if applied || len(choice.Configured) > 0 {
		spec.Interfaces[i].ConfiguredGroupIDs = choice.Configured
	}
	if applied && i == 0 {
		spec.Policies = choice.Policies
	}
}

// settled goes by the last request if there was one, because a lease spells out
// Neutron's default group, and asking the pool about that can cost a lookup.
func (c *claim) settled(name string, lease pool.Lease, choice *plan.Choice) bool {
	if req := c.requests[name]; req != nil {
		return req.granted && hasGroups(req.want.Spec, choice)
	}
	return hasGroups(lease.Spec, choice)
}

func hasGroups(spec pool.Spec, choice *plan.Choice) bool {
	return spec.Security == choice.Security && sets.New(spec.SecurityGroupIDs...).Equal(sets.New(choice.SecurityGroupIDs...))
}

// Stuck reports whether the last change of a pod's ports failed.
func (r *Reconciler) Stuck(uid types.UID) bool {
	c := r.claim(uid)
	return c != nil && c.stuck.Load()
}
