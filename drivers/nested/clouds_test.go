package nested_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func addSpec(fake *neutronfake.Server) pool.Spec {
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	return pool.Spec{Host: fake.AddVM(neutronfake.VMOpts{}).IP.String(), NetworkID: network.ID}
}

func TestRowsThatPolicyHidesEndNoListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := neutronfake.Start(t, neutronfake.WithRelease(neutronfake.Release26), neutronfake.WithPageLimit(2))
		client := fake.ClientAs(neutronfake.DefaultProjectID, neutronfake.RoleService, neutronfake.RoleMember)
		m, stop := drivertest.Start(t)(nested.New(client, drivertest.Config("test")))
		for i := range 6 {
			drivertest.Acquire(t, m, fmt.Sprint("pod-", i), addSpec(fake))
			fake.AddVM(neutronfake.VMOpts{ProjectID: "strangers"})
		}
		var page struct{ Trunks []struct{ ID string } }
		reply, err := client.Get(t.Context(), client.ServiceURL("trunks")+"?limit=2&project_id=strangers", &page, nil)
		require.NoError(t, err)
		require.NoError(t, reply.Body.Close())
		require.Empty(t, page.Trunks, "the strangers' trunks are hidden")
		stop()

		m, _ = drivertest.Start(t)(nested.New(client, drivertest.Config("test")))
		require.Len(t, m.Snapshot().Leases, 6)
		for _, lease := range m.Snapshot().Leases {
			assert.NoError(t, lease.Err)
		}
	})
}

func TestAFirewallThatSkipsSubportsIsRefusedByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := neutronfake.Start(t)
		spec := addSpec(fake)
		client := drivertest.EditPorts(fake.Client(), func(port map[string]any) {
			if details, shown := port["binding:vif_details"].(map[string]any); shown && len(details) > 0 {
				details["ovs_hybrid_plug"] = true
			}
		})
		m, _ := drivertest.Start(t)(nested.New(client, drivertest.Config("test")))
		_, err := m.Acquire(t.Context(), pool.Request{Owner: "a", Spec: spec})
		require.ErrorIs(t, err, pool.ErrUnsupported)
		require.ErrorContains(t, err, "iptables_hybrid")
		assert.Zero(t, fake.CallCount(neutronfake.OpCreatePort))

		spec.Security = pool.SecurityOff
		drivertest.Acquire(t, m, "a", spec)
		require.ErrorIs(t, m.SetSecurityGroups(t.Context(), "a", nil), pool.ErrUnsupported)
	})
}

func TestAVendorsAttributeCostsOnlyThePortOnWhichItWasChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := neutronfake.Start(t)
		spec := addSpec(fake)
		var changed string
		client := drivertest.EditPorts(fake.Client(), func(port map[string]any) {
			if port["vendor:state"] = "synced"; port["id"] == changed {
				port["vendor:state"] = "mirrored"
			}
		})
		cfg := drivertest.Config("test")
		cfg.Min = 0
		m, stop := drivertest.Start(t)(nested.New(client, cfg))
		var ids []string
		for i := range 5 {
			ids = append(ids, drivertest.Acquire(t, m, fmt.Sprint(i), spec).Port.ID)
		}
		stop()
		changed = ids[0]
		m, _ = drivertest.Start(t)(nested.New(client, cfg))
		for i := range ids {
			require.NoError(t, m.Release(t.Context(), fmt.Sprint(i)))
		}
		time.Sleep(2 * time.Minute)
		for _, id := range ids {
			_, exists := fake.Port(id)
			assert.Equal(t, id != changed, exists)
		}
	})
}

func TestACloudWithoutSecurityGroupsGivesUnfilteredPortsOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := neutronfake.Start(t)
		spec := addSpec(fake)
		client := drivertest.WithExtensions(fake.Client(), "trunk", "binding")
		client = drivertest.EditPorts(client, func(port map[string]any) {
			delete(port, "security_groups")
			delete(port, "port_security_enabled")
		})
		m, stop := drivertest.Start(t)(nested.New(client, drivertest.Config("test")))
		lease := drivertest.Acquire(t, m, "a", spec)
		assert.Equal(t, pool.SecurityOff, lease.Spec.Security)
		stop()
		m, _ = drivertest.Start(t)(nested.New(client, drivertest.Config("test")))
		assert.Equal(t, lease, drivertest.Acquire(t, m, "a", spec))
		require.ErrorIs(t, m.SetSecurityGroups(t.Context(), "a", nil), pool.ErrUnsupported)
		spec.Security = pool.DenyAll
		_, err := m.Acquire(t.Context(), pool.Request{Owner: "b", Spec: spec})
		require.ErrorContains(t, err, "security-group")
		for _, call := range fake.Calls() {
			assert.NotContains(t, call.Body, "security")
		}
	})
}

func TestTheRefusedLoginsOfAnyClientArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := neutronfake.Start(t, neutronfake.WithKeystone())
		spec, client := addSpec(fake), fake.Client()
		var refused atomic.Int64
		logIn, mended := client.ReauthFunc, time.Now().Add(10*time.Minute)
		client.ReauthFunc = func(ctx context.Context) error {
			if time.Now().Before(mended) {
				refused.Add(1)
				return errors.New("wrong password")
			}
			return logIn(ctx)
		}
		fake.RevokeTokens()
		m, err := nested.New(client, drivertest.Config("test"))
		require.NoError(t, err)
		go m.Start(t.Context()) //nolint:errcheck // Acquire fails with its error too.
		_, err = m.Acquire(t.Context(), pool.Request{Owner: "a", Spec: spec})
		require.NoError(t, err)
		assert.InDelta(t, 8, refused.Load(), 1)
		assert.Less(t, time.Since(mended), 3*time.Minute)
	})
}
