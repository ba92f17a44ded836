package pool_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// actions returns what a report does to each port.
func actions(report pool.Report) map[string]pool.Action {
	byPort := map[string]pool.Action{}
	for _, f := range report.Findings {
		byPort[f.PortID] = f.Action
	}
	return byPort
}

func TestReconcileOfAHealthyPoolFindsAndWritesNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		for _, owner := range numbered("pod", 12) {
			r.acquireWith(owner, r.specOn(r.addHost()))
		}
		r.settle()
		r.fake.ResetCalls()
		began := time.Now()

		assert.Equal(t, pool.Report{Listed: 12}, r.reconcile())

		assert.Empty(t, r.writes())
		assert.LessOrEqual(t, r.fake.CallCount(), 8, "fewer calls than pools")
		assert.Equal(t, began, r.Stats().LastReconcile)
	})
}

func TestDryRunReportsWhatReconcileThenDoes(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		leases := r.acquireAll("regrouped", "robbed")
		r.prewarm(r.spec, 3)
		idle := r.idle()
		r.editPort(leases[0].Port.ID, fields{"security_groups": []string{r.addGroup()}})
		r.deletePort(leases[1].Port.ID)
		r.deletePort(idle[0])
		r.editPort(idle[1], fields{"admin_state_up": false})
		_, err := r.fake.AttachFloatingIP(idle[2])
		require.NoError(t, err)
		stray := r.addPort(neutronfake.PortOpts{Name: pool.IdleName, Description: r.mark(), DeviceOwner: "compute:kuryr"})
		want := map[string]pool.Action{
			leases[0].Port.ID: pool.ActionRepair, leases[1].Port.ID: pool.ActionReport, idle[0]: pool.ActionForget,
			idle[1]: pool.ActionRepair, idle[2]: pool.ActionDelete, stray.ID: pool.ActionTakeIn,
		}
		before := r.ports()

		dry, err := r.DryRunReconcile(r.ctx())
		require.NoError(t, err)
		r.settle()

		assert.Equal(t, want, actions(dry))
		assert.Equal(t, before, r.ports())
		assert.Equal(t, idle, r.idle())
		assert.True(t, r.holds("robbed"))

		assert.ElementsMatch(t, dry.Findings, r.reconcile().Findings)

		r.coolDown()
		assert.ElementsMatch(t, []string{idle[1], stray.ID}, r.idle())
		assert.True(t, r.port(idle[1]).AdminStateUp)
		assert.Equal(t, []string{r.group}, r.port(leases[0].Port.ID).SecurityGroupIDs)
		r.assertNoLeak()
	})
}

func TestPeriodicReconcileReplacesVanishedPortsAndReportsALease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.settle()
		for _, port := range r.ports() {
			r.deletePort(port.ID)
		}

		r.pass(5 * time.Minute)

		assert.Equal(t, []string{"a"}, r.told(pool.EventPortGone))
		assert.False(t, r.holds("a"))
		assert.ErrorIs(t, r.Snapshot().Leases[0].Err, pool.ErrPortGone)
		assert.ErrorIs(t, r.ask("a", r.spec).result(), pool.ErrPortGone)
		assert.GreaterOrEqual(t, len(r.ports()), r.cfg.Min)
		r.assertNoLeak()
	})
}

func TestVanishedIdlePortIsDroppedAsSoonAsAWriteShowsIt(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 3)
		idle := r.idle()
		r.deletePort(idle[0])
		r.deletePort(idle[1])

		assert.Equal(t, idle[2], r.acquire("a").Port.ID)
		assert.Equal(t, pool.Counts{Leased: 1}, r.Stats().Ports)
	})
}

func TestLeaseThatLostItsBindingIsReportedOnceAndKept(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquire("a").Port.ID
		r.editPort(id, fields{"binding:host_id": "unknown"})

		r.reconcile()
		r.reconcile()

		assert.Equal(t, []string{"a"}, r.told(pool.EventPortBroken))
		assert.ErrorIs(t, r.Snapshot().Leases[0].Err, pool.ErrBinding)
		r.editPort(id, fields{"binding:host_id": r.spec.Host})
		r.reconcile()
		assert.NoError(t, r.Snapshot().Leases[0].Err)
	})
}

func TestReconcileRestoresALeasesNameAndMarkButLeavesItsOwnersChanges(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		r.editPort(lease.Port.ID, fields{
			"name": pool.IdleName, "description": "", "allowed_address_pairs": []fields{{"ip_address": "10.0.0.200"}},
		})

		r.reconcile()
		r.restart()

		r.assertHolds(lease)
		assert.Len(t, r.port(lease.Port.ID).AddressPairs, 1)
	})
}

func TestListingThatBreaksHalfWayChangesNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		leases := r.acquireAll("a", "b", "c", "d")
		r.settle()
		idle := r.idle()
		r.breakListings()
		r.fake.ResetCalls()

		_, err := r.Reconcile(r.ctx())
		r.settle()

		assert.Error(t, err)
		assert.Empty(t, r.writes())
		assert.Equal(t, idle, r.idle())
		r.assertHolds(leases...)
	})
}

func TestPortsMissingFromAListingAreAskedForByID(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		var blind atomic.Bool
		r.editReplies(func(req *http.Request, body []byte) []byte {
			if blind.Load() && req.URL.Query().Has("description") {
				return []byte(`{"ports": []}`)
			}
			return body
		})
		r.start()
		lease := r.acquire("a")
		r.settle()
		blind.Store(true)

		assert.Equal(t, pool.Report{Listed: r.cfg.Batch}, r.reconcile())
		r.assertHolds(lease)
	})
}

func TestStaleListingUndoesNothingThatHappenedSinceItBegan(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		var stale atomic.Bool
		r.editReplies(func(req *http.Request, body []byte) []byte {
			if req.URL.Query().Has("description") && stale.Swap(false) {
				time.Sleep(5 * time.Second)
			}
			return body
		})
		drained := r.specOn(r.addHost())
		r.onDemand()
		r.cfg.CoolDown = 0
		r.start()
		r.acquireAll("leaver", "regrouped")
		r.prewarm(r.spec, 1)
		r.prewarm(drained, 2)
		stale.Store(true)
		var report pool.Report
		reconciled := r.background(func(ctx context.Context) (err error) {
			report, err = r.Reconcile(ctx)
			return err
		})

		leases := r.acquireAll("of-an-idle-port", "of-a-new-port")
		leases = append(leases, r.acquireWith("regrouped", r.specWith(r.addGroup())))
		r.release("leaver")
		r.drain(pool.Selector{Host: drained.Host})
		require.Empty(t, reconciled)

		require.NoError(t, <-reconciled)
		assert.Empty(t, report.Findings)
		r.assertHolds(leases...)
		assert.False(t, r.holds("leaver"))
		r.assertNoLeak()
	})
}

func TestPortListedBeforeItsCreateAnswersIsCountedOnce(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.editReplies(func(req *http.Request, body []byte) []byte {
			if req.Method == http.MethodPost {
				time.Sleep(5 * time.Second)
			}
			return body
		})
		r.onDemand()
		r.start()
		call := r.ask("a", r.spec)
		require.Len(t, r.ports(), 1)

		r.reconcile()

		lease := call.lease()
		r.assertNoLeak()
		assert.Equal(t, []string{lease.Port.ID}, portIDs(r.ports()))
	})
}

func TestOtherDeploymentsPortsAndAUsersVIPAreUntouched(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		ours := r.mark()
		var others []neutronfake.Port
		for _, opts := range []neutronfake.PortOpts{
			{Name: "vip"},
			{Name: pool.IdleName, DeviceOwner: "compute:kuryr"},
			{Name: pool.IdleName, Description: strings.Replace(ours, "id=test", "id=test-2", 1)},
			{Name: "a", Description: strings.Replace(ours, "id=test", "id=TEST", 1)},
			{Name: pool.IdleName, Description: strings.Replace(ours, "id=test", "id=TEST", 1)},
		} {
			others = append(others, r.addPort(opts))
		}
		r.start()
		r.acquireAll("a", "b")
		r.reconcile()
		r.restart()

		r.prune()
		r.drain(pool.Selector{All: true})

		assert.ElementsMatch(t, others, r.ports())
	})
}
