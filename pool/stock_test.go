package pool_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func (r *rig) blank() pool.Spec {
	spec := r.specWith()
	spec.Security = pool.DenyAll
	return spec
}

func TestOwnerNeverGetsAPortThatLatelyHadAGroupItDidNotAskFor(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		dice := rand.New(rand.NewPCG(1, 1))
		groups := []string{r.group, r.addGroup(), r.addGroup()}
		r.cfg.Min, r.cfg.Batch = 2, 2
		r.start()
		lastIn := map[[2]string]time.Time{} // by port and group
		reused := 0
		for i := range 600 {
			for _, port := range r.ports() {
				for _, group := range port.SecurityGroupIDs {
					lastIn[[2]string{port.ID, group}] = time.Now()
				}
			}
			owner, first := fmt.Sprint("pod-", dice.IntN(6)), dice.IntN(3)
			asked := groups[first : first+1+dice.IntN(3-first)]
			switch {
			case i%100 == 99:
				r.restart()
			case !r.holds(owner):
				id := r.acquireWith(owner, r.specWith(asked...)).Port.ID
				for _, group := range groups {
					if last, was := lastIn[[2]string{id, group}]; was && !slices.Contains(asked, group) {
						reused++
						require.GreaterOrEqual(t, time.Since(last), r.cfg.CoolDown)
					}
				}
			case dice.IntN(3) == 0:
				require.NoError(t, r.SetSecurityGroups(r.ctx(), owner, asked))
			default:
				r.release(owner)
			}
			r.pass(2 * time.Second)
		}
		assert.Greater(t, reused, 20)
	})
}

func TestManySetsOfGroupsShareOneStockOfBlankPorts(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		for _, owner := range numbered("pod", 30) {
			r.acquireWith(owner, r.specWith(r.addGroup()))
			r.pass(20 * time.Second)
			require.Less(t, len(r.idle()), r.cfg.Min+r.cfg.Batch)
		}
		assert.EqualValues(t, 2, r.Stats().Misses)
	})
}

func TestReleasedPortKeepsItsGroupsForAWhileAndIsThenBlanked(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.cfg.Min, r.cfg.FollowDemand = 0, true
		r.start()
		r.acquireWith("other-1", r.specWith(r.addGroup()))
		r.acquireWith("other-2", r.specWith(r.addGroup()))
		id := r.acquire("web-1").Port.ID
		r.pass(time.Minute)
		r.release("web-1")
		r.pass(time.Minute)
		r.fake.ResetCalls()

		assert.Equal(t, id, r.acquire("web-2").Port.ID)
		assert.Empty(t, r.writes())

		r.release("web-2")
		r.pass(5 * time.Minute)
		assert.Empty(t, r.port(id).SecurityGroupIDs)
		assert.Contains(t, r.idle(), id)
	})
}

func TestOneOddOwnerLeavesTheOthersTheirWarmPorts(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		r.runPods("pod", 3)
		r.acquireWith("node", r.specWith(r.addGroup()))
		r.pass(10 * time.Minute)
		assert.Len(t, r.ports(), 10+1)
		r.fake.ResetCalls()
		r.acquire("next")
		assert.Empty(t, r.writes())
	})
}

func TestDrainingAGroupCostsNoPort(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		next := r.addGroup()
		r.start()
		r.acquireAll("stays", "cools", "ends later")
		r.settle()
		r.release("cools")
		for _, owner := range []string{"stays", "ends later"} {
			require.NoError(t, r.SetSecurityGroups(r.ctx(), owner, []string{next}))
		}
		before := portIDs(r.ports())

		r.drain(pool.Selector{SecurityGroupID: r.group})

		require.NoError(t, r.call(http.MethodDelete, "security-groups/"+r.group, nil))
		r.release("ends later")
		r.pass(time.Minute)
		assert.ElementsMatch(t, before, portIDs(r.ports()))
		assert.Len(t, r.idle(), len(before)-1)
		assert.Contains(t, before, r.acquireWith("new", r.specWith(next)).Port.ID)
	})
}

func TestLowerBudgetIsSharedFairly(t *testing.T) {
	for budget, want := range map[int]int{50: 5, 30: 3} {
		t.Run(fmt.Sprint(budget), func(t *testing.T) {
			onEachDriver(t, func(t *testing.T, r *rig) {
				r.start()
				for _, owner := range numbered("pod", 10) {
					r.acquireWith(owner, r.specOn(r.addHost()))
				}
				r.settle()
				require.NoError(t, r.Resize(pool.Size{Min: 5, Batch: 10}, budget))
				r.pass(time.Minute)
				r.fake.ResetCalls()
				r.pass(10 * time.Minute)
				for _, p := range r.Snapshot().Pools {
					assert.Equal(t, want, p.Ports.Idle)
				}
				assert.Empty(t, r.writes())
			})
		})
	}
}

func TestFollowDemandKeepsThePortsOfAnHourlyJob(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.cfg.Min, r.cfg.FollowDemand = 0, true
		r.start()
		for hour := range 4 {
			r.fake.ResetCalls()
			before := r.Stats().Misses
			r.release(owners(r.acquireAll(numbered("job", 15)...))...)
			if r.pass(time.Hour); hour > 0 {
				assert.Equal(t, before, r.Stats().Misses)
			}
		}
		r.pass(24 * time.Hour)
		assert.Empty(t, r.ports())
	})
}

func TestLargeNetworkIsReadWholeButSeldom(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.network = r.addNetwork("10.8.0.0/16")
		r.spec = r.specIn(r.network)
		var last neutronfake.Port
		for range 2500 {
			if port := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID}); port.ID > last.ID {
				last = port
			}
		}
		r.fake.Configure(neutronfake.WithLatency(neutronfake.LabLatency()))
		r.start()
		churn := func(pods int) {
			for _, owner := range numbered("pod", pods) {
				call := r.ask(owner, r.spec)
				call.lease()
				assert.Less(t, call.took, time.Second, "no owner waits for a reading")
				r.release(owner)
				r.pass(10 * time.Second)
			}
		}
		churn(60)
		vip := r.acquire("vip").Port
		r.editPort(last.ID, fields{"allowed_address_pairs": []fields{{"ip_address": vip.Addresses[0].Prefix.Addr()}}})
		r.release("vip")
		r.fake.ResetCalls()
		churn(60)

		assert.False(t, r.exists(vip.ID), "another port may send from its address")
		pages := slices.DeleteFunc(r.fake.Calls(), func(c neutronfake.Call) bool { return c.Op != neutronfake.OpListPorts || c.Items < 400 })
		assert.LessOrEqual(t, len(pages), 4*3)
	})
}

func TestNetworkThatTakesLongerToReadThanACallIsStillRecycled(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.network = r.addNetwork("10.8.0.0/16")
		r.spec = r.specIn(r.network)
		for range 2500 {
			r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})
		}
		r.fake.Configure(neutronfake.WithLatency(neutronfake.LabLatency()))
		r.cfg.CallTimeout = 2 * time.Second
		r.onDemand()
		r.start()
		id := r.acquire("a").Port.ID
		r.release("a")
		r.pass(2 * time.Minute)
		assert.Equal(t, []string{id}, r.idle())
	})
}

func TestDrainingAGroupLeavesAServersPortItsGroups(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		id := r.acquire("vm").Port.ID
		require.NoError(t, r.fake.AttachToServer(id, "0badc0de-0000-4000-8000-000000000001", r.spec.Host))
		r.reconcile()
		r.release("vm")
		assert.ErrorIs(t, r.Drain(r.ctx(), pool.Selector{SecurityGroupID: r.group}), pool.ErrConflict)
		r.pass(time.Minute)
		assert.Equal(t, []string{r.group}, r.port(id).SecurityGroupIDs)
	})
}

func TestIdlePortThatAServerTookIsNotBlanked(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		r.runPods("pod", 1)
		id := r.idle()[0]
		require.NoError(t, r.fake.AttachToServer(id, "0badc0de-0000-4000-8000-000000000001", r.spec.Host))
		r.acquireWith("b", r.specWith(r.addGroup()))
		r.pass(10 * time.Minute)
		assert.Equal(t, []string{r.group}, r.port(id).SecurityGroupIDs)
	})
}

func TestWaitingForAnInspectionCostsNoUnplacedPort(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.network = r.addNetwork("10.8.0.0/16")
		r.spec = r.specIn(r.network)
		for range 2500 {
			r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})
		}
		r.fake.Configure(neutronfake.WithLatency(neutronfake.LabLatency()))
		host := r.spec.Host
		r.spec.Host = ""
		r.start()
		for _, owner := range numbered("pod", 40) {
			_, err := r.Acquire(r.ctx(), r.request(owner))
			require.NoError(t, err)
			_, err = r.Bind(r.ctx(), owner, pool.Placement{Host: host})
			require.NoError(t, err)
			r.release(owner)
			r.pass(20 * time.Second)
		}
		r.pass(5 * time.Minute)
		assert.Zero(t, r.fake.CallCount(neutronfake.OpDeletePort))
	})
}

func TestDrainAwaitsAWriteThatGivesAPortTheGroup(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.cfg.Min, r.cfg.Batch = 1, 1
		r.start()
		h := r.addGroup()
		r.prewarm(r.blank(), 1)
		r.prewarm(r.blank(), 0)
		r.prewarm(r.specWith(h), 1)
		r.slow(neutronfake.OpUpdatePort)
		b := r.acquireWith("b", r.specWith(h)) // no write; the refill regroups the blank port
		r.drain(pool.Selector{SecurityGroupID: h})
		r.pass(1500 * time.Millisecond)
		for _, p := range r.ports() {
			if p.ID != b.Port.ID {
				assert.Empty(t, p.SecurityGroupIDs)
			}
		}
	})
}

func TestBlankPortThatReadsDoNotShowYetIsNotTakenForGone(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.pass(time.Minute)
		r.fake.Configure(neutronfake.WithReadLag(3 * time.Second))
		r.prewarm(r.blank(), 1)
		r.acquire("pod")
		assert.Len(t, r.ports(), 1)
	})
}
