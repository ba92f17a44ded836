package pool_test

import (
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/portsbinding"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func (r *rig) lend(owner, portID, host string) *pending {
	return r.submit(pool.Request{Owner: owner, PortID: portID, Spec: pool.Spec{Host: host}})
}

func TestLentPortIsBoundAndUnboundAndOtherwiseLeftAsItWas(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.cfg.NamePorts, r.cfg.Tags = true, []string{"k8s"}
		r.start()
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID, Name: "vip", Description: "mine", Tags: []string{"red"}})

		lease := r.lend("a", own.ID, r.spec.Host).lease()
		assert.Equal(t, lease, r.lend("a", own.ID, r.spec.Host).lease())
		assert.True(t, r.Snapshot().Leases[0].Borrowed)
		r.reconcile()
		r.release("a")
		r.coolDown()

		after := r.port(own.ID)
		after.Revision = own.Revision
		assert.Equal(t, own, after)
		assert.Empty(t, r.idle())
	})
}

func TestLentPortTakesGroupsOnlyIfTheSpecNamesSome(t *testing.T) {
	onBareMetal(t, func(_ *testing.T, r *rig) {
		r.useStore()
		r.start()
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})

		r.submit(pool.Request{Owner: "a", PortID: own.ID, Spec: r.spec}).lease()
	})
}

func TestLentPortIsNeverReaddressed(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID, SubnetIDs: []string{r.network.Subnets[0].ID}})
		r.lend("a", own.ID, "rack1-a").lease()
		r.restart()

		assert.ErrorIs(t, r.bindErr("a", "rack2"), pool.ErrBinding)
		r.bind("a", "")
		r.bind("a", "rack1-b")
		r.release("a")

		assert.Equal(t, own.FixedIPs, r.port(own.ID).FixedIPs)
	})
}

func TestPortThatIsInUseOrMissingCannotBeLent(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		add := func(opts neutronfake.PortOpts) string {
			opts.NetworkID = r.network.ID
			return r.fake.AddPort(opts).ID
		}
		r.prewarm(r.spec, 1)
		taken := map[string]string{
			"lent by another owner": r.lend("other", add(neutronfake.PortOpts{}), "").lease().Port.ID,
			"pooled":                r.idle()[0],
			"a server's":            add(neutronfake.PortOpts{DeviceID: "server-1", DeviceOwner: "compute:nova"}),
			"on another host":       add(neutronfake.PortOpts{Host: r.addHost()}),
			"another deployment's":  add(neutronfake.PortOpts{Description: pool.Mark{ID: "x", Driver: r.driver, Record: pool.RecordHeld}.String()}),
		}
		r.fake.ResetCalls()

		for why, id := range taken {
			err := r.lend("a", id, r.spec.Host).result()
			assert.ErrorIs(t, err, pool.ErrConflict, why)
			assert.ErrorContains(t, err, id, why)
		}
		assert.ErrorIs(t, r.lend("a", missingID, r.spec.Host).result(), pool.ErrNotFound)

		r.settle()
		assert.Empty(t, r.writes())
	})
}

func TestLentPortThatCannotBeBoundIsLeftUnbound(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})

		require.ErrorIs(t, r.lend("a", own.ID, "unknown").result(), pool.ErrBinding)

		r.settle()
		assert.Empty(t, r.port(own.ID).Host)
		r.lend("a", own.ID, r.spec.Host).lease()
	})
}

func TestLentPortIsNotAdoptedThoughAdoptCoversIt(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.adoptFromKuryr()
		r.start()
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID, DeviceOwner: "compute:kuryr", Tags: []string{"blue"}})
		r.lend("a", own.ID, r.spec.Host).lease()
		r.restart()

		r.release("a")
		r.restart()
		r.drain(pool.Selector{All: true})

		assert.True(t, r.exists(own.ID))
	})
}

func TestLentPortGetsItsGroupsBackAfterOurOwnLateWrite(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})
		r.lend("a", own.ID, r.spec.Host).lease()
		earlier := r.fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID
		later := r.fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID

		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Effect: neutronfake.AppliedLate, Delay: 10 * time.Second})
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{earlier}))
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{later}))
		r.pass(time.Minute)

		assert.Equal(t, []string{later}, r.port(own.ID).SecurityGroupIDs)
	})
}

func TestLateUnbindOfALentPortMissesItsNextLease(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})
		r.lend("a", own.ID, r.spec.Host).lease()

		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Effect: neutronfake.AppliedLate, Delay: 20 * time.Second})
		r.release("a")
		r.lend("b", own.ID, r.spec.Host).lease()
		r.pass(time.Minute)

		assert.Equal(t, r.spec.Host, r.port(own.ID).Host)
	})
}

func TestLentPortThatAPredecessorUnbindsLateIsBoundAgain(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		r.acquire("resident")
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})
		r.restart()
		r.lend("a", own.ID, r.spec.Host).lease()
		require.NoError(t, ports.Update(t.Context(), r.fake.Client(), own.ID, portsbinding.UpdateOptsExt{UpdateOptsBuilder: ports.UpdateOpts{}, HostID: new("")}).Err)

		r.pass(time.Minute)

		assert.Equal(t, r.spec.Host, r.port(own.ID).Host)
	})
}
