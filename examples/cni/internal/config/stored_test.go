package config

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/cni/internal/datapath"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// storedAttachment is on nodes when the plugin is upgraded. Never edit it.
const storedAttachment = `{"id": {"containerID": "c0ffee", "ifname": "eth0"}, "netns": "/run/netns/web", "ports": [
	{"id": "port-1", "name": "eth0", "hostName": "tapport-1", "bridge": "br-pods", "ovn": true, "mac": "fa:16:3e:00:00:01", "mtu": 1442,
	 "addresses": [{"prefix": "10.0.0.5/24", "gateway": "10.0.0.1"}], "dns": ["10.0.0.2"],
	 "routes": [{"destination": "0.0.0.0/0", "nextHop": "10.0.0.1", "metric": 7}]},
	{"id": "port-2", "name": "eth1", "vlan": 12, "mac": "fa:16:3e:00:00:02", "mtu": 1400, "addresses": [{"prefix": "fd00::5/64"}]}]}`

func TestAStoredAttachmentOpensWhole(t *testing.T) {
	c := &Config{StateDir: t.TempDir()}
	c.Name = "pods"
	require.NoError(t, os.Mkdir(filepath.Join(c.StateDir, "pods"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(c.StateDir, "pods", "c0ffee:eth0.json"), []byte(storedAttachment), 0o600))
	id, gateway := wiring.AttachmentID{ContainerID: "c0ffee", IfName: "eth0"}, netip.MustParseAddr("10.0.0.1")

	got, err := c.Pods().Store.Get(id)

	require.NoError(t, err)
	assert.Equal(t, wiring.Attachment{ID: id, Netns: "/run/netns/web", Ports: []wiring.Port{
		{
			ID: "port-1", Name: "eth0", HostName: "tapport-1", Bridge: "br-pods", OVN: true, MAC: "fa:16:3e:00:00:01", MTU: 1442,
			Addresses: []wiring.Address{{Prefix: netip.MustParsePrefix("10.0.0.5/24"), Gateway: gateway}}, DNS: []string{"10.0.0.2"},
			Routes: []wiring.Route{{Destination: netip.MustParsePrefix("0.0.0.0/0"), NextHop: gateway, Metric: 7}},
		},
		{
			ID: "port-2", Name: "eth1", VLAN: 12, MAC: "fa:16:3e:00:00:02", MTU: 1400,
			Addresses: []wiring.Address{{Prefix: netip.MustParsePrefix("fd00::5/64")}},
		},
	}}, got)
}

// These are on nodes too, in the folder gateway. Never edit them.
const (
	storedGateway = `{"id": {"containerID": "node", "ifname": "ppgw0"}, "netns": "/proc/self/ns/net", "ports": [
		{"id": "port-3", "name": "ppgw0", "macvlan": true, "mac": "fa:16:3e:00:00:03", "mtu": 1442, "addresses": [{"prefix": "10.0.0.9/24"}]}]}`
	storedTable = `{"addresses": ["10.0.0.9/24"], "destinations": ["10.96.0.0/12"]}`
)

func TestTheNodesStoredPortsOpenWhole(t *testing.T) {
	c := &Config{StateDir: t.TempDir()}
	c.Name = "pods"
	dir := filepath.Join(c.StateDir, "pods", "gateway")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "node:ppgw0.json"), []byte(storedGateway), 0o600))
	own := netip.MustParsePrefix("10.0.0.9/24")

	got, err := c.Gateways().Store.List()
	require.NoError(t, err)
	require.Len(t, got, 1)
	assert.Equal(t, []wiring.Port{{ID: "port-3", Name: "ppgw0", Macvlan: true, MAC: "fa:16:3e:00:00:03", MTU: 1442, Addresses: []wiring.Address{{Prefix: own}}}}, got[0].Ports)

	var table datapath.Table
	require.NoError(t, json.Unmarshal([]byte(storedTable), &table))
	assert.Equal(t, datapath.Table{Addresses: []netip.Prefix{own}, Destinations: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}}, table)
	assert.Equal(t, filepath.Join(dir, "table"), datapath.TablePath(c.Gateways().Store))
}
