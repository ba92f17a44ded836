package pool_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestCallsBeforeStartWaitForRecoveryInOrder(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		old := r.acquire("old")
		r.stop()
		r.events = nil
		r.build()
		owners := numbered("pod", 12)
		calls, again := r.askAll(owners...), r.ask("old", r.spec)
		assert.Equal(t, pool.PhaseNew, r.Stats().Phase)
		assert.False(t, r.holds("old"))

		r.run()

		assert.Equal(t, old.Port.ID, again.lease().Port.ID)
		calls[len(calls)-1].lease()
		assert.Equal(t, owners, r.told(pool.EventGranted))
		assert.Equal(t, pool.PhaseRunning, r.Stats().Phase)
	})
}

func TestDeposedManagerStopsHandingOutAndDeletingAtOnce(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		cold, drained := r.specOn(r.addHost()), r.specOn(r.addHost())
		r.start()
		lease := r.acquire("a")
		r.prewarm(drained, 10)
		r.slow(neutronfake.OpCreatePort, neutronfake.OpDeletePort)
		waiter := r.ask("waiter", cold)
		draining := r.background(func(ctx context.Context) error { return r.Drain(ctx, pool.Selector{Host: drained.Host}) })
		began := time.Now()

		r.stop()

		r.fake.ResetCalls()
		_, reconcileErr := r.Reconcile(r.ctx())
		for _, err := range []error{
			waiter.result(), <-draining, r.ask("warm", r.spec).result(), r.ask("a", r.spec).result(), r.try("warm"),
			r.Release(r.ctx(), "a"), r.SetSecurityGroups(r.ctx(), "a", nil), r.Prewarm(r.ctx(), r.spec, 1), reconcileErr,
		} {
			assert.ErrorIs(t, err, pool.ErrClosed)
		}
		assert.Zero(t, time.Since(began))
		assert.Equal(t, pool.PhaseClosed, r.Stats().Phase)
		r.pass(time.Hour)
		assert.Zero(t, r.fake.CallCount())

		r.start()
		r.assertHolds(lease)
		r.assertNoLeak()
	})
}

func TestSuccessorsCoolDownOutlastsAWriteItsPredecessorLeftInFlight(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 1)
		id := r.idle()[0]
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: r.cfg.CoolDown / 2})
		r.ask("a", r.specWith(r.addGroup()))

		r.restart()
		r.quarantine()

		assert.Equal(t, id, r.acquire("b").Port.ID)
	})
}

// reacquireBeforeReleaseLands has a successor confirm a lease whose name the Manager before is still taking off.
func (r *rig) reacquireBeforeReleaseLands(owner string, delay time.Duration) pool.Lease {
	r.start()
	lease := r.acquire(owner)
	r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: delay})
	r.background(func(ctx context.Context) error { return r.Release(ctx, owner) })
	r.restart()
	r.acquire(owner)
	return lease
}

func TestNameThatAPredecessorWritesLateIsNoticedWithinACallTimeout(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		lease := r.reacquireBeforeReleaseLands("a", 20*time.Second)
		r.fake.Wait()
		require.Equal(t, pool.IdleName, r.port(lease.Port.ID).Name)

		r.pass(15 * time.Second)

		r.assertHolds(lease)
	})
}

func TestRestartOnALaggingReplicaKeepsEveryLeaseAndRelease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		old := r.runPods("old", 2)
		r.pass(10 * time.Minute)
		r.fake.Configure(neutronfake.WithReadLag(8 * time.Second))
		recent := r.acquireAll("asks-again", "keeps-quiet", "ends")
		r.endPods(old[0])
		r.release(old[0].Owner)
		r.restart()

		r.release("ends")
		assert.Equal(t, recent[0].Port.ID, r.acquire("asks-again").Port.ID)
		r.runPods("new", 12)
		r.pass(time.Minute)

		r.assertHolds(old[1], recent[0], recent[1])
		assert.Len(t, r.Snapshot().Leases, 15, "a released owner has its lease back")
		r.assertNoLeak()
	})
}

func TestSuccessorHandsOutNoPortWhoseDeleteIsUnderWay(t *testing.T) {
	inEachMode(t, func(_ *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 3)
		r.pass(time.Minute)
		r.fake.Inject(neutronfake.OpDeletePort, 3, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 8 * time.Second})
		r.background(func(ctx context.Context) error { return r.Drain(ctx, pool.Selector{All: true}) })
		r.restart()
		r.assertUnharmed(r.runPods("pod", 3))
	})
}

func TestOneOfTwoManagersThatStayUpStopsHandingOut(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.network = r.addNetwork("10.8.0.0/16")
		r.spec = r.specIn(r.network)
		r.start()
		pods := r.runPods("first", 2)
		managers, stops := []*pool.Manager{r.Manager}, []func(){r.stop}
		r.start()
		managers, stops = append(managers, r.Manager), append(stops, r.stop)
		refusals := make([]int, 2)
		for i := range 200 {
			r.Manager = managers[i%2]
			if asked := r.ask(fmt.Sprint("pod-", i), r.spec); asked.result() == nil {
				pods = append(pods, asked.lease())
				r.plug(asked.got)
			} else if assert.ErrorContains(t, asked.err, "another Manager"); i >= 100 {
				refusals[i%2]++
			}
			r.pass(5 * time.Second)
		}
		require.ElementsMatch(t, []int{0, 50}, refusals)
		yielded := slices.Index(refusals, 50)
		assert.ErrorIs(t, managers[yielded].Stats().BrakeErr, pool.ErrConflict)

		stops[1-yielded]()
		r.Manager = managers[yielded]
		r.pass(3 * time.Minute)
		assert.NoError(t, r.Stats().BrakeErr, "it is alone now")
		r.assertUnharmed(pods)
		r.assertHolds(pods...)
	})
}

func TestManagersThatLiveForOneCallLeaveFewPorts(t *testing.T) {
	for _, chosen := range []bool{false, true} {
		t.Run(fmt.Sprint("chosen=", chosen), func(t *testing.T) {
			inEachMode(t, func(t *testing.T, r *rig) {
				r.fake.Configure(neutronfake.WithLatency(neutronfake.LabLatency()))
				for i := range 40 {
					req := r.request("job")
					if chosen {
						req.Addresses = []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, byte(100 + i)})}
					}
					for _, call := range []func(){func() { r.submit(req).lease() }, func() { r.release("job") }} {
						r.start()
						call()
						r.stop()
						r.pass(time.Minute)
					}
					require.LessOrEqual(t, len(r.ports()), 15)
				}
			})
		})
	}
}

func TestGroupsThatWereReportedAsSetOutliveARestart(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		wide, narrow := []string{r.addGroup()}, []string{r.addGroup()}
		r.start()
		lease := r.acquire("pod")
		r.landLate(neutronfake.OpUpdatePort, 5*time.Second)
		began := time.Now()
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "pod", wide))
		assert.Less(t, time.Since(began), time.Second, "a retry contradicts nothing")

		narrowed := r.background(func(ctx context.Context) error { return r.SetSecurityGroups(ctx, "pod", narrow) })
		assert.Equal(t, narrow, r.port(lease.Port.ID).SecurityGroupIDs, "the change itself must not wait")
		require.NoError(t, <-narrowed)
		r.restart()
		r.pass(time.Hour)
		assert.Equal(t, narrow, r.port(lease.Port.ID).SecurityGroupIDs)
	})
}

func TestCallsThatWaitedForRecoveryKeepTheirOrder(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpListNetworks)
		drained := r.specIn(r.addNetwork("10.1.0.0/24"))
		r.build()
		var released []string
		pruned := r.background(func(ctx context.Context) (err error) { released, err = r.Prune(ctx, listing()); return err })
		warmed := r.background(func(ctx context.Context) error { return r.Prewarm(ctx, drained, 5) })
		draining := r.background(func(ctx context.Context) error { return r.Drain(ctx, pool.Selector{NetworkID: drained.NetworkID}) })
		asked := r.askAll(numbered("pod", 5)...)
		r.run()

		require.NoError(t, errors.Join(<-pruned, <-draining))
		assert.ErrorIs(t, <-warmed, pool.ErrDrained)
		assert.Empty(t, released)
		for _, p := range asked {
			r.assertHolds(p.lease())
		}
		assert.Empty(t, r.fake.NetworkPorts(drained.NetworkID))
	})
}

func TestSlowDriverForHoldsUpNoOtherEarlyCall(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		backend, err := neutron.NewBackend(r.client)
		require.NoError(t, err)
		r.Manager, err = multi.New(multi.Routes{
			Backends: map[string]pool.Backend{neutron.Name: backend},
			DriverFor: func(ctx context.Context, host string) (string, error) {
				if host == "unknown" {
					<-ctx.Done()
				}
				return "", ctx.Err()
			},
		}, r.cfg)
		require.NoError(t, err)
		r.ask("slow", r.specOn("unknown"))
		behind := r.ask("behind", r.spec)
		r.run()
		behind.lease()
		assert.Less(t, behind.took, 2*time.Second)
	})
}

func TestPortThatAPredecessorDeletesLateIsNotHandedOut(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		r.acquire("resident")
		r.prewarm(r.spec, 1)
		doomed := r.idle()[0]
		r.restart()
		r.quarantine()
		require.NoError(t, r.fake.DeletePort(doomed))

		assert.NotEqual(t, doomed, r.acquire("a").Port.ID)
	})
}

func TestGroupThatAPredecessorTakesOffLateStartsACoolDown(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 1)
		id := r.idle()[0]
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: r.cfg.CoolDown / 2})
		r.background(func(ctx context.Context) error {
			return r.Drain(ctx, pool.Selector{SecurityGroupID: r.port(id).SecurityGroupIDs[0]})
		})
		r.restart()

		r.coolDown()
		assert.Empty(t, r.idle())
		r.coolDown()
		assert.Equal(t, []string{id}, r.idle())
	})
}

func TestPortThatAPredecessorIsStillAttachingIsNotDeleted(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		r.fake.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: r.cfg.CoolDown / 2})
		first := r.ask("a", r.spec)

		r.start()
		lease := first.lease()
		r.coolDown()

		assert.Zero(t, r.fake.CallCount(neutronfake.OpDeletePort))
		assert.Equal(t, lease.Port.TrunkID, r.port(lease.Port.ID).TrunkID)
	})
}

// restartBeforeReadsShow leases a port to an owner, and restarts while reads still show it idle.
func (r *rig) restartBeforeReadsShow(owner string) pool.Lease {
	r.start()
	r.runPods("old", 1)
	r.pass(10 * time.Minute)
	r.fake.Configure(neutronfake.WithReadLag(8 * time.Second))
	lease := r.acquire(owner)
	r.restart()
	return lease
}

func TestOwnerThatReturnsDoesNotGetItsUnseenReleasedPortBack(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		old := r.restartBeforeReadsShow("a")

		r.release("a")
		lease := r.acquire("a")
		r.pass(time.Minute)

		assert.NotEqual(t, old.Port.ID, lease.Port.ID)
		assert.NotEqual(t, "a", r.port(old.Port.ID).Name)
		r.assertHolds(lease)
	})
}

func TestFailedAcquireAllDoesNotReleaseAnUnseenLease(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		lease := r.restartBeforeReadsShow("a")

		_, err := r.AcquireAll(r.ctx(), r.request("a"), pool.Request{Owner: "b", Spec: r.specWith("00000000-0000-4000-8000-000000000000")})
		require.ErrorIs(t, err, pool.ErrNotFound)
		r.pass(time.Minute)

		r.assertHolds(lease)
	})
}

func TestLeaseThatASuccessorGrantsAfterTheListingIsNoAlarm(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		old := r.Manager
		r.start()
		r.fake.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 2 * time.Second})
		asked := r.ask("a", r.spec)
		r.fake.Inject(neutronfake.OpListSubnets, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 3 * time.Second})

		reconciled := r.background(func(ctx context.Context) error {
			_, err := old.Reconcile(ctx)
			return err
		})
		lease := asked.lease()
		require.NoError(t, <-reconciled)
		r.pass(time.Minute)

		assert.Empty(t, r.told(pool.EventPortBroken))
		found, _ := old.Lookup("a")
		assert.Equal(t, lease.Port.VLAN, found.Port.VLAN)
	})
}

func TestLateUnnamingIsRepairedThoughThePortIsBusyWhenItMustShow(t *testing.T) {
	onBareMetal(t, func(_ *testing.T, r *rig) {
		lease := r.reacquireBeforeReleaseLands("a", 8*time.Second)
		r.fake.Inject(neutronfake.OpGetPort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: time.Second})

		r.bind("a", lease.Spec.Host)
		r.pass(2 * time.Second)
		r.settle()

		r.assertHolds(lease)
	})
}

func TestGroupsThatOnlyALaggingReadShowsAreWritten(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquire("a").Port.ID
		r.pass(time.Minute)
		r.fake.Configure(neutronfake.WithReadLag(3 * time.Second))
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{r.addGroup()}))
		r.restart()

		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{r.group}))

		assert.Equal(t, []string{r.group}, r.port(id).SecurityGroupIDs)
	})
}

func TestNamedPortThatAPredecessorIsDeletingIsNotHandedOut(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 1)
		doomed := r.idle()[0]
		r.editPort(doomed, fields{"name": "a"}) // as a write does that hangs until its deadline
		r.pass(r.cfg.CallTimeout)
		r.restart()
		r.detach(doomed)

		asked := r.ask("a", r.spec)
		r.pass(time.Second)
		r.deletePort(doomed)

		assert.NotEqual(t, doomed, asked.lease().Port.ID)
	})
}

func TestOwnerIsToldOfAMoveThatAPredecessorLeftBroken(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		r.restart()
		r.editPort(lease.Port.ID, fields{"binding:host_id": "dead"})

		require.ErrorIs(t, r.bindErr("a", "dead"), pool.ErrBinding)
		r.settle()

		assert.Equal(t, []string{"a"}, r.told(pool.EventPortBroken))
		r.assertHolds(r.acquire("a"))
	})
}

func TestLaggingReadOfARefusedMoveDoesNotDenyARestoredLease(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		r.restart()
		r.fake.Configure(neutronfake.WithReadLag(3 * time.Second))
		require.ErrorIs(t, r.bindErr("a", "dead"), pool.ErrBinding)

		assert.Equal(t, lease.Port.ID, r.acquire("a").Port.ID)
	})
}

func TestPortWhoseNameWasWithdrawnCoolsDown(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		lease := r.restartBeforeReadsShow("a")
		require.Equal(t, lease.Port.ID, r.acquire("a").Port.ID)
		named := r.writes()[slices.IndexFunc(r.writes(), func(call neutronfake.Call) bool { return strings.Contains(call.Body, `"name":"a"`) })].ID
		require.NotEqual(t, lease.Port.ID, named)

		r.fake.Configure(neutronfake.WithReadLag(0))
		r.pass(r.cfg.CoolDown / 2)

		assert.NotContains(t, r.idle(), named)
	})
}

func TestMoveKeepsTheGroupsThatAPredecessorWroteLast(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease, group := r.acquire("a"), r.addGroup()
		r.restart()
		r.editPort(lease.Port.ID, fields{"security_groups": []string{group}, "binding:host_id": "dead"})

		r.bind("a", lease.Spec.Host)
		r.pass(10 * time.Minute)

		assert.Equal(t, []string{group}, r.port(lease.Port.ID).SecurityGroupIDs)
	})
}

func TestUnansweredCreateDoesNotClaimASuccessorsPort(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		old := r.Manager
		r.fake.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Reply: neutronfake.DropConnection})
		r.acquire("resident")
		r.start()

		r.prewarm(r.spec, 1)
		r.pass(r.cfg.CoolDown / 2)

		assert.Zero(t, old.Stats().Ports.Idle)
	})
}

func TestPortFoundHalfMovedIsDeletedOnceItsHostIsGone(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		host := r.addHost()
		resident := r.runPods("resident", 1)[0]
		lease := r.acquireWith("a", r.specOn(host))
		r.editPort(lease.Port.ID, fields{"binding:host_id": "dead"})
		r.restart()
		r.plug(r.bind("a", host))
		r.fake.RemoveHost(host)
		r.distortRecord(func(all []pool.Holding) []pool.Holding {
			return slices.DeleteFunc(all, func(h pool.Holding) bool { return h.Owner == "a" })
		})

		require.Equal(t, []string{"a"}, r.prune(resident.Owner))
		r.pass(10 * time.Minute)

		assert.False(t, r.exists(lease.Port.ID))
	})
}
