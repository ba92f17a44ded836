// Package gateways gives each node a port of its own on every network of its
// pods. The kubelet's probes leave through it, and pods send their traffic for
// Services to it, where kube-proxy's rules apply.
//
// As with pods, a port is recorded before the node plugs it, and is taken out of
// the record before it is released.
package gateways

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// Reconciler works by node name.
type Reconciler struct {
	Cache   client.Reader
	Store   store.Store
	Pool    *pool.Manager
	Planner *plan.Planner
	Events  events.EventRecorder
	// Destinations are the CIDRs that pods reach through their node. With none, nodes get no ports.
	Destinations []netip.Prefix
	// SecurityGroupIDs replace the pods' default groups on the nodes' ports.
	SecurityGroupIDs []string

	mu sync.Mutex // guards the fields below
	// asked has, by node, the interfaces that may hold a port or wait for one.
	asked map[string]sets.Set[string]
	queue workqueue.TypedRateLimitingInterface[string]
}

// Reconcile brings one node's ports and record in line with the networks of its pods.
func (r *Reconciler) Reconcile(ctx context.Context, name string) (reconcile.Result, error) {
	record, err := r.read(ctx, name)
	if err != nil {
		return reconcile.Result{}, err
	}
	node, err := r.node(ctx, name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if node == nil || len(r.Destinations) == 0 {
		return reconcile.Result{}, r.remove(ctx, record)
	}
	result, err := r.provide(ctx, node, record)
	if err != nil {
		r.Events.Eventf(node, nil, corev1.EventTypeWarning, "GatewayFailed", "AcquirePort", "%.900s", err.Error())
	}
	return result, err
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

func (r *Reconciler) provide(ctx context.Context, node *corev1.Node, record *v1.NodeGateway) (reconcile.Result, error) {
	host, err := r.Planner.Locate(ctx, node)
	if err != nil {
		return reconcile.Result{}, err
	}
	wanted, err := r.wanted(ctx, host)
	if err != nil {
		return reconcile.Result{}, err
	}
	r.remember(node.Name, slices.AppendSeq(namesOf(record.Spec.Interfaces), maps.Keys(wanted))...)

	spec := v1.NodeGatewaySpec{Host: host, Interfaces: []v1.Interface{}}
	for _, destination := range r.Destinations {
		spec.Destinations = append(spec.Destinations, destination.String())
	}
	var troubles []error
	for name, want := range wanted {
		iface, err := r.acquire(ctx, record, name, want)
		if err != nil && !errors.Is(err, pool.ErrNotReady) {
			troubles = append(troubles, fmt.Errorf("the node's port on %s: %w", networkOf(want), err))
		}
		if iface != nil {
			spec.Interfaces = append(spec.Interfaces, *iface)
		}
	}
	lingering, err := r.stillUsed(ctx, record, spec)
	if err != nil {
		return reconcile.Result{}, err
	}
	spec.Interfaces = append(spec.Interfaces, lingering...)
	slices.SortFunc(spec.Interfaces, func(a, b v1.Interface) int { return strings.Compare(a.Name, b.Name) })

	if err := r.save(ctx, record, spec); err != nil {
		return reconcile.Result{}, err
	}
	keep := sets.KeySet(wanted).Insert(namesOf(spec.Interfaces)...)
	if err := errors.Join(append(troubles, r.releaseAllBut(ctx, node.Name, keep))...); err != nil || len(lingering) == 0 {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: podsPoll}, nil
}

// acquire returns what the record should say of an interface, if anything, also with an error.
func (r *Reconciler) acquire(ctx context.Context, record *v1.NodeGateway, name string, spec pool.Spec) (*v1.Interface, error) {
	var recorded *v1.Interface
	if i := slices.Index(namesOf(record.Spec.Interfaces), name); i >= 0 {
		recorded = &record.Spec.Interfaces[i]
	}
	request := pool.Request{Owner: owner(record.Name, name), Spec: spec}
	if spec.Security != pool.SecurityOff {
		// The port answers in a Service's name, which Neutron would otherwise drop as spoofing.
		request.Attributes = &pool.Attributes{}
		for _, destination := range r.Destinations {
			request.Attributes.AddressPairs = append(request.Attributes.AddressPairs, pool.AddressPair{Prefix: destination})
		}
	}
	lease, err := r.Pool.TryAcquire(ctx, request)
	if errors.Is(err, pool.ErrPortGone) {
		// The record may go on naming the old port for now, because that port no longer exists.
		if err = r.Pool.Release(ctx, request.Owner); err == nil {
			lease, err = r.Pool.TryAcquire(ctx, request)
		}
	}
	if err != nil {
		return recorded, err
	}
	iface := store.Interface(name, lease)
	if recorded != nil && recorded.PortID == iface.PortID {
		// These vary with how the port was last read, which is no reason to rewrite the record.
		iface.Active, iface.VIFDetails = recorded.Active, recorded.VIFDetails
	}
	return &iface, nil
}

func (r *Reconciler) remove(ctx context.Context, record *v1.NodeGateway) error {
	r.remember(record.Name, namesOf(record.Spec.Interfaces)...)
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

func namesOf(interfaces []v1.Interface) []string {
	names := make([]string, len(interfaces))
	for i := range interfaces {
		names[i] = interfaces[i].Name
	}
	return names
}
