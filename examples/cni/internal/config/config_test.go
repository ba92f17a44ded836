package config

import (
	"os"
	"regexp"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/controller/nodeapi"
)

func TestTheManualsConfigurationIsValidAndWaitsForAllPorts(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/cni.md")
	require.NoError(t, err)
	list, err := libcni.ConfListFromBytes(regexp.MustCompile("(?s)```json\n(.*?)```").FindSubmatch(manual)[1])
	require.NoError(t, err)

	c, err := Parse(list.Plugins[0].Bytes)
	require.NoError(t, err)
	assert.Equal(t, nodeapi.WaitAll, c.Wait)
}

func TestABadConfigurationNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		`{}`:                               "kubeconfig is required",
		`{"wait": "All"}`:                  `wait is "All"`,
		`{"timeoutSeconds": 0}`:            "timeoutSeconds is 0",
		`{"timeoutSeconds": ""}`:           "timeoutSeconds",
		`{"stateDir": ""}`:                 "stateDir",
		`{"ipam": {"type": "host-local"}}`: "ipam is not supported",
		`{"ipMasq": true}`:                 "ipMasq is not supported",
		`{"controller": {}}`:               "needs urls, ca and cert",
		`{"controller": {"urls": ["http://127.0.0.1:9443"]}}`: "not an https URL",
	} {
		_, err := Parse([]byte(text))
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestAConfigurationThatADDRefusesStillServesDEL(t *testing.T) {
	c := ParseLeniently([]byte(`{"name": "pods", "timeoutSeconds": "soon", "stateDir": "", "ovsdb": "unix:/db"}`))
	assert.Equal(t, "/var/lib/cni/portpool/pods", c.Pods().Store.Dir)
	assert.Equal(t, "unix:/db", c.OVSDB)
	assert.Positive(t, c.Timeout())
}
