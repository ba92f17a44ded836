// Package multi serves a cluster of mixed hosts, such as VMs beside bare metal,
// from one Manager. A callback picks the backend for each host's new ports. A
// port that exists stays with the backend that made it, whatever the callback
// says later, and across restarts.
package multi

import (
	"context"

	"github.com/portpool/portpool/pool"
)

// Routes says which backend serves which host.
type Routes struct {
	// Backends are keyed by the name that each gives in [pool.Target.Driver],
	// such as neutron.Name and nested.Name.
	Backends map[string]pool.Backend
	// Default names the backend for hosts that DriverFor leaves open. It may be
	// empty if there is only one. It also makes the ports that have no host yet,
	// unless it is no [pool.Binder] and another backend is.
	Default string
	// DriverFor names the backend for a [pool.Spec.Host], or "" for the default.
	// It is called concurrently and for every request, so it must answer from
	// memory. Nil sends all hosts to the default.
	DriverFor func(ctx context.Context, host string) (string, error)
	// NoPool names the backends whose ports are created for each Acquire and
	// deleted on Release.
	NoPool []string
}

// New returns a Manager for several backends. It makes no request and starts
// nothing. Bad routes or a bad cfg are [pool.ErrInvalid].
func New(routes Routes, cfg pool.Config) (*pool.Manager, error) {
	backend, err := NewBackend(routes)
	if err != nil {
		return nil, err
	}
	return pool.New(backend, cfg)
}
