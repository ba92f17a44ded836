package acceptance_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
)

func scaling(t *testing.T, s *stage) {
	spec := s.newSpec("10.10.0.0/24")
	s.cfg.Min = pool.DefaultConfig("").Min
	s.start()
	all, running := pods(10), 0

	for _, step := range []struct{ owners, ports int }{{1, 10}, {5, 10}, {3, 10}, {10, 20}} {
		if step.owners > running {
			s.acquire(spec, all[running:step.owners]...)
		} else {
			s.release(all[step.owners:running]...)
		}
		running = step.owners
		s.settle()

		var names []string
		for _, port := range s.ports(spec.NetworkID) {
			names = append(names, port.Name)
			assert.Equal(t, spec.Host, port.Host)
			assert.Equal(t, "compute:kuryr", port.DeviceOwner)
		}
		want := slices.Concat(all[:running], slices.Repeat([]string{pool.IdleName}, step.ports-running))
		require.ElementsMatch(t, want, names, "with %d owners", running)
	}
}

func warmAcquire(t *testing.T, s *stage) {
	spec, requests := s.newSpec("10.10.0.0/24"), s.count()
	cost := func() int64 {
		s.start()
		defer s.stop()
		require.NoError(t, s.Prewarm(s.ctx(), spec, 1))
		s.settle()
		requests.Store(0)
		s.acquire(spec, "a")
		s.settle()
		return requests.Load()
	}

	assert.EqualValues(t, 1, cost(), "with names as the record")
	s.cfg.ID += "-held"
	s.useStore()
	assert.Zero(t, cost(), "with Held")
}

func restart(t *testing.T, s *stage) {
	spec, writes := s.newSpec("10.10.0.0/24"), s.countWrites()
	s.cfg.Min, s.cfg.Batch, s.cfg.CoolDown = 2, 4, time.Second
	s.start()
	s.acquire(spec, "a")
	s.settle()
	s.acquire(spec, "b")
	s.settle()
	before, idle := s.Snapshot().Leases, s.idle()
	require.Len(t, idle, 2)
	s.stop()
	writes.Store(0)

	s.start()
	again := s.acquire(spec, "a", "b")
	s.settle()

	for i, lease := range again {
		// Neutron shows more of these once it has stored a binding.
		lease.Port.VIFDetails = before[i].Port.VIFDetails
		assert.Equal(t, before[i].Lease, lease)
	}
	assert.ElementsMatch(t, idle, s.idle())
	assert.Zero(t, writes.Load())
	s.assertNoLeak(spec.NetworkID)
}

func drain(t *testing.T, s *stage) {
	spec := s.newSpec("10.10.0.0/24")
	lookalike := livetest.Fields{"name": pool.IdleName, "device_owner": "compute:kuryr", "binding:host_id": spec.Host}
	others := []livetest.Port{s.CreatePort(spec.NetworkID, livetest.Fields{"name": "vip"}), s.CreatePort(spec.NetworkID, lookalike)}
	lookalike["description"] = pool.Mark{ID: s.cfg.ID + "-2", Driver: "neutron", Record: pool.RecordNames}.String()
	others = append(others, s.CreatePort(spec.NetworkID, lookalike))
	s.cfg.Min, s.cfg.Batch = 2, 3
	s.start()
	// The refill is still under way when the pool is drained.
	s.acquire(spec, "a")
	s.release("a")

	require.NoError(t, s.Drain(s.ctx(), pool.Selector{NetworkID: spec.NetworkID}))

	require.ElementsMatch(t, others, s.ports(spec.NetworkID))
	for _, port := range others {
		s.Delete("ports/" + port.ID)
	}
	s.Delete("networks/" + spec.NetworkID)
}

func plugged(t *testing.T, s *stage) {
	spec := s.newSpec("10.10.0.0/24")
	spec.SecurityGroupIDs = []string{s.OpenGroup()}
	s.start()
	a, b := s.acquire(spec, "a")[0], s.acquire(on(s.Host(1), spec), "b")[0]
	briefly, cancel := context.WithTimeout(s.ctx(), time.Second)
	defer cancel()
	require.ErrorIs(t, s.WaitActive(briefly, "a"), context.DeadlineExceeded)

	s.Plug(a.Port.ID)
	s.Plug(b.Port.ID)

	require.NoError(t, s.WaitActive(s.ctx(), "a", "b"))
	assert.Equal(t, "ACTIVE", s.port(a.Port.ID).Status)
	assert.Equal(t, "ACTIVE", s.port(b.Port.ID).Status)
	// The fake carries no packets.
	if lab, ok := s.cloud.(interface{ Ping(from, to string) bool }); ok {
		assert.True(t, lab.Ping(a.Port.ID, b.Port.Addresses[0].Prefix.Addr().String()))
	}
}
