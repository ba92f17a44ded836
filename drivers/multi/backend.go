package multi

import "github.com/portpool/portpool/pool"

// Backend is the driver as a [pool.Backend].
type Backend struct{ pool.Backend }

// NewBackend returns the Backend that [New] uses.
func NewBackend(routes Routes) (*Backend, error) { return nil, pool.ErrUnsupported }
