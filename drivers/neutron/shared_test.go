package neutron_test

import (
	"encoding/json"
	"testing"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

// The checks in this file run on the fake and on a real cloud.

var deployment = "test-" + uuid.NewString()

func newBackend(t testing.TB, client *gophercloud.ServiceClient, opts ...neutron.Option) *neutron.Backend {
	t.Helper()
	b, err := neutron.NewBackend(client, opts...)
	require.NoError(t, err)
	return b
}

func resolve(t testing.TB, b pool.Backend, spec pool.Spec) pool.Target {
	t.Helper()
	target, err := b.Resolve(t.Context(), spec)
	require.NoError(t, err)
	return target
}

func mark(record pool.RecordMode) string {
	return pool.Mark{ID: deployment, Driver: neutron.Name, Record: record}.String()
}

func order(target pool.Target, count int) pool.Order {
	return pool.Order{Target: target, Count: count, Name: pool.IdleName, Description: mark(pool.RecordNames)}
}

func create(t testing.TB, b pool.Backend, target pool.Target, count int) []pool.Observation {
	t.Helper()
	made, err := b.Create(t.Context(), order(target, count))
	require.NoError(t, err)
	require.NotEmpty(t, made)
	return made
}

func read(t testing.TB, b pool.Backend, id string) pool.Observation {
	t.Helper()
	ports, err := b.List(t.Context(), pool.Query{Ports: []pool.Handle{{Port: pool.Port{ID: id}}}})
	require.NoError(t, err)
	require.Len(t, ports, 1)
	return ports[0]
}

func to(host string) pool.Move { return pool.Move{Placement: pool.Placement{Host: host}} }

func everyResidue() map[string]any {
	return map[string]any{
		"admin_state_up": false, "device_id": "someone", "device_owner": "network:dhcp",
		"binding:profile":       map[string]string{"key": "value"},
		"allowed_address_pairs": []map[string]string{{"ip_address": "0.0.0.0/0"}},
		"extra_dhcp_opts": []map[string]any{
			{"opt_name": "mtu", "opt_value": "1300"}, {"opt_name": "dns-server", "opt_value": "fd00::1", "ip_version": 6},
		},
	}
}

// routedSite has one address on the segment of hosts[0], plenty on that of hosts[1], and no segment for hosts[2].
type routedSite struct {
	networkID        string
	subnetIDs, hosts []string
}

func checkRoutedMoves(t *testing.T, b *neutron.Backend, site routedSite) {
	ctx, spec := t.Context(), pool.Spec{NetworkID: site.networkID}
	small, large, nowhere := site.hosts[0], site.hosts[1], site.hosts[2]
	move := func(port pool.Observation, move pool.Move, wantSubnets ...string) {
		t.Helper()
		moved, err := b.Bind(ctx, port.Handle, move)
		require.NoError(t, err)
		require.NoError(t, moved.Defect)
		assert.Equal(t, move.Host, moved.Spec.Host)
		assert.Equal(t, wantSubnets, moved.Spec.SubnetIDs)
	}
	refuse := func(port pool.Observation, move pool.Move, want error) {
		t.Helper()
		before := read(t, b, port.Port.ID)
		_, err := b.Bind(ctx, port.Handle, move)
		require.ErrorIs(t, err, want)
		assert.Equal(t, before, read(t, b, port.Port.ID), "a refusal leaves the port as it was")
	}

	unplaced := resolve(t, b, spec)
	assert.Empty(t, unplaced.DrawsFrom)
	made := create(t, b, unplaced, 5)
	require.Len(t, made, 1, "Neutron cannot create these in bulk")
	deferred := made[0]
	require.NoError(t, deferred.Defect)
	assert.Equal(t, unplaced.Spec, deferred.Spec)
	refuse(deferred, to(nowhere), pool.ErrBinding)
	move(deferred, to(small), site.subnetIDs[0])

	sites, err := b.Survey(ctx, spec, site.hosts)
	require.NoError(t, err)
	assert.Equal(t, []pool.Site{
		{Reaches: pool.VerdictYes, SubnetIDs: site.subnetIDs[:1], HasAddress: pool.VerdictNo},
		{Reaches: pool.VerdictYes, SubnetIDs: site.subnetIDs[1:], HasAddress: pool.VerdictYes},
		{Reaches: pool.VerdictNo},
	}, sites)

	placed := resolve(t, b, pool.Spec{Host: large, NetworkID: site.networkID})
	assert.Equal(t, site.subnetIDs[1:], placed.Spec.SubnetIDs)
	immediate := create(t, b, placed, 1)[0]
	refuse(immediate, to(small), pool.ErrNoAddresses)
	refuse(immediate, to(nowhere), pool.ErrBinding)
	refuse(deferred, pool.Move{Placement: pool.Placement{Host: large}, KeepAddresses: true}, pool.ErrBinding)

	move(deferred, pool.Move{Placement: pool.Placement{Host: large, Profile: json.RawMessage(`{"a":1}`)}}, site.subnetIDs[1])
	assert.Equal(t, []string{"binding:profile"}, read(t, b, deferred.Port.ID).Residue)
	move(deferred, to(""))
	assert.Empty(t, read(t, b, deferred.Port.ID).Residue)

	move(immediate, to(""))
	refuse(immediate, to(nowhere), pool.ErrBinding)
	move(immediate, to(small), site.subnetIDs[0])
	refuse(deferred, to(small), pool.ErrNoAddresses)
	move(deferred, to(large), site.subnetIDs[1])

	for _, spec := range []pool.Spec{{Host: nowhere, NetworkID: site.networkID}, {Host: small, SubnetIDs: site.subnetIDs[1:]}} {
		_, err = b.Create(ctx, order(resolve(t, b, spec), 1))
		assert.ErrorIs(t, err, pool.ErrBinding, "%+v", spec)
	}
}

func checkMemberIsRefused(t *testing.T, admin, member *gophercloud.ServiceClient, spec pool.Spec) {
	b := newBackend(t, member)
	target := resolve(t, b, spec)
	port := create(t, newBackend(t, admin), target, 1)[0]
	unplaced := target
	unplaced.Spec.Host = ""

	_, createErr := b.Create(t.Context(), order(target, 1))
	_, unplacedErr := b.Create(t.Context(), order(unplaced, 1))
	_, bindErr := b.Bind(t.Context(), port.Handle, to(spec.Host))
	_, listErr := b.List(t.Context(), pool.Query{MarkID: deployment})
	for _, err := range []error{createErr, unplacedErr, bindErr, listErr} {
		assert.ErrorIs(t, err, pool.ErrForbidden)
		assert.ErrorContains(t, err, "admin or service role")
		assert.ErrorContains(t, err, "binding:host_id")
	}

	sites, err := b.Survey(t.Context(), spec, []string{spec.Host})
	require.NoError(t, err)
	assert.Equal(t, []pool.Site{{Reaches: pool.VerdictUnknown, SubnetIDs: target.Spec.SubnetIDs, HasAddress: pool.VerdictYes}}, sites)
}
