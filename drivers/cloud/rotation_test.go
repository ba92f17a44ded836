package cloud_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestARunningManagerTakesARewrittenFile(t *testing.T) {
	isolate(t)
	fake := neutronfake.Start(t, neutronfake.WithKeystone())
	server := httptest.NewServer(fake)
	t.Cleanup(server.Close)
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	require.NoError(t, os.WriteFile("clouds.yaml", fake.CloudsYAML(server.URL), 0o600))
	client, err := cloud.Connect(t.Context(), "fake-admin")
	require.NoError(t, err)
	ports, err := neutron.New(client, pool.DefaultConfig("blue"))
	require.NoError(t, err)
	go ports.Start(t.Context()) //nolint:errcheck // Acquire fails with its error too
	<-ports.Ready()

	require.NoError(t, os.WriteFile("secure.yaml", []byte("clouds: {fake-admin: {auth: {password: outdated}}}"), 0o600))
	fake.RevokeTokens()
	require.ErrorContains(t, client.Reauthenticate(t.Context(), ""), "401")
	require.NoError(t, os.Remove("secure.yaml"))
	t.Chdir(t.TempDir()) // the files are still looked for where they were

	_, err = ports.Acquire(t.Context(), pool.Request{Owner: "web-1", Spec: pool.Spec{Host: "node-1", NetworkID: network.ID}})
	assert.NoError(t, err)
}

func TestARefusedSecretIsTriedOnceAndANewOneAtOnce(t *testing.T) {
	m := startMockCloud(t)
	var tries atomic.Int32
	m.onLogin = func() { tries.Add(1) }
	password, readErr := "s3cret", error(nil)
	client, err := cloud.ConnectFunc(t.Context(), func() (cloud.Credentials, error) {
		return cloud.Credentials{AuthURL: m.URL, Username: "ada", Password: password, ProjectID: "p1"}, readErr
	})
	require.NoError(t, err)

	password, readErr = "half-writ", errors.New("bad YAML")
	m.acceptOnly("the next one")
	_, err = callNeutron(t, client)
	require.NoError(t, err)
	assert.JSONEq(t, m.seenLogins()[0], m.seenLogins()[1], "an unreadable file leaves the earlier credentials")

	password, readErr = "wrong", nil
	m.acceptOnly("the next one")
	for range 20 {
		_, err = callNeutron(t, client)
		require.ErrorContains(t, err, `log in as user "ada"`)
	}
	assert.EqualValues(t, 3, tries.Load())

	readErr = errors.New("bad YAML")
	_, err = callNeutron(t, client)
	assert.ErrorContains(t, err, "bad YAML")

	password, readErr = "rotated", nil
	burst(t, client)
	assert.EqualValues(t, 4, tries.Load())
	assert.Contains(t, m.seenLogins()[2], "rotated")
}

func TestCredentialsForAnotherProjectAreNotTaken(t *testing.T) {
	var logins atomic.Int32
	keystone := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		n := logins.Add(1)
		w.Header().Set("X-Subject-Token", fmt.Sprint("token-", n))
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"token": {"project": {"id": "p%d"}}}`, n)
	}))
	t.Cleanup(keystone.Close)
	client, err := cloud.Credentials{AuthURL: keystone.URL, Endpoint: keystone.URL, UserID: "u1", Password: "s3cret"}.Connect(t.Context())
	require.NoError(t, err)

	assert.ErrorContains(t, client.Reauthenticate(t.Context(), ""), "another project")
	assert.Equal(t, "token-1", client.Token())
}
