package nested

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// node is a VM with a trunk.
type node struct {
	address           netip.Addr // the one that stands for it in Spec.Host
	trunkID, parentID string
	// unfiltered says that its hypervisor's firewall is known to skip subports.
	unfiltered bool
}

var errUnfiltered = fmt.Errorf("%w: the VM's hypervisor has the iptables_hybrid firewall, which applies no security groups to subports; "+
	"it needs firewall_driver = openvswitch, or the request SecurityOff", pool.ErrUnsupported)

// checkFilters refuses to pass a subport off as filtered where it would not be.
func (b *Backend) checkFilters(ctx context.Context, vm node, security pool.Security) (err error) {
	if !vm.unfiltered || security == pool.SecurityOff {
		return nil
	}
	if vm, err = b.node(ctx, vm.address, neutronapi.Recent); err == nil && vm.unfiltered { // it may have been migrated
		return errUnfiltered
	}
	return err
}

// nodeAddresses returns those of a parent's addresses that can name it, the canonical one first.
func (b *Backend) nodeAddresses(fixedIPs []neutronapi.FixedIP) []netip.Addr {
	var addresses []netip.Addr
	for _, ip := range fixedIPs {
		if len(b.nodeSubnets) == 0 || slices.Contains(b.nodeSubnets, ip.SubnetID) {
			addresses = append(addresses, ip.Address)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

// canonicalNode also makes sure that the VM's canonical address leads back to it alone.
func (b *Backend) canonicalNode(ctx context.Context, address netip.Addr, maxAge time.Duration) (node, error) {
	vm, err := b.node(ctx, address, maxAge)
	if err != nil || vm.address == address {
		return vm, err
	}
	return b.node(ctx, vm.address, maxAge)
}

func (b *Backend) node(ctx context.Context, address netip.Addr, maxAge time.Duration) (node, error) {
	return b.nodes.Get(ctx, address.String(), maxAge, func(ctx context.Context) (node, error) {
		parents, err := b.api.ParentsAt(ctx, []netip.Addr{address})
		if err != nil {
			return node{}, err
		}
		switch found := b.byAddress(parents)[address]; {
		case len(found) == 0 && len(b.nodeSubnets) > 0:
			return node{}, fmt.Errorf("trunk of host %s: %w; no trunk's parent port has that address on the node subnets %q", address, pool.ErrNotFound, b.nodeSubnets)
		case len(found) == 0:
			return node{}, fmt.Errorf("trunk of host %s: %w; no trunk's parent port has that address", address, pool.ErrNotFound)
		case len(found) > 1:
			return node{}, fmt.Errorf("%w: the parents of trunks %s and %s both have the address %s; set node subnets that hold only one of them",
				pool.ErrConflict, found[0].ID, found[1].ID, address)
		default:
			parent := found[0]
			b.vlans.observe(parent.Trunk)
			b.parents.Put(parent.ParentID, parent.FixedIPs)
			return node{
				address: b.nodeAddresses(parent.FixedIPs)[0], trunkID: parent.ID, parentID: parent.ParentID,
				unfiltered: neutronapi.SkipsSubports(parent.VIFDetails),
			}, nil
		}
	})
}

func (b *Backend) byAddress(parents []neutronapi.Parent) map[netip.Addr][]neutronapi.Parent {
	index := map[netip.Addr][]neutronapi.Parent{}
	for _, parent := range parents {
		for _, address := range b.nodeAddresses(parent.FixedIPs) {
			index[address] = append(index[address], parent)
		}
	}
	return index
}

// onTrunk calls do with a host's VM, and once more if that has been rebuilt with a new trunk.
func (b *Backend) onTrunk(ctx context.Context, host string, do func(node) error) error {
	address, err := neutronapi.ParseVM(host)
	if err != nil {
		return err
	}
	for range 2 {
		var vm node
		if vm, err = b.node(ctx, address, neutronapi.AnyAge); err != nil {
			return err
		}
		if err = do(vm); !neutronapi.Refused(err, "TrunkNotFound") {
			break
		}
		b.nodes.ForgetIf(func(_ string, known node) bool { return known.trunkID == vm.trunkID })
	}
	return err
}

func (b *Backend) readTrunk(ctx context.Context, vm node) (neutronapi.Trunk, error) {
	trunk, err := b.api.Trunk(ctx, vm.trunkID)
	if err == nil {
		b.vlans.observe(trunk)
	}
	return trunk, err
}

// withParents adds their parents' addresses, read no more than maxAge ago, to
// trunks. It leaves out a trunk whose parent is gone or cannot be seen.
func (b *Backend) withParents(ctx context.Context, trunks []neutronapi.Trunk, maxAge time.Duration) ([]neutronapi.Parent, error) {
	var (
		parents []neutronapi.Parent
		unread  []neutronapi.Trunk
		ids     []string
	)
	for _, trunk := range trunks {
		if fixedIPs, ok := b.parents.Peek(trunk.ParentID, maxAge); ok {
			parents = append(parents, neutronapi.Parent{Trunk: trunk, FixedIPs: fixedIPs})
		} else {
			unread, ids = append(unread, trunk), append(ids, trunk.ParentID)
		}
	}
	if len(unread) == 0 {
		return parents, nil
	}
	addresses, err := b.api.AddressesOf(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, trunk := range unread {
		if fixedIPs, ok := addresses[trunk.ParentID]; ok {
			b.parents.Put(trunk.ParentID, fixedIPs)
			parents = append(parents, neutronapi.Parent{Trunk: trunk, FixedIPs: fixedIPs})
		}
	}
	b.nodes.ForgetIf(func(_ string, vm node) bool {
		fixedIPs, read := addresses[vm.parentID]
		return read && !slices.Contains(b.nodeAddresses(fixedIPs), vm.address)
	})
	return parents, nil
}
