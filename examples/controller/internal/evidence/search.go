package evidence

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// A search looks for the ports of some pods.
type search struct {
	*Witness
	// nodes has the nodes' names by Spec.Host.
	nodes map[string]string
	// subnets and spares hold Neutron's answers, by what was asked.
	subnets map[string][]netip.Prefix
	spares  map[string][]pool.Observation
}

// search returns no finding for a pod whose port Neutron does not show. That
// may be a wrong answer, so the pod is looked up again the next time.
func (w *Witness) search(ctx context.Context, pods []*corev1.Pod, records map[types.UID]v1.PodPortSpec) ([]*Finding, error) {
	if len(pods) == 0 {
		return nil, nil
	}
	nodes, err := w.Planner.NodesByHost(ctx)
	if err != nil {
		return nil, err
	}
	s := search{Witness: w, nodes: nodes, subnets: map[string][]netip.Prefix{}, spares: map[string][]pool.Observation{}}
	var addresses []netip.Addr
	for _, pod := range pods {
		addresses = append(addresses, Addresses(pod)...)
	}
	listed, err := w.Planner.Inventory.At(ctx, addresses...)
	if err != nil {
		return nil, err
	}
	ports, err := w.Planner.Inventory.Observe(ctx, listed, s.mayBeOurs)
	if err != nil {
		return nil, err
	}

	var findings []*Finding
	var unfinished []partial
	for _, pod := range pods {
		finding, recorded := &Finding{Spec: store.NewSpec(pod)}, records[pod.UID].Interfaces
		candidates := slices.DeleteFunc(slices.Clone(ports), func(port pool.Observation) bool {
			return !HasAddressOf(port, pod) || !s.mayServe(port, pod)
		})
		switch {
		case len(candidates) == 0:
			if finding.Elsewhere, err = s.isElsewhere(ctx, pod); err != nil {
				return nil, err
			} else if !finding.Elsewhere {
				continue
			}
		case len(recorded) > 0 && slices.ContainsFunc(candidates, func(port pool.Observation) bool { return port.Port.ID == recorded[0].PortID }):
			continue // a record that only lacks its details
		case len(candidates) == 1:
			finding.add(v1.MainInterface, candidates[0])
			unfinished = append(unfinished, partial{finding, pod, candidates[0]})
		default:
			finding.add(v1.InDoubt, candidates...)
		}
		findings = append(findings, finding)
	}
	return findings, s.addFurtherInterfaces(ctx, unfinished, records)
}

func (f *Finding) add(interfaceName string, ports ...pool.Observation) {
	for _, port := range ports {
		if interfaceName == v1.InDoubt {
			f.Spec.InDoubt = append(f.Spec.InDoubt, port.Port.ID)
		} else {
			f.Spec.Interfaces = append(f.Spec.Interfaces, v1.Interface{Name: interfaceName, PortID: port.Port.ID})
		}
		if _, marked := pool.ParseMark(port.Description); !marked {
			f.Spec.FromKuryr, f.Spec.KeepSecurityGroups = true, true
		}
	}
}

// HasAddressOf reports whether a port has one of the addresses that a pod reports.
func HasAddressOf(port pool.Observation, pod *corev1.Pod) bool {
	addresses := Addresses(pod)
	return slices.ContainsFunc(port.Port.Addresses, func(a pool.Address) bool { return slices.Contains(addresses, a.Prefix.Addr()) })
}

func (s search) mayBeOurs(port inventory.Port) bool {
	return port.MarkedBy(s.Store.ID) || s.Kuryr && port.LooksLikeKuryrs()
}

// mayServe gives a marked port on an unknown host the benefit of the doubt. An
// unmarked one there is another cluster's, whose addresses may overlap ours.
func (s search) mayServe(port pool.Observation, pod *corev1.Pod) bool {
	node, known := s.nodes[port.Spec.Host]
	_, marked := pool.ParseMark(port.Description)
	return node == pod.Spec.NodeName || !known && marked
}

// isElsewhere needs Neutron to show the pod's subnets, which it does not to
// credentials that have lost their role.
func (s search) isElsewhere(ctx context.Context, pod *corev1.Pod) (bool, error) {
	namespace, err := s.Planner.Namespace(ctx, pod.Namespace)
	var spec pool.Spec
	if err == nil {
		spec, err = s.Planner.Network(ctx, namespace)
	}
	if errors.Is(err, plan.ErrNoNetwork) || apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	key := fmt.Sprint(spec.NetworkID, spec.SubnetIDs)
	prefixes, asked := s.subnets[key]
	if !asked {
		if prefixes, err = s.Planner.Inventory.Prefixes(ctx, spec); err != nil {
			return false, err
		}
		s.subnets[key] = prefixes
	}
	addresses := Addresses(pod)
	return len(prefixes) > 0 && !slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return slices.ContainsFunc(addresses, p.Contains) }), nil
}
