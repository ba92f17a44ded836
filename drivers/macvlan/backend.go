package macvlan

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// Backend makes ports whose traffic goes through a VM's port. It is safe for concurrent
// use. Its methods block on Neutron, and return errors as [pool.Backend] describes.
type Backend struct {
	api *neutronapi.Client
	// pairLimit is the most pairs on a port, and 0 until Neutron has refused more.
	pairLimit atomic.Int64
	history   history
}

var _ interface {
	pool.Backend
	pool.Attacher
	pool.AddressCounter
	pool.Pager
	pool.Customizer
} = (*Backend)(nil)

// NewBackend returns the Backend that [New] uses, for package multi or a wrapper. It never
// changes the client, and does not use its retry functions. A nil client is [pool.ErrInvalid].
func NewBackend(client *gophercloud.ServiceClient) (*Backend, error) {
	api, err := neutronapi.New(client, neutronapi.Driver{Name: Name, DeviceOwner: neutronapi.DefaultDeviceOwner, Unbound: true, Paired: true})
	if err != nil {
		return nil, err
	}
	return &Backend{api: api, history: history{byMAC: map[string]entry{}}}, nil
}

// Resolve implements [pool.Backend]. The Host that it returns is the lowest address of the VM's port.
//
// A Host that is no IP address is [pool.ErrInvalid], and one that no port of the network has
// [pool.ErrNotFound]. A VM whose port security is off takes no pairs, and is [pool.ErrUnsupported].
func (b *Backend) Resolve(ctx context.Context, spec pool.Spec) (pool.Target, error) {
	if _, err := neutronapi.ParseVM(spec.Host); err != nil {
		return pool.Target{}, err
	}
	spec, network, err := b.api.Resolve(ctx, spec)
	if err != nil {
		return pool.Target{}, err
	}
	vm, err := b.vmOf(ctx, spec)
	if err != nil {
		return pool.Target{}, err
	}
	spec.Host = hostOf(&vm)
	return b.api.HostlessTarget(spec, network)
}

// vmOf reads the VM's port afresh, since a rebuilt VM has a new one.
func (b *Backend) vmOf(ctx context.Context, spec pool.Spec) (neutronapi.Port, error) {
	address, err := neutronapi.ParseVM(spec.Host)
	if err != nil {
		return neutronapi.Port{}, err
	}
	vm, err := b.api.CarrierAt(ctx, spec.NetworkID, address)
	if err == nil && vm.PortSecurity != nil && !*vm.PortSecurity {
		err = fmt.Errorf("%w: port %s of host %s has port security off, so it takes no address pairs", pool.ErrUnsupported, vm.ID, address)
	}
	return vm, err
}

// Create implements [pool.Backend]. Once it knows the limit on address pairs, it makes no
// more ports than the VM has room for, and returns [pool.ErrNoVLANs] if that is none.
func (b *Backend) Create(ctx context.Context, order pool.Order) ([]pool.Observation, error) {
	if limit := int(b.pairLimit.Load()); limit > 0 {
		spec := order.Target.Spec
		vm, err := b.vmOf(ctx, spec)
		if err != nil {
			return nil, err
		}
		room := (limit - len(vm.AddressPairs)) / max(1, len(spec.SubnetIDs), len(order.Addresses))
		if order.Count = min(order.Count, room); room <= 0 {
			return nil, errFull(&vm, limit)
		}
	}
	return b.api.Create(ctx, order)
}

// Customizes implements [pool.Customizer].
func (*Backend) Customizes() {}

// Active implements [pool.Backend]. A port that exists counts as ACTIVE.
func (b *Backend) Active(ctx context.Context, ports []pool.Handle) (map[string]bool, error) {
	active, err := b.api.Active(ctx, ports)
	for id := range active {
		active[id] = true
	}
	return active, err
}

// Update implements [pool.Backend]. Address pairs and a QoS policy would have
// no effect on a port that carries no traffic, and are [pool.ErrUnsupported].
func (b *Backend) Update(ctx context.Context, port pool.Handle, change pool.Change) error {
	if a := change.Attributes; a != nil && (len(a.AddressPairs) > 0 || a.QoSPolicyID != "") {
		return fmt.Errorf("address pairs and QoS policies are %w by the macvlan driver: only those of the VM's port count", pool.ErrUnsupported)
	}
	if change.Reattach {
		// Another Manager may have taken the pairs off to delete the port.
		if _, err := b.api.Port(ctx, port.Port.ID); err != nil {
			return err
		}
		b.history.note(port, keepPairs|recheck) // the read may not have shown its delete
		if _, err := b.carry(ctx, port.Port.ParentID, []pool.Observation{{Handle: port}}); err != nil {
			return err
		}
	}
	return b.api.Update(ctx, port, change)
}

// FreeAddresses implements [pool.AddressCounter].
func (b *Backend) FreeAddresses(ctx context.Context, networkID string) (map[string]int, error) {
	return b.api.FreeAddresses(ctx, networkID)
}
