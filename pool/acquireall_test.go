package pool_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func (r *rig) requests(owners ...string) (reqs []pool.Request) {
	for _, owner := range owners {
		reqs = append(reqs, r.request(owner))
	}
	return reqs
}

func TestAcquireAllGivesTheLeasesInOrder(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		reqs := r.requests("pod/eth0", "pod/eth1")
		reqs[1].Spec = r.specIn(r.addNetwork("10.1.0.0/24"))
		leases, err := r.AcquireAll(r.ctx(), reqs...)
		require.NoError(t, err)
		for i, lease := range leases {
			r.assertAsAsked(reqs[i], lease)
		}
		_, err = r.AcquireAll(r.ctx(), reqs[0], reqs[0])
		require.ErrorIs(t, err, pool.ErrInvalid)
	})
}

func TestAcquireAllThatFailsKeepsOnlyEarlierLeases(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		earlier := r.acquire("pod/eth0")
		reqs := r.requests("pod/eth0", "pod/eth1", "pod/eth2")
		reqs[2].NetworkID = missingID
		_, err := r.AcquireAll(r.ctx(), reqs...)
		require.ErrorIs(t, err, pool.ErrNotFound)
		require.ErrorContains(t, err, "pod/eth2")
		r.assertNoLeak()
		assert.Len(t, r.Snapshot().Leases, 1)
		r.assertHolds(earlier)
	})
}

func TestOneOfTwoGroupsGetsAllOfTheScarcePorts(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.allowPorts(4)
		r.slow(neutronfake.OpCreatePort)
		var results []<-chan error
		// Each begins on another network, so that each gets a part of what it needs.
		specs := []pool.Spec{r.spec, r.specIn(r.addNetwork("10.1.0.0/24"))}
		for i, pod := range []string{"a", "b"} {
			reqs := r.requests(numbered(pod, 3)...)
			for j := range reqs {
				reqs[j].Spec = specs[(i+j)%2]
			}
			results = append(results, r.background(func(ctx context.Context) error {
				_, err := r.AcquireAll(ctx, reqs...)
				return err
			}))
		}
		refused, other := <-results[0], <-results[1]
		if refused == nil {
			refused, other = other, refused
		}
		require.NoError(t, other)
		require.ErrorIs(t, refused, pool.ErrQuota)
		assert.Len(t, r.Snapshot().Leases, 3)
	})
}

func TestAFailedAcquireAllKeepsALeaseThatAnotherCallWasGiven(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		hanging := r.addNetwork("10.1.0.0/24")
		r.start()
		r.afflict(neutronfake.Fault{Reply: neutronfake.Hang}, neutronfake.OpCreatePort, hanging.ID)
		pod := func(name string) []pool.Request {
			return []pool.Request{{Owner: name + "/eth0", Spec: r.spec}, {Owner: name + "/eth1", Spec: r.specIn(hanging)}}
		}
		var calls sync.WaitGroup
		for i, name := range []string{"shared", "repeated", "repeated"} {
			calls.Go(func() {
				_, err := r.AcquireAll(r.within(time.Duration(10+i)*time.Second), pod(name)...)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			})
		}
		r.pass(5 * time.Second)
		given := r.acquireWith("shared/eth0", r.spec)
		calls.Wait()
		r.pass(time.Second)

		kept, _ := r.Lookup("shared/eth0")
		assert.Equal(t, given.Port.ID, kept.Port.ID)
		_, found := r.Lookup("repeated/eth0")
		assert.False(t, found)
	})
}

func TestManyAcquireAllsPastALimitAreRefusedTogether(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.fake.Configure(neutronfake.WithLatency(neutronfake.LabLatency()))
		small := r.specIn(r.addNetwork("10.1.0.0/29"))
		r.start()
		began, served := time.Now(), 0
		var calls []<-chan error
		for _, pod := range numbered("pod", 30) {
			calls = append(calls, r.background(func(ctx context.Context) error {
				_, err := r.AcquireAll(ctx, r.request(pod+"/eth0"), pool.Request{Owner: pod + "/eth1", Spec: small})
				return err
			}))
		}
		for _, call := range calls {
			if err := <-call; err == nil {
				served++
			} else {
				assert.ErrorIs(t, err, pool.ErrNoAddresses)
			}
		}
		assert.Equal(t, 5, served)
		assert.Less(t, time.Since(began), 15*time.Second)
	})
}
