//go:build live

package neutron_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

func TestLiveConformance(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	binder := c.Binder()
	pooltest.Run(t, pooltest.Fixture{
		NewBackend:   func() (pool.Backend, error) { return neutron.NewBackend(binder) },
		Spec:         pool.Spec{Host: c.Host(0), NetworkID: c.Network("10.61.0.0/24").ID},
		OtherGroupID: c.ClosedGroup(),
		OtherHost:    c.Host(1),
		Soil: func(t *testing.T, id string) {
			_, err := binder.Put(t.Context(), binder.ServiceURL("ports", id), livetest.Fields{"port": everyResidue()}, nil, //nolint:bodyclose // gophercloud closes it.
				&gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}})
			require.NoError(t, err)
		},
	})
}

func TestLiveRoutedPortFollowsItsHost(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	network := c.RoutedNetwork("10.62.1.0/30", "10.62.2.0/24")
	// Seeing a host's segments takes the admin role, and on Neutron 26 a profile takes service.
	checkRoutedMoves(t, newBackend(t, c.User("admin", "service").Client()), routedSite{
		networkID: network.ID, subnetIDs: network.SubnetIDs, hosts: []string{c.Host(0), c.Host(1), c.Host(2)},
	})
}

func TestLivePortGetsTheSLAACAddressThatResolvePredicts(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	network := c.Network("10.63.0.0/24")
	slaac := c.Subnet(network.ID, "fd00:63::/64", livetest.Fields{"enable_dhcp": true, "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"})
	plain := c.CreatePort(network.ID, livetest.Fields{"fixed_ips": []livetest.Fields{{"subnet_id": network.SubnetIDs[0]}}})
	require.Len(t, plain.FixedIPs, 2, "Neutron adds the address unasked")

	b := newBackend(t, c.Admin)
	target := resolve(t, b, pool.Spec{Host: c.Host(0), SubnetIDs: []string{strings.ToUpper(network.SubnetIDs[0])}})
	assert.ElementsMatch(t, []string{network.SubnetIDs[0], slaac}, target.Spec.SubnetIDs)
	for _, port := range create(t, b, target, 2) {
		assert.NoError(t, port.Defect)
		assert.Equal(t, target.Spec, port.Spec)
	}
}

func TestLiveDefaultGroupOfAProjectThatHasNoneYet(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	project := c.Project(1)
	b := newBackend(t, c.Admin)
	target := resolve(t, b, pool.Spec{ProjectID: project.ProjectID, NetworkID: c.Network("10.64.0.0/24").ID})
	assert.Equal(t, target.Spec, create(t, b, target, 1)[0].Spec)

	_, err := b.Create(t.Context(), order(target, 1))
	assert.ErrorIs(t, err, pool.ErrQuota)
}

func TestLiveMemberIsToldWhichRightItLacks(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	checkMemberIsRefused(t, c.Admin, c.Member(), pool.Spec{Host: c.Host(0), NetworkID: c.Network("10.65.0.0/24").ID})
}

func TestLiveAMoveToAnotherSegmentIsUndoneWithItsAddress(t *testing.T) {
	t.Parallel()
	c := livetest.New(t)
	b := newBackend(t, c.Admin)
	network := c.RoutedNetwork("10.1.0.0/24", "10.2.0.0/24")
	was := create(t, b, resolve(t, b, pool.Spec{Host: c.Host(0), NetworkID: network.ID}), 1)[0]
	moved, err := b.Bind(t.Context(), was.Handle, to(c.Host(1)))
	require.NoError(t, err)
	require.NotEqual(t, was.Port.Addresses, moved.Port.Addresses)

	back, err := b.Bind(t.Context(), moved.Handle, pool.Move{Placement: pool.Placement{Host: c.Host(0)}, Restore: &was.Port})
	require.NoError(t, err)
	require.NoError(t, back.Defect)
	require.Equal(t, was.Port.Addresses, back.Port.Addresses)
}
