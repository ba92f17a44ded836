package acceptance_test

import (
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

func (s *stage) request(req pool.Request) pool.Lease {
	s.t.Helper()
	lease, err := s.Acquire(s.ctx(), req)
	require.NoError(s.t, err)
	return lease
}

func addressOf(lease pool.Lease) netip.Addr { return lease.Port.Addresses[0].Prefix.Addr() }

func chosenAddress(t *testing.T, s *stage) {
	spec := s.newSpec("10.10.0.0/24")
	strangers := netip.MustParseAddr(s.CreatePort(spec.NetworkID, nil).FixedIPs[0].Address)
	s.start()
	earlier := s.acquire(spec, "earlier", "running")
	s.release("earlier")
	s.settle()

	mac := net.HardwareAddr{2, 0, 0, 0, 0, 7}
	wanted := pool.Request{Owner: "fixed", Spec: spec, Addresses: []netip.Addr{addressOf(earlier[0])}, MAC: mac}
	lease := s.request(wanted)
	assert.Equal(t, addressOf(earlier[0]), addressOf(lease), "an idle port makes way")
	assert.Equal(t, mac.String(), s.port(lease.Port.ID).MAC)

	for address, want := range map[netip.Addr]error{
		strangers: pool.ErrAddressInUse, addressOf(earlier[1]): pool.ErrAddressInUse, netip.MustParseAddr("192.0.2.1"): pool.ErrInvalid,
	} {
		_, err := s.Acquire(s.ctx(), pool.Request{Owner: "refused", Spec: spec, Addresses: []netip.Addr{address}})
		require.ErrorIs(t, err, want, address)
	}
	s.stop()
	s.start()
	assert.Equal(t, lease.Port.ID, s.request(wanted).Port.ID)

	s.release("fixed")
	next := s.request(pool.Request{Owner: "next", Spec: spec, Addresses: wanted.Addresses})
	assert.NotEqual(t, mac, next.Port.MAC)
	s.settle()
	assert.Len(t, s.ports(spec.NetworkID), 3)
}

func leaseAttributes(t *testing.T, s *stage) {
	attributes := pool.Attributes{AddressPairs: []pool.AddressPair{{Prefix: netip.MustParsePrefix("192.0.2.9/32")}}, DeviceID: "pod-1"}
	hasQoS := s.has("qos")
	if hasQoS {
		attributes.DNSName, attributes.QoSPolicyID = "web", s.Add("qos/policies", "policy", fields{"name": s.cfg.ID})
	}
	spec := s.newSpec("10.10.0.0/24")
	writes := s.count(http.MethodPut)
	s.start()
	require.NoError(t, s.Prewarm(s.ctx(), spec, 1))
	id := s.idle()[0]
	clean := s.attributes(spec.NetworkID)[id]

	writes.Store(0)
	require.Equal(t, id, s.request(pool.Request{Owner: "web", Spec: spec, Attributes: &attributes}).Port.ID)
	assert.EqualValues(t, 1, writes.Load())
	s.stop()
	s.start()
	s.acquire(spec, "web")
	stored := s.attributes(spec.NetworkID)[id]
	assert.Len(t, stored["allowed_address_pairs"], 1)
	assert.Equal(t, "pod-1", stored["device_id"])
	if hasQoS {
		assert.Equal(t, []any{"web", attributes.QoSPolicyID}, []any{stored["dns_name"], stored["qos_policy_id"]})
	} else {
		_, err := s.Acquire(s.ctx(), pool.Request{Owner: "web", Spec: spec, Attributes: &pool.Attributes{QoSPolicyID: id}})
		require.ErrorIs(t, err, pool.ErrUnsupported)
	}

	attributes.AddressPairs, attributes.Tags = nil, []string{"blue"}
	s.request(pool.Request{Owner: "web", Spec: spec, Attributes: &attributes})
	assert.Empty(t, s.attributes(spec.NetworkID)[id]["allowed_address_pairs"])
	assert.Equal(t, []string{"blue"}, s.port(id).Tags)

	s.release("web")
	s.settle()
	assert.Equal(t, clean, s.attributes(spec.NetworkID)[id])
}

func allOrNone(t *testing.T, s *stage) {
	roomy, tight := s.newSpec("10.10.0.0/24"), s.newSpec("10.11.0.0/30")
	s.useStore()
	s.start()
	pod := func(name string) []pool.Request {
		return []pool.Request{{Owner: name + "/eth0", Spec: roomy}, {Owner: name + "/eth1", Spec: tight}}
	}
	leases, err := s.AcquireAll(s.ctx(), pod("a")...)
	require.NoError(t, err)
	assert.Equal(t, tight.NetworkID, leases[1].Spec.NetworkID)
	_, err = s.AcquireAll(s.ctx(), pod("b")...)
	require.ErrorIs(t, err, pool.ErrNoAddresses)
	s.settle()
	assert.Equal(t, 2, s.Stats().Ports.Leased)

	require.NoError(t, s.Prewarm(s.ctx(), roomy, 1))
	for _, id := range s.idle() {
		s.Put("ports/"+id, fields{"port": fields{"admin_state_up": false}})
	}
	verified := s.request(pool.Request{Owner: "careful", Spec: roomy, Verify: true})
	assert.Equal(t, true, s.attributes(roomy.NetworkID)[verified.Port.ID]["admin_state_up"])
}

func movedSubport(t *testing.T, s *stage) {
	other, spec := s.VM(s.Host(1)), s.newSpec("10.10.0.0/24")
	s.start()
	before := s.request(pool.Request{Owner: "db", Spec: spec, Attributes: &pool.Attributes{DeviceID: "db"}})

	after, err := s.Bind(s.ctx(), "db", pool.Placement{Host: other.IP})
	require.NoError(t, err)
	require.NoError(t, s.WaitActive(s.ctx(), "db"))

	assert.Equal(t, other.TrunkID, after.Port.TrunkID)
	assert.Equal(t, before.Port.Addresses, after.Port.Addresses)
	assert.Equal(t, "db", s.port(before.Port.ID).DeviceID)
	s.stop()
	s.start()
	assert.Equal(t, before.Port.ID, s.acquire(on(other.IP, spec), "db")[0].Port.ID)
}
