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

// recheckSetEvery is how soon the ports of a pod that is away are released after a scale-down.
const recheckSetEvery = 10 * time.Second

var errMoving = fmt.Errorf("%w: its kept ports are being moved to its node", pool.ErrNotReady)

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

// reference names a new pod. One that keeps its ports goes on under the set's UID of the last pod of
// its name, since a StatefulSet that is deleted with --cascade=orphan and made again has another.
func (r *Reconciler) reference(pod *corev1.Pod) v1.PodReference {
	reference := store.NewSpec(pod).Pod
	if reference.StatefulSetUID == "" {
		return reference
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for set, claims := range r.bySet {
		if slices.ContainsFunc(claims, func(c *claim) bool { return c.pod.Namespace == pod.Namespace && c.pod.Name == pod.Name }) {
			reference.StatefulSetUID = set
		}
	}
	return reference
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

// A move takes as long as Neutron does, so it runs beside the workers.
type move struct {
	host   string
	cancel func()
	done   chan struct{}
	err    error
}

func (c *claim) stopMove() {
	if c.move != nil {
		c.move.cancel()
		<-c.move.done
		c.move = nil
	}
}

// moveKeptPorts brings the ports that an earlier pod has left to the new pod's node. It binds
// those that seem to be there too, since a move that an earlier pod gave up on may still land.
func (r *Reconciler) moveKeptPorts(ctx context.Context, c *claim, wanted []plan.Interface) error {
	host := wanted[0].Spec.Host
	if c.move == nil || c.move.host != host {
		held := slices.DeleteFunc(slices.Clone(wanted), func(want plan.Interface) bool {
			_, held := r.Pool.Lookup(c.owner(want.Name))
			return !held
		})
		if !c.keepsPorts() || len(held) == 0 || len(c.requests) > 0 && c.move == nil {
			return nil
		}
		if err := r.checkIsLatest(ctx, c); err != nil {
			return err
		}
		for _, other := range append(r.namesakes(c), c) {
			other.stopMove()
		}
		c.move = r.startMove(ctx, c.pod, held, host)
	}
	select {
	case <-c.move.done:
	default:
		return errMoving
	}
	err := c.move.err
	if err != nil {
		c.move = &move{cancel: c.move.cancel, done: c.move.done} // with no host, it is tried again
	}
	return err
}

func (r *Reconciler) startMove(ctx context.Context, pod v1.PodReference, interfaces []plan.Interface, host string) *move {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	m := &move{host: host, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer cancel()
		for _, iface := range interfaces {
			_, err := r.Pool.Bind(ctx, pod.Owner(iface.Name), pool.Placement{Host: host})
			if err != nil && !errors.Is(err, pool.ErrUnsupported) { // a port that cannot move is a conflict later
				m.err = fmt.Errorf("move the kept port of %s: %w", iface.Name, err)
				break
			}
		}
		close(m.done)
		r.Visit(pod.UID)
	}()
	return m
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

// giveUpKeptPort releases an earlier pod's port, when the new pod needs another. The other interfaces keep theirs.
func (r *Reconciler) giveUpKeptPort(ctx context.Context, c *claim, name string) error {
	if err := r.checkIsLatest(ctx, c); err != nil {
		return err
	}
	for _, other := range r.namesakes(c) {
		if delete(other.requests, name); other.record == nil {
			continue
		}
		spec := other.record.DeepCopy().Spec
		spec.Interfaces = slices.DeleteFunc(spec.Interfaces, func(iface v1.Interface) bool { return iface.Name == name })
		if len(spec.Interfaces) > 0 {
			if err := r.save(ctx, other, spec); err != nil {
				return err
			}
			continue
		}
		if err := r.deleteRecord(ctx, other); err != nil {
			return err
		}
		other.record = nil
		r.Visit(other.pod.UID)
	}
	delete(c.requests, name)
	return r.releaseInterfaces(ctx, c, []string{name})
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
	// A set that is deleted with --cascade=orphan hands its pods to the next set of its name.
	return set.DeletionTimestamp == nil && 0 <= ordinal && ordinal < replicas && store.KeepsAddress(set.Spec.Template.Annotations), nil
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
