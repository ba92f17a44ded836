//go:build live

package livetest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
)

func TestLiveHelpersLeaveNothingBehind(t *testing.T) {
	observer := livetest.New(t)
	var project string
	t.Run("make one of everything", func(t *testing.T) {
		c := livetest.New(t).Project(50)
		project = c.ProjectID
		vm := c.VM(c.Host(0))
		pods := c.Network("10.1.0.0/24", "fd00:1::/64")
		open, closed := c.OpenGroup(), c.ClosedGroup()

		subport := c.CreatePort(pods.ID, livetest.Fields{"security_groups": []string{closed}})
		c.AddSubport(vm.TrunkID, subport.ID, 7)
		assert.Equal(t, map[string]int{subport.ID: 7}, c.Subports(vm.TrunkID))
		bound := c.CreatePort(pods.ID, livetest.Fields{"binding:host_id": c.Host(1), "security_groups": []string{open}})
		require.Len(t, bound.FixedIPs, 2)
		c.Plug(subport.ID)
		c.Plug(bound.ID)
		c.AwaitStatus(bound.ID, "ACTIVE")
		assert.True(t, c.Ping(subport.ID, bound.FixedIPs[0].Address))
		assert.False(t, c.Ping(bound.ID, subport.FixedIPs[0].Address))
		c.FloatingIP(bound.ID)

		routed := c.RoutedNetwork("10.2.0.0/28", "10.2.1.0/28")
		placed := c.CreatePort(routed.ID, livetest.Fields{"binding:host_id": c.Host(1)})
		assert.Equal(t, routed.SubnetIDs[1], placed.FixedIPs[0].SubnetID)
	})
	for _, collection := range []string{"ports", "networks", "trunks", "routers", "floatingips"} {
		var reply map[string][]struct{ ID string }
		observer.Get(collection+"?project_id="+project, &reply)
		assert.Empty(t, reply[collection], collection)
	}
}
