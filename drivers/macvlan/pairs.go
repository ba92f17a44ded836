package macvlan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// pairsOf returns what a VM's port must allow for a port's traffic to pass.
func pairsOf(port pool.Port) (pairs []neutronapi.AddressPair) {
	for _, address := range port.Addresses {
		pairs = append(pairs, neutronapi.AddressPair{IP: address.Prefix.Addr().String(), MAC: port.MAC.String()})
	}
	return pairs
}

func isSame(a, b neutronapi.AddressPair) bool {
	first, _ := a.Address()
	second, _ := b.Address()
	return first == second && strings.EqualFold(a.MAC, b.MAC)
}

// lacking returns those of a port's pairs that are not among allowed.
func lacking(port pool.Port, allowed []neutronapi.AddressPair) []neutronapi.AddressPair {
	return slices.DeleteFunc(pairsOf(port), func(pair neutronapi.AddressPair) bool {
		return slices.ContainsFunc(allowed, func(other neutronapi.AddressPair) bool { return isSame(pair, other) })
	})
}

// isOf goes by MAC alone, since a port's address may have been changed.
func isOf(pair neutronapi.AddressPair, port pool.Port) bool {
	return strings.EqualFold(pair.MAC, port.MAC.String())
}

func isSLAAC(port pool.Port) func(neutronapi.AddressPair) bool {
	return func(pair neutronapi.AddressPair) bool {
		address, _ := pair.Address()
		return neutronapi.IsSLAAC(address, port.MAC)
	}
}

func union(pairs, more []neutronapi.AddressPair) []neutronapi.AddressPair {
	for _, pair := range more {
		if !slices.ContainsFunc(pairs, func(other neutronapi.AddressPair) bool { return isSame(pair, other) }) {
			pairs = append(slices.Clip(pairs), pair)
		}
	}
	return pairs
}

func carries(vm *neutronapi.Port, port pool.Port) bool {
	return len(port.Addresses) > 0 && len(lacking(port, vm.AddressPairs)) == 0
}

func errFull(vm *neutronapi.Port, limit int) error {
	return fmt.Errorf("%w: port %s of host %s has no room among the %d address pairs that Neutron's max_allowed_address_pair permits",
		pool.ErrNoVLANs, vm.ID, hostOf(vm), limit)
}

// Attach implements [pool.Attacher], by adding the ports to the VM's address pairs. It keeps
// the pairs that others have put there. If only some fit, it returns those and [pool.ErrNoVLANs].
func (b *Backend) Attach(ctx context.Context, target pool.Target, ports []pool.Observation) ([]pool.Observation, error) {
	found, err := b.vmOf(ctx, target.Spec)
	if err != nil {
		return nil, err
	}
	for _, port := range ports {
		// Without the right to tag, only this process can repair a lost pair.
		if err := b.api.NameCarrier(ctx, port.Port.ID, port.Tags, found.ID); err != nil && !neutronapi.IsFinal(err) {
			return nil, neutronapi.Reclassify(err, nil)
		}
	}
	carried, err := b.carry(ctx, found.ID, ports)
	for _, port := range carried {
		b.history.note(port.Handle, keepPairs)
	}
	return carried, err
}

func (b *Backend) editPairs(ctx context.Context, vmPortID string, edit func([]neutronapi.AddressPair) []neutronapi.AddressPair) (neutronapi.Port, error) {
	vm, err := b.api.EditPairs(ctx, vmPortID, edit)
	if errors.Is(err, pool.ErrOutcomeUnknown) {
		b.history.doubt(vmPortID)
	}
	return vm, err
}

// carry adds the pairs that a VM's port lacks, and returns the ports that it then carries.
func (b *Backend) carry(ctx context.Context, vmPortID string, ports []pool.Observation) ([]pool.Observation, error) {
	add := func(pairs []neutronapi.AddressPair) []neutronapi.AddressPair {
		limit := int(b.pairLimit.Load())
		addIfRoom := func(more, reserved []neutronapi.AddressPair) {
			if with := union(pairs, more); limit == 0 || len(union(with, reserved)) <= limit {
				pairs = with
			}
		}
		// Those that a late write has dropped come first, or new ports would take their room.
		// Their SLAAC addresses wait, since those may be newer than their pods.
		kept := b.history.carriedBy(vmPortID)
		for _, port := range kept {
			addIfRoom(slices.DeleteFunc(pairsOf(port.Port), isSLAAC(port.Port)), nil)
		}
		for _, port := range kept {
			addIfRoom(pairsOf(port.Port), nil)
		}
		// Should a late write drop a new port's pairs, they must fit beside those that it brings back.
		for _, port := range ports {
			addIfRoom(pairsOf(port.Port), b.api.LatePairs(vmPortID))
		}
		return pairs
	}
	vm, err := b.editPairs(ctx, vmPortID, add)
	if limit, refused := neutronapi.PairLimit(err); refused {
		b.pairLimit.Store(int64(limit))
		vm, err = b.editPairs(ctx, vmPortID, add)
	}
	if errors.Is(err, pool.ErrPortGone) {
		return nil, neutronapi.Reclassify(err, nil) // it is the VM's port that has gone, and the next attempt looks for its new one
	} else if err != nil {
		return nil, err
	}
	var carried []pool.Observation
	for _, port := range ports {
		if carries(&vm, port.Port) {
			place(&port, &vm)
			carried = append(carried, port)
		}
	}
	if len(carried) < len(ports) {
		return carried, errFull(&vm, int(b.pairLimit.Load()))
	}
	return carried, nil
}

// Delete implements [pool.Backend]. It takes the ports' pairs off their VMs first,
// since nothing tells whose a pair was once its port is gone. For the same reason a port
// stays, with a transient error, while a late write could bring its pair back.
func (b *Backend) Delete(ctx context.Context, handles []pool.Handle) ([]string, error) {
	handles, err := b.withAddresses(ctx, handles)
	if err != nil {
		return nil, err
	}
	for _, handle := range handles {
		b.history.note(handle, recheck|deleted)
	}
	vms, err := b.carriersOf(ctx, handles)
	if err != nil {
		return nil, err
	}
	if err := b.dropPairs(ctx, vms, handles); err != nil {
		return nil, err
	}
	var late error
	handles = slices.DeleteFunc(handles, func(handle pool.Handle) bool {
		mayLand := slices.ContainsFunc(b.api.LatePairs(""), func(pair neutronapi.AddressPair) bool { return isOf(pair, handle.Port) })
		if mayLand {
			late = fmt.Errorf("port %s must wait for an unanswered write of its VM's address pairs", handle.Port.ID)
		}
		return mayLand
	})
	gone, err := b.api.Delete(ctx, handles)
	return gone, cmp.Or(err, late)
}

// withAddresses reads the ports of which the Manager knows only the id.
func (b *Backend) withAddresses(ctx context.Context, handles []pool.Handle) ([]pool.Handle, error) {
	handles = slices.Clone(handles)
	for i, handle := range handles {
		if len(handle.Port.Addresses) > 0 {
			continue
		}
		ports, err := b.api.PortsByID(ctx, []string{handle.Port.ID})
		if err != nil {
			return nil, err
		}
		seen, err := b.api.Observe(ctx, ports, neutronapi.AnyAge)
		if err != nil {
			return nil, err
		}
		if len(seen) > 0 {
			handles[i] = seen[0].Handle
		}
	}
	return handles, nil
}

func (b *Backend) dropPairs(ctx context.Context, vms carriers, ports []pool.Handle) error {
	byVM := map[string][]pool.Port{}
	for _, port := range ports {
		// Its own VM is always edited, which waits for a write of ours that may be adding the pairs.
		if parent := port.Port.ParentID; parent != "" {
			byVM[parent] = append(byVM[parent], port.Port)
		}
		for _, vm := range vms.withMAC(port) {
			if !strings.EqualFold(vm.MAC, port.Port.MAC.String()) {
				byVM[vm.ID] = append(byVM[vm.ID], port.Port)
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byVM)) {
		_, err := b.editPairs(ctx, id, func(pairs []neutronapi.AddressPair) []neutronapi.AddressPair {
			return slices.DeleteFunc(pairs, func(pair neutronapi.AddressPair) bool {
				return slices.ContainsFunc(byVM[id], func(port pool.Port) bool { return isOf(pair, port) })
			})
		})
		if err != nil && !errors.Is(err, pool.ErrPortGone) {
			return err
		}
	}
	return nil
}
