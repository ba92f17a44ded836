package neutronfake_test

import (
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

// This test opens docs/neutronfake.md.
func TestRouterWithAnInterfaceCannotBeDeleted(t *testing.T) {
	fake := neutronfake.Start(t, neutronfake.WithRelease(neutronfake.Release26))
	subnet := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}}).Subnets[0]
	ctx, client := t.Context(), fake.Client() // a gophercloud client

	router, err := routers.Create(ctx, client, routers.CreateOpts{Name: "edge"}).Extract()
	require.NoError(t, err)
	require.NoError(t, routers.AddInterface(ctx, client, router.ID, routers.AddInterfaceOpts{SubnetID: subnet.ID}).Err)
	require.ErrorContains(t, routers.Delete(ctx, client, router.ID).Err, "RouterInUse")
}
