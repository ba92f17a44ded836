// Package neutron pools ports that are bound to bare-metal hosts. Spec.Host is
// the host's name as Neutron knows it, or empty for a port that
// [pool.Manager.Bind] places later. Routed networks are supported.
//
// Binding a port takes the admin or service role under Neutron's default policy.
package neutron

import (
	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/pool"
)

// Name is the driver's name in marks and keys.
const Name = "neutron"

// New returns a Manager for bare-metal ports. It makes no request and starts
// nothing. A nil client, a bad option or a bad cfg is [pool.ErrInvalid].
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
	deviceOwner string
}

// WithDeviceOwner sets the ports' device_owner. The default is "compute:kuryr".
// It may not start with "network:", which exempts a port from its security groups.
func WithDeviceOwner(owner string) Option {
	return func(o *options) { o.deviceOwner = owner }
}
