package pods

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// The pods of a StatefulSet can keep their ports. All pods of one name then have the
// same owner in the pool, and each one's record stays until the next has its own.
// So some record always names the ports, and they are never released in between.

const (
	// recheckSetEvery is how soon the ports of a pod that is away are released after a scale-down.
	recheckSetEvery = 10 * time.Second
	// moveTimeout bounds the wait for Neutron, which holds up other pods that keep their ports.
	moveTimeout = 15 * time.Second
)

func (c *claim) keepsPorts() bool { return c.pod.StatefulSetUID != "" }

func isOwnerOf(pod v1.PodReference, owner string) bool {
	return strings.HasPrefix(owner, pod.Owner(""))
}

// keptClaims returns the claims of all pods that share an owner.
func (r *Reconciler) keptClaims(owner string) []*claim {
	set, _ := v1.OwnerUID(owner)
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.bySet[set]), func(c *claim) bool { return !isOwnerOf(c.pod, owner) })
}

// namesakes returns the claims of the earlier and later pods that share c's ports.
func (r *Reconciler) namesakes(c *claim) []*claim {
	return slices.DeleteFunc(r.keptClaims(c.owner(v1.MainInterface)), func(other *claim) bool { return other == c })
}

func (r *Reconciler) visitNamesakes(c *claim) {
	for _, other := range r.namesakes(c) {
		r.visit(other.pod.UID)
	}
}

// moveKeptPorts brings the ports that an earlier pod has left to the new pod's node.
func (r *Reconciler) moveKeptPorts(ctx context.Context, c *claim, wanted []plan.Interface) error {
	if !c.keepsPorts() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	for _, want := range wanted {
		if lease, held := r.Pool.Lookup(c.owner(want.Name)); held && lease.Spec.Host != want.Spec.Host {
			if _, err := r.Pool.Bind(ctx, lease.Owner, pool.Placement{Host: want.Spec.Host}); err != nil {
				return fmt.Errorf("move the kept port of %s: %w", want.Name, err)
			}
		}
	}
	return nil
}

// awaitsSuccessor reports whether the record of a pod that has stopped must stay.
func (r *Reconciler) awaitsSuccessor(ctx context.Context, c *claim) (bool, error) {
	if !c.keepsPorts() || c.record == nil {
		return false, nil
	}
	if others := r.namesakes(c); len(others) > 0 {
		return !slices.ContainsFunc(others, func(other *claim) bool { return other.record != nil && !other.doubted.Load() }), nil
	}
	cut := strings.LastIndex(c.pod.Name, "-")
	ordinal, err := strconv.ParseInt(c.pod.Name[cut+1:], 10, 32)
	if cut < 1 || err != nil {
		return false, nil //nolint:nilerr // no StatefulSet gives such a name
	}
	var set appsv1.StatefulSet
	if err := r.Store.API.Get(ctx, client.ObjectKey{Namespace: c.pod.Namespace, Name: c.pod.Name[:cut]}, &set); err != nil {
		return false, client.IgnoreNotFound(fmt.Errorf("read the StatefulSet: %w", err))
	}
	replicas := int64(1)
	if set.Spec.Replicas != nil {
		replicas = int64(*set.Spec.Replicas)
	}
	if set.Spec.Ordinals != nil {
		ordinal -= int64(set.Spec.Ordinals.Start)
	}
	isSame := set.UID == c.pod.StatefulSetUID && set.DeletionTimestamp == nil
	return isSame && 0 <= ordinal && ordinal < replicas && store.KeepsAddress(set.Spec.Template.Annotations), nil
}

// notPassedOn lists the interfaces whose leases end with c.
func (r *Reconciler) notPassedOn(c *claim) []string {
	names := c.interfaceNames()
	for _, other := range r.namesakes(c) {
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(other.interfaceNames(), name) })
	}
	return names
}
