package nested

import (
	"context"
	"net/netip"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// Survey implements [pool.Surveyor]. A host reaches the network if it has
// exactly one trunk. On a routed network the most it can say is "unknown",
// since Neutron does not check a subport against its VM's segment.
func (b *Backend) Survey(ctx context.Context, spec pool.Spec, hosts []string) ([]pool.Site, error) {
	spec, network, err := b.api.Locate(ctx, spec)
	if err != nil {
		return nil, err
	}
	addresses := make([]netip.Addr, len(hosts))
	var valid []netip.Addr
	for i, host := range hosts {
		if address, err := neutronapi.ParseVM(host); err == nil {
			addresses[i], valid = address, append(valid, address)
		}
	}
	parents, err := b.parentsAmong(ctx, valid)
	if err != nil {
		return nil, err
	}
	room, err := b.api.Room(ctx, network)
	if err != nil {
		return nil, err
	}

	usable := b.api.Usable(spec, network.Subnets)
	open := pool.Site{Reaches: pool.VerdictYes, SubnetIDs: usable.IDs(), HasAddress: room.HasAddress(spec, usable)}
	if network.Routed() {
		open.Reaches = pool.VerdictUnknown
	}
	index := b.byAddress(parents)
	sites := make([]pool.Site, len(hosts))
	for i, address := range addresses {
		if found := index[address]; len(found) == 1 {
			sites[i] = open
			sites[i].TrunkFull = b.vlans.full(found[0].Trunk)
		} else {
			sites[i].Reaches = pool.VerdictNo
		}
	}
	return sites, nil
}

// parentsAmong returns at least the trunks whose parent has one of the addresses.
func (b *Backend) parentsAmong(ctx context.Context, addresses []netip.Addr) ([]neutronapi.Parent, error) {
	if len(addresses) <= neutronapi.MaxAddresses {
		return b.api.ParentsAt(ctx, addresses)
	}
	trunks, err := b.allTrunks(ctx)
	if err != nil {
		return nil, err
	}
	return b.withParents(ctx, trunks, neutronapi.Recent)
}
