//go:build live

package acceptance_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
)

// BenchmarkLiveSteadyPods compares the processor time that Neutron and its database spend on 100
// pods in VMs, which come and go at one in three seconds, on a network with 1,000 other ports.
func BenchmarkLiveSteadyPods(b *testing.B) {
	const strangers, pods, gap = 1000, 100, 3 * time.Second
	c := livetest.New(b).Project(2 * strangers)
	c.RequireLab()
	network, group := c.Network("10.10.0.0/20"), c.OpenGroup()
	vms := []livetest.VM{c.VM(c.Host(0)), c.VM(c.Host(1))}
	run := func(manager *pool.Manager, err error) (*pool.Manager, func()) {
		require.NoError(b, err)
		ctx, cancel := context.WithCancel(b.Context())
		var running sync.WaitGroup
		running.Go(func() { assert.NoError(b, manager.Start(ctx)) })
		return manager, func() { cancel(); running.Wait() }
	}
	seeder, stop := run(neutron.New(c.Admin, pool.DefaultConfig(c.Name+"-others"), neutron.WithoutBinding()))
	require.NoError(b, seeder.Prewarm(b.Context(), pool.Spec{NetworkID: network.ID, Security: pool.DenyAll}, strangers))
	stop()

	cost := func(name string, settling int, size func(*pool.Config)) float64 {
		var store sync.Map
		cfg := pool.DefaultConfig(c.Name + "-" + name)
		cfg.Held = func(context.Context) (all []pool.Holding, _ error) {
			for owner, id := range store.Range {
				all = append(all, pool.Holding{Owner: owner.(string), PortID: id.(string)})
			}
			return all, nil
		}
		size(&cfg)
		manager, stop := run(nested.New(c.Admin, cfg))
		defer stop()
		var alive sync.WaitGroup
		var before float64
		var statsBefore pool.Stats
		for i := range settling + pods {
			if i == settling {
				before, statsBefore = neutronCPU(b), manager.Stats()
			}
			alive.Go(func() {
				owner, spec := fmt.Sprint("pod-", i), pool.Spec{Host: vms[i%2].IP, NetworkID: network.ID, SecurityGroupIDs: []string{group}}
				if lease, err := manager.Acquire(b.Context(), pool.Request{Owner: owner, Spec: spec}); assert.NoError(b, err) {
					store.Store(owner, lease.Port.ID)
					time.Sleep(2 * gap)
					store.Delete(owner)
					assert.NoError(b, manager.Release(b.Context(), owner))
				}
			})
			time.Sleep(gap)
		}
		spent, stats := neutronCPU(b)-before, manager.Stats()
		b.Logf("%s: %.1f s of processor time, %d hits, ports %+v", name, spent, stats.Hits-statsBefore.Hits, stats.Ports)
		alive.Wait()
		require.NoError(b, manager.Drain(b.Context(), pool.Selector{All: true}))
		return spent
	}
	for b.Loop() {
		plain := cost("nopool", 5, func(c *pool.Config) { c.NoPool = true })
		pooled := cost("pool", 2*pods, func(c *pool.Config) { c.Min, c.FollowDemand = 0, true })
		b.ReportMetric(pooled/plain, "x-no-pool")
	}
	b.ReportMetric(0, "ns/op")
}

// neutronCPU is the processor time so far of the lab's Neutron and database, each of which leads a process group.
func neutronCPU(b *testing.B) (seconds float64) {
	groups := map[int]bool{}
	for _, daemon := range []string{"neutron", "mariadb"} {
		pidFile, err := os.ReadFile(filepath.Join(os.Getenv("LAB_DIR"), "run", daemon+".pid"))
		require.NoError(b, err)
		var group int
		_, err = fmt.Sscan(string(pidFile), &group)
		require.NoError(b, err)
		groups[group] = true
	}
	processes, err := procfs.AllProcs()
	require.NoError(b, err)
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && groups[stat.PGRP] { // else it may have just ended
			seconds += stat.CPUTime()
		}
	}
	return seconds
}
