package neutronapi

import (
	"io"
	"net/http"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

const anAddress = `"fixed_ips": [{"subnet_id": "s1", "ip_address": "10.0.0.5"}]`

// withPort is a Neutron without routers that has one network, and one port with these attributes.
func withPort(t *testing.T, attributes string) (*Client, *stub) {
	port := `{"id": "p1", "network_id": "n1", "mac_address": "fa:16:3e:00:00:01", ` + attributes + `}`
	return stubbed(t, func(_ int, r *http.Request) (*http.Response, error) {
		switch path.Base(r.URL.Path) {
		case "networks":
			return reply(200, `{"networks": [{"id": "n1", "mtu": 1500}]}`)
		case "subnets":
			return reply(200, `{"subnets": [{"id": "s1", "network_id": "n1", "cidr": "10.0.0.0/24", "gateway_ip": null}]}`)
		case "ports", "p1":
			return reply(200, `{"port": `+port+`, "ports": [`+port+`]}`)
		}
		return reply(404, neutronError("HTTPNotFound", "The resource could not be found."))
	})
}

func TestEachPortIsCheckedForDefects(t *testing.T) {
	for attributes, want := range map[string]error{
		anAddress + `, "binding:host_id": "h", "binding:vif_type": "ovs"`:            nil,
		anAddress + `, "binding:host_id": "", "binding:vif_type": "unbound"`:         nil,
		anAddress + `, "binding:host_id": "h", "binding:vif_type": "binding_failed"`: pool.ErrBinding,
		`"fixed_ips": [], "binding:host_id": "h", "binding:vif_type": "unbound"`:     pool.ErrNotReady,
		`"fixed_ips": [], "binding:host_id": "h", "binding:vif_type": "ovs"`:         pool.ErrNoAddresses,
		`"fixed_ips": [{"subnet_id": "hidden", "ip_address": "10.1.0.5"}]`:           pool.ErrNotFound,
	} {
		c, _ := withPort(t, attributes)
		ports, err := c.PortsByID(t.Context(), []string{"p1"})
		require.NoError(t, err)
		listed, err := c.Inspect(t.Context(), ports, Fresh)
		require.NoError(t, err)
		assert.ErrorIs(t, listed[0].Defect, want, attributes)

		made, err := c.Create(t.Context(), pool.Order{Count: 1, Target: pool.Target{Spec: pool.Spec{NetworkID: "n1", Security: pool.DenyAll}}})
		require.NoError(t, err)
		assert.ErrorIs(t, made[0].Defect, want, attributes)
	}
}

func TestANewPortWithOtherGroupsThanOrderedIsDefective(t *testing.T) {
	c, _ := withPort(t, anAddress+`, "security_groups": ["open"]`)
	made, err := c.Create(t.Context(), pool.Order{Count: 1, Target: pool.Target{Spec: pool.Spec{NetworkID: "n1", Security: pool.DenyAll}}})
	require.NoError(t, err)
	assert.ErrorIs(t, made[0].Defect, pool.ErrConflict)
}

func TestScrubSendsOnlyWhatThePortHas(t *testing.T) {
	c, s := withPort(t, `"dns_name": "web", "dns_domain": "", "qos_policy_id": "gold"`)
	require.NoError(t, c.Update(t.Context(), pool.Handle{Port: pool.Port{ID: "p1"}}, pool.Change{Scrub: true}))
	require.Len(t, s.requests, 2)
	body, err := io.ReadAll(s.requests[1].Body)
	require.NoError(t, err)
	assert.JSONEq(t, `{"port": {"dns_name": "", "qos_policy_id": null}}`, string(body))
}

func TestA404FromATagCallIsCheckedAgainstThePort(t *testing.T) {
	for want, read := range map[error]answerer{
		pool.ErrPortGone: always(404, neutronError("PortNotFound", "Port p1 could not be found.")),
		pool.ErrNotFound: always(200, `{"port": {"id": "p1"}}`),
		nil:              always(503, ""),
	} {
		c, _ := stubbed(t, func(n int, r *http.Request) (*http.Response, error) {
			if n == 1 {
				return reply(404, neutronError("TagResourceNotFound", "Resource ports p1 could not be found."))
			}
			return read(n, r)
		})
		err := c.Update(t.Context(), pool.Handle{Port: pool.Port{ID: "p1"}}, pool.Change{Tags: &[]string{"tag"}})
		assert.Equal(t, want, callError(t, err).Kind)
	}
}

func TestA500FromATagCallIsCheckedAgainstThePort(t *testing.T) {
	for _, tc := range []struct {
		read answerer
		want error
	}{
		{always(404, neutronError("PortNotFound", "Port p1 could not be found.")), pool.ErrPortGone},
		{always(200, `{"port": {"id": "p1"}}`), pool.ErrOutcomeUnknown},
		{always(503, ""), pool.ErrOutcomeUnknown},
	} {
		c, _ := stubbed(t, func(n int, r *http.Request) (*http.Response, error) {
			if n == 1 {
				return reply(500, neutronError("HTTPInternalServerError", "Request Failed"))
			}
			return tc.read(n, r)
		})
		assert.ErrorIs(t, c.Update(t.Context(), pool.Handle{Port: pool.Port{ID: "p1"}}, pool.Change{Tags: &[]string{"tag"}}), tc.want)
	}
}

func TestOnlyAnotherServicesDeviceTakesAPort(t *testing.T) {
	const id = "5b1e6c0a-7a54-4d0e-9d55-0c1f3a8f6e21"
	c, _ := withPort(t, anAddress)
	_, err := c.Select(t.Context(), pool.Query{Adopt: &pool.Adoption{NetworkIDs: []string{"n1"}, DeviceOwners: []string{"compute:old", "old:cni"}}})
	require.NoError(t, err)
	for _, tc := range []struct{ owner, device, want string }{
		{"compute:zone-1", id, "server " + id},
		{"network:router_interface", id, "router " + id},
		{"network:ha_router_replicated_interface", id, "router " + id},
		{"manila:share", id, "device " + id + " of manila:share"},
		{"compute:nova", "", ""},
		{"network:dhcp", "made-up", ""},
		{DefaultDeviceOwner, id, ""},
		{subportOwner, id, ""},
		{"old:cni", id, ""},
		{"compute:old", id, "server " + id},
	} {
		seen, err := c.Observe(t.Context(), []Port{{NetworkID: "n1", DeviceOwner: tc.owner, DeviceID: tc.device, AdminStateUp: new(false)}}, AnyAge)
		require.NoError(t, err)
		assert.Equal(t, tc.want, seen[0].TakenBy, "%+v", tc)
		assert.True(t, seen[0].Disabled)
	}
}
