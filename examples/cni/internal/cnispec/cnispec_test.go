package cnispec

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGCTakesItsListUnderEitherKeyButNeedsOne(t *testing.T) {
	for conf, want := range map[string]int{
		`{"cni.dev/valid-attachments": [{"containerID": "a", "ifname": "eth0"}]}`: 1,
		`{"cni.dev/attachments": [{"containerID": "a", "ifname": "eth0"}]}`:       1,
		`{"cni.dev/valid-attachments": null}`:                                     0,
	} {
		valid, err := ValidAttachments([]byte(conf))
		require.NoError(t, err)
		assert.Len(t, valid, want, conf)
	}
	_, err := ValidAttachments([]byte(`{"name": "pods"}`))
	assert.ErrorContains(t, err, "cni.dev/valid-attachments")
}

func TestWishesAreReadFromAllThreePlaces(t *testing.T) {
	w, err := WishesOf([]byte(`{"runtimeConfig": {"ips": ["10.0.0.5/24"]}, "args": {"cni": {"ips": ["fd00::5", "10.0.0.5"]}}}`), "K8S_POD_NAME=web;IP=10.0.0.6;MAC=fa:16:3e:00:00:01")
	require.NoError(t, err)
	assert.Equal(t, "{[10.0.0.5 fd00::5 10.0.0.6] fa:16:3e:00:00:01}", fmt.Sprint(w))

	_, err = WishesOf([]byte(`{"runtimeConfig": {"ips": ["web"]}}`), "")
	assert.ErrorContains(t, err, `"web"`)
}
