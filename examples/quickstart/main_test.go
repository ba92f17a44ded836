package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// assertFullTour checks the output for the default of six pods.
func assertFullTour(t *testing.T, out string) {
	t.Helper()
	assert.Equal(t, 6, strings.Count(out, "default/cold-"), out)
	assert.Equal(t, spare, strings.Count(out, pool.IdleName), out)
	assert.GreaterOrEqual(t, strings.Count(out, "reused from default/web-"), 6-spare, out)
	assert.Contains(t, out, "Neutron had 8 ports before, and has 8 now.")
	assert.Contains(t, out, "Ports left in Neutron: 0.")
}

func TestWithNoArgumentsItToursTheFakeInUnder15SimulatedSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		start := time.Now()
		require.NoError(t, run(t.Context(), nil, &out))

		assert.Less(t, time.Since(start), 15*time.Second)
		assertFullTour(t, out.String())
		assert.Regexp(t, `(?s)after \d\.\d\d s \(simulated\).*after 0\.00 ms \(simulated\)`, out.String())
	})
}

func TestAnInterruptAtAnyMomentLeavesNoPort(t *testing.T) {
	for after := 100 * time.Millisecond; after < 7*time.Second; after += 450 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			fake := neutronfake.Start(t, neutronfake.WithLatency(neutronfake.LabLatency()))
			network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
			s := site{client: fake.Client(), spec: pool.Spec{Host: "node-1", NetworkID: network.ID}}
			ctx, cancel := context.WithTimeout(t.Context(), after)
			defer cancel()

			err := newTour(s, 10, io.Discard).run(ctx)
			fake.Wait()
			assert.ErrorIs(t, err, context.DeadlineExceeded, "interrupted after %v", after)
			assert.Empty(t, fake.Ports(), "interrupted after %v", after)
		})
	}
}

func TestOnACloudItFindsTheSubnetAndSparesOtherPorts(t *testing.T) {
	fake := neutronfake.Start(t, neutronfake.WithKeystone())
	url, err := fake.Listen()
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "clouds.yaml")
	require.NoError(t, os.WriteFile(file, fake.CloudsYAML(url), 0o600))
	t.Setenv("OS_CLIENT_CONFIG_FILE", file)
	t.Setenv("OS_REGION_NAME", "")
	network := fake.AddNetwork(neutronfake.NetworkOpts{})
	fake.AddSubnet(neutronfake.SubnetOpts{NetworkID: network.ID, Name: "pods", CIDR: "10.0.0.0/24"})
	other := fake.AddPort(neutronfake.PortOpts{NetworkID: network.ID, Name: pool.IdleName})

	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"--cloud", "fake-member", "--subnet", "pods"}, &out))
	assertFullTour(t, out.String())
	assert.Equal(t, []neutronfake.Port{other}, fake.Ports())

	err = run(t.Context(), []string{"--cloud", "fake-admin", "--subnet", "missing"}, io.Discard)
	assert.ErrorContains(t, err, `no subnet has the name or id "missing"`)
	err = run(t.Context(), []string{"--cloud", "fake-member", "--subnet", "pods", "--host", "node-1"}, io.Discard)
	assert.ErrorContains(t, err, "WithoutBinding")
	assert.Equal(t, []neutronfake.Port{other}, fake.Ports())
}

func TestBadArgumentsAreRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--cloud prod":  "go together",
		"--subnet pods": "go together",
		"--pods 0":      "from 1 to 100",
		"prod":          `unexpected argument "prod"`,
		"--clowd prod":  "unknown flag",
	} {
		assert.ErrorContains(t, run(t.Context(), strings.Fields(args), io.Discard), want)
	}
}
