package nested

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// List implements [pool.Backend]. Adoption takes only the subports of VMs that
// are on the node subnets and among [pool.Adoption.Hosts]. With neither it is
// [pool.ErrInvalid], since it would take those of other clusters in the project.
func (b *Backend) List(ctx context.Context, query pool.Query) ([]pool.Observation, error) {
	ours, err := b.adoptsFrom(ctx, query.Adopt)
	if err != nil {
		return nil, err
	}
	ports, err := b.api.Select(ctx, query)
	if err != nil || len(ports) == 0 {
		return nil, err
	}
	expected, err := b.api.TrunksByID(ctx, expectedTrunks(query.Ports))
	if err != nil {
		return nil, err
	}
	return b.describe(ctx, query, ports, ours, expected, b.allTrunks)
}

// ListPage implements [pool.Pager]. It selects and fails as List does.
func (b *Backend) ListPage(ctx context.Context, query pool.PageQuery) (pool.Page, error) {
	ours, err := b.adoptsFrom(ctx, query.Adopt)
	if err != nil {
		return pool.Page{}, err
	}
	ports, next, err := b.api.SelectPage(ctx, query)
	if err != nil {
		return pool.Page{}, err
	}
	if query.MadeFor != nil {
		ports = slices.DeleteFunc(ports, func(p neutronapi.Port) bool { return p.LooksLikeSubport() })
	}
	// The pages of one listing share the trunks, for as long as those hold all their ports.
	var trunks []neutronapi.Trunk
	if earlier := b.listed.Load(); earlier != nil && query.Cursor != "" {
		trunks = *earlier
	}
	seen, err := b.describe(ctx, neutronapi.QueryOf(query), ports, ours, trunks, func(ctx context.Context) (_ []neutronapi.Trunk, err error) {
		trunks, err = b.allTrunks(ctx)
		return trunks, err
	})
	if next != "" {
		b.listed.Store(&trunks)
	} else if query.Cursor != "" {
		b.listed.Store(nil)
	}
	return pool.Page{Ports: seen, Next: next}, err
}

type trunkReader func(context.Context) ([]neutronapi.Trunk, error)

// describe looks for the ports on the expected trunks first, and then on all.
func (b *Backend) describe(
	ctx context.Context, query pool.Query, ports []neutronapi.Port, ours func(netip.Addr) bool, expected []neutronapi.Trunk, all trunkReader,
) ([]pool.Observation, error) {
	if len(ports) == 0 {
		return nil, nil
	}
	seats, err := b.seats(ctx, query, ports, expected, all)
	if err != nil {
		return nil, err
	}
	if query.Adopt != nil {
		ports = slices.DeleteFunc(ports, func(p neutronapi.Port) bool {
			s, seated := seats[p.ID]
			return !seated || !slices.ContainsFunc(s.vm.addresses, ours)
		})
	}
	seen, err := b.api.InspectFor(ctx, query, ports)
	seatAll(seen, seats)
	return seen, err
}

func seatAll(seen []pool.Observation, seats map[string]seat) {
	for i := range seen {
		port := &seen[i]
		s, seated := seats[port.Port.ID]
		if !seated {
			port.Defect = fmt.Errorf("%w: port %s is on no trunk", pool.ErrBinding, port.Port.ID)
			continue
		}
		place(port, s.vm.host, s.vm.trunkID, s.vlan)
		if isUnfiltered(port) {
			port.Spoiled = "is on a hypervisor whose iptables_hybrid firewall filters no subport"
		}
		if s.vm.host == "" {
			port.Defect = fmt.Errorf("%w: port %s is on trunk %s, whose parent has no address on the node subnets", pool.ErrBinding, port.Port.ID, s.vm.trunkID)
		}
	}
}

func isUnfiltered(port *pool.Observation) bool {
	return port.Spec.Security != pool.SecurityOff && neutronapi.SkipsSubports(port.Port.VIFDetails)
}

// adoptsFrom returns a test for the addresses of this deployment's VMs.
func (b *Backend) adoptsFrom(ctx context.Context, adopt *pool.Adoption) (func(netip.Addr) bool, error) {
	if adopt != nil && adopt.Hosts == nil && len(b.nodeSubnets) == 0 {
		return nil, fmt.Errorf("%w adoption: the nested driver needs node subnets or Adoption.Hosts, to tell this cluster's trunks from others", pool.ErrInvalid)
	}
	if adopt == nil || adopt.Hosts == nil {
		return netip.Addr.IsValid, nil
	}
	listed, err := neutronapi.VMsToAdoptFrom(ctx, adopt)
	return func(address netip.Addr) bool { return listed[address] }, err
}

// seat is where a subport sits.
type seat struct {
	vm   *holder
	vlan int
}

// holder is a trunk that holds listed ports.
type holder struct {
	trunkID   string
	addresses []netip.Addr // of its parent, on the node subnets
	host      string       // the first of them
}

// trunksOf returns the trunks that hold the ports, cut down to those. It reads all
// trunks only if the expected ones lack some. A port's own status and device owner prove nothing.
func trunksOf(ctx context.Context, ports []neutronapi.Port, expected []neutronapi.Trunk, all trunkReader) ([]neutronapi.Trunk, error) {
	wanted := make(map[string]bool, len(ports))
	for i := range ports {
		wanted[ports[i].ID] = true
	}
	if trunks := holding(expected, wanted); countSubports(trunks) >= len(wanted) {
		return trunks, nil
	}
	trunks, err := all(ctx)
	return holding(trunks, wanted), err
}

// seats says where each port sits, and leaves out those that are on no trunk.
func (b *Backend) seats(ctx context.Context, query pool.Query, ports []neutronapi.Port, expected []neutronapi.Trunk, all trunkReader) (map[string]seat, error) {
	trunks, err := trunksOf(ctx, ports, expected, all)
	if err != nil {
		return nil, err
	}
	parents, err := b.withParents(ctx, trunks, neutronapi.MaxAge(query))
	if err != nil {
		return nil, err
	}
	seats := make(map[string]seat, len(ports))
	for _, parent := range parents {
		vm := &holder{trunkID: parent.ID, addresses: b.nodeAddresses(parent.FixedIPs)}
		if len(vm.addresses) > 0 {
			vm.host = vm.addresses[0].String()
		}
		for _, subport := range parent.Subports {
			seats[subport.PortID] = seat{vm, subport.VLAN}
		}
	}
	return seats, nil
}

// expectedTrunks returns the trunks that the handles name, if all name one.
func expectedTrunks(handles []pool.Handle) []string {
	ids := make([]string, len(handles))
	for i := range handles {
		if ids[i] = handles[i].Port.TrunkID; ids[i] == "" {
			return nil
		}
	}
	return neutronapi.CanonicalIDs(ids)
}

// holding cuts trunks down to the wanted subports, and drops those that have none.
func holding(trunks []neutronapi.Trunk, wanted map[string]bool) []neutronapi.Trunk {
	trunks = slices.Clone(trunks)
	for i := range trunks {
		trunks[i].Subports = slices.DeleteFunc(slices.Clone(trunks[i].Subports), func(s neutronapi.Subport) bool { return !wanted[s.PortID] })
	}
	return slices.DeleteFunc(trunks, func(t neutronapi.Trunk) bool { return len(t.Subports) == 0 })
}

func countSubports(trunks []neutronapi.Trunk) (n int) {
	for _, trunk := range trunks {
		n += len(trunk.Subports)
	}
	return n
}

// allTrunks also forgets the VMs that are gone.
func (b *Backend) allTrunks(ctx context.Context) ([]neutronapi.Trunk, error) {
	trunks, err := b.api.Trunks(ctx)
	if err != nil {
		return nil, err
	}
	listed := make(map[string]bool, len(trunks))
	for _, trunk := range trunks {
		listed[trunk.ID] = true
	}
	b.nodes.ForgetIf(func(_ string, vm node) bool { return !listed[vm.trunkID] })
	b.vlans.retain(listed)
	return trunks, nil
}
