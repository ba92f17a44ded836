package main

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
	manual, err := os.ReadFile("../../docs/cni.md")
	require.NoError(t, err)
	list, err := libcni.ConfListFromBytes(regexp.MustCompile("(?s)```json\n(.*?)```").FindSubmatch(manual)[1])
	require.NoError(t, err)

	c, err := parseConfig(list.Plugins[0].Bytes)
	require.NoError(t, err)
	assert.Equal(t, nodeapi.WaitAll, c.Wait)
}

func TestABadConfigurationNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		`{}`:                     "kubeconfig is required",
		`{"wait": "All"}`:        `wait is "All"`,
		`{"timeoutSeconds": 0}`:  "timeoutSeconds is 0",
		`{"timeoutSeconds": ""}`: "timeoutSeconds",
		`{"stateDir": ""}`:       "stateDir",
		`{"controller": {}}`:     "needs urls, ca and cert",
		`{"controller": {"urls": ["http://127.0.0.1:9443"]}}`: "not an https URL",
	} {
		_, err := parseConfig([]byte(text))
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestThePodIsFoundAmongTheRuntimesArguments(t *testing.T) {
	pod, err := podOf("K8S_POD_NAME=web;K8S_POD_UID=7c0e;K8S_POD_INFRA_CONTAINER_ID=abc")
	require.NoError(t, err)
	assert.EqualValues(t, "7c0e", pod.UID)

	_, err = podOf("IgnoreUnknown=1;K8S_POD_NAME=web")
	assert.Error(t, err)
}
