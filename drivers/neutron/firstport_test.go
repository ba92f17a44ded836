package neutron_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// newSiteWithFullSpec has a Spec that leaves no default to the network.
func newSiteWithFullSpec(t *testing.T, network neutronfake.NetworkOpts) *site {
	s := newSite(t, network)
	s.spec.ProjectID, s.spec.SubnetIDs = s.network.ProjectID, []string{s.network.Subnets[0].ID}
	s.spec.SecurityGroupIDs = []string{s.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID}
	return s
}

func TestFirstPortOfAFullSpecDoesNotWaitForItsNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSiteWithFullSpec(t, neutronfake.NetworkOpts{MTU: 1400})
		s.Inject(neutronfake.OpListNetworks, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: time.Second})
		s.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 2 * time.Second})
		start := time.Now()
		port := s.ports(1)[0]
		assert.Equal(t, 2*time.Second, time.Since(start))
		require.NoError(t, port.Defect)
		assert.Equal(t, 1400, port.Port.MTU)
		assert.Equal(t, 2, s.CallCount(neutronfake.OpListNetworks, neutronfake.OpListSubnets), "each is read once")
	})
}

func TestFirstPortOfAFullSpecIsLikeTheSecond(t *testing.T) {
	for name, network := range map[string]neutronfake.NetworkOpts{
		"plain":            {},
		"no port security": {NoPortSecurity: true},
		"routed":           {Segments: []neutronfake.SegmentOpts{{CIDRs: []string{"10.0.0.0/24"}, Hosts: []string{host}}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSiteWithFullSpec(t, network)
			before := resolve(t, s.backend, s.spec)
			first, second := create(t, s.backend, before, 1)[0], s.ports(1)[0]
			assert.Equal(t, resolve(t, s.backend, s.spec), before)
			require.NoError(t, first.Defect)
			assert.Equal(t, second.Spec, first.Spec)
			assert.Len(t, s.Ports(), 2)
		})
	}
}

func TestFirstPortOfAFullSpecOutlivesAFailedReadOfItsNetwork(t *testing.T) {
	s := newSiteWithFullSpec(t, neutronfake.NetworkOpts{MTU: 1400})
	s.Inject(neutronfake.OpListNetworks, 1, neutronfake.Fault{})
	port := s.ports(1)[0]
	require.NoError(t, port.Defect)
	assert.Equal(t, 1400, port.Port.MTU)
}

func TestFirstPortOfAFullSpecHasItsAddressThoughItsNetworkStaysUnread(t *testing.T) {
	s := newSiteWithFullSpec(t, neutronfake.NetworkOpts{})
	s.Inject(neutronfake.OpListNetworks, neutronfake.Always, neutronfake.Fault{})
	port := s.ports(1)[0]
	require.ErrorIs(t, port.Defect, pool.ErrNotReady)
	require.Len(t, port.Port.Addresses, 1)
	assert.Equal(t, s.spec.SubnetIDs[0], port.Port.Addresses[0].SubnetID)
}

func TestFirstPortOfAFullSpecUsesANetworkThatWasReadMeanwhile(t *testing.T) {
	s := newSiteWithFullSpec(t, neutronfake.NetworkOpts{})
	target := resolve(t, s.backend, s.spec)
	resolve(t, s.backend, pool.Spec{NetworkID: s.spec.NetworkID, Host: host})
	require.NoError(t, create(t, s.backend, target, 1)[0].Defect)
	assert.Equal(t, 1, s.CallCount(neutronfake.OpListNetworks))
}

func TestFirstPortOfAFullSpecIsToldThatItsHostIsOnAnotherSegment(t *testing.T) {
	s := newSiteWithFullSpec(t, neutronfake.NetworkOpts{Segments: []neutronfake.SegmentOpts{
		{CIDRs: []string{"10.0.0.0/24"}, Hosts: []string{"node-2"}}, {CIDRs: []string{"10.0.1.0/24"}, Hosts: []string{host}},
	}})
	_, err := s.backend.Create(t.Context(), pool.Order{Target: resolve(t, s.backend, s.spec), Count: 1})
	require.ErrorIs(t, err, pool.ErrBinding)
}
