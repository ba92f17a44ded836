package pool_test

import (
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

var (
	chosenAddress = netip.MustParseAddr("10.0.0.250")
	chosenMAC     = net.HardwareAddr{0x02, 0, 0, 0, 0, 0x01}
)

func (r *rig) askFor(owner string, address netip.Addr) *pending {
	return r.submit(pool.Request{Owner: owner, Spec: r.spec, Addresses: []netip.Addr{address}})
}

func addressOf(lease pool.Lease) netip.Addr { return lease.Port.Addresses[0].Prefix.Addr() }

func TestChosenAddressAndMACLastForOneLease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		req := pool.Request{Owner: "db", Spec: r.spec, Addresses: []netip.Addr{chosenAddress}, MAC: chosenMAC}
		lease := r.submit(req).lease()
		assert.Equal(t, chosenAddress, addressOf(lease))
		assert.Equal(t, chosenMAC, lease.Port.MAC)

		r.restart()
		assert.Equal(t, lease.Port.ID, r.submit(req).lease().Port.ID)
		require.ErrorIs(t, r.askFor("db", chosenAddress.Next()).result(), pool.ErrConflict)
		r.release("db")
		r.settle()
		assert.False(t, r.exists(lease.Port.ID))
		r.assertNoLeak()
	})
}

func TestUnleasedPortOfAnyPoolGivesUpItsAddress(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		elsewhere := r.specOn(r.addHost())
		cooling := r.acquireWith("gone", elsewhere)
		r.prewarm(elsewhere, 1)
		idle := r.port(r.idle()[0]).FixedIPs[0].Address
		r.release("gone")

		for owner, address := range map[string]netip.Addr{"of-idle": idle, "of-cooling": addressOf(cooling)} {
			asked := r.askFor(owner, address)
			assert.Equal(t, address, addressOf(asked.lease()))
			assert.Less(t, asked.took, 2*time.Second)
		}
		r.assertNoLeak()
	})
}

func TestRecoveredPortGivesUpItsAddress(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 1)
		address := r.port(r.idle()[0]).FixedIPs[0].Address
		r.restart()
		assert.Equal(t, address, addressOf(r.askFor("db", address).lease()))
		r.assertNoLeak()
	})
}

func TestAddressOfAnOwnerOrAStrangerIsInUse(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		owned, strangers := r.acquire("first"), r.addPort(neutronfake.PortOpts{})
		require.ErrorIs(t, r.askFor("second", addressOf(owned)).result(), pool.ErrAddressInUse)
		require.ErrorIs(t, r.askFor("second", strangers.FixedIPs[0].Address).result(), pool.ErrAddressInUse)
		require.ErrorIs(t, r.submit(pool.Request{Owner: "second", Spec: r.spec, MAC: owned.Port.MAC}).result(), pool.ErrAddressInUse)
		r.assertHolds(owned)
		assert.Len(t, r.ports(), 2)
	})
}

func TestOneOfTwoOwnersGetsAContestedAddress(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.slow(neutronfake.OpCreatePort)
		first, second := r.askFor("first", chosenAddress), r.askFor("second", chosenAddress)
		assert.Equal(t, chosenAddress, addressOf(first.lease()))
		require.ErrorIs(t, second.result(), pool.ErrAddressInUse)
		r.assertNoLeak()
	})
}

func TestChosenAddressMovesToAnotherHostRightAfterItsRelease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.askFor("db/1", chosenAddress).lease()
		r.release("db/1")
		r.spec.Host = r.addHost()
		moved := r.askFor("db/2", chosenAddress)
		assert.Equal(t, chosenAddress, addressOf(moved.lease()))
		assert.Less(t, moved.took, 2*time.Second)
		r.assertNoLeak()
	})
}

func TestChosenAddressSurvivesALostReply(t *testing.T) {
	for name, fault := range map[string]func(*rig){
		"applied": func(r *rig) { r.loseReply(neutronfake.OpCreatePort) },
		"late":    func(r *rig) { r.landLate(neutronfake.OpCreatePort, 50*time.Millisecond) },
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, r *rig) {
				r.start()
				fault(r)
				assert.Equal(t, chosenAddress, addressOf(r.askFor("db", chosenAddress).lease()))
				r.assertNoLeak()
			})
		})
	}
}

func TestBadAddressCostsNoPort(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		for _, address := range []netip.Addr{{}, netip.MustParseAddr("224.0.0.1"), netip.MustParseAddr("10.9.9.9"), netip.MustParseAddr("10.0.0.255")} {
			err := r.askFor("db", address).result()
			require.ErrorIs(t, err, pool.ErrInvalid, address)
			require.ErrorContains(t, err, address.String())
		}
		require.ErrorIs(t, r.submit(pool.Request{Owner: "db", Spec: r.spec, MAC: net.HardwareAddr{1, 2, 3}}).result(), pool.ErrInvalid)
		r.settle()
		assert.Empty(t, r.ports())
	})
}

func TestChosenMACOutlastsAFailedFirstWrite(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.cfg.Tags = []string{"k8s"}
		r.start()
		r.prewarm(r.spec, 1)
		r.settle()
		r.fake.Inject(neutronfake.OpUpdateTags, 1, neutronfake.Fault{Status: http.StatusTooManyRequests})

		assert.Equal(t, chosenMAC, r.submit(pool.Request{Owner: "db", Spec: r.spec, MAC: chosenMAC}).lease().Port.MAC)
	})
}
