//go:build live

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
)

func TestLiveTourCleansUpAfterItself(t *testing.T) {
	c := livetest.New(t)
	network := c.Network("10.0.0.0/24")

	var out strings.Builder
	args := []string{"--cloud", os.Getenv("OS_CLOUD"), "--subnet", network.SubnetIDs[0], "--host", c.Host(0)}
	require.NoError(t, run(t.Context(), args, &out))

	assertFullTour(t, out.String())
	assert.NotContains(t, out.String(), "simulated")
	assert.Empty(t, c.Ports(network.ID))
}
