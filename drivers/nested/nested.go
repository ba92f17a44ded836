// Package nested pools VLAN subports for pods that run in virtual machines.
// Spec.Host is an address of the VM's port, which must be the parent of a trunk.
//
// It needs only the rights of a member of the project that owns the trunks.
package nested

import (
	"slices"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/pool"
)

// Name is the driver's name in marks and keys.
const Name = "nested"

// New returns a Manager for subports. It makes no request and starts nothing.
// A nil client, a bad option or a bad cfg is [pool.ErrInvalid].
func New(client *gophercloud.ServiceClient, cfg pool.Config, opts ...Option) (*pool.Manager, error) {
	backend, err := NewBackend(client, opts...)
	if err != nil {
		return nil, err
	}
	return pool.New(backend, cfg)
}

// An Option changes a default of [New] or [NewBackend].
type Option func(*options)

type options struct {
	deviceOwner         string
	nodeSubnetIDs       []string
	firstVLAN, lastVLAN int
}

// WithNodeSubnets names the subnets of the VMs' own ports. By default a host's
// address is looked for on every subnet that the credentials can see, which
// fails if two trunks have it.
func WithNodeSubnets(ids ...string) Option {
	ids = slices.Clone(ids)
	return func(o *options) { o.nodeSubnetIDs = append(o.nodeSubnetIDs, ids...) }
}

// WithVLANRange sets the VLAN ids that new subports get on each trunk, both
// ends included. The default is all of them: 1 to 4094.
func WithVLANRange(first, last int) Option {
	return func(o *options) { o.firstVLAN, o.lastVLAN = first, last }
}

// WithDeviceOwner sets the device_owner that ports are created with. The default
// is "compute:kuryr". Most Neutrons replace it with "trunk:subport" on attaching.
func WithDeviceOwner(owner string) Option {
	return func(o *options) { o.deviceOwner = owner }
}
