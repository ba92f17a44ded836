// Package neutron pools ports that are bound to bare-metal hosts. Spec.Host is
// the host's name as Neutron knows it, or empty for a port that
// [pool.Manager.Bind] places later. Routed networks are supported.
//
// Under Neutron's default policy, binding a port takes the admin role or, on
// newer releases, the service and member roles in the ports' project.
// [WithoutBinding] needs only a member's rights.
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
	unbound     bool
}

// WithDeviceOwner sets the ports' device_owner. The default is "compute:kuryr".
// It may not start with "network:", which exempts a port from its security groups.
func WithDeviceOwner(owner string) Option {
	return func(o *options) { o.deviceOwner = owner }
}

// WithoutBinding makes ports that have no host, which a member of their project
// may do. They reserve an address and a MAC, and it is up to the caller to give
// them a path. Spec.Host must be empty, and [pool.Manager.Bind] is
// [pool.ErrUnsupported]. On a routed network a Spec must name its subnets.
func WithoutBinding() Option {
	return func(o *options) { o.unbound = true }
}
