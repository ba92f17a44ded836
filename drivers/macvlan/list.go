package macvlan

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// List implements [pool.Backend]. Adoption takes the ports that one of [pool.Adoption.Hosts]
// carries. Without that it is [pool.ErrInvalid], since it would take other clusters' ports.
func (b *Backend) List(ctx context.Context, query pool.Query) ([]pool.Observation, error) {
	ports, err := b.api.Select(ctx, query)
	if err != nil {
		return nil, err
	}
	return b.describe(ctx, query, ports)
}

// ListPage implements [pool.Pager]. It selects and fails as List does. A listing of all ports first
// finishes earlier deletes, whose pairs a racing write may have put back.
func (b *Backend) ListPage(ctx context.Context, query pool.PageQuery) (pool.Page, error) {
	if query.MarkID != "" && query.Cursor == "" && query.Name == "" && query.MadeFor == nil {
		b.finishDeletes(ctx)
	}
	ports, next, err := b.api.SelectPage(ctx, query)
	if err != nil {
		return pool.Page{}, err
	}
	seen, err := b.describe(ctx, neutronapi.QueryOf(query), ports)
	return pool.Page{Ports: seen, Next: next}, err
}

func (b *Backend) describe(ctx context.Context, query pool.Query, ports []neutronapi.Port) ([]pool.Observation, error) {
	hosts, err := adoptsFrom(ctx, query.Adopt)
	if err != nil {
		return nil, err
	}
	seen, err := b.api.InspectFor(ctx, query, ports)
	if err != nil {
		return nil, err
	}
	parents := map[string]string{}
	for i := range ports {
		parents[ports[i].ID] = ports[i].CarrierID()
	}
	for _, handle := range query.Ports {
		parents[handle.Port.ID] = cmp.Or(handle.Port.ParentID, parents[handle.Port.ID])
	}
	handles := make([]pool.Handle, len(seen))
	for i := range seen {
		handles[i] = seen[i].Handle
		handles[i].Port.ParentID = parents[seen[i].Port.ID]
	}
	vms, err := b.carriersOf(ctx, handles)
	if err != nil {
		return nil, err
	}
	former, err := b.formerCarriers(ctx, handles, vms)
	if err != nil {
		return nil, err
	}
	// A VM's room goes to the ports that are cut off, before any that only lacks a SLAAC address.
	hasCutOff := map[*neutronapi.Port]bool{}
	for _, port := range handles {
		if lost := former[port.Port.ParentID]; lost != nil && vms.of(port) == nil && canCarry(lost, port) && !lacksOnlySLAAC(lost, port.Port) {
			hasCutOff[lost] = true
		}
	}
	var described []pool.Observation
	for _, port := range seen {
		vm, lost := vms.of(port.Handle), former[parents[port.Port.ID]]
		isLost := port.Defect == nil && lost != nil
		onlySLAAC := isLost && lacksOnlySLAAC(lost, port.Port)
		switch {
		case query.Adopt != nil && (vm == nil || !slices.ContainsFunc(vm.FixedIPs, func(ip neutronapi.FixedIP) bool { return hosts[ip.Address] })):
			continue
		case port.Spec.Host != "":
			port.Defect = fmt.Errorf("%w: port %s is bound to host %q, which draws its traffic away from the VM", pool.ErrBinding, port.Port.ID, port.Spec.Host)
		case vm != nil:
			place(&port, vm)
			b.history.listed(port.Handle)
		case isLost && canCarry(lost, port.Handle) && b.hasRoom(lost, port.Port) && (!onlySLAAC || !hasCutOff[lost]):
			place(&port, lost)
			port.Detached = true
		case onlySLAAC:
			// Neutron gives every port an address on a new SLAAC subnet. Its pod may run without that one.
			place(&port, lost)
			port.Spoiled, port.NeedsRoom = "has a SLAAC address for which its VM has no room", true
		case isLost && canCarry(lost, port.Handle):
			place(&port, lost)
			port.Defect = fmt.Errorf("%w: port %s has lost its address pairs: %w", pool.ErrBinding, port.Port.ID, errFull(lost, int(b.pairLimit.Load())))
			port.Detached, port.NeedsRoom = true, true // a repair fails for now, but gets it the next room
		case port.Defect == nil:
			port.Defect = fmt.Errorf("%w: no VM has port %s among its address pairs", pool.ErrBinding, port.Port.ID)
		}
		described = append(described, port)
	}
	return described, nil
}

// formerCarriers reads, by id, the VMs that should carry ports which none does.
func (b *Backend) formerCarriers(ctx context.Context, ports []pool.Handle, vms carriers) (map[string]*neutronapi.Port, error) {
	var ids []string
	for _, port := range ports {
		if port.Port.ParentID != "" && vms.of(port) == nil {
			ids = append(ids, port.Port.ParentID)
		}
	}
	read, err := b.api.CarriersByID(ctx, ids)
	byID := map[string]*neutronapi.Port{}
	for i := range read {
		byID[read[i].ID] = &read[i]
	}
	return byID, err
}

// canCarry is false for a port whose address has changed, since its pod still has the old one.
func canCarry(vm *neutronapi.Port, port pool.Handle) bool {
	wanted := pairsOf(port.Port)
	outdated := slices.ContainsFunc(vm.AddressPairs, func(pair neutronapi.AddressPair) bool {
		return isOf(pair, port.Port) && !slices.ContainsFunc(wanted, func(other neutronapi.AddressPair) bool { return isSame(pair, other) })
	})
	return !outdated && vm.NetworkID == port.Spec.NetworkID && (vm.PortSecurity == nil || *vm.PortSecurity)
}

func (b *Backend) hasRoom(vm *neutronapi.Port, port pool.Port) bool {
	limit := int(b.pairLimit.Load())
	return limit == 0 || len(union(vm.AddressPairs, pairsOf(port))) <= limit
}

func lacksOnlySLAAC(vm *neutronapi.Port, port pool.Port) bool {
	missing := lacking(port, vm.AddressPairs)
	return len(missing) < len(port.Addresses) && len(slices.DeleteFunc(missing, isSLAAC(port))) == 0
}

func adoptsFrom(ctx context.Context, adopt *pool.Adoption) (map[netip.Addr]bool, error) {
	if adopt == nil {
		return nil, nil
	}
	if adopt.Hosts == nil {
		return nil, fmt.Errorf("%w adoption: the macvlan driver needs Adoption.Hosts, to tell this cluster's VMs from others", pool.ErrInvalid)
	}
	return neutronapi.VMsToAdoptFrom(ctx, adopt)
}

func place(port *pool.Observation, vm *neutronapi.Port) {
	port.Spec.Host, port.InUse = hostOf(vm), true
	port.Port.ParentID, port.Port.Active, port.Port.VIFType, port.Port.VIFDetails = vm.ID, true, Name, nil
}

func hostOf(vm *neutronapi.Port) string {
	if len(vm.FixedIPs) == 0 {
		return ""
	}
	return slices.MinFunc(vm.FixedIPs, func(a, b neutronapi.FixedIP) int { return a.Address.Compare(b.Address) }).Address.String()
}

// carriers has VMs' ports by the network and MAC of each pair that they allow.
type carriers map[[2]string][]*neutronapi.Port

func indexCarriers(vms []neutronapi.Port) carriers {
	index := carriers{}
	for i := range vms {
		for _, pair := range vms[i].AddressPairs {
			key := [2]string{vms[i].NetworkID, strings.ToLower(pair.MAC)}
			if !slices.Contains(index[key], &vms[i]) {
				index[key] = append(index[key], &vms[i])
			}
		}
	}
	return index
}

func (c carriers) withMAC(port pool.Handle) []*neutronapi.Port {
	return c[[2]string{port.Spec.NetworkID, port.Port.MAC.String()}]
}

// of returns the VM that lets all of a port's traffic through, or nil.
func (c carriers) of(port pool.Handle) *neutronapi.Port {
	for _, vm := range c.withMAC(port) {
		if vm.ID != port.Port.ID && carries(vm, port.Port) {
			return vm
		}
	}
	return nil
}

// carriersOf reads the VMs that the handles name, and their whole networks only if those do not carry all.
func (b *Backend) carriersOf(ctx context.Context, ports []pool.Handle) (carriers, error) {
	var expected []string
	for _, port := range ports {
		if port.Port.ParentID != "" {
			expected = append(expected, port.Port.ParentID)
		}
	}
	if len(expected) == len(ports) {
		vms, err := b.api.CarriersByID(ctx, expected)
		index := indexCarriers(vms)
		if err != nil || !slices.ContainsFunc(ports, func(port pool.Handle) bool { return index.of(port) == nil }) {
			return index, err
		}
	}
	vms, err := b.api.CarriersOn(ctx, networksOf(ports))
	return indexCarriers(vms), err
}
