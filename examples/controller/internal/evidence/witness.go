// Package evidence finds the ports of running pods whose records are lost or wrong.
//
// Records get deleted with their type, and a restored etcd brings back old ones.
// A running pod still reports its address, and Neutron knows which port has it.
package evidence

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// batchSize is how many pods are looked up together. What a batch finds is
// kept, so a search that meets its deadline goes on from there the next time.
const batchSize = 200

// A Finding is what a running pod's address has shown.
type Finding struct {
	// Spec is the pod's record as far as it can be rebuilt. It names the ports and no more.
	Spec v1.PodPortSpec
	// Elsewhere says that the address is not on the pods' network: another plugin gave it.
	Elsewhere bool
}

// Amend returns a record with the found ports that it lacks as ports in doubt.
// The record's own ports stay, since the pod's next sandbox may have plugged them.
func (f Finding) Amend(spec v1.PodPortSpec) v1.PodPortSpec {
	if lacking := store.PortIDs(f.Spec).Difference(store.PortIDs(spec)); len(lacking) > 0 {
		spec.InDoubt = sets.List(lacking.Insert(spec.InDoubt...))
		spec.FromKuryr = spec.FromKuryr || f.Spec.FromKuryr
	}
	return spec
}

// Witness is safe for concurrent use. It writes nothing.
type Witness struct {
	Store   store.Store
	Planner *plan.Planner
	// Pool is nil if no pool runs.
	Pool *pool.Manager
	// Kuryr also accepts the ports that Kuryr made.
	Kuryr bool

	mu       sync.Mutex
	findings map[types.UID]Finding
	// recovered lets later calls read pods from the cache.
	recovered bool
}

// Finding answers from memory. It is empty if nothing was found, or looked for.
func (w *Witness) Finding(pod types.UID) Finding {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.findings[pod]
}

// Held is for [pool.Config.Held]. It calls Neutron only for running pods whose
// address neither a record nor a lease explains.
func (w *Witness) Held(ctx context.Context) ([]pool.Holding, error) {
	records, err := w.Store.PodPorts(ctx)
	if err != nil {
		return nil, err
	}
	pods, err := w.pods(ctx)
	if err != nil {
		return nil, err
	}
	return w.Weigh(ctx, records, pods)
}

func (w *Witness) pods(ctx context.Context) ([]corev1.Pod, error) {
	w.mu.Lock()
	recovered := w.recovered
	w.mu.Unlock()
	if !recovered {
		return w.Store.Pods(ctx)
	}
	var pods corev1.PodList
	if err := w.Planner.Cache.List(ctx, &pods, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	return pods.Items, nil
}

// Weigh is Held for the given records and pods. Read the records first.
func (w *Witness) Weigh(ctx context.Context, records []v1.PodPort, pods []corev1.Pod) ([]pool.Holding, error) {
	live, specs := sets.New[types.UID](), map[types.UID]v1.PodPortSpec{}
	for _, record := range records {
		specs[record.Spec.Pod.UID] = record.Spec
	}
	var plain, multihomed []*corev1.Pod
	for i := range pods {
		pod := &pods[i]
		if !store.UsesPorts(pod) {
			continue
		}
		live.Insert(pod.UID)
		switch {
		case w.explained(pod, specs[pod.UID]):
		case pod.Annotations[plan.AnnotationNetworks] == "":
			plain = append(plain, pod)
		default:
			multihomed = append(multihomed, pod)
		}
	}
	// Further interfaces are found by elimination, so their pods come last, and together.
	for _, batch := range append(slices.Collect(slices.Chunk(plain, batchSize)), multihomed) {
		found, err := w.search(ctx, batch, specs)
		if err != nil {
			return nil, fmt.Errorf("look for the ports of running pods: %w", err)
		}
		w.remember(found)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.recovered = true
	maps.DeleteFunc(w.findings, func(uid types.UID, _ Finding) bool { return !live.Has(uid) })
	for uid, finding := range w.findings {
		if spec, recorded := specs[uid]; recorded {
			specs[uid] = finding.Amend(spec)
		} else {
			specs[uid] = finding.Spec
		}
	}
	return holdings(specs, live), nil
}

// holdings lets the record of a pod that is gone yield to that of a live pod,
// where the pool would set their port aside.
func holdings(specs map[types.UID]v1.PodPortSpec, live sets.Set[types.UID]) []pool.Holding {
	var held, stale []pool.Holding
	for _, uid := range slices.Sorted(maps.Keys(specs)) {
		if live.Has(uid) {
			held = append(held, store.Holdings(specs[uid])...)
		} else {
			stale = append(stale, store.Holdings(specs[uid])...)
		}
	}
	ports, owners := sets.New[string](), sets.New[string]()
	for _, holding := range held {
		ports.Insert(holding.PortID)
		owners.Insert(holding.Owner)
	}
	return append(held, slices.DeleteFunc(stale, func(h pool.Holding) bool { return ports.Has(h.PortID) || owners.Has(h.Owner) })...)
}

// explained reports whether there is nothing to look for.
func (w *Witness) explained(pod *corev1.Pod, record v1.PodPortSpec) bool {
	if len(Addresses(pod)) == 0 || w.Finding(pod.UID).Spec.Pod.UID != "" {
		return true
	}
	if len(record.Interfaces) > 0 {
		return len(record.Interfaces[0].Addresses) > 0 && !Contradicts(pod, record.Interfaces[0])
	}
	if w.Pool == nil {
		return false
	}
	lease, leased := w.Pool.Lookup(store.NewSpec(pod).Owner(v1.MainInterface))
	return leased && !Contradicts(pod, store.Interface(v1.MainInterface, lease))
}

func (w *Witness) remember(found []*Finding) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.findings == nil {
		w.findings = map[types.UID]Finding{}
	}
	for _, finding := range found {
		w.findings[finding.Spec.Pod.UID] = *finding
	}
}

// Addresses returns those that a pod reports, and none until it has started.
func Addresses(pod *corev1.Pod) []netip.Addr {
	var addresses []netip.Addr
	for _, entry := range append([]corev1.PodIP{{IP: pod.Status.PodIP}}, pod.Status.PodIPs...) {
		if address, err := netip.ParseAddr(entry.IP); err == nil && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Contradicts reports whether a pod runs with another address of its main interface's subnet.
func Contradicts(pod *corev1.Pod, main v1.Interface) bool {
	onSubnet := false
	for _, address := range Addresses(pod) {
		for _, recorded := range main.Addresses {
			prefix, _ := netip.ParsePrefix(recorded.CIDR)
			if prefix.Addr() == address {
				return false
			}
			onSubnet = onSubnet || prefix.Contains(address)
		}
	}
	return onSubnet
}
