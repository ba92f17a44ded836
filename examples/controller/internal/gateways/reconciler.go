// Package gateways gives each node ports of its own, and tells the nodes what they
// need to route pods' packets. docs/network.md shows how they use both.
//
// As with pods, a port is recorded before the node plugs it, and is taken out of
// the record before it is released.
package gateways

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// Settings are the operator's.
type Settings struct {
	// On gives nodes their ports. Without it, they lose those that they have.
	On bool
	// Services and Beyond add to the ranges that the cluster shows; see [v1.NodeGatewaySpec].
	Services, Beyond []netip.Prefix
	// SecurityGroupIDs replace the pods' default groups on the nodes' ports.
	SecurityGroupIDs []string
}

// Reconciler works by node name.
type Reconciler struct {
	Settings
	Cache   client.Reader
	Store   store.Store
	Pool    *pool.Manager
	Planner *plan.Planner
	Events  events.EventRecorder

	ranges   atomic.Pointer[ranges]
	unlisted atomic.Pointer[sets.Set[string]]

	mu sync.Mutex // guards the fields below
	// asked has, by node, the interfaces that may hold a port or wait for one.
	asked map[string]sets.Set[string]
	queue workqueue.TypedRateLimitingInterface[string]
}

// reconcileNode brings one node's ports and record in line with its pods.
func (r *Reconciler) reconcileNode(ctx context.Context, name string) error {
	record, err := r.read(ctx, name)
	if err != nil {
		return err
	}
	node, err := r.node(ctx, name)
	if err != nil {
		return err
	}
	if node == nil || !r.On {
		return r.remove(ctx, record)
	}
	if err = r.provide(ctx, node, record); err != nil {
		r.Events.Eventf(node, nil, corev1.EventTypeWarning, "GatewayFailed", "AcquirePort", "%.900s", err.Error())
	}
	return err
}

// node returns nil only on the API server's word, since the last leader's cache may have been ahead of ours.
func (r *Reconciler) node(ctx context.Context, name string) (*corev1.Node, error) {
	var node corev1.Node
	if r.Cache.Get(ctx, client.ObjectKey{Name: name}, &node) == nil {
		return &node, nil
	}
	if err := r.Store.API.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &node, nil
}

func (r *Reconciler) provide(ctx context.Context, node *corev1.Node, record *v1.NodeGateway) error {
	host, err := r.Planner.Locate(ctx, node)
	if err == nil && r.ranges.Load() == nil {
		err = r.learnRanges(ctx)
	}
	if err != nil {
		return err
	}
	ranges, addresses := r.ranges.Load(), r.addressesOf(node, corev1.NodeInternalIP, corev1.NodeExternalIP)
	residents, err := r.residents(ctx, node.Name, addresses)
	if err != nil {
		return err
	}
	r.remember(node.Name, namesOf(record.Spec)...)

	p := provision{Reconciler: r, node: node, recorded: record.Spec, pairs: ranges.pairs, wanted: sets.New[string](), next: v1.NodeGatewaySpec{
		Host: host, Interfaces: []v1.Interface{}, Addresses: store.Texts(addresses),
		Destinations: store.Texts(ranges.pairs), Services: store.Texts(ranges.services), Beyond: store.Texts(ranges.beyond),
	}}
	for _, pod := range residents {
		p.next.HostPorts = append(p.next.HostPorts, pod.hostPorts...)
	}
	if ranges.scattered {
		p.troubles = append(p.troubles, errScattered)
	}
	p.acquireAll(ctx, residents)
	if err := r.save(ctx, record, p.next); err != nil {
		return err
	}
	return errors.Join(append(p.troubles, r.releaseAllBut(ctx, node.Name, p.wanted))...)
}

func (r *Reconciler) remove(ctx context.Context, record *v1.NodeGateway) error {
	r.remember(record.Name, namesOf(record.Spec)...)
	if record.ResourceVersion != "" {
		if err := r.Store.Client.Delete(ctx, record); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the record: %w", err)
		}
	}
	return r.releaseAllBut(ctx, record.Name, nil)
}

// RemoveAll deletes every record and releases its ports. The reconciler must not be running.
func (r *Reconciler) RemoveAll(ctx context.Context) error {
	records, err := list(ctx, r.Store)
	err = ignoreUnavailable(err)
	for i := range records {
		err = errors.Join(err, r.remove(ctx, &records[i]))
	}
	return err
}

// remember notes a node's interfaces, so that each is released in the end
// even if the write that drops it from the record only seems to fail.
func (r *Reconciler) remember(node string, interfaces ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.asked == nil {
		r.asked = map[string]sets.Set[string]{}
	}
	r.asked[node] = sets.New(interfaces...).Union(r.asked[node])
}

func (r *Reconciler) releaseAllBut(ctx context.Context, node string, keep sets.Set[string]) error {
	r.mu.Lock()
	unwanted := r.asked[node].Difference(keep)
	r.mu.Unlock()
	for name := range unwanted {
		if err := r.Pool.Release(ctx, owner(node, name)); err != nil {
			return fmt.Errorf("release %s: %w", name, err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.asked[node] = keep; len(keep) == 0 {
		delete(r.asked, node)
	}
	return nil
}

func namesOf(spec v1.NodeGatewaySpec) (names []string) {
	for _, iface := range portsOf(spec) {
		names = append(names, iface.Name)
	}
	return names
}
