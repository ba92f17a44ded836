package kuryr

import (
	"context"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// surveyPorts deals with Kuryr's ports that the pool would not adopt as they are.
func (s *survey) surveyPorts(ctx context.Context) error {
	neutron := s.Planner.Inventory
	held, kuryrs := sets.New[string](), sets.New[string]()
	for _, holding := range s.Held {
		held.Insert(holding.PortID)
	}
	for _, record := range s.records {
		if record.Spec.FromKuryr {
			kuryrs.Insert(sets.List(store.PortIDs(record.Spec))...)
		}
	}
	inherited, err := neutron.Where(ctx, "id", sets.List(kuryrs)...)
	if err != nil {
		return err
	}
	for _, port := range inherited {
		s.NetworkIDs = append(s.NetworkIDs, port.NetworkID)
	}
	s.NetworkIDs = sets.List(sets.New(slices.DeleteFunc(s.NetworkIDs, func(id string) bool { return !isID(id) })...))

	listed, err := neutron.Where(ctx, "network_id", s.NetworkIDs...)
	if err != nil {
		return err
	}
	byID := map[string]inventory.Port{}
	ports, err := neutron.Observe(ctx, listed, func(port inventory.Port) bool {
		byID[port.ID] = port
		if held.Has(port.ID) {
			return port.LooksLikeKuryrs() && !s.tagged(port)
		}
		// Taking a subport off its trunk erases its device owner.
		return port.LooksLikeKuryrs() || port.DeviceOwner == "" && !port.Marked() && (s.namedPorts.Has(port.ID) || len(s.tags()) > 0 && s.tagged(port))
	})
	if err != nil {
		return err
	}
	inUse := sets.New[netip.Addr]()
	for i := range s.pods {
		if store.UsesPorts(&s.pods[i]) {
			inUse.Insert(evidence.Addresses(&s.pods[i])...)
		}
	}
	for _, port := range ports {
		if held.Has(port.Port.ID) {
			s.tag(port, "a pod holds it, and without Kuryr's tags it would leak")
		} else {
			s.sortFree(port, byID[port.Port.ID], inUse)
		}
	}
	return nil
}

// sortFree decides about a port that no pod holds. The pods' network may have
// other clusters' ports too, and a node's trunk other people's subports.
func (s *survey) sortFree(port pool.Observation, listed inventory.Port, inUse sets.Set[netip.Addr]) {
	name := "port " + port.Port.ID
	ours := s.namedPorts.Has(port.Port.ID) || s.ownNetworks.Has(port.Spec.NetworkID)
	_, onNode := s.nodes[port.Spec.Host]
	usable := onNode && port.Defect == nil && listed.LooksLikeKuryrs()
	mayBeUsed := port.Port.Active || port.Port.TrunkID != "" || port.TakenBy != "" || port.Spoiled != "" ||
		slices.ContainsFunc(listed.FixedIPs, func(ip inventory.FixedIP) bool { return inUse.Has(ip.Address) })
	switch {
	case usable && s.tagged(listed): // the pool adopts it
	case usable && (ours || listed.DeviceOwner == inventory.KuryrOwner && len(listed.Tags) == 0):
		s.tag(port, "Kuryr made it for a node and failed to tag it; the pool then adopts it")
	case usable:
		s.add(Leave, name, "it lacks Kuryr's tags, so it may be someone else's", nil)
	case ours && mayBeUsed:
		s.add(Leave, name, "no node can use it, but something else may", nil)
	case ours:
		s.add(Delete, name, "Kuryr left it detached, unbound or on a node that is gone", func(ctx context.Context) error {
			_, err := s.Planner.Inventory.Backend.Delete(ctx, []pool.Handle{port.Handle})
			return err
		})
	case port.Spec.Host == "":
		s.add(Leave, name, "it is on no node, and nothing shows that it is this cluster's", nil)
	}
}

func (s *survey) tags() []string { return s.Planner.Conf.Pool.Tags }

func (s *survey) tagged(port inventory.Port) bool { return sets.New(port.Tags...).HasAll(s.tags()...) }

func (s *survey) tag(port pool.Observation, why string) {
	tags := sets.List(sets.New(port.Tags...).Insert(s.tags()...))
	s.add(Tag, "port "+port.Port.ID, why, func(ctx context.Context) error {
		return s.Planner.Inventory.Backend.Update(ctx, port.Handle, pool.Change{Tags: &tags})
	})
}
