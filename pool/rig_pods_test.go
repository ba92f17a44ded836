package pool_test

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// The part of the rig that runs pods, and checks that none came to harm.

// runPods acquires, saves and plugs a port for each of n pods.
func (r *rig) runPods(prefix string, n int) []pool.Lease {
	r.t.Helper()
	leases := r.acquireAll(numbered(prefix, n)...)
	for _, lease := range leases {
		r.plug(lease)
	}
	r.settle()
	return leases
}

func (r *rig) plug(lease pool.Lease) {
	r.t.Helper()
	if lease.Port.TrunkID == "" {
		require.NoError(r.t, r.fake.Plug(lease.Port.ID))
	}
}

// endPods unplugs and forgets the pods' ports, without a Release.
func (r *rig) endPods(leases ...pool.Lease) {
	r.t.Helper()
	for _, lease := range leases {
		if lease.Port.TrunkID == "" {
			require.NoError(r.t, r.fake.Unplug(lease.Port.ID))
		}
		r.mu.Lock()
		delete(r.store, lease.Owner)
		r.mu.Unlock()
	}
}

// hidePorts has Neutron answer as it does to credentials that have lost their roles: 200, and no ports.
func (r *rig) hidePorts() (show func()) {
	r.fake.Configure(neutronfake.WithLostRoles(neutronfake.RoleAdmin, neutronfake.RoleManager, neutronfake.RoleMember, neutronfake.RoleReader))
	return func() { r.fake.Configure(neutronfake.WithLostRoles()) }
}

// distortRecord passes each answer of Held through distort, until mend is called.
func (r *rig) distortRecord(distort func([]pool.Holding) []pool.Holding) (mend func()) {
	held, mended := r.cfg.Held, make(chan struct{})
	r.cfg.Held = func(ctx context.Context) ([]pool.Holding, error) {
		holdings, err := held(ctx)
		select {
		case <-mended:
			return holdings, err
		default:
			return distort(holdings), err
		}
	}
	return func() { close(mended) }
}

func listing(leases ...pool.Lease) func(context.Context) ([]string, error) {
	return func(context.Context) (owners []string, _ error) {
		for _, lease := range leases {
			owners = append(owners, lease.Owner)
		}
		return owners, nil
	}
}

// assertUnharmed has new pods take every port that the Manager thinks is free, and
// checks that the running ones still have theirs to themselves.
func (r *rig) assertUnharmed(running []pool.Lease) {
	r.t.Helper()
	r.pass(time.Minute)
	probes := r.acquireAll(numbered("probe", len(r.idle())+1)...)
	for _, pod := range running {
		r.assertDescribes(pod)
		assert.False(r.t, slices.ContainsFunc(probes, func(probe pool.Lease) bool { return probe.Port.ID == pod.Port.ID }),
			"the port of %s was handed out", pod.Owner)
	}
	for _, probe := range probes {
		r.release(probe.Owner)
	}
}
