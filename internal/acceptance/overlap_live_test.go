//go:build live

package acceptance_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

// rollout is a program with the default Config that is updated again and again, and its pods.
// They do not plug their ports, so a port's status gives the Managers no help.
type rollout struct {
	*stage
	spec pool.Spec

	mu       sync.Mutex
	managers []*pool.Manager   // those that run
	users    map[string]string // by port
	live     map[string]bool   // by owner
	// used has every port that a pod has had.
	used                         map[string]bool
	leases, inOverlap, twoOwners int
}

func (r *rollout) anyManager() *pool.Manager {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.managers[rand.IntN(len(r.managers))]
}

// launch does not wait for the recovery, and its stop waits for nothing that is under way.
func (r *rollout) launch() (stop func()) {
	cfg := pool.DefaultConfig(r.cfg.ID)
	cfg.Logger = slog.New(slog.NewTextHandler(r.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	m, err := neutron.New(r.client, cfg)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(r.t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- m.Start(ctx) }()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.managers = append(r.managers, m)
	return func() {
		r.mu.Lock()
		r.managers = slices.DeleteFunc(r.managers, func(other *pool.Manager) bool { return other == m })
		r.mu.Unlock()
		cancel()
		<-stopped
	}
}

// runPod asks any Manager that runs, until it has a port, and gives that back a while later.
func (r *rollout) runPod(ctx context.Context, owner string) {
	r.mu.Lock()
	r.live[owner] = true
	r.mu.Unlock()
	for ctx.Err() == nil {
		lease, err := r.anyManager().Acquire(ctx, pool.Request{Owner: owner, Spec: r.spec})
		if err == nil {
			r.use(owner, lease.Port.ID)
			break
		}
		time.Sleep(time.Second)
	}
	_ = r.anyManager().Release(r.t.Context(), owner) // Prune makes up for one that fails
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.live, owner)
}

func (r *rollout) use(owner, portID string) {
	r.mu.Lock()
	if other := r.users[portID]; other != "" {
		r.twoOwners++
		r.t.Errorf("%s got port %s, which %s uses", owner, portID, other)
	}
	r.users[portID], r.used[portID] = owner, true
	r.leases, r.inOverlap = r.leases+1, r.inOverlap+len(r.managers)-1
	r.mu.Unlock()

	time.Sleep(5*time.Second + rand.N(15*time.Second))
	assert.Equal(r.t, owner, r.port(portID).Name, "Neutron's record of port %s", portID)

	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.users, portID)
}

// It is not parallel: on a Neutron that other tests keep busy, too few pods start for a port to be reused.
func TestLiveTwentyRollingUpdatesUnderLoadGiveNoPortTwice(t *testing.T) {
	s, _ := newLiveStage(t)
	r := &rollout{stage: s, spec: s.newSpec("10.10.0.0/23"), users: map[string]string{}, used: map[string]bool{}, live: map[string]bool{}}
	stop := r.launch()
	load, endLoad := context.WithCancel(t.Context())
	var pods sync.WaitGroup
	for slot := range 6 {
		pods.Go(func() {
			for life := 0; load.Err() == nil; life++ {
				r.runPod(load, fmt.Sprintf("pod-%d-%d", slot, life))
			}
		})
	}
	for range 20 {
		time.Sleep(15*time.Second + rand.N(10*time.Second))
		stopOld := stop
		stop = r.launch()
		time.Sleep(5 * time.Second)
		stopOld()
	}
	endLoad()
	pods.Wait()
	defer stop()
	t.Logf("%d leases, %d of them while two Managers ran, on %d ports; %d had two owners", r.leases, r.inOverlap, len(r.used), r.twoOwners)
	assert.Positive(t, r.inOverlap)
	assert.Less(t, len(r.used), r.leases, "no port was reused")

	last := r.anyManager()
	r.live["still here"] = true // an empty list would prove nothing to Prune
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := last.Reconcile(t.Context())
		assert.NoError(c, err)
		_, err = last.Prune(t.Context(), func(context.Context) ([]string, error) { return slices.Collect(maps.Keys(r.live)), nil })
		assert.NoError(c, err)
		assert.NoError(c, last.Drain(t.Context(), pool.Selector{All: true}))
		assert.Empty(c, s.ports(r.spec.NetworkID))
	}, 2*patience, 10*time.Second, "ports are left")
}
