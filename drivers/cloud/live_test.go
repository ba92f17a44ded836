//go:build live

package cloud_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
)

func TestLiveARunningManagerTakesAChangedPassword(t *testing.T) {
	c := livetest.New(t)
	user := c.User("admin")
	spec := pool.Spec{Host: c.Host(0), NetworkID: c.Network("10.0.0.0/24").ID}
	path := filepath.Join(t.TempDir(), "clouds.yaml")
	t.Setenv("OS_CLIENT_CONFIG_FILE", path)
	save := func() {
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "clouds: {own: {auth: {auth_url: %q, user_id: %q, password: %q, project_id: %q}}}",
			user.AuthURL, user.ID, user.Password, c.ProjectID), 0o600))
	}
	save()
	client, err := cloud.Connect(t.Context(), "own")
	require.NoError(t, err)
	config := pool.DefaultConfig(c.Name)
	config.Min, config.Batch = 0, 1
	ports, err := neutron.New(client, config)
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- ports.Start(t.Context()) }()
	t.Cleanup(func() { <-stopped })
	<-ports.Ready()

	// Neutron goes on trusting a token that it has seen, so revoke one that it has not.
	require.NoError(t, client.Reauthenticate(t.Context(), ""))
	user.ChangePassword()
	_, err = callNeutron(t, client)
	require.ErrorContains(t, err, "log in as user")
	_, err = callNeutron(t, client)
	require.ErrorContains(t, err, "next try in")

	save()
	lease, err := ports.Acquire(t.Context(), pool.Request{Owner: "web-1", Spec: spec})
	require.NoError(t, err)
	assert.Equal(t, spec.Host, c.Port(lease.Port.ID).Host)
}
