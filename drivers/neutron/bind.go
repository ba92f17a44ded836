package neutron

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// Bind implements [pool.Binder] with one write. A full segment is
// [pool.ErrNoAddresses], and a host that reaches none [pool.ErrBinding].
//
// Moving a port between segments takes the admin role, to see which one the
// host is on. Without it, a port that was created with an address keeps it.
func (b *Backend) Bind(ctx context.Context, handle pool.Handle, move pool.Move) (pool.Observation, error) {
	var keys map[string]json.RawMessage
	if len(move.Profile) > 0 && json.Unmarshal(move.Profile, &keys) != nil {
		return pool.Observation{}, fmt.Errorf("%w placement: Profile is not a JSON object", pool.ErrInvalid)
	}
	if b.unbound {
		return pool.Observation{}, fmt.Errorf("binding port %s is %w with the option WithoutBinding", handle.Port.ID, pool.ErrUnsupported)
	}
	port, err := b.api.Port(ctx, handle.Port.ID)
	if err != nil {
		return pool.Observation{}, err
	}
	if port.LooksLikeSubport() {
		return pool.Observation{}, fmt.Errorf("%w: port %s is a subport, which follows its trunk", pool.ErrUnsupported, port.ID)
	}
	if err := b.api.CheckNotTaken(&port); err != nil {
		return pool.Observation{}, err
	}
	binding := neutronapi.Binding{Host: move.Host}
	// Writing a profile takes a right of its own, so an empty one is sent only to clear one.
	if len(keys) > 0 {
		binding.Profile = move.Profile
	} else if port.HasProfile() {
		binding.Profile = json.RawMessage("{}")
	}
	if binding.FixedIPs, err = b.readdress(ctx, &port, move); err != nil {
		return pool.Observation{}, err
	}

	port, err = b.write(ctx, &port, binding, move.Restore)
	if len(binding.FixedIPs) > 0 && neutronapi.Refused(err, "InvalidInput") {
		err = neutronapi.Reclassify(err, pool.ErrBinding) // the host has left the segment
	}
	if err != nil {
		return pool.Observation{}, b.explain(err)
	}
	seen, err := b.api.Observe(ctx, []neutronapi.Port{port}, neutronapi.AnyAge)
	if err != nil {
		return pool.Observation{}, neutronapi.Reclassify(err, pool.ErrOutcomeUnknown) // the write did land
	}
	return seen[0], nil
}

// write asks for the addresses that a port is to get back. If one of them has been taken, it does without.
func (b *Backend) write(ctx context.Context, port *neutronapi.Port, binding neutronapi.Binding, restore *pool.Port) (neutronapi.Port, error) {
	lost := func(a pool.Address) bool {
		return !slices.ContainsFunc(port.FixedIPs, func(ip neutronapi.FixedIP) bool { return ip.Address == a.Prefix.Addr() })
	}
	if restore == nil || !slices.ContainsFunc(restore.Addresses, lost) {
		return b.api.Bind(ctx, port, binding)
	}
	network, err := b.api.Network(ctx, port.NetworkID, neutronapi.AnyAge)
	if err != nil {
		return neutronapi.Port{}, err
	}
	exact := binding
	if network.Routed() { // on any other, a move changes no address
		exact.FixedIPs = nil
		for _, address := range restore.Addresses {
			ip := neutronapi.FixedIP{SubnetID: address.SubnetID}
			if subnet := network.Subnets.Find(ip.SubnetID); subnet == nil || !subnet.Automatic() {
				ip.Address = address.Prefix.Addr()
			}
			exact.FixedIPs = append(exact.FixedIPs, ip)
		}
	}
	written, err := b.api.Bind(ctx, port, exact)
	if neutronapi.Refused(err, "IpAddressAlreadyAllocated", "IpAddressInUse") {
		return b.api.Bind(ctx, port, binding)
	}
	return written, err
}

// readdress returns the fixed_ips to send with a move: nil to leave them to
// Neutron, and empty to give them back.
func (b *Backend) readdress(ctx context.Context, port *neutronapi.Port, move pool.Move) ([]neutronapi.FixedIP, error) {
	network, err := b.api.Network(ctx, port.NetworkID, neutronapi.AnyAge)
	if err != nil || !network.Routed() {
		return nil, err
	}
	addressed, bornDeferred := len(port.FixedIPs) > 0, port.IPAllocation == "deferred"
	switch {
	case addressed && (move.KeepAddresses || move.Host == port.Host && move.Host != ""):
		return nil, nil
	case move.Host == "":
		// Any other port gets a new address only if we can name the subnet.
		if addressed && (bornDeferred || segmentsVisible(network)) {
			return []neutronapi.FixedIP{}, nil
		}
		return nil, nil
	case !addressed && bornDeferred && port.Host == "":
		return nil, nil // the one case in which Neutron allocates unasked
	}

	if network, err = b.api.Network(ctx, port.NetworkID, neutronapi.Recent); err != nil {
		return nil, err
	}
	reachable, err := b.reachable(ctx, network, move.Host)
	if err != nil {
		return nil, err
	}
	if addressed && (len(reachable) == 0 || reachable.Find(port.FixedIPs[0].SubnetID) != nil) {
		return nil, nil // it stays on its segment, or Neutron refuses
	}
	if addressed && move.Restore == nil {
		// Neutron replaces the addresses first, and only then finds that it cannot bind.
		hosts, err := b.hosts.Get(ctx, allHosts, neutronapi.Fresh, b.api.Hosts)
		if err != nil {
			return nil, err
		}
		if !hosts[move.Host].Alive {
			return nil, fmt.Errorf("%w %q: it is down, or Neutron no longer knows it", pool.ErrBinding, move.Host)
		}
	}
	fixedIPs, err := b.pick(ctx, port, network, b.api.Usable(pool.Spec{}, reachable))
	if err == nil && len(fixedIPs) == 0 {
		// Neutron would accept the host, and leave the port without an address.
		err = fmt.Errorf("%w %q: it is on no known segment of network %s that can address port %s", pool.ErrBinding, move.Host, network.ID, port.ID)
	}
	return fixedIPs, err
}

// pick chooses the emptiest subnet for each address family that the port has, or for all if it has none.
func (b *Backend) pick(ctx context.Context, port *neutronapi.Port, network *neutronapi.Network, usable neutronapi.Subnets) ([]neutronapi.FixedIP, error) {
	usable = usable.Where(func(s *neutronapi.Subnet) bool {
		return len(port.FixedIPs) == 0 || s.Automatic() ||
			slices.ContainsFunc(port.FixedIPs, func(ip neutronapi.FixedIP) bool { return ip.Address.Is4() == s.CIDR.Addr().Is4() })
	})
	var (
		fixedIPs []neutronapi.FixedIP
		free     map[string]int
		err      error
	)
	for _, choice := range usable.Choices() {
		if len(choice) > 1 && free == nil {
			if free, err = b.api.FreeAddresses(ctx, network.ID); err != nil {
				return nil, err
			}
		}
		emptiest := slices.MaxFunc(choice, func(a, b *neutronapi.Subnet) int { return free[a.ID] - free[b.ID] })
		fixedIPs = append(fixedIPs, neutronapi.FixedIP{SubnetID: emptiest.ID})
	}
	for _, subnet := range usable.Where((*neutronapi.Subnet).Automatic) {
		fixedIPs = append(fixedIPs, neutronapi.FixedIP{SubnetID: subnet.ID})
	}
	return fixedIPs, nil
}
