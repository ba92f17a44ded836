package pool_test

import (
	"bytes"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestOwnersGetAddressesOfASubnetThatWasJustAdded(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.network = r.addNetwork("10.1.0.0/28")
		r.spec = r.specIn(r.network)
		r.start()
		pods := r.runPods("old", 10)
		r.fake.AddSubnet(neutronfake.SubnetOpts{NetworkID: r.network.ID, CIDR: "10.2.0.0/24"})

		pods = append(pods, r.runPods("new", 30)...)

		assert.Len(t, r.Snapshot().Pools, 1, "the old pool is left behind")
		r.restart()
		r.assertHolds(pods...)
		r.assertNoLeak()
	})
}

func TestSubnetThatIsAddedToEveryPortReplacesIdlePortsOnceAtMost(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.runPods("pod", 1)
		client := r.fake.DirectClient()
		subnet := fields{"network_id": r.network.ID, "ip_version": 6, "cidr": "fd00::/64", "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"}
		_, err := client.Post(t.Context(), client.ServiceURL("subnets"), fields{"subnet": subnet}, nil, nil) //nolint:bodyclose // gophercloud closes it.
		require.NoError(t, err)
		r.pass(20 * time.Minute)
		r.fake.ResetCalls()
		r.pass(time.Hour)

		assert.Empty(t, r.creates())
		assert.Len(t, r.acquire("next").Port.Addresses, 2)
		r.assertNoLeak()
	})
}

func TestOwnerMayChooseTwoAddressesOfOneSubnet(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		req := r.request("pod")
		req.Addresses = []netip.Addr{netip.MustParseAddr("10.0.0.8"), netip.MustParseAddr("10.0.0.9")}
		lease := r.submit(req).lease()
		assert.Equal(t, []int{1}, r.creates())
		r.restart()
		r.pass(time.Hour)
		r.assertHolds(lease)
	})
}

func TestOwnerIsRefusedWithTheCauseIfEveryNewPortIsUnusable(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.editReplies(func(_ *http.Request, body []byte) []byte {
			return bytes.ReplaceAll(body, []byte(`"binding:vnic_type":"normal"`), []byte(`"binding:vnic_type":"direct"`))
		})
		r.start()
		err := r.ask("pod", r.spec).result()
		require.ErrorIs(t, err, pool.ErrConflict)
		assert.ErrorContains(t, err, `VNIC type "direct"`)
		r.pass(time.Hour)
		assert.Len(t, r.creates(), 3)
	})
}

func TestPrewarmFollowsItsPoolToANewSubnet(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		r.runPods("pod", 1)
		r.fake.AddSubnet(neutronfake.SubnetOpts{NetworkID: r.network.ID, CIDR: "10.2.0.0/24"})
		r.pass(6 * time.Minute)
		r.slow(neutronfake.OpCreatePort)
		r.prewarm(r.spec, 40)
		assert.GreaterOrEqual(t, len(r.idle()), 40)
	})
}

func TestChosenAddressOutlastsOneUnusablePort(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.editReplies(func(_ *http.Request, body []byte) []byte {
			if len(r.creates()) > 1 {
				return body
			}
			return bytes.ReplaceAll(body, []byte(`"binding:vnic_type":"normal"`), []byte(`"binding:vnic_type":"direct"`))
		})
		r.start()
		assert.Equal(t, chosenAddress, addressOf(r.askFor("pod", chosenAddress).lease()))
		assert.Len(t, r.creates(), 2)
	})
}
