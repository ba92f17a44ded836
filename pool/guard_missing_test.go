package pool_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestHiddenPortsPutTheBrakeOnUntilTheyAreBack(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 12)
		r.pass(time.Minute)

		show := r.hidePorts()
		r.pass(2 * r.cfg.ReconcileEvery)
		require.ErrorContains(t, r.Stats().BrakeErr, "12 of them leased")
		assert.Len(t, r.eventsOf(pool.EventBrakeOn), 1)
		r.assertHolds(pods...)

		show()
		r.pass(time.Minute)
		require.NoError(t, r.Stats().BrakeErr)
		assert.Len(t, r.eventsOf(pool.EventBrakeOff), 1)
		assert.Empty(t, r.eventsOf(pool.EventPortGone))
		r.assertUnharmed(pods)
		r.assertHolds(pods...)
		r.assertNoLeak()
	})
}

func TestWriteToAHiddenPortWaitsUntilItIsBack(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		pods, group := r.runPods("pod", 12), r.addGroup()
		r.pass(time.Minute)

		show := r.hidePorts()
		changed := r.background(func(ctx context.Context) error { return r.SetSecurityGroups(ctx, pods[0].Owner, []string{group}) })
		r.pass(20 * time.Second)
		show()

		require.NoError(t, <-changed)
		assert.Equal(t, []string{group}, r.port(pods[0].Port.ID).SecurityGroupIDs)
		assert.Empty(t, r.eventsOf(pool.EventPortGone))
	})
}

// Too few for the brake, so they are taken for gone.
func TestPortThatComesBackReturnsToItsOwner(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		pods := r.runPods("pod", 2)
		r.pass(time.Minute)

		show := r.hidePorts()
		r.reconcile()
		assert.ElementsMatch(t, []string{"pod-0", "pod-1"}, r.told(pool.EventPortGone))
		show()
		r.pass(time.Minute)
		assert.ElementsMatch(t, []string{"pod-0", "pod-1"}, r.told(pool.EventPortBack))
		r.assertUnharmed(pods)
		r.assertHolds(pods...)
		r.assertNoLeak()
	})
}

func TestRestartWhilePortsAreHidden(t *testing.T) {
	inEachMode(t, func(_ *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 12)
		show := r.hidePorts()
		r.restart()
		r.pass(time.Minute)
		show()
		r.pass(r.cfg.ReconcileEvery)
		r.assertUnharmed(pods)
		r.assertHolds(pods...)
		r.assertNoLeak()
	})
}

func TestConfirmLossGivesUpPortsThatWereReallyDeleted(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 12)
		r.pass(time.Minute)
		for _, pod := range pods {
			r.deletePort(pod.Port.ID)
		}
		r.reconcile()
		require.Error(t, r.Stats().BrakeErr)
		r.acquire("newcomer")
		assert.Empty(t, r.eventsOf(pool.EventPortGone))

		settled, err := r.ConfirmLoss(r.ctx())
		require.NoError(t, err)
		assert.Equal(t, len(pods), settled)
		require.NoError(t, r.Stats().BrakeErr)
		assert.Len(t, r.eventsOf(pool.EventPortGone), len(pods))
		require.ErrorIs(t, r.ask("pod-0", r.spec).result(), pool.ErrPortGone)
	})
}

func TestReleasingEveryPodNeedsNoConfirmation(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.cfg.IdleTTL = time.Minute
		r.start()
		pods := r.runPods("pod", 30)
		r.restart()
		r.endPods(pods...)
		r.release(numbered("pod", 30)...)
		r.pass(5 * time.Minute)
		assert.Empty(t, r.ports())
		assert.Empty(t, r.eventsOf(pool.EventBrakeOn))
	})
}

func TestLaggingReadsCostNoLeaseAndNoPorts(t *testing.T) {
	for _, lag := range []time.Duration{2 * time.Second, 10 * time.Second} {
		t.Run(lag.String(), func(t *testing.T) {
			inEachMode(t, func(t *testing.T, r *rig) {
				r.cfg.ReconcileEvery = time.Second
				r.start()
				r.fake.Configure(neutronfake.WithReadLag(lag))
				var pods []pool.Lease
				for i := range 10 {
					pods = append(pods, r.runPods(fmt.Sprint("pod", i), 1)...)
				}
				r.pass(time.Minute)
				assert.Empty(t, r.eventsOf(pool.EventPortGone))
				assert.Empty(t, r.eventsOf(pool.EventPortBroken))
				assert.Zero(t, r.fake.CallCount(neutronfake.OpDeletePort))
				assert.LessOrEqual(t, len(r.ports()), len(pods)+r.cfg.Min+r.cfg.Batch)
				r.assertHolds(pods...)
			})
		})
	}
}

func TestEveryChangeThatCutsAPortOffIsReported(t *testing.T) {
	edit := func(changes fields) func(*rig, pool.Port) {
		return func(r *rig, port pool.Port) { r.editPort(port.ID, changes) }
	}
	reattach := func(r *rig, port pool.Port, trunk string, vlan int) {
		require.NoError(r.t, r.call(http.MethodPut, "trunks/"+port.TrunkID+"/remove_subports", fields{"sub_ports": []fields{{"port_id": port.ID}}}))
		require.NoError(r.t, r.call(http.MethodPut, "trunks/"+trunk+"/add_subports", fields{"sub_ports": []fields{
			{"port_id": port.ID, "segmentation_type": "vlan", "segmentation_id": vlan},
		}}))
	}
	for report, c := range map[string]struct {
		on     func(*testing.T, func(*testing.T, *rig))
		change func(*rig, pool.Port)
	}{
		"no longer has the address": {onEachDriver, edit(fields{"fixed_ips": []fields{{"ip_address": "10.0.0.254"}}})},
		"is disabled":               {onEachDriver, edit(fields{"admin_state_up": false})},
		"is no longer bound":        {onBareMetal, edit(fields{"binding:host_id": ""})},
		"is on host node-2":         {onBareMetal, func(r *rig, port pool.Port) { r.editPort(port.ID, fields{"binding:host_id": r.addHost()}) }},
		"has VLAN id 999":           {onVM, func(r *rig, port pool.Port) { reattach(r, port, port.TrunkID, 999) }},
		"is on trunk": {onVM, func(r *rig, port pool.Port) {
			r.addHost()
			reattach(r, port, r.vms[1].TrunkID, port.VLAN)
		}},
	} {
		t.Run(report, func(t *testing.T) {
			c.on(t, func(t *testing.T, r *rig) {
				r.onDemand()
				r.start()
				pod := r.runPods("pod", 1)[0]
				r.pass(time.Minute)
				c.change(r, pod.Port)
				assert.NotEmpty(t, r.reconcile().Findings)
				r.reconcile()

				broken := r.eventsOf(pool.EventPortBroken)
				require.Len(t, broken, 1)
				require.ErrorContains(t, broken[0].Err, report)
				require.ErrorContains(t, r.Snapshot().Leases[0].Err, report)

				_ = r.fake.Unplug(pod.Port.ID) // some changes have unplugged it
				r.release(pod.Owner)
				r.coolDown()
				assert.True(t, r.port(r.acquire("next").Port.ID).AdminStateUp)
				r.assertNoLeak()
			})
		})
	}
}
