package pool_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// These tests are about a cloud that is big or busy, and load_fault_test.go about one that is sick.

func TestLoadRestartBehindAGatewayTakesAboutOneListing(t *testing.T) {
	underLoad(t, func(t *testing.T, r *rig) {
		const perPort = 3500 * time.Microsecond
		ports := sized(800, 25_000)
		listing := time.Duration(ports) * perPort
		timeout := listing * 7 / 10
		r.inherit(ports, r.addHosts(ports/50))
		r.listAt(perPort)
		r.fake.Configure(neutronfake.WithGatewayTimeout(timeout))
		r.build()
		began := time.Now()
		r.run()
		<-r.Ready()

		t.Logf("simulated: recovery took %v, and one listing takes %v", time.Since(began), listing)
		// In the quick run the first two sizes of page are too slow.
		assert.Less(t, time.Since(began), listing*5/4+sized(2*timeout, 0))
		assert.Equal(t, ports, r.Stats().Ports.Leased)
		assert.Less(t, r.crowd("new").burst(1, r.spec).longestWait(), 2*time.Second)
	})
}

func TestLoadOneFailedCreateCostsNoListingOfAllPorts(t *testing.T) {
	underLoad(t, func(t *testing.T, r *rig) {
		ports := sized(300, 20_000)
		specs := r.addHosts(ports / 10)
		r.inherit(ports, specs)
		r.start()
		r.pass(2 * time.Minute)
		r.listAt(time.Minute / time.Duration(ports))
		r.fake.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Status: http.StatusInternalServerError})
		assert.Less(t, r.crowd("new").burst(1, specs[0]).longestWait(), 5*time.Second)
	})
}

func TestLoadBurstOfOneTenantDoesNotDelayAnother(t *testing.T) {
	for name, other := range map[string]func(*rig) pool.Spec{
		"network": func(r *rig) pool.Spec { return r.specIn(r.addNetwork("10.1.0.0/20")) },
		"group":   func(r *rig) pool.Spec { return r.specWith(r.addGroup()) },
	} {
		t.Run(name, func(t *testing.T) {
			underLoad(t, func(t *testing.T, r *rig) {
				specs, tenant := r.addHosts(sized(40, 500)), other(r)
				lone := slices.Clone(specs[len(specs)-5:])
				for i := range lone {
					tenant.Host = lone[i].Host
					lone[i] = tenant
				}
				r.likeTheLab(sized(4, 16))
				r.start()
				burst := r.crowd("burst").burst(sized(400, 5000), specs...)
				defer burst.giveUp()

				assert.Less(t, r.crowd("lone").trickle(2*time.Second, lone...).longestWait(), 10*time.Second)
				assert.Greater(t, r.Stats().WaiterCount, 100, "the burst is still on")
			})
		})
	}
}

func TestLoadConcurrencyFitsNeutronUntuned(t *testing.T) {
	for _, workers := range sized([]int{2, 32}, []int{1, 2, 8, 64}) {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			underLoad(t, func(t *testing.T, r *rig) {
				pods := sized(50+12*workers, 1000)
				specs, costs := r.addHosts(pods/10), r.likeTheLab(workers).Ops
				create := costs[neutronfake.OpCreatePort]
				each := create.PerItem + create.PerBinding
				if r.driver == nested.Name {
					each = create.PerItem + costs[neutronfake.OpAddSubports].PerItem + costs[neutronfake.OpAddSubports].PerCall/10
				}
				if r.cfg.Held == nil {
					each += costs[neutronfake.OpUpdatePort].PerCall
				}
				r.start()

				limit := each * time.Duration(pods) / time.Duration(workers)
				t.Logf("Neutron's limit is %v", limit)
				assert.Less(t, r.crowd("burst").burst(pods, specs...).longestWait(), 3*limit)
				assert.LessOrEqual(t, r.fake.PeakInFlight(), 20+4*workers, "calls that only queue in Neutron")
			})
		})
	}
}

func TestLoadMassDeletionDoesNotDelayNewPods(t *testing.T) {
	underLoad(t, func(t *testing.T, r *rig) {
		pods := sized(600, 5000)
		specs := r.addHosts(pods / 30)
		owners := r.inherit(pods, specs)
		r.cfg.NoPool = true
		r.start()
		r.pass(2 * time.Minute)
		r.likeTheLab(8)
		usual, _ := r.crowd("earlier").trickle(2*time.Second, specs[:5]...).waits()

		var ending sync.WaitGroup
		for _, owner := range owners {
			ending.Go(func() { r.end(owner) })
		}
		r.pass(r.cfg.CoolDown)
		median, longest := r.crowd("new").trickle(time.Second, specs[len(specs)-5:]...).waits()
		assert.Greater(t, r.Stats().Ports.Deleting, 50, "the deleting is still on")
		assert.Less(t, median, usual*3/2)
		assert.Less(t, longest, usual+2*time.Second)
		ending.Wait()
		r.assertAccountedFor()
	})
}

func TestLoadWatchedPortsThatStayDownDoNotDelayNewPods(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.enlarge()
		pods := sized(1500, 5000)
		specs := r.addHosts(pods / 20)
		owners := r.inherit(pods, specs)
		r.start()
		r.listAt(7500 * time.Millisecond / time.Duration(pods))
		r.background(func(ctx context.Context) error { return r.WaitActive(ctx, owners...) })

		for i, spec := range specs[:3] {
			r.pass(2 * time.Second)
			began, owner := time.Now(), fmt.Sprint("new-", i)
			require.NoError(t, r.fake.Plug(r.acquireWith(owner, spec).Port.ID))
			require.NoError(t, r.WaitActive(r.ctx(), owner))
			t.Logf("simulated: ACTIVE after %v", time.Since(began))
			assert.Less(t, time.Since(began), sized(2*time.Second, 1500*time.Millisecond))
		}
	})
}

func TestLoadSubportsThatStayDownDoNotDelayOtherVMs(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.enlarge()
		healthy, off, group := r.addHosts(5), make([]pool.Spec, sized(15, 300)), r.addGroup()
		for i := range off {
			off[i] = r.specOn(r.fake.AddVM(neutronfake.VMOpts{Unplugged: true}).IP.String())
			off[i].SecurityGroupIDs = []string{group}
		}
		r.likeTheLab(16)
		r.fake.Configure(neutronfake.WithActivationDelay(500 * time.Millisecond))
		r.start()
		stuck := r.crowd("stuck").burst(10*len(off), off...)
		defer stuck.giveUp()
		r.pass(sized(10*time.Second, time.Minute))
		assert.Less(t, r.crowd("new").trickle(sized(time.Second, 20*time.Second), healthy...).longestWait(), 5*time.Second)
	})
}

func TestLoadFullQuotaIsUsedUpAndThenRefusedWithinAMinute(t *testing.T) {
	underLoad(t, func(t *testing.T, r *rig) {
		room := sized(60, 500)
		specs := r.addHosts(room)
		r.allowPorts(room)
		r.likeTheLab(16)
		r.start()
		pods := r.crowd("burst").burst(2*room, specs...)
		pods.pending.Wait()

		require.Len(t, pods.served, room)
		t.Logf("simulated: the last refusal took %v", slices.Max(pods.refused))
		assert.Less(t, slices.Max(pods.refused), time.Minute)
		for _, err := range pods.errs {
			require.ErrorIs(t, err, pool.ErrQuota)
		}
		r.assertAccountedFor()
	})
}

// rollOut replaces all pods with a tenth more room than they need, and returns how long that took.
// A new pod starts, on any host, once an old one has been released.
func rollOut(t *testing.T, driver string, held, noPool bool, scarce string) (took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		r, pods := newRig(t, driver), sized(110, 460)
		if r.enlarge(); held {
			r.useStore()
		}
		if scarce == "subnet" {
			r.spec.NetworkID = r.addNetwork(sized("10.1.0.0/25", "10.1.0.0/23")).ID
			r.cfg.CoolDown = 0 // a released address rests even when pods wait for it
		}
		specs := r.addHosts(pods / 10)
		old := make(chan string, pods)
		for _, owner := range r.inherit(pods, specs) {
			old <- owner
		}
		if close(old); scarce == "quota" {
			r.allowPorts(pods / 10)
		}
		r.cfg.NoPool = noPool
		r.start()
		r.pass(2 * time.Minute)
		r.likeTheLab(8)

		began, next := time.Now(), r.crowd("next")
		for lane := range pods / 20 {
			random := rand.New(rand.NewPCG(uint64(lane), 0))
			next.pending.Go(func() {
				for owner := range old {
					next.run(specs[random.IntN(len(specs))])
					time.Sleep(2 * time.Second) // until it is ready
					r.end(owner)
				}
			})
		}
		next.waits()
		took = time.Since(began)
		r.assertAccountedFor()
	})
	return took
}

func TestLoadRollingUpdateWithLittleRoomIsAsFastAsWithoutAPool(t *testing.T) {
	for _, driver := range []string{neutron.Name, nested.Name} {
		for _, scarce := range []string{"quota", "subnet"} {
			for _, held := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/%s/held=%v", driver, scarce, held), func(t *testing.T) {
					t.Parallel()
					pooled, plain := rollOut(t, driver, held, false, scarce), rollOut(t, driver, held, true, scarce)
					t.Logf("simulated: %v with a pool, %v without", pooled, plain)
					assert.Less(t, pooled, plain*11/10)
				})
			}
		}
	}
}

// sparseCluster has lasting pods that are nearly all alone in their pools, and jobs
// that keep coming to a few. It returns the share of hits and the idle ports at the end.
func sparseCluster(t *testing.T, followDemand bool) (hits float64, idle int) {
	synctest.Test(t, func(t *testing.T) {
		c, random := newMemoryCluster(100_000, 0, 0), rand.New(rand.NewPCG(1, 0))
		c.backend.createTime = func(n int) time.Duration { return time.Duration(25+380*n) * time.Millisecond }
		cfg := c.config()
		cfg.Min, cfg.CoolDown = pool.DefaultConfig("").Min, pool.DefaultConfig("").CoolDown
		if followDemand {
			cfg.Min, cfg.FollowDemand = 0, true
		}
		m, stop := runManager(t, c.backend, cfg)
		defer stop()
		var pods sync.WaitGroup
		const arrivals, busyPools = 4000, 30
		for n := range arrivals {
			spec, life := c.specs[random.IntN(busyPools)], time.Minute
			if n%10 == 0 {
				spec, life = c.specs[random.IntN(len(c.specs))], 0
			}
			pods.Go(func() {
				_, err := m.Acquire(t.Context(), memoryRequest(podOwner(n), spec))
				if assert.NoError(t, err) && life > 0 {
					time.Sleep(life)
					assert.NoError(t, m.Release(t.Context(), podOwner(n)))
				}
			})
			time.Sleep(time.Second)
		}
		hits, idle = float64(m.Stats().Hits)/arrivals, m.Stats().Ports.Idle
		pods.Wait()
	})
	return hits, idle
}

func TestLoadFollowDemandKeepsTheHitsWithATenthOfTheIdlePorts(t *testing.T) {
	t.Parallel()
	usualHits, usualIdle := sparseCluster(t, false)
	hits, idle := sparseCluster(t, true)
	t.Logf("simulated: %.1f%% hits with %d idle ports, against %.1f%% with %d", 100*hits, idle, 100*usualHits, usualIdle)
	assert.Greater(t, hits, 0.97*usualHits)
	assert.Less(t, idle, usualIdle/10)
}

func TestLoadNestedBurstIsServedAsItsPortsArrive(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.useStore()
		costs := r.likeTheLab(2).Ops
		r.start()
		median, longest := r.crowd("cold").burst(50, r.spec).waits()

		// Kuryr makes and attaches ten at a time, so its median pod is in the third batch of five.
		create, attach := costs[neutronfake.OpCreatePort], costs[neutronfake.OpAddSubports]
		batch := create.PerCall + attach.PerCall + 10*(create.PerItem+attach.PerItem)
		t.Logf("Kuryr's policy: median %v, longest %v", 3*batch, 5*batch)
		assert.Less(t, median, 3*batch*8/10)
		assert.Less(t, longest, 5*batch*8/10)
	})
}

func TestLoadSteadyChurnCostsWellUnderOneRequestAPod(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		const pods = 100
		r.useStore()
		r.enlarge()
		r.cfg.Min, r.cfg.Max = pods, 2*pods
		r.start()
		require.NoError(t, r.Prewarm(t.Context(), r.spec, 2*pods))
		r.fake.ResetCalls()

		churn := r.crowd("brief")
		for range pods {
			r.end(churn.run(r.spec))
			time.Sleep(200 * time.Millisecond)
		}
		r.pass(time.Minute)
		require.Equal(t, 2*pods, r.Stats().Ports.Idle)
		perPod := float64(r.fake.CallCount()) / pods
		t.Logf("simulated: %.2f requests a pod", perPod)
		assert.Less(t, perPod, 0.45)
	})
}
