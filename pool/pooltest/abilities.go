package pooltest

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

func attachMayBeRepeated(t *testing.T, s *session) {
	if !s.target.NeedsAttach {
		t.Skip("the Spec's ports need no attaching")
	}
	made, err := s.create(1)
	require.NoError(t, err)
	require.Len(t, made, 1)
	loose := s.read(made[0].Handle)
	assert.Empty(t, loose.Spec.Host, "a subport on no trunk has no host")
	assert.Error(t, loose.Defect, "a subport on no trunk has a Defect")

	first, err := ability[pool.Attacher](s).Attach(s.ctx, s.target, made)
	require.NoError(t, err)
	require.Equal(t, ids(made), ids(first))
	second, err := ability[pool.Attacher](s).Attach(s.ctx, s.target, made)
	require.NoError(t, err, "as after a lost reply")
	require.Equal(t, ids(made), ids(second))
	assert.Equal(t, first[0].Port.VLAN, second[0].Port.VLAN)
	assertServes(t, s.target, second[0])

	gone, err := s.backend.Delete(s.ctx, handles(made))
	require.NoError(t, err, "by a handle from before the attach")
	assert.Equal(t, ids(made), gone)
}

func bindMovesTheSamePort(t *testing.T, s *session) {
	binder := ability[pool.Binder](s)
	if s.target.NeedsAttach {
		t.Skip("subports are not bound")
	}
	port := s.ports(1)[0]
	hosts := []string{"", s.target.Spec.Host, s.target.Spec.Host}
	if s.OtherHost != "" {
		hosts = append(hosts, s.OtherHost)
	}
	for _, host := range hosts {
		moved, err := binder.Bind(s.ctx, port.Handle, pool.Move{Placement: pool.Placement{Host: host}, KeepAddresses: true})
		if errors.Is(err, pool.ErrUnsupported) {
			t.Skip("the Spec's driver does not bind") // a Dispatcher has the method for all its drivers
		}
		require.NoError(t, err, "to %q", host)
		assert.NoError(t, moved.Defect, "to %q", host)
		assert.Equal(t, port.Port.ID, moved.Port.ID)
		assert.Equal(t, host, moved.Spec.Host)
		assert.Equal(t, port.Port.Addresses, moved.Port.Addresses)
		assert.Equal(t, host, s.read(moved.Handle).Spec.Host)
		port = moved
	}
	_, err := binder.Bind(s.ctx, s.missing(), pool.Move{})
	assert.ErrorIs(t, err, pool.ErrPortGone)
}

func freeAddressesAreCountedAfresh(t *testing.T, s *session) {
	counter := ability[pool.AddressCounter](s)
	before, err := counter.FreeAddresses(s.ctx, s.target.Spec.NetworkID)
	require.NoError(t, err)
	made, err := s.create(1)
	require.NoError(t, err)
	require.Len(t, made, 1)
	after, err := counter.FreeAddresses(s.ctx, s.target.Spec.NetworkID)
	require.NoError(t, err)

	for _, address := range made[0].Port.Addresses {
		// The count of a large subnet may be capped.
		if free, counted := before[address.SubnetID]; counted && free <= 1<<16 {
			assert.Equal(t, free-1, after[address.SubnetID], "subnet %s", address.SubnetID)
			return
		}
	}
	t.Skip("the Backend gives no exact count of the Spec's subnets")
}

func surveyAnswersForEachHost(t *testing.T, s *session) {
	hosts := []string{"no-such-host.invalid", s.Spec.Host}
	sites, err := ability[pool.Surveyor](s).Survey(s.ctx, s.Spec, hosts)
	require.NoError(t, err)
	require.Len(t, sites, len(hosts))
	assert.NotEqual(t, pool.VerdictYes, sites[0].Reaches, "a host that does not exist")
	assert.NotEqual(t, pool.VerdictNo, sites[1].Reaches)
	assert.NotEqual(t, pool.VerdictNo, sites[1].HasAddress)
	assert.False(t, sites[1].TrunkFull)
	if sites[1].Reaches == pool.VerdictYes {
		assert.NotEmpty(t, sites[1].SubnetIDs)
	}
}

func routeAgreesWithResolve(t *testing.T, s *session) {
	driver, err := ability[pool.Dispatcher](s).DriverFor(s.ctx, s.Spec.Host)
	require.NoError(t, err)
	assert.Equal(t, s.target.Driver, driver)
}
