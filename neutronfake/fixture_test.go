package neutronfake_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

// A fixture is a fake with one network.
type fixture struct {
	*neutronfake.Server
	t       testing.TB
	client  *gophercloud.ServiceClient
	network neutronfake.Network
}

func newFixture(t testing.TB, cidr string, opts ...neutronfake.Option) fixture {
	fake := neutronfake.Start(t, opts...)
	return fixture{fake, t, fake.Client(), fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{cidr}})}
}

// inBubble runs a test on a fake clock, which also fails it if a goroutine is left behind.
func inBubble(t *testing.T, test func(*testing.T, fixture), opts ...neutronfake.Option) {
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(t, "10.0.0.0/24", opts...)) })
}

func (f fixture) create(ctx context.Context) error {
	return ports.Create(ctx, f.client, ports.CreateOpts{NetworkID: f.network.ID}).Err
}

func (f fixture) createBulk(n int, host string) error {
	items := make([]map[string]string, n)
	for i := range items {
		items[i] = map[string]string{"network_id": f.network.ID, "binding:host_id": host}
	}
	return f.send(http.MethodPost, "ports", map[string]any{"ports": items})
}

func (f fixture) update(id string, attributes map[string]any) error {
	return f.send(http.MethodPut, "ports/"+id, map[string]any{"port": attributes})
}

func (f fixture) send(method, path string, body any) error {
	_, err := f.client.Request(f.t.Context(), method, f.client.ServiceURL(path), &gophercloud.RequestOpts{ //nolint:bodyclose // gophercloud closes it
		JSONBody: body, OkCodes: []int{http.StatusOK, http.StatusCreated, http.StatusNoContent},
	})
	return err
}

func (f fixture) addPort(o neutronfake.PortOpts) neutronfake.Port {
	o.NetworkID = f.network.ID
	return f.AddPort(o)
}

func (f fixture) port(id string) neutronfake.Port {
	p, ok := f.Port(id)
	require.True(f.t, ok)
	return p
}

func (f fixture) subnet() neutronfake.Subnet {
	s, ok := f.Subnet(f.network.Subnets[0].ID)
	require.True(f.t, ok)
	return s
}

// list returns the ids from all pages.
func (f fixture) list(opts ports.ListOpts) []string {
	pages, err := ports.List(f.client, opts).AllPages(f.t.Context())
	require.NoError(f.t, err)
	found, err := ports.ExtractPorts(pages)
	require.NoError(f.t, err)
	var ids []string
	for _, p := range found {
		ids = append(ids, p.ID)
	}
	return ids
}
