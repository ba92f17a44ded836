package pooltest

import (
	"errors"
	"slices"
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
	require.NotNil(t, s.can.Attacher)
	loose := s.read(made[0].Handle)
	assert.Empty(t, loose.Spec.Host, "a subport on no trunk has no host")
	assert.Error(t, loose.Defect, "a subport on no trunk has a Defect")

	first, err := s.can.Attacher.Attach(s.ctx, s.target, made)
	require.NoError(t, err)
	require.Equal(t, ids(made), ids(first))
	second, err := s.can.Attacher.Attach(s.ctx, s.target, made)
	require.NoError(t, err, "as after a lost reply")
	require.Equal(t, ids(made), ids(second))
	assert.Equal(t, first[0].Port.VLAN, second[0].Port.VLAN)
	assertServes(t, s.target, second[0])

	gone, err := s.backend.Delete(s.ctx, handles(made))
	require.NoError(t, err, "by a handle from before the attach")
	assert.Equal(t, ids(made), gone)
}

func bindMovesTheSamePort(t *testing.T, s *session) {
	s.need(s.can.Binder)
	binder, port := s.can.Binder, s.ports(1)[0]
	hosts := []string{s.target.Spec.Host}
	if !s.target.NeedsAttach { // a subport cannot be without a host
		hosts = []string{"", s.target.Spec.Host, s.target.Spec.Host}
	}
	if s.OtherHost != "" {
		hosts = append(hosts, s.OtherHost)
	}
	for _, host := range hosts {
		moved, err := binder.Bind(s.ctx, port.Handle, pool.Move{Placement: pool.Placement{Host: host}, KeepAddresses: true})
		s.skipIfUnsupported(err)
		require.NoError(t, err, "to %q", host)
		assert.NoError(t, moved.Defect, "to %q", host)
		assert.Equal(t, port.Port.ID, moved.Port.ID)
		assert.Equal(t, host, moved.Spec.Host)
		assert.Equal(t, port.Port.Addresses, moved.Port.Addresses)
		read := s.read(moved.Handle)
		assert.Equal(t, host, read.Spec.Host)
		assert.Equal(t, read.Port.TrunkID, moved.Port.TrunkID)
		assert.Equal(t, read.Port.VLAN, moved.Port.VLAN)
		port = moved
	}
	_, err := binder.Bind(s.ctx, s.missing(), pool.Move{Placement: pool.Placement{Host: s.target.Spec.Host}})
	assert.ErrorIs(t, err, pool.ErrPortGone)
}

func pagesHoldEveryPort(t *testing.T, s *session) {
	s.need(s.can.Pager)
	paged := func(query pool.PageQuery) (found []pool.Observation) {
		query.MarkID, query.Limit = s.id, 2
		for range 100 {
			page, err := s.can.Pager.ListPage(s.ctx, query)
			require.NoError(t, err)
			if found, query.Cursor = append(found, page.Ports...), page.Next; page.Next == "" {
				return found
			}
		}
		require.FailNow(t, "the pages do not end")
		return nil
	}
	made := s.ports(3)
	found := paged(pool.PageQuery{})
	assert.Subset(t, ids(found), ids(made), "every port is on a page")
	assert.Subset(t, ids(made), ids(found), "and no other")
	for _, port := range found {
		assertServes(t, s.target, port)
	}

	unclaimed, err := s.create(1)
	require.NoError(t, err)
	assert.Subset(t, ids(paged(pool.PageQuery{MadeFor: &s.target})), ids(unclaimed), "a new port, as after a lost reply")
}

func chosenAddressesAreGivenOnce(t *testing.T, s *session) {
	s.need(s.can.Customizer)
	// What a deleted port had is sure to be free and valid.
	model := s.ports(1)[0]
	s.remove([]pool.Observation{model})
	order := pool.Order{Count: 1, MAC: model.Port.MAC}
	for _, address := range model.Port.Addresses {
		order.Addresses = append(order.Addresses, address.Prefix.Addr())
	}
	made, err := s.order(order)
	s.skipIfUnsupported(err)
	if errors.Is(err, pool.ErrForbidden) {
		t.Skip("the credentials may not choose addresses")
	}
	require.NoError(t, err)
	require.Len(t, made, 1)
	for _, port := range []pool.Port{made[0].Port, s.read(made[0].Handle).Port} {
		assert.Equal(t, model.Port.MAC, port.MAC)
		assert.Equal(t, model.Port.Addresses, port.Addresses)
	}
	_, err = s.order(order)
	assert.ErrorIs(t, err, pool.ErrAddressInUse)
}

func attributesAreWrittenAndReset(t *testing.T, s *session) {
	s.need(s.can.Customizer)
	port := s.ports(1)[0]
	s.skipIfUnsupported(s.backend.Update(s.ctx, port.Handle, pool.Change{Attributes: &pool.Attributes{}}))
	for _, reset := range []pool.Change{{Attributes: &pool.Attributes{}}, {Scrub: true}} {
		port = s.update(port, pool.Change{Name: new("owner"), Attributes: &pool.Attributes{DeviceID: "pod"}})
		assert.Equal(t, "owner", port.Name, "the rest of the change")
		assert.NotEmpty(t, port.Residue, "a device id is residue")
		port = s.update(port, reset)
		assert.Empty(t, port.Residue, "after %+v", reset)
	}
}

func freeAddressesAreCountedAfresh(t *testing.T, s *session) {
	s.need(s.can.AddressCounter)
	counter := s.can.AddressCounter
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
	s.need(s.can.Surveyor)
	hosts := []string{"no-such-host.invalid", s.Spec.Host}
	sites, err := s.can.Surveyor.Survey(s.ctx, s.Spec, hosts)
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
	s.need(s.can.Dispatcher)
	driver, err := s.can.Dispatcher.DriverFor(s.ctx, s.Spec.Host)
	require.NoError(t, err)
	assert.Equal(t, s.target.Driver, driver)

	several, ok := s.can.Dispatcher.(interface{ Drivers() []string })
	if !ok {
		return
	}
	require.Contains(t, several.Drivers(), driver)
	made := ids(s.ports(1))
	for _, name := range several.Drivers() {
		listed := ids(s.list(pool.Query{MarkID: s.id, Driver: name}))
		assert.Equal(t, name == driver, slices.Equal(made, listed), "the ports of the driver %s are %q", name, listed)
	}
}
