package acceptance_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
)

type fields = livetest.Fields

// dirt is one thing that a port's user can leave behind.
type dirt struct {
	leave func(portID string)
	// lasting dirt cannot be reset, so the port must be deleted.
	lasting bool
}

func (s *stage) dirts(otherGroup string) map[string]dirt {
	set := func(changes fields) func(string) {
		return func(id string) { s.Put("ports/"+id, fields{"port": changes}) }
	}
	return map[string]dirt{
		"name":          {leave: set(fields{"name": "mine"})},
		"description":   {leave: set(fields{"description": "mine"})},
		"device id":     {leave: set(fields{"device_id": "mine"})},
		"device owner":  {leave: set(fields{"device_owner": "network:dhcp"})},
		"admin state":   {leave: set(fields{"admin_state_up": false})},
		"groups":        {leave: set(fields{"security_groups": []string{otherGroup}})},
		"port security": {leave: set(fields{"port_security_enabled": false, "security_groups": []string{}})},
		"address pairs": {leave: set(fields{"allowed_address_pairs": []fields{{"ip_address": "0.0.0.0/0"}}})},
		"DHCP options":  {leave: set(fields{"extra_dhcp_opts": []fields{{"opt_name": "mtu", "opt_value": "1200"}}})},
		"tags":          {leave: func(id string) { s.Put("ports/"+id+"/tags", fields{"tags": []string{"mine"}}) }},
		"floating IP":   {leave: func(id string) { s.FloatingIP(id) }, lasting: true},
		"VNIC type": {lasting: true, leave: func(id string) {
			host := s.port(id).Host
			// Neutron 26 refuses to change the type of a bound port.
			set(fields{"binding:host_id": ""})(id)
			set(fields{"binding:host_id": host, "binding:vnic_type": "direct"})(id)
		}},
		"second address": {lasting: true, leave: func(id string) {
			first := s.port(id).FixedIPs[0]
			set(fields{"fixed_ips": []fields{{"ip_address": first.Address}, {"subnet_id": first.SubnetID}}})(id)
		}},
	}
}

// attributes returns all that Neutron stores about each port, less what changes with any write.
func (s *stage) attributes(networkID string) map[string]fields {
	var reply struct{ Ports []fields }
	s.Get("ports?network_id="+networkID, &reply)
	byID := map[string]fields{}
	for _, port := range reply.Ports {
		delete(port, "revision_number")
		delete(port, "updated_at")
		byID[port["id"].(string)] = port
	}
	return byID
}

func dirtyPorts(t *testing.T, s *stage) {
	spec := s.newSpec("10.10.0.0/24")
	dirts := s.dirts(s.OpenGroup())
	if s.vm != nil {
		delete(dirts, "VNIC type") // a subport stays bound while it is on its trunk
	}
	owners := slices.Sorted(maps.Keys(dirts))
	s.useStore()
	s.start()
	leases := s.acquire(spec, owners...)
	clean := s.attributes(spec.NetworkID)
	for _, lease := range leases {
		dirts[lease.Owner].leave(lease.Port.ID)
	}

	s.release(owners...)
	s.settle()

	recycled, idle := s.attributes(spec.NetworkID), s.idle()
	for _, lease := range leases {
		id := lease.Port.ID
		if dirts[lease.Owner].lasting {
			assert.NotContains(t, recycled, id, lease.Owner)
			continue
		}
		require.Contains(t, idle, id, lease.Owner)
		assert.Equal(t, clean[id], recycled[id], lease.Owner)
	}
}
