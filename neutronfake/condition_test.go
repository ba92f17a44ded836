package neutronfake_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/portpool/portpool/neutronfake" //nolint:revive // the tables read better without the prefix
)

func TestLaggingReadsShowThePast(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		old := f.addPort(PortOpts{}).ID
		f.Configure(WithReadLag(time.Minute))
		f.list(ports.ListOpts{})
		young := f.addPort(PortOpts{}).ID
		require.NoError(t, f.update(young, map[string]any{"name": "writes see the present"}))
		require.NoError(t, f.DeletePort(old))

		time.Sleep(time.Minute - time.Second)
		assert.Equal(t, []string{old}, f.list(ports.ListOpts{}))
		assert.ErrorContains(t, f.send(http.MethodGet, "ports/"+young, nil), "PortNotFound")
		time.Sleep(time.Second)
		assert.Equal(t, []string{young}, f.list(ports.ListOpts{}))
	})
}

func TestLostRoleEmptiesListingsUntilItIsBack(t *testing.T) {
	for _, release := range []Release{Release21, Release26} {
		f := newFixture(t, "10.0.0.0/24", WithRelease(release))
		f.addPort(PortOpts{})
		f.client = f.ClientAs("operators", RoleAdmin, RoleMember)
		f.Configure(WithLostRoles(RoleAdmin))
		assert.Empty(t, f.list(ports.ListOpts{}))
		f.Configure(WithLostRoles())
		assert.Len(t, f.list(ports.ListOpts{}), 1)
	}
}

func TestGatewayGivesUpWithAPageWhileNeutronGoesOn(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		start := time.Now()
		var page gophercloud.ErrUnexpectedResponseCode
		require.ErrorAs(t, f.create(t.Context()), &page)
		assert.Equal(t, time.Second, time.Since(start))
		assert.Equal(t, http.StatusGatewayTimeout, page.Actual)
		assert.Equal(t, "text/html", page.ResponseHeader.Get("Content-Type"))
		assert.Empty(t, page.ResponseHeader.Get("X-Openstack-Request-Id"))
		assert.Empty(t, f.Ports())
		f.Wait()
		assert.Len(t, f.Ports(), 1)

		f.Configure(WithLatency(Latency{}))
		f.Inject(OpCreatePort, 1, Fault{Reply: GatewayPage})
		assert.ErrorContains(t, f.create(t.Context()), "<h1>502 Bad Gateway</h1>")
	}, WithGatewayTimeout(time.Second), WithLatency(Latency{Default: Cost{PerCall: time.Minute}}))
}

func TestListingTakesTimeForEachPort(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		require.NoError(t, f.createBulk(7, ""))
		start := time.Now()
		f.list(ports.ListOpts{})
		assert.Equal(t, 7*time.Second, time.Since(start))
	}, WithLatency(Latency{Ops: map[Op]Cost{OpListPorts: {PerItem: time.Second}}}))
}
