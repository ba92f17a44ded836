//go:build live

package kuryrconf_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
)

const hybridConf = `
[vif_pool]
vif_pool_mapping=nested-vlan:nested,neutron-vif:neutron
ports_pool_min=0
ports_pool_update_frequency=1

[neutron_defaults]
project=%s
pod_subnet=%s
pod_security_groups=%s

[pod_vif_nested]
worker_nodes_subnets=%s

[neutron]
auth_type=password
`

// login returns the options with which $OS_CLOUD logs in.
func login(t *testing.T) string {
	t.Helper()
	c, err := cloud.Load(os.Getenv("OS_CLOUD"))
	require.NoError(t, err)
	if c.Password == "" {
		t.Skip("needs a cloud with a password")
	}
	var options strings.Builder
	for name, value := range map[string]string{
		"auth_url": c.AuthURL, "region_name": c.Region, "cafile": c.CACertFile,
		"username": c.Username, "user_id": c.UserID, "password": c.Password,
		"user_domain_name": c.UserDomainName, "user_domain_id": c.UserDomainID,
		"project_name": c.ProjectName, "project_id": c.ProjectID,
		"project_domain_name": c.ProjectDomainName, "project_domain_id": c.ProjectDomainID,
	} {
		fmt.Fprintf(&options, "%s=%s\n", name, strings.ReplaceAll(value, "$", "$$"))
	}
	return options.String()
}

func openstack(t *testing.T, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "openstack", args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return strings.TrimSpace(string(output))
}

type createCounter struct {
	http.RoundTripper
	creates atomic.Int32
}

func (c *createCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/ports") {
		c.creates.Add(1)
	}
	return c.RoundTripper.RoundTrip(r)
}

func TestLiveOneManagerServesBareMetalAndAVMFromPreCreatedPorts(t *testing.T) {
	c := livetest.New(t)
	network, group := c.Network("10.0.0.0/24"), c.OpenGroup()
	host, vm := c.Host(0), c.VM(c.Host(1))
	create := []string{"port", "create", "--network", network.ID, "--project", c.ProjectID, "--security-group", group, "-f", "value", "-c", "id"}
	onHost := openstack(t, append(create, "--device-owner", "compute:kuryr", "--host", host, "for-host")...)
	onVM := openstack(t, append(create, "for-vm")...)
	openstack(t, "network", "trunk", "set", "--subport", "port="+onVM+",segmentation-type=vlan,segmentation-id=77", vm.TrunkID)

	conf := parse(t, fmt.Sprintf(hybridConf, c.ProjectID, network.SubnetIDs[0], group, vm.SubnetID)+login(t))
	client, err := conf.Credentials.Connect(t.Context())
	require.NoError(t, err)
	counter := &createCounter{RoundTripper: client.HTTPClient.Transport}
	client.HTTPClient.Transport = counter
	conf.Pool.ID, conf.Pool.Held = c.Name, nothingHeld
	conf.Pool.Adopt, err = conf.Adoption(t.Context(), client)
	require.NoError(t, err)
	m, err := conf.NewManager(client, labels{vm.IP: "nested-vlan"}.podVIF)
	require.NoError(t, err)
	start(t, m)
	lease := func(owner, host string) pool.Port {
		lease, err := acquire(t, m, conf, owner, host)
		require.NoError(t, err)
		return lease.Port
	}

	awaitIdle(t, m, conf, host)
	awaitIdle(t, m, conf, vm.IP)
	adopted, adoptedSubport := lease("a", host), lease("b", vm.IP)
	assert.Equal(t, []string{onHost, onVM}, []string{adopted.ID, adoptedSubport.ID})
	assert.Zero(t, counter.creates.Load())

	fresh, freshSubport := lease("c", host), lease("d", vm.IP)
	assert.EqualValues(t, 2, counter.creates.Load())
	assert.Equal(t, host, c.Port(fresh.ID).Host)
	assert.Equal(t, 77, adoptedSubport.VLAN)
	assert.Equal(t, map[string]int{onVM: 77, freshSubport.ID: freshSubport.VLAN}, c.Subports(vm.TrunkID))

	c.Plug(adopted.ID)
	c.Plug(freshSubport.ID)
	require.NoError(t, m.WaitActive(t.Context(), "a", "d"))
	assert.True(t, c.Ping(adopted.ID, freshSubport.Addresses[0].Prefix.Addr().String()), "bare metal reaches the VM's pod")

}
