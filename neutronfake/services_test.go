package neutronfake_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

func TestAnApplicationCredentialReachesNeutronAndATestsOwnService(t *testing.T) {
	nova := http.NewServeMux()
	nova.HandleFunc("DELETE /v2.1/servers/s1", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	fake := neutronfake.Start(t, neutronfake.WithKeystone(), neutronfake.WithService("compute", "/v2.1", nova))
	url, err := fake.Listen()
	require.NoError(t, err)
	credential := fake.AddApplicationCredential("mine", neutronfake.RoleMember)
	login := gophercloud.AuthOptions{IdentityEndpoint: url, ApplicationCredentialID: credential.ID, ApplicationCredentialSecret: "wrong"}
	_, err = openstack.AuthenticatedClient(t.Context(), login)
	require.True(t, gophercloud.ResponseCodeIs(err, http.StatusUnauthorized), "%v", err)
	login.ApplicationCredentialSecret = credential.Secret
	provider, err := openstack.AuthenticatedClient(t.Context(), login)
	require.NoError(t, err)

	neutron, err := openstack.NewNetworkV2(provider, gophercloud.EndpointOpts{})
	require.NoError(t, err)
	network, err := networks.Create(t.Context(), neutron, networks.CreateOpts{}).Extract()
	require.NoError(t, err)
	assert.Equal(t, "mine", network.ProjectID)

	compute, err := openstack.NewComputeV2(provider, gophercloud.EndpointOpts{})
	require.NoError(t, err)
	require.NoError(t, servers.Delete(t.Context(), compute, "s1").Err)
	fake.RevokeTokens()
	assert.True(t, gophercloud.ResponseCodeIs(servers.Delete(t.Context(), compute, "s1").Err, http.StatusUnauthorized))
}

func TestAServerTakesAPortMovesAndLetsGo(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	id := f.addPort(neutronfake.PortOpts{}).ID
	state := func() []string {
		p, _ := f.Port(id)
		return []string{p.DeviceID, p.DeviceOwner, p.Host, p.Status}
	}
	for _, host := range []string{"hv-1", "hv-2"} {
		require.NoError(t, f.AttachToServer(id, "s1", host))
		assert.Equal(t, []string{"s1", "compute:nova", host, "ACTIVE"}, state())
	}
	require.ErrorContains(t, f.AttachToServer(id, "s2", "hv-1"), "in use")
	require.NoError(t, f.DetachFromServer(id))
	assert.Equal(t, []string{"", "", "", "DOWN"}, state())
}

func TestASeededRouterCarriesAFloatingIPAndStatusesComeLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := neutronfake.Start(t)
		public := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"192.0.2.0/24"}, External: true})
		inner := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
		opts := neutronfake.RouterOpts{ProjectID: neutronfake.DefaultProjectID, ExternalNetworkID: public.ID, SubnetIDs: []string{inner.Subnets[0].ID}}
		assert.Equal(t, []neutronfake.Router{{ID: fake.AddRouter(opts).ID, RouterOpts: opts}}, fake.Routers())
		assert.Equal(t, "DOWN", fake.NetworkPorts(public.ID)[0].Status)
		time.Sleep(time.Minute)
		assert.Equal(t, "ACTIVE", fake.NetworkPorts(public.ID)[0].Status)

		port := fake.AddPort(neutronfake.PortOpts{NetworkID: inner.ID})
		ip, err := floatingips.Create(t.Context(), fake.Client(), floatingips.CreateOpts{FloatingNetworkID: public.ID, PortID: port.ID}).Extract()
		require.NoError(t, err)
		assert.Equal(t, "DOWN", ip.Status)
		ip, err = floatingips.Get(t.Context(), fake.Client(), ip.ID).Extract()
		require.NoError(t, err)
		assert.Equal(t, "ACTIVE", ip.Status)
	})
}

func TestASeededRuleIsAmongItsGroupsRules(t *testing.T) {
	fake := neutronfake.Start(t)
	group := fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID
	rule := fake.AddSecurityGroupRule(neutronfake.SecurityGroupRule{GroupID: group, Protocol: "tcp", PortMin: 443, RemotePrefix: "10.0.0.0/8"})
	assert.Equal(t, neutronfake.SecurityGroupRule{
		ID: rule.ID, GroupID: group, Direction: "ingress", EtherType: "IPv4", Protocol: "tcp", PortMin: 443, PortMax: 443, RemotePrefix: "10.0.0.0/8",
	}, rule)
	assert.Contains(t, fake.SecurityGroupRules(group), rule)
	assert.Len(t, fake.SecurityGroupRules(group), 3, "with the two for egress")
}
