package neutron

import (
	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/pool"
)

// Backend is the driver as a [pool.Backend].
type Backend struct{ pool.Backend }

// NewBackend returns the Backend that [New] uses.
func NewBackend(client *gophercloud.ServiceClient, opts ...Option) (*Backend, error) {
	return nil, pool.ErrUnsupported
}
