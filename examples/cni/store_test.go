package main

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// storedAttachment is on nodes when the plugin is upgraded. Never edit it.
const storedAttachment = `{"id": {"containerID": "c0ffee", "ifname": "eth0"}, "netns": "/run/netns/web", "ports": [
	{"id": "port-1", "name": "eth0", "hostName": "tapport-1", "bridge": "br-pods", "ovn": true, "mac": "fa:16:3e:00:00:01", "mtu": 1442,
	 "addresses": [{"prefix": "10.0.0.5/24", "gateway": "10.0.0.1"}], "dns": ["10.0.0.2"],
	 "routes": [{"destination": "0.0.0.0/0", "nextHop": "10.0.0.1", "metric": 7}]},
	{"id": "port-2", "name": "eth1", "vlan": 12, "mac": "fa:16:3e:00:00:02", "mtu": 1400, "addresses": [{"prefix": "fd00::5/64"}]}]}`

func TestAStoredAttachmentOpensWhole(t *testing.T) {
	c := &config{StateDir: t.TempDir()}
	c.Name = "pods"
	require.NoError(t, os.Mkdir(filepath.Join(c.StateDir, "pods"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(c.StateDir, "pods", "c0ffee:eth0.json"), []byte(storedAttachment), 0o600))
	id, gateway := attachmentID{ContainerID: "c0ffee", IfName: "eth0"}, netip.MustParseAddr("10.0.0.1")

	got, err := c.store().get(id)

	require.NoError(t, err)
	assert.Equal(t, attachment{ID: id, Netns: "/run/netns/web", Ports: []port{
		{
			ID: "port-1", Name: "eth0", HostName: "tapport-1", Bridge: "br-pods", OVN: true, MAC: "fa:16:3e:00:00:01", MTU: 1442,
			Addresses: []address{{Prefix: netip.MustParsePrefix("10.0.0.5/24"), Gateway: gateway}}, DNS: []string{"10.0.0.2"},
			Routes: []route{{Destination: netip.MustParsePrefix("0.0.0.0/0"), NextHop: gateway, Metric: 7}},
		},
		{
			ID: "port-2", Name: "eth1", VLAN: 12, MAC: "fa:16:3e:00:00:02", MTU: 1400,
			Addresses: []address{{Prefix: netip.MustParsePrefix("fd00::5/64")}},
		},
	}}, got)
}
