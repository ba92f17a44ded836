package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
)

type output chan []byte

func (o output) Write(b []byte) (int, error) {
	o <- append([]byte(nil), b...)
	return len(b), nil
}

func TestPrintedCloudsYAMLReachesTheSeededNetwork(t *testing.T) {
	for _, mode := range []string{"--no-auth=false", "--no-auth"} {
		t.Run(mode, func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			printed, ended := make(output, 1), make(chan error, 1)
			go func() { ended <- run(ctx, []string{mode, "--cidr", "10.7.0.0/24", "--vm", "172.16.0.5"}, printed) }()
			file := filepath.Join(t.TempDir(), "clouds.yaml")
			select {
			case yaml := <-printed:
				require.NoError(t, os.WriteFile(file, yaml, 0o600))
			case err := <-ended:
				require.FailNow(t, "it ended early", err)
			}
			t.Setenv("OS_CLIENT_CONFIG_FILE", file)

			client, err := cloud.Connect(ctx, "fake-admin")
			require.NoError(t, err)
			pages, err := subnets.List(client, subnets.ListOpts{CIDR: "10.7.0.0/24"}).AllPages(ctx)
			require.NoError(t, err)
			found, err := subnets.ExtractSubnets(pages)
			require.NoError(t, err)
			assert.Len(t, found, 1)

			interrupt()
			assert.NoError(t, <-ended)
		})
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for argument, want := range map[string]string{
		"--cidr=10.0.0.0/40": "10.0.0.0/40",
		"--vm=10.0.0.1":      "10.0.0.1",
		"--port=70000":       "--port",
		"serve":              `"serve"`,
	} {
		assert.ErrorContains(t, run(t.Context(), []string{argument}, io.Discard), want)
	}
}
