package pods

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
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
		r.Visit(other.pod.UID)
	}
}

// moveKeptPorts brings the ports that an earlier pod has left to the new pod's node. It binds
// those that seem to be there too, since a move that an earlier pod gave up on may still land.
func (r *Reconciler) moveKeptPorts(ctx context.Context, c *claim, wanted []plan.Interface) error {
	if !c.keepsPorts() || c.moved {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	for _, want := range wanted {
		lease, held := r.Pool.Lookup(c.owner(want.Name))
		if !held {
			continue
		}
		if err := r.checkIsLatest(ctx, c); err != nil {
			return err
		}
		_, err := r.Pool.Bind(ctx, lease.Owner, pool.Placement{Host: want.Spec.Host})
		if err != nil && !errors.Is(err, pool.ErrUnsupported) { // a port that cannot move is a conflict later
			return fmt.Errorf("move the kept port of %s: %w", want.Name, err)
		}
	}
	c.moved = true
	return nil
}

// checkIsLatest asks the API server, because the last leader may have served a pod that our cache does not have yet.
func (r *Reconciler) checkIsLatest(ctx context.Context, c *claim) error {
	var pod corev1.Pod
	if err := r.Store.API.Get(ctx, client.ObjectKey{Namespace: c.pod.Namespace, Name: c.pod.Name}, &pod); err != nil {
		return fmt.Errorf("check that the pod still exists: %w", err)
	}
	if pod.UID != c.pod.UID {
		return errors.New("a later pod has its name")
	}
	return nil
}

// giveUpKeptPorts releases the earlier pods' ports, when the new pod needs others.
func (r *Reconciler) giveUpKeptPorts(ctx context.Context, c *claim) error {
	if err := r.checkIsLatest(ctx, c); err != nil {
		return err
	}
	earlier := r.namesakes(c)
	for _, other := range earlier {
		if err := r.deleteRecord(ctx, other); err != nil {
			return err
		}
	}
	for _, other := range append(earlier, c) {
		if err := r.releaseInterfaces(ctx, c, other.interfaceNames()); err != nil {
			return err
		}
	}
	for _, other := range earlier {
		r.dropClaim(other.pod.UID)
	}
	clear(c.requests)
	return nil
}

// awaitsSuccessor reports whether the record of a pod that has stopped must stay.
func (r *Reconciler) awaitsSuccessor(ctx context.Context, c *claim) (bool, error) {
	if !c.keepsPorts() || c.record == nil {
		return false, nil
	}
	if slices.ContainsFunc(r.namesakes(c), func(other *claim) bool { return other.record != nil && !other.doubted.Load() }) {
		return false, nil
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
		names = slices.DeleteFunc(names, func(name string) bool {
			if name == v1.InDoubt {
				return other.record != nil && len(other.record.Spec.InDoubt) > 0
			}
			return slices.Contains(other.interfaceNames(), name)
		})
	}
	return names
}
