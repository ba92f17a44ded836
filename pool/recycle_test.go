package pool_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestReturnedPortRestsForTheCoolDown(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		id := r.acquire("a").Port.ID
		r.release("a")

		r.pass(r.cfg.CoolDown - time.Millisecond)
		assert.NotEqual(t, id, r.acquire("early").Port.ID)
		r.pass(time.Millisecond)
		assert.Equal(t, id, r.acquire("in-time").Port.ID)
	})
}

func TestWaitersAreServedWhileCoolingPortsFillThePool(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.cfg.Min, r.cfg.Max = 0, 3
		r.start()
		r.acquireAll("a", "b", "c")
		r.release("a", "b", "c")

		call := r.ask("d", r.spec)

		call.lease()
		assert.Less(t, call.took, time.Second)
	})
}

func TestOldestIdlePortIsHandedOutFirst(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		leases := r.acquireAll("a", "b", "c")
		var returned, handedOut []string
		for _, i := range []int{1, 2, 0} {
			r.release(leases[i].Owner)
			r.coolDown()
			returned = append(returned, leases[i].Port.ID)
		}
		assert.Equal(t, returned, r.idle())

		for _, owner := range numbered("pod", 3) {
			handedOut = append(handedOut, r.acquire(owner).Port.ID)
		}

		assert.Equal(t, returned, handedOut)
	})
}

func TestCleanPortsAreRecycledWithAFewReadsAndNoWrite(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		owners := numbered("pod", 30)
		r.acquireAll(owners...)
		r.fake.ResetCalls()

		r.release(owners...)
		r.coolDown()

		assert.Len(t, r.idle(), 30)
		assert.Empty(t, r.writes())
		assert.LessOrEqual(t, r.fake.CallCount(), 12)
	})
}

func TestPortThatIsStillPluggedGoesToNoNewOwner(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		id := r.acquire("terminating").Port.ID
		require.NoError(t, r.fake.Plug(id))
		r.release("terminating")

		r.pass(30 * time.Second)
		assert.NotEqual(t, id, r.acquire("next").Port.ID)

		require.NoError(t, r.fake.Unplug(id))
		r.settle()
		assert.Equal(t, id, r.acquire("later").Port.ID)
	})
}

func TestPortThatStaysPluggedIsDeleted(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		require.NoError(t, r.fake.Plug(r.acquire("a").Port.ID))

		r.release("a")

		r.assertNoLeak()
		assert.Empty(t, r.ports())
	})
}

func TestPortWithAWriteOfUnknownOutcomeNeverChangesOwner(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.CoolDown = 0
		r.start()
		id := r.acquire("a").Port.ID
		r.landLate(neutronfake.OpUpdatePort, 20*time.Second)
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", nil))

		r.release("a")
		r.settle()

		assert.NotEqual(t, id, r.acquire("b").Port.ID)
		assert.False(t, r.exists(id))
	})
}

func TestDirtyPortIsNotHandedOutWhileItsResetFails(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		id := r.acquire("a").Port.ID
		r.editPort(id, fields{"allowed_address_pairs": []fields{{"ip_address": "0.0.0.0/0"}}})
		r.refuse(neutronfake.OpUpdatePort, neutronfake.Always)
		r.release("a")
		r.pass(20 * time.Second)
		assert.NotEqual(t, id, r.acquire("b").Port.ID)

		r.fake.ClearFaults()

		r.assertNoLeak()
		assert.Equal(t, []string{id}, r.idle())
		assert.Empty(t, r.port(id).AddressPairs)
	})
}

func TestPortWhoseResetIsRefusedIsDeleted(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		id := r.acquire("a").Port.ID
		r.editPort(id, fields{"admin_state_up": false})
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Status: http.StatusForbidden, Type: "PolicyNotAuthorized"})

		r.release("a")

		r.assertNoLeak()
		assert.False(t, r.exists(id))
	})
}

func TestPortThatLostItsMarkAndDeviceOwnerComesBackWithBoth(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		before := r.port(r.acquire("a").Port.ID)
		r.editPort(before.ID, fields{"description": "mine now", "device_owner": "compute:nova"})
		r.release("a")
		r.coolDown()

		after := r.port(r.acquire("b").Port.ID)

		assert.Equal(t, before.Description, after.Description)
		assert.Equal(t, before.DeviceOwner, after.DeviceOwner)
	})
}

func TestTagsAreOnEveryPortAndNoOthersSurviveARelease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.cfg.Tags = []string{"k8s", "cluster=blue"}
		r.start()
		id := r.acquire("a").Port.ID
		assert.ElementsMatch(t, r.cfg.Tags, r.port(id).Tags)
		require.NoError(t, r.call(http.MethodPut, "ports/"+id+"/tags", fields{"tags": []string{"k8s", "mine"}}))

		r.release("a")
		r.coolDown()

		require.Len(t, r.ports(), r.cfg.Batch)
		for _, port := range r.ports() {
			assert.ElementsMatch(t, r.cfg.Tags, port.Tags)
		}
	})
}

func TestStoreLeavesNamesAloneUnlessNamePortsIsSet(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		earlier := r.acquire("earlier").Port.ID
		r.settle()
		assert.Equal(t, pool.IdleName, r.port(earlier).Name)

		r.cfg.NamePorts = true
		r.restart()
		r.quarantine()
		r.slow(neutronfake.OpUpdatePort)
		call := r.ask("a", r.spec)
		id := call.lease().Port.ID
		r.settle()

		assert.Zero(t, call.took, "the name is written in the background")
		assert.Equal(t, "a", r.port(id).Name)
		assert.Equal(t, "earlier", r.port(earlier).Name)
		r.release("a")
		r.coolDown()
		assert.Equal(t, pool.IdleName, r.port(id).Name)
	})
}
