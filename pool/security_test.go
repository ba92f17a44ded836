package pool_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestEachSecurityModeIsAppliedAndSurvivesARestart(t *testing.T) {
	for _, security := range []pool.Security{pool.SecurityGroups, pool.DenyAll, pool.SecurityOff} {
		t.Run(security.String(), func(t *testing.T) {
			onEachDriver(t, func(t *testing.T, r *rig) {
				byNeutron := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID})
				r.spec.SecurityGroupIDs, r.spec.Security = nil, security
				r.start()
				r.prewarm(r.spec, 8)
				r.restart()
				r.quarantine()

				lease := r.acquire("a")

				if security == pool.SecurityGroups {
					assert.Equal(t, byNeutron.SecurityGroupIDs, r.port(lease.Port.ID).SecurityGroupIDs)
				}
				assert.Len(t, r.writes(), 1, "only the name is written")
			})
		})
	}
}

func TestNetworkWithoutPortSecurityNeedsNoGroups(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		open := r.fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}, NoPortSecurity: true})
		r.start()

		lease := r.acquireWith("a", pool.Spec{Host: r.spec.Host, NetworkID: open.ID})

		assert.Equal(t, pool.SecurityOff, lease.Spec.Security)
		assert.False(t, r.port(lease.Port.ID).PortSecurity)
		assert.True(t, r.port(r.acquireWith("b", r.specIn(open)).Port.ID).PortSecurity, "groups turn it on")
	})
}

func TestMissTakesABlankPortForOneUpdate(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.blank(), 1)
		blank := r.idle()[0]
		r.fake.ResetCalls()

		lease := r.acquireWith("a", r.specWith(r.addGroup()))

		assert.Equal(t, blank, lease.Port.ID)
		assert.Len(t, r.writes(), 1)
	})
}

func TestOnlyOneOfTwoRequestsGetsTheOneBlankPort(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.blank(), 1)
		r.slow(neutronfake.OpUpdatePort)

		a, b := r.ask("a", r.specWith(r.addGroup())), r.ask("b", r.specWith(r.addGroup()))

		assert.NotEqual(t, a.lease().Port.ID, b.lease().Port.ID)
		assert.Len(t, r.ports(), 2)
	})
}

func TestBlankPortStaysAccountedForWhenItsUpdateFails(t *testing.T) {
	for name, fault := range map[string]neutronfake.Fault{
		"refused": {Status: http.StatusForbidden, Type: "PolicyNotAuthorized"},
		"passing": {Status: http.StatusServiceUnavailable},
		"lost":    {Effect: neutronfake.Applied, Reply: neutronfake.DropConnection},
		"late":    {Effect: neutronfake.AppliedLate, Reply: neutronfake.DropConnection, Delay: 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, r *rig) {
				r.onDemand()
				r.start()
				r.prewarm(r.blank(), 1)
				r.fake.Inject(neutronfake.OpUpdatePort, 1, fault)

				call := r.ask("a", r.specWith(r.addGroup()))

				if name == "refused" {
					assert.ErrorIs(t, call.result(), pool.ErrForbidden)
				} else {
					call.lease()
				}
				r.assertNoLeak()
				assert.Len(t, r.ports(), 1)
				r.acquire("b")
			})
		})
	}
}

func TestBlankPortOfACancelledCallerIsBlankedAgain(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.blank(), 1)
		r.slow(neutronfake.OpUpdatePort)

		r.ask("a", r.specWith(r.addGroup())).cancel()
		r.coolDown()
		r.coolDown()

		r.acquire("b")
		assert.Len(t, r.ports(), 1)
	})
}

func TestSetSecurityGroupsReplacesTheGroups(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		id, other := r.acquire("a").Port.ID, r.addGroup()
		r.settle()
		r.fake.ResetCalls()
		r.refuse(neutronfake.OpUpdatePort, 1)

		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{other, r.group}))
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{r.group, other, other}))

		assert.ElementsMatch(t, []string{r.group, other}, r.port(id).SecurityGroupIDs)
		assert.Equal(t, 2, r.fake.CallCount(), "one retry, and nothing for the repetition")
		assert.Empty(t, r.reconcile().Findings)
		r.restart()
		lease, _ := r.Lookup("a")
		assert.ElementsMatch(t, []string{r.group, other}, lease.Spec.SecurityGroupIDs)
	})
}

func TestSetSecurityGroupsWithNoneDeniesAll(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		open := r.specWith()
		open.Security = pool.SecurityOff
		for _, lease := range []pool.Lease{r.acquire("filtered"), r.acquireWith("open", open)} {
			require.NoError(t, r.SetSecurityGroups(r.ctx(), lease.Owner, nil))

			assert.Empty(t, r.port(lease.Port.ID).SecurityGroupIDs)
			assert.True(t, r.port(lease.Port.ID).PortSecurity)
		}
	})
}

func TestSetSecurityGroupsSaysWhatIsMissing(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquire("a").Port.ID

		assert.ErrorIs(t, r.SetSecurityGroups(r.ctx(), "nobody", nil), pool.ErrUnknownOwner)
		assert.ErrorIs(t, r.SetSecurityGroups(r.ctx(), "a", []string{missingID}), pool.ErrNotFound)
		assert.Equal(t, []string{r.group}, r.port(id).SecurityGroupIDs)
		assert.True(t, r.holds("a"), "a missing group is not a missing port")

		r.deletePort(id)
		assert.ErrorIs(t, r.SetSecurityGroups(r.ctx(), "a", nil), pool.ErrPortGone)
		assert.Equal(t, []string{"a"}, r.told(pool.EventPortGone))
	})
}

func TestChangesOfGroupsLandInTheOrderTheyWereAskedFor(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		id, last := r.acquire("a").Port.ID, r.addGroup()
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: time.Second})
		first := r.background(func(ctx context.Context) error { return r.SetSecurityGroups(ctx, "a", nil) })

		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{last}))

		assert.NoError(t, <-first)
		assert.Equal(t, []string{last}, r.port(id).SecurityGroupIDs)
	})
}

func TestGroupsThatLandLateAreSetRightAgain(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		id, last := r.acquire("a").Port.ID, r.addGroup()
		r.landLate(neutronfake.OpUpdatePort, 10*time.Second)
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{r.addGroup()}))
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{last}))

		r.pass(time.Minute)

		assert.Equal(t, []string{last}, r.port(id).SecurityGroupIDs)
	})
}

func TestRegroupedPortReturnsWithItsPoolsGroups(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		id := r.acquire("a").Port.ID
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{r.addGroup()}))
		r.release("a")
		r.coolDown()
		assert.Empty(t, r.idle(), "it has only just lost the other group")
		r.coolDown()

		assert.Equal(t, id, r.acquire("b").Port.ID)
	})
}
