//go:build live

package acceptance_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
)

type liveCloud struct{ *livetest.Cloud }

func (c liveCloud) withQuota(ports int) cloud { return liveCloud{c.Project(ports)} }

func newLiveStage(t *testing.T) (*stage, *livetest.Cloud) {
	c := livetest.New(t)
	return newStage(t, liveCloud{c}, c.Admin, c.Name), c
}

func TestLiveScenarios(t *testing.T) {
	t.Parallel()
	for _, scenario := range scenarios {
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			s, _ := newLiveStage(t)
			scenario.play(t, s)
		})
	}
}

// It is not parallel, since it takes Neutron away from every other test.
func TestLiveNeutronRestartDuringABurstFailsNoOwner(t *testing.T) {
	s, c := newLiveStage(t)
	c.RequireLab()
	spec := s.newSpec("10.10.0.0/24")
	s.cfg.Batch, s.cfg.MaxCallsPerPool = 2, 1
	s.start()
	var burst errgroup.Group
	ctx, owners := s.ctx(), pods(12)
	for _, owner := range owners {
		burst.Go(func() error {
			_, err := s.Acquire(ctx, pool.Request{Owner: owner, Spec: spec})
			return err
		})
	}
	s.await("the first lease", func() bool { return s.Stats().Ports.Leased > 0 })

	c.RestartNeutron()

	require.NoError(t, burst.Wait())
	met := slices.ContainsFunc(s.Stats().Calls, func(n pool.CallCount) bool { return n.Passing+n.Unknown > 0 })
	assert.True(t, met, "the burst was over before Neutron stopped")
	for _, lease := range s.acquire(spec, owners...) {
		stored := s.port(lease.Port.ID)
		assert.Equal(t, lease.Owner, stored.Name)
		assert.Equal(t, "ovs", stored.VIFType)
	}
	_, err := s.Reconcile(s.ctx())
	require.NoError(t, err)
	s.assertNoLeak(spec.NetworkID)
}

func TestLiveRevokedTokenIsRenewedOnce(t *testing.T) {
	t.Parallel()
	s, _ := newLiveStage(t)
	spec := s.newSpec("10.10.0.0/24")
	var refused atomic.Bool
	var used sync.Map
	s.intercept(func(req *http.Request, reply *http.Response) bool {
		if reply.StatusCode == http.StatusUnauthorized {
			refused.Store(true)
		} else if refused.Load() && strings.Contains(req.URL.Path, "/v2.0/") {
			used.Store(req.Header.Get("X-Auth-Token"), true)
		}
		return true
	})
	s.start()
	require.NoError(t, s.Prewarm(s.ctx(), spec, 3))
	// Neutron goes on trusting a token that it has seen, so revoke one that it has not.
	require.NoError(t, s.client.Reauthenticate(s.ctx(), ""))
	keystone, err := openstack.NewIdentityV3(s.client.ProviderClient, gophercloud.EndpointOpts{})
	require.NoError(t, err)
	require.NoError(t, tokens.Revoke(s.ctx(), keystone, s.client.Token()).Err)

	s.acquire(spec, pods(4)...)

	assert.True(t, refused.Load())
	renewed := 0
	for range used.Range {
		renewed++
	}
	assert.Equal(t, 1, renewed)
	s.assertNoLeak(spec.NetworkID)
}
