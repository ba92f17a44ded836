package pool_test

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func withVIP(address string) *pool.Attributes {
	return &pool.Attributes{AddressPairs: []pool.AddressPair{{Prefix: netip.MustParsePrefix(address + "/32")}}}
}

func (r *rig) askWith(owner string, attributes *pool.Attributes) *pending {
	return r.submit(pool.Request{Owner: owner, Spec: r.spec, Attributes: attributes})
}

func (r *rig) pairsOn(portID string) (addresses []string) {
	for _, pair := range r.port(portID).AddressPairs {
		addresses = append(addresses, pair.IP)
	}
	return addresses
}

func TestAttributesCostOneUpdateOnAWarmPort(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 1)
		r.fake.ResetCalls()
		attributes := withVIP("192.0.2.1")
		attributes.DeviceID = "machine-1"
		port := r.askWith("pod", attributes).lease().Port.ID
		r.askWith("pod", attributes).lease()

		assert.Len(t, r.writes(), 1)
		assert.Equal(t, []string{"192.0.2.1"}, r.pairsOn(port))
		assert.Equal(t, "machine-1", r.port(port).DeviceID)
		assert.Len(t, r.Snapshot().Pools, 1)
	})
}

func TestAttributesLastForOneLease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.Tags = []string{"cluster"}
		r.start()
		attributes := withVIP("192.0.2.1")
		attributes.Tags, attributes.DeviceID = []string{"web"}, "machine-1"
		port := r.askWith("pod", attributes).lease().Port.ID

		r.restart()
		r.acquire("pod") // without attributes, which leaves them
		r.reconcile()
		assert.Equal(t, []string{"192.0.2.1"}, r.pairsOn(port))
		assert.Equal(t, []string{"cluster", "web"}, r.port(port).Tags)

		attributes.AddressPairs = withVIP("192.0.2.2").AddressPairs
		r.askWith("pod", attributes).lease()
		assert.Equal(t, []string{"192.0.2.2"}, r.pairsOn(port))

		r.release("pod")
		r.coolDown()
		require.Equal(t, port, r.acquire("next").Port.ID)
		assert.Empty(t, r.pairsOn(port))
		assert.NotEqual(t, "machine-1", r.port(port).DeviceID)
		assert.Equal(t, []string{"cluster"}, r.port(port).Tags)
	})
}

func TestEmptyAttributesClearThoseOfTheLease(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		port := r.askWith("pod", withVIP("192.0.2.1")).lease().Port.ID
		r.askWith("pod", &pool.Attributes{}).lease()
		assert.Empty(t, r.pairsOn(port))
	})
}

func TestAttributeThatTheCloudLacksCostsNoPort(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 1)
		idle := r.idle()
		require.ErrorIs(t, r.askWith("pod", &pool.Attributes{QoSPolicyID: missingID}).result(), pool.ErrUnsupported)
		r.settle()
		assert.Equal(t, idle, r.idle())
		assert.Equal(t, idle, portIDs(r.ports()))
	})
}

func TestVerifyPassesOverAnIdlePortThatWasTamperedWith(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 2)
		idle := r.idle()
		r.editPort(idle[0], fields{"admin_state_up": false})
		req := pool.Request{Owner: "pod", Spec: r.spec, Verify: true}
		assert.Equal(t, idle[1], r.submit(req).lease().Port.ID)

		r.editPort(idle[1], fields{"admin_state_up": false})
		require.ErrorContains(t, r.submit(req).result(), "is disabled")
		r.assertNoLeak()
	})
}

func TestContextValuesReachTheCallsMadeForAnOwner(t *testing.T) {
	type traceKey struct{}
	onEachDriver(t, func(t *testing.T, r *rig) {
		var untraced sync.Map
		r.editReplies(func(req *http.Request, body []byte) []byte {
			if req.Context().Value(traceKey{}) == nil && req.Method != http.MethodGet {
				untraced.Store(req.Method+" "+req.URL.Path, true)
			}
			return body
		})
		r.onDemand()
		r.start()
		_, err := r.Acquire(context.WithValue(r.ctx(), traceKey{}, "trace-1"), r.request("pod"))
		require.NoError(t, err)
		assert.Positive(t, r.fake.CallCount(neutronfake.OpCreatePort))
		for call := range untraced.Range {
			assert.Fail(t, "a write lacks the caller's values", call)
		}
	})
}

func TestPortNameAndALeasesNameCostNoWriteOfTheirOwn(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		old := r.acquire("old")
		r.cfg.PortName = "pod or pool"
		r.restart()
		r.pass(time.Minute)
		r.fake.ResetCalls()

		pod := r.acquire("pod")
		assert.Empty(t, r.writes())
		node := r.submit(pool.Request{Owner: "node", Spec: r.spec, Attributes: &pool.Attributes{Name: "node 1"}}).lease()
		assert.Len(t, r.writes(), 1)
		r.reconcile()
		for id, name := range map[string]string{old.Port.ID: "pod or pool", pod.Port.ID: "pod or pool", node.Port.ID: "node 1"} {
			assert.Equal(t, name, r.port(id).Name)
		}
		r.release("node")
		r.coolDown()
		assert.Equal(t, "pod or pool", r.port(node.Port.ID).Name)
	})
}

func TestLateResetOfTagsDoesNotRemoveThoseOfTheNextLease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		id := r.acquire("first").Port.ID
		require.NoError(t, r.call(http.MethodPut, "ports/"+id+"/tags", fields{"tags": []string{"left"}}))
		r.landLate(neutronfake.OpUpdateTags, r.cfg.CallTimeout-time.Second)
		r.release("first")
		r.coolDown()

		lease := r.askWith("next", &pool.Attributes{Tags: []string{"own"}}).lease()
		r.pass(r.cfg.CallTimeout)

		require.Equal(t, id, lease.Port.ID)
		assert.Equal(t, []string{"own"}, r.port(id).Tags)
	})
}

func TestFailedLookAtAFormerVIPsHolderRefusesNobody(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		address := addressOf(r.acquire("first")).Next().Next()
		holder := r.addPort(neutronfake.PortOpts{})
		r.editPort(holder.ID, fields{"allowed_address_pairs": []fields{{"ip_address": address}}})
		r.release("first")
		r.coolDown() // its inspection sees the pair
		r.deletePort(holder.ID)
		r.fake.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
			if call.Op == neutronfake.OpListPorts && strings.Contains(call.Query, holder.ID) && r.fake.CallCount(neutronfake.OpDeletePort) == 0 {
				return &neutronfake.Fault{}
			}
			return nil
		})

		assert.Equal(t, address, addressOf(r.askFor("next", address).lease()))
		assert.Equal(t, 1, r.fake.CallCount(neutronfake.OpDeletePort), "the port that was in doubt")
	})
}

func TestAttributesThatLandAfterTheirOwnerHasLeftAreNotPassedOn(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 1)
		id := r.idle()[0]
		r.pass(time.Minute)
		r.fake.Configure(neutronfake.WithReadLag(3 * time.Second))
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: r.cfg.CoolDown + 2*time.Second})
		_, err := r.Acquire(r.within(time.Second), pool.Request{Owner: "a", Spec: r.spec, Attributes: &pool.Attributes{DeviceID: "a"}})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		r.pass(time.Minute)

		require.Equal(t, id, r.acquire("b").Port.ID)
		assert.Empty(t, r.port(id).DeviceID)
	})
}

func TestFailedTagsOfAPortTooNewForReadsDoNotLoseIt(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.fake.Configure(neutronfake.WithReadLag(3 * time.Second))
		r.fake.Inject(neutronfake.OpUpdateTags, 1, neutronfake.Fault{})

		lease := r.askWith("pod", &pool.Attributes{Tags: []string{"own"}}).lease()

		assert.Equal(t, []string{lease.Port.ID}, portIDs(r.ports()))
	})
}
