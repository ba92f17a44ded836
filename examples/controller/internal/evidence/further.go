package evidence

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// partial is a Finding that has only the pod's main port so far.
type partial struct {
	*Finding
	pod  *corev1.Pod
	main pool.Observation
}

// addFurtherInterfaces works by elimination, because a pod reports only its main
// addresses. Where several ports or pods remain, all those ports are in doubt.
func (s search) addFurtherInterfaces(ctx context.Context, pods []partial, records map[types.UID]v1.PodPortSpec) error {
	type choice struct {
		*Finding
		name  string
		ports []pool.Observation
	}
	var choices []choice
	var taken sets.Set[string]
	claimants := map[string]int{}
	for _, p := range pods {
		wanted, err := s.Planner.ExtraInterfaces(ctx, p.pod)
		if errors.Is(err, plan.ErrRefused) || apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
			wanted = []plan.Interface{{Name: v1.InDoubt}} // on networks that can no longer be told
		} else if err != nil {
			return err
		}
		if taken == nil && len(wanted) > 0 {
			taken = s.taken(pods, records)
		}
		for _, want := range wanted {
			ports, err := s.candidates(ctx, p, want, taken)
			if err != nil {
				return err
			}
			choices = append(choices, choice{p.Finding, want.Name, ports})
			for _, port := range ports {
				claimants[port.Port.ID]++
			}
		}
	}
	for _, c := range choices {
		if len(c.ports) != 1 || claimants[c.ports[0].Port.ID] > 1 {
			c.name = v1.InDoubt
		}
		c.add(c.name, c.ports...)
	}
	return nil
}

// taken returns the ports that are known to be some interface's.
func (s search) taken(pods []partial, records map[types.UID]v1.PodPortSpec) sets.Set[string] {
	taken := sets.New[string]()
	take := func(spec v1.PodPortSpec) {
		for _, iface := range spec.Interfaces {
			taken.Insert(iface.PortID)
		}
	}
	for _, spec := range records {
		take(spec)
	}
	s.mu.Lock()
	for _, finding := range s.findings {
		take(finding.Spec)
	}
	s.mu.Unlock()
	for _, p := range pods {
		take(p.Spec)
	}
	if s.Pool != nil {
		for _, lease := range s.Pool.Snapshot().Leases {
			taken.Insert(lease.Port.ID)
		}
	}
	return taken
}

// candidates lists the ports that could be one of a pod's further interfaces.
func (s search) candidates(ctx context.Context, p partial, want plan.Interface, taken sets.Set[string]) ([]pool.Observation, error) {
	ports, err := s.portsOn(ctx, want.Spec.SubnetIDs)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(ports, func(port pool.Observation) bool { return port.Name == store.NewSpec(p.pod).Owner(want.Name) }); i >= 0 {
		return ports[i : i+1], nil // --name-ports
	}
	return slices.DeleteFunc(slices.Clone(ports), func(port pool.Observation) bool {
		// Only on bare metal does DOWN mean unplugged.
		unplugged := port.Port.TrunkID == "" && !port.Port.Active && p.main.Port.Active
		return unplugged || taken.Has(port.Port.ID) || port.Spec.Host != p.main.Spec.Host
	}), nil
}

// portsOn lists our ports on the one subnet that is given, or else all of them.
func (s search) portsOn(ctx context.Context, subnetIDs []string) (ports []pool.Observation, err error) {
	subnetID := append(subnetIDs, "")[0]
	if ports, asked := s.spares[subnetID]; asked {
		return ports, nil
	}
	var listed []inventory.Port
	if neutron := s.Planner.Inventory; subnetID == "" {
		ports, err = neutron.Backend.List(ctx, pool.Query{MarkID: s.Store.ID})
	} else if listed, err = neutron.Where(ctx, "fixed_ips", "subnet_id="+subnetID); err == nil {
		ports, err = neutron.Observe(ctx, listed, s.mayBeOurs)
	}
	s.spares[subnetID] = ports
	return ports, err
}
