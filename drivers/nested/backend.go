package nested

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// Backend makes subports. It is safe for concurrent use. Its methods block on
// Neutron, and return errors as [pool.Backend] describes.
type Backend struct {
	api         *neutronapi.Client
	nodeSubnets []string
	vlans       *vlanBook
	nodes       neutronapi.Cache[node]                 // by address
	parents     neutronapi.Cache[[]neutronapi.FixedIP] // by port
	// listed has all trunks, as a listing in pages last read them, until its last page.
	listed atomic.Pointer[[]neutronapi.Trunk]
}

var _ interface {
	pool.Backend
	pool.Attacher
	pool.Binder
	pool.AddressCounter
	pool.Surveyor
	pool.Pager
	pool.Customizer
} = (*Backend)(nil)

// NewBackend returns the Backend that [New] uses, for package multi or a
// wrapper. It never changes the client, and does not use its retry functions.
// A nil client or a bad option is [pool.ErrInvalid].
func NewBackend(client *gophercloud.ServiceClient, opts ...Option) (*Backend, error) {
	o := options{deviceOwner: neutronapi.DefaultDeviceOwner, firstVLAN: minVLAN, lastVLAN: maxVLAN}
	for _, opt := range opts {
		opt(&o)
	}
	if o.firstVLAN < minVLAN || o.lastVLAN > maxVLAN || o.firstVLAN > o.lastVLAN {
		return nil, fmt.Errorf("%w VLAN range %d to %d: it must ascend, within %d to %d", pool.ErrInvalid, o.firstVLAN, o.lastVLAN, minVLAN, maxVLAN)
	}
	if slices.ContainsFunc(o.nodeSubnetIDs, func(id string) bool { return strings.TrimSpace(id) == "" }) {
		return nil, fmt.Errorf("%w node subnets %q: an id is empty", pool.ErrInvalid, o.nodeSubnetIDs)
	}
	api, err := neutronapi.New(client, neutronapi.Driver{Name: Name, DeviceOwner: o.deviceOwner, Subports: true})
	if err != nil {
		return nil, err
	}
	return &Backend{api: api, nodeSubnets: neutronapi.CanonicalIDs(o.nodeSubnetIDs), vlans: newVLANBook(o.firstVLAN, o.lastVLAN)}, nil
}

// Resolve implements [pool.Backend]. Of a VM with several addresses, the Host
// it returns is the lowest one on the node subnets, IPv4 first.
//
// A Host that is no IP address is [pool.ErrInvalid], and an empty one also
// [pool.ErrUnsupported]. One with no trunk is [pool.ErrNotFound], and one with
// several [pool.ErrConflict].
func (b *Backend) Resolve(ctx context.Context, spec pool.Spec) (pool.Target, error) {
	address, err := neutronapi.ParseVM(spec.Host)
	if err != nil {
		return pool.Target{}, err
	}
	var (
		vm     node
		vmErr  error
		beside sync.WaitGroup
	)
	beside.Go(func() { vm, vmErr = b.canonicalNode(ctx, address, neutronapi.Recent) })
	spec, network, err := b.api.Resolve(ctx, spec)
	beside.Wait()
	if err != nil {
		return pool.Target{}, err
	}
	if vmErr != nil {
		return pool.Target{}, vmErr
	}
	spec.Host = vm.address.String()
	return b.api.HostlessTarget(spec, network)
}

// Create implements [pool.Backend]. It makes no more ports than the host's
// trunk has VLAN ids for, and returns [pool.ErrNoVLANs] if that is none.
// A filtered port on a hypervisor that filters no subport is [pool.ErrUnsupported].
func (b *Backend) Create(ctx context.Context, order pool.Order) ([]pool.Observation, error) {
	err := b.onTrunk(ctx, order.Target.Spec.Host, func(vm node) error {
		if err := b.checkFilters(ctx, vm, order.Target.Spec.Security); err != nil {
			return err
		}
		if b.vlans.free(vm.trunkID) >= order.Count {
			return nil
		}
		if _, err := b.readTrunk(ctx, vm); err != nil { // some may have come free
			return err
		}
		if order.Count = min(order.Count, b.vlans.free(vm.trunkID)); order.Count == 0 {
			return b.errFull(vm)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return b.api.Create(ctx, order)
}

// Customizes implements [pool.Customizer].
func (*Backend) Customizes() {}

// Active implements [pool.Backend].
func (b *Backend) Active(ctx context.Context, ports []pool.Handle) (map[string]bool, error) {
	return b.api.Active(ctx, ports)
}

// Update implements [pool.Backend].
func (b *Backend) Update(ctx context.Context, port pool.Handle, change pool.Change) error {
	if filter := change.Filter; filter != nil && filter.Security != pool.SecurityOff {
		if neutronapi.SkipsSubports(port.Port.VIFDetails) {
			return errUnfiltered
		}
		vm, _ := b.nodes.Peek(port.Spec.Host, neutronapi.AnyAge)
		if err := b.checkFilters(ctx, vm, filter.Security); err != nil {
			return err
		}
	}
	return b.api.Update(ctx, port, change)
}

// Delete implements [pool.Backend]. It detaches a trunk's ports in batches,
// from whichever trunk lists them.
func (b *Backend) Delete(ctx context.Context, ports []pool.Handle) ([]string, error) {
	gone, err := b.api.Delete(ctx, ports)
	b.vlans.release(gone)
	for _, id := range gone {
		b.vlans.unhold(id)
	}
	return gone, err
}

// FreeAddresses implements [pool.AddressCounter]. With a member's rights it
// counts ports, and so leaves out the subnets of shared networks.
func (b *Backend) FreeAddresses(ctx context.Context, networkID string) (map[string]int, error) {
	return b.api.FreeAddresses(ctx, networkID)
}
