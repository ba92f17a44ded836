package main

import (
	"net/netip"
	"os"
	"testing"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

func TestConfiguredRoutesWinAndOnlyTheMainInterfaceGetsADefaultUnasked(t *testing.T) {
	port := pool.Port{Addresses: []pool.Address{{Prefix: netip.MustParsePrefix("10.0.0.5/24"), Gateway: netip.MustParseAddr("10.0.0.1")}}}
	for _, row := range []struct {
		ifName, more string
		want         []string
	}{{"eth0", "", []string{"0.0.0.0/0"}}, {"net1", "", nil}, {"eth0", `, "routes": [{"dst": "10.9.0.0/16"}]`, []string{"10.9.0.0/16"}}} {
		conf, err := parseConfig([]byte(`{"ipam": {"id": "node-1", "subnets": ["s"]` + row.more + `}}`))
		require.NoError(t, err)
		var got []string
		for _, route := range (call{config: conf, args: &skel.CmdArgs{IfName: row.ifName}}).resultOf(port).Routes {
			got = append(got, route.Dst.String())
		}
		assert.Equal(t, row.want, got, row)
	}
}

func TestDELSucceedsWhereADDIsRefused(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("OS_CLIENT_CONFIG_FILE", dir+"/missing.yaml")
	for ipam, cause := range map[string]string{
		`{"id": "node-1", "subnet": "s"}`:                                               "needs an id and subnets",
		`{"id": "node-1", "subnets": "s"}`:                                              "subnets",
		`{"id": "node-1", "subnets": ["s"], "cloud": "typo", "lockDir": "` + dir + `"}`: "missing.yaml",
	} {
		args := &skel.CmdArgs{StdinData: []byte(`{"ipam": ` + ipam + `}`)}
		assert.ErrorContains(t, command(add)(args), cause)
		assert.NoError(t, del(args))
	}
	require.NoError(t, os.WriteFile(lockPath(dir, "node-1"), nil, 0o600))
	assert.Error(t, del(&skel.CmdArgs{StdinData: []byte(`{"ipam": {"id": "node-1", "subnets": ["s"], "cloud": "lost", "lockDir": "` + dir + `"}}`)}), "it may hold a port")
	assert.ErrorContains(t, refuseUnknownFields([]byte(`{"ipam": {"gateway": "10.0.0.9"}}`)), "gateway")
}
