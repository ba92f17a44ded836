package neutronfake_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

// logIn replaces the fixture's client with one that went through Keystone.
func (f *fixture) logIn(user, password, project string) error {
	provider, err := openstack.NewClient("https://cloud.invalid/v3")
	require.NoError(f.t, err)
	provider.HTTPClient.Transport = f.Transport()
	err = openstack.Authenticate(f.t.Context(), provider, gophercloud.AuthOptions{
		Username: user, Password: password, TenantName: project, DomainName: "Default",
	})
	if err == nil {
		f.client, err = openstack.NewNetworkV2(provider, gophercloud.EndpointOpts{})
	}
	return err
}

func TestKeystoneIsOffByDefault(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	assert.True(t, gophercloud.ResponseCodeIs(f.logIn("admin", "neutronfake", "fake"), http.StatusNotFound))
	f.client.SetToken("")
	assert.NoError(t, f.createBulk(1, "node"))
}

func TestLoginDecidesThePolicy(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24", neutronfake.WithKeystone())
	require.NoError(t, f.logIn("admin", "neutronfake", "fake"))
	assert.NoError(t, f.createBulk(1, "node"))
	require.NoError(t, f.logIn("member", "neutronfake", "fake"))
	assert.ErrorContains(t, f.createBulk(1, "node"), "PolicyNotAuthorized")
	assert.NoError(t, f.create(t.Context()))

	for _, wrong := range [][3]string{{"admin", "guess", "fake"}, {"guest", "neutronfake", "fake"}, {"admin", "neutronfake", "other"}} {
		assert.True(t, gophercloud.ResponseCodeIs(f.logIn(wrong[0], wrong[1], wrong[2]), http.StatusUnauthorized), wrong)
	}
	for _, call := range f.Calls() {
		assert.NotContains(t, call.Body, "password")
	}
}

func TestTokensEndByAgeOrRevocation(t *testing.T) {
	for name, end := range map[string]func(fixture){
		"age": func(fixture) { time.Sleep(time.Minute) },
		"all": func(f fixture) { f.RevokeTokens() },
		"one": func(f fixture) {
			identity, err := openstack.NewIdentityV3(f.client.ProviderClient, gophercloud.EndpointOpts{})
			require.NoError(f.t, err)
			require.NoError(f.t, tokens.Get(f.t.Context(), identity, f.client.Token()).Err)
			require.NoError(f.t, tokens.Revoke(f.t.Context(), identity, f.client.Token()).Err)
		},
	} {
		inBubble(t, func(t *testing.T, f fixture) {
			builtIn := f
			require.NoError(t, f.logIn("admin", "neutronfake", "fake"))
			end(f)
			assert.True(t, gophercloud.ResponseCodeIs(f.create(t.Context()), http.StatusUnauthorized), name)
			assert.Empty(t, f.Ports(), name)
			assert.NoError(t, builtIn.create(t.Context()), "the fake's own client logs in again")
		}, neutronfake.WithKeystone(), neutronfake.WithTokenLifetime(time.Minute))
	}
}
