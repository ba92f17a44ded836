package agent

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/cni/internal/config"
)

const shippedConfig = "../../../../deploy/base/" + configName

func loadText(t *testing.T, text string) (*installation, error) {
	i := &installation{nodeName: "node-1", binDir: filepath.Join(t.TempDir(), "bin"), confDir: filepath.Join(t.TempDir(), "net.d")}
	file := filepath.Join(t.TempDir(), configName)
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return i, i.load(file)
}

func TestTheInstalledConfigurationIsTheOperatorsWithTheNodesOwnFields(t *testing.T) {
	shipped, err := os.ReadFile(shippedConfig)
	require.NoError(t, err)
	text := strings.Replace(string(shipped), "}]", `}, {"type": "portmap"}]`, 1)
	i, err := loadText(t, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	require.NoError(t, err)
	require.NoError(t, i.installConfig("ens3"))

	list, err := libcni.NetworkConfFromFile(filepath.Join(i.confDir, configName))
	require.NoError(t, err)
	assert.Equal(t, "1.0.0", list.CNIVersion, "containerd 1.6 speaks no later one")
	require.Len(t, list.Plugins, 2)
	c, err := config.Parse(list.Plugins[0].Bytes)
	require.NoError(t, err)
	assert.Equal(t, []string{"node-1", "ens3", "/etc/kubernetes/kubelet.conf"}, []string{c.NodeName, c.TrunkInterface, c.Kubeconfig})
	assert.True(t, c.Gateway)
	assert.True(t, c.Capabilities["bandwidth"], "on a VM, the plugin limits it itself")
}

func TestAConfigurationThatThePluginWouldRefuseIsNotInstalled(t *testing.T) {
	const valid = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "portpool", "kubeconfig": "k"}]}`
	for _, mistake := range []struct{ right, wrong, want string }{
		{`"k"`, `"k",`, "invalid character"},
		{`"portpool"`, `"bridge"`, "the first plugin must have the type"},
		{`"k"`, `""`, "kubeconfig is required"},
		{`"pods"`, `""`, "missing network name"},
		{`"pods"`, `"my pods"`, `name "my pods": invalid characters`},
		{`"pods"`, `".."`, `name "..": invalid characters`},
		{`"1.0.0"`, `"1.0"`, `cniVersion is "1.0"`},
		{`"cniVersion": "1.0.0",`, ``, `cniVersion is ""`},
	} {
		_, err := loadText(t, strings.Replace(valid, mistake.right, mistake.wrong, 1))
		assert.ErrorContains(t, err, mistake.want)
	}
}

func TestAnUpgradeLeavesARunningPluginItsOwnFile(t *testing.T) {
	i := installation{binDir: t.TempDir()}
	i.programs = map[string]io.Reader{programName: strings.NewReader("old")}
	require.NoError(t, i.installPrograms())
	running, err := os.Open(filepath.Join(i.binDir, programName))
	require.NoError(t, err)
	defer running.Close()

	i.programs = map[string]io.Reader{programName: strings.NewReader("new")}
	require.NoError(t, i.installPrograms())
	old, err := io.ReadAll(running)
	require.NoError(t, err)
	installed, err := os.ReadFile(running.Name())
	require.NoError(t, err)
	assert.Equal(t, []string{"old", "new"}, []string{string(old), string(installed)})
	files, err := os.ReadDir(i.binDir)
	require.NoError(t, err)
	assert.Len(t, files, 1)
}

func TestTheInstalledListHasTheReferencePluginsAndKeepsAnothersEntry(t *testing.T) {
	const list = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "portpool", "kubeconfig": "k"}%s]}`
	confDir := t.TempDir()
	file := filepath.Join(confDir, configName)
	install := func(more string) (types []string) {
		i, err := loadText(t, fmt.Sprintf(list, more))
		require.NoError(t, err)
		i.confDir, i.programs = confDir, map[string]io.Reader{"portpool-portmap": nil, "portpool-bandwidth": nil}
		require.NoError(t, i.installConfig(""))
		installed, err := libcni.NetworkConfFromFile(file)
		require.NoError(t, err)
		for _, plugin := range installed.Plugins {
			types = append(types, plugin.Network.Type)
		}
		return types
	}
	const theirOwn = `, {"type": "portmap", "capabilities": {"portMappings": true}}`
	assert.Equal(t, []string{"portpool", "portmap", "portpool-bandwidth"}, install(theirOwn))

	text, err := os.ReadFile(file)
	require.NoError(t, err)
	meshed := strings.Replace(string(text), "}\n  ],", `}, {"type": "mesh"}],`, 1)
	require.NoError(t, os.WriteFile(file, []byte(meshed), 0o600))
	install(theirOwn)
	text, err = os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, meshed, string(text), "the file is not even written again")

	assert.Equal(t, []string{"portpool", "portpool-portmap", "portpool-bandwidth", "mesh"}, install(""), "what the operator drops goes")
}
