package acceptance_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
)

// has reports whether the cloud has an extension.
func (s *stage) has(alias string) bool {
	type extension struct{ Alias string }
	var reply struct{ Extensions []extension }
	s.Get("extensions", &reply)
	return slices.Contains(reply.Extensions, extension{alias})
}

// pointedAt covers what Neutron keeps outside the port, or in an optional extension.
func pointedAt(t *testing.T, s *stage) {
	if !s.has("floating-ip-port-forwarding") || !s.has("qos") {
		t.Skip("needs port forwarding and QoS")
	}
	policy := s.Add("qos/policies", "policy", fields{"name": s.cfg.ID})
	spec := s.newSpec("10.10.0.0/24")
	s.start()
	leases := s.acquire(spec, "forwarded", "shaped")
	forwarded, shaped := leases[0].Port, leases[1].Port
	ip := s.FloatingIP(forwarded.ID)
	s.Put("floatingips/"+ip, fields{"floatingip": fields{"port_id": nil}})
	s.Add("floatingips/"+ip+"/port_forwardings", "port_forwarding", fields{
		"protocol": "tcp", "external_port": 80, "internal_port": 80,
		"internal_port_id": forwarded.ID, "internal_ip_address": forwarded.Addresses[0].Prefix.Addr(),
	})
	s.Put("ports/"+shaped.ID, fields{"port": fields{"qos_policy_id": policy, "dns_name": "mine"}})
	require.Equal(t, "mine", s.attributes(spec.NetworkID)[shaped.ID]["dns_name"])

	s.release("forwarded", "shaped")
	s.settle()

	left := s.attributes(spec.NetworkID)
	assert.NotContains(t, left, forwarded.ID)
	assert.Equal(t, shaped.ID, s.acquire(spec, "next")[0].Port.ID)
	assert.Nil(t, left[shaped.ID]["qos_policy_id"])
	assert.Empty(t, left[shaped.ID]["dns_name"])
}

func formerVIP(t *testing.T, s *stage) {
	spec := s.newSpec("10.10.0.0/24")
	s.start()
	leases := s.acquire(spec, "vip", "holder")
	vip, holder := leases[0].Port, leases[1].Port
	s.Put("ports/"+holder.ID, fields{"port": fields{"allowed_address_pairs": []fields{{"ip_address": vip.Addresses[0].Prefix.Addr()}}}})

	s.release("vip")
	s.settle()

	assert.False(t, slices.ContainsFunc(s.ports(spec.NetworkID), func(p livetest.Port) bool { return p.ID == vip.ID }))
	s.Plug(s.acquire(spec, "next")[0].Port.ID)
	require.NoError(t, s.WaitActive(s.ctx(), "next"))
}
