//go:build live

package neutronfake_test

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

// TestLiveOpenStackClient drives the fake with the unmodified command-line
// client. The client takes seconds to start, so one process reads all commands.
func TestLiveOpenStackClient(t *testing.T) {
	if _, err := exec.LookPath("openstack"); err != nil {
		t.Skip("needs the openstack client")
	}
	fake := neutronfake.Start(t, neutronfake.WithKeystone())
	base, err := fake.Listen()
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "clouds.yaml")
	require.NoError(t, os.WriteFile(file, fake.CloudsYAML(base), 0o600))

	commands := []string{
		"network create net",
		"subnet create sub --network net --subnet-range 10.0.0.0/24",
		"security group create group",
		"security group rule create group --protocol tcp --dst-port 80",
		"port create parent --network net --host node-1 --security-group group",
		"port create child --network net --fixed-ip subnet=sub,ip-address=10.0.0.9 --tag pod",
		"network trunk create trunk --parent-port parent --subport port=child,segmentation-type=vlan,segmentation-id=7",
	}
	want := []string{"10.0.0.9"}
	kinds := [][2]string{{"network trunk", "trunk"}, {"port", "parent"}, {"security group", "group"}, {"subnet", "sub"}, {"network", "net"}}
	for _, k := range kinds {
		kind, name := k[0], k[1]
		commands = append(commands,
			kind+" set "+name+" --name new-"+name+" --description about-"+name,
			kind+" list -f json -c Name",
			kind+" show new-"+name+" -f json -c description")
		want = append(want, `"Name": "new-`+name+`"`, `"description": "about-`+name+`"`)
	}
	commands = append(commands, "network trunk delete new-trunk", "port delete child new-parent",
		"security group delete new-group", "subnet delete new-sub", "network delete new-net")

	client := exec.CommandContext(t.Context(), "openstack", "--os-cloud", "fake-admin")
	client.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "OS_") }),
		"OS_CLIENT_CONFIG_FILE="+file, "HOME="+t.TempDir(), "no_proxy=127.0.0.1")
	client.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	var complaints strings.Builder
	client.Stderr = &complaints
	output, err := client.Output()
	require.NoError(t, err, complaints.String())

	assert.Empty(t, complaints.String())
	for _, text := range want {
		assert.Contains(t, string(output), text)
	}
	var deleted []neutronfake.Op
	for _, call := range fake.Calls() {
		if call.Method == http.MethodDelete && call.Status == http.StatusNoContent {
			deleted = append(deleted, call.Op)
		}
	}
	assert.Equal(t, []neutronfake.Op{
		neutronfake.OpDeleteTrunk, neutronfake.OpDeletePort, neutronfake.OpDeletePort,
		neutronfake.OpDeleteSecurityGroup, neutronfake.OpDeleteSubnet, neutronfake.OpDeleteNetwork,
	}, deleted)
}
