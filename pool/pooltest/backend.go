package pooltest

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/pool"
)

func resolveFillsInDefaults(t *testing.T, s *session) {
	spec := s.target.Spec
	_, ok := pool.ParseMark(s.mark(pool.RecordNames))
	assert.True(t, ok, "the driver name %q does not fit a mark", s.target.Driver)
	assert.NotEmpty(t, spec.Host, "Host")
	assert.NotEmpty(t, spec.ProjectID, "ProjectID")
	assert.NotEmpty(t, spec.NetworkID, "NetworkID")
	assert.NotEmpty(t, spec.VNICType, "VNICType")
	assert.Equal(t, spec.Security == pool.SecurityGroups, len(spec.SecurityGroupIDs) > 0, "either groups or another Security")
	if s.target.NeedsAttach {
		assert.NotNil(t, s.can.Attacher, "the Target needs an Attacher")
	}

	again, err := s.backend.Resolve(s.ctx, spec)
	require.NoError(t, err)
	assert.Equal(t, normal(spec), normal(again.Spec), "a resolved Spec must resolve to itself")
}

func resolveRefusesAMissingNetwork(t *testing.T, s *session) {
	_, err := s.backend.Resolve(s.ctx, pool.Spec{Host: s.Spec.Host, NetworkID: uuid.NewString()})
	assert.ErrorIs(t, err, pool.ErrNotFound, "network")
	_, err = s.backend.Resolve(s.ctx, pool.Spec{Host: s.Spec.Host, SubnetIDs: []string{uuid.NewString()}})
	assert.ErrorIs(t, err, pool.ErrNotFound, "subnet")
}

func newPortsMatchTheOrderAndSurviveARestart(t *testing.T, s *session) {
	made := s.ports(2)
	s.restart()
	listed := s.list(pool.Query{MarkID: s.id})
	require.ElementsMatch(t, ids(made), ids(listed))

	for _, port := range slices.Concat(made, listed) {
		assertServes(t, s.target, port)
		assert.Equal(t, pool.IdleName, port.Name)
		assert.Equal(t, s.mark(pool.RecordNames), port.Description)
	}
	for _, after := range listed {
		before := made[slices.Index(ids(made), after.Port.ID)].Port
		assert.Equal(t, before.MAC, after.Port.MAC)
		assert.Equal(t, before.Addresses, after.Port.Addresses)
		assert.Equal(t, before.TrunkID, after.Port.TrunkID)
		assert.Equal(t, before.VLAN, after.Port.VLAN)
	}
}

// assertServes checks what makes a port, new or recovered, fit for its pool.
func assertServes(t *testing.T, target pool.Target, port pool.Observation) {
	t.Helper()
	want := normal(target.Spec)
	if want.SubnetIDs == nil {
		want.SubnetIDs = port.Spec.SubnetIDs
	}
	assert.Equal(t, target.Driver, port.Driver)
	assert.Equal(t, want, normal(port.Spec), "the port's Spec must be the target's")
	assert.NoError(t, port.Defect)
	assert.Empty(t, port.Residue)
	assert.Empty(t, port.Spoiled)
	assert.NotEmpty(t, port.Port.MAC)
	assert.Positive(t, port.Port.MTU)
	assert.Equal(t, target.NeedsAttach, port.Port.TrunkID != "" && port.Port.VLAN > 0 || port.Port.ParentID != "",
		"only an attached port has a trunk and a VLAN id, or a parent")

	var subnets []string
	for _, address := range port.Port.Addresses {
		assert.True(t, address.Prefix.IsValid(), "address %v", address)
		subnets = append(subnets, address.SubnetID)
	}
	assert.NotEmpty(t, subnets, "addresses")
	assert.ElementsMatch(t, subnets, port.Spec.SubnetIDs, "SubnetIDs must be those of the addresses")
}

func concurrentCreatesGiveDistinctPortsThatAreAllListed(t *testing.T, s *session) {
	made := make([][]pool.Observation, 3)
	var all errgroup.Group
	for i := range made {
		all.Go(func() (err error) {
			made[i], err = s.tryMake(1)
			return err
		})
	}
	require.NoError(t, all.Wait())

	portIDs, vlans := map[string]bool{}, map[int]bool{}
	ports := slices.Concat(made...)
	for _, port := range ports {
		portIDs[port.Port.ID], vlans[port.Port.VLAN] = true, true
	}
	assert.Len(t, portIDs, len(made), "distinct ports")
	if len(ports) > 0 && ports[0].Port.TrunkID != "" {
		assert.Len(t, vlans, len(made), "distinct VLAN ids")
	}

	assert.ElementsMatch(t, ids(ports), ids(s.list(pool.Query{MarkID: s.id})), "every page, by mark")
	assert.ElementsMatch(t, ids(ports), ids(s.list(pool.Query{Ports: handles(ports)})), "every page, by id")
	active, err := s.backend.Active(s.ctx, handles(ports))
	require.NoError(t, err)
	assert.Len(t, active, len(ports), "every page of Active")
}

func aLostCreateIsUnknownAndNotReplayed(t *testing.T, s *session) {
	if s.LoseCreateReply == nil {
		t.Skip("needs Fixture.LoseCreateReply")
	}
	s.LoseCreateReply(t)
	made, err := s.create(1)
	landed := s.list(pool.Query{MarkID: s.id})
	t.Cleanup(func() { s.remove(landed) })
	assert.Len(t, landed, 1, "one port, found by its mark")
	if len(made) == 0 { // a Backend may also find the port itself
		assert.ErrorIs(t, err, pool.ErrOutcomeUnknown)
	}
}

func queriesSelectNoMoreThanAsked(t *testing.T, s *session) {
	port := s.ports(1)[0]
	only := []string{port.Port.ID}
	assert.Empty(t, s.list(pool.Query{MarkID: s.id + "-other"}), "another deployment")
	assert.Empty(t, s.list(pool.Query{MarkID: strings.ToUpper(s.id)}), "an ID that differs in case")
	for _, query := range []pool.Query{{}, {Ports: []pool.Handle{{}}}, {Adopt: &pool.Adoption{}}} {
		ports, _ := s.backend.List(s.ctx, query) // refusing it is as good
		assert.Empty(t, ports, "an empty query must not match everything: %+v", query)
	}

	port = s.update(port, pool.Change{Description: new(s.mark(pool.RecordHeld))})
	assert.Equal(t, only, ids(s.list(pool.Query{MarkID: s.id})), "the mark of another record mode")

	port = s.update(port, pool.Change{Description: new("someone else's")})
	assert.Empty(t, s.list(pool.Query{MarkID: s.id}), "a port without the mark")
	unseen := pool.Handle{Port: pool.Port{ID: port.Port.ID}}
	byID := s.list(pool.Query{Ports: []pool.Handle{s.missing(), unseen}})
	require.Equal(t, only, ids(byID), "by id alone, beside a missing port")
	assertServes(t, s.target, byID[0])
}

func updateWritesOnlyWhatIsSet(t *testing.T, s *session) {
	const owner = `ns/pod &=?%+ "é"/eth0`
	port := s.update(s.ports(1)[0], pool.Change{Name: new(owner), Tags: &[]string{"b", "a c"}})
	assert.Equal(t, owner, port.Name)
	assert.Equal(t, []string{"a c", "b"}, port.Tags, "sorted")
	assertServes(t, s.target, port)

	filters := []pool.Filter{{Security: pool.SecurityOff}, {Security: pool.DenyAll}}
	if s.OtherGroupID != "" {
		filters = append(filters, pool.Filter{SecurityGroupIDs: []string{s.OtherGroupID}})
	}
	for _, filter := range filters {
		port = s.update(port, pool.Change{Filter: &filter})
		assert.Equal(t, filter.Security, port.Spec.Security)
		assert.ElementsMatch(t, filter.SecurityGroupIDs, port.Spec.SecurityGroupIDs)
	}
	assert.Equal(t, owner, port.Name)
	assert.Equal(t, s.mark(pool.RecordNames), port.Description)
	assert.Len(t, port.Tags, 2)
	assert.Empty(t, s.update(port, pool.Change{Tags: new([]string)}).Tags)
}

func scrubRemovesResidue(t *testing.T, s *session) {
	if s.Soil == nil {
		t.Skip("needs Fixture.Soil")
	}
	port := s.ports(1)[0]
	s.Soil(t, port.Port.ID)
	port = s.read(port.Handle)
	require.NotEmpty(t, port.Residue)
	assertServes(t, s.target, s.update(port, pool.Change{Scrub: true}))
}

func whatCannotBeResetIsReported(t *testing.T, s *session) {
	if s.Spoil == nil {
		t.Skip("needs Fixture.Spoil")
	}
	port := s.ports(1)[0]
	s.Spoil(t, port.Port.ID)
	assert.NotEmpty(t, s.read(port.Handle).Spoiled, "by id, as on release")
	listed := s.list(pool.Query{MarkID: s.id})
	require.Len(t, listed, 1)
	assert.NotEmpty(t, listed[0].Spoiled, "by mark, as on recovery")
}

func onlyAMissingPortIsGone(t *testing.T, s *session) {
	for _, change := range []pool.Change{{Name: new("owner")}, {Scrub: true}, {Tags: &[]string{"tag"}}} {
		assert.ErrorIs(t, s.backend.Update(s.ctx, s.missing(), change), pool.ErrPortGone, "%+v", change)
	}

	port := s.ports(1)[0]
	err := s.backend.Update(s.ctx, port.Handle, pool.Change{Filter: &pool.Filter{SecurityGroupIDs: []string{uuid.NewString()}}})
	assert.ErrorIs(t, err, pool.ErrNotFound, "a missing group")
	assert.NotErrorIs(t, err, pool.ErrPortGone, "a missing group")

	active, err := s.backend.Active(s.ctx, []pool.Handle{s.missing(), port.Handle})
	require.NoError(t, err)
	assert.Len(t, active, 1, "Active must leave out a missing port")
	assert.Contains(t, active, port.Port.ID)
}

func deleteMayBeRepeated(t *testing.T, s *session) {
	ports := s.ports(2)
	gone, err := s.backend.Delete(s.ctx, handles(ports[:1]))
	require.NoError(t, err)
	assert.Equal(t, ids(ports[:1]), gone)
	assert.Equal(t, ids(ports[1:]), ids(s.list(pool.Query{MarkID: s.id})))

	s.restart()
	gone, err = s.backend.Delete(s.ctx, handles(ports))
	require.NoError(t, err, "a batch that holds a deleted port")
	assert.ElementsMatch(t, ids(ports), gone, "whoever deleted them")
	assert.Empty(t, s.list(pool.Query{MarkID: s.id}))
}

func callsEndWithTheirContext(t *testing.T, s *session) {
	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err := s.backend.List(ended, pool.Query{MarkID: s.id})
	assert.ErrorIs(t, err, context.Canceled, "List")
	_, err = s.backend.Active(ended, []pool.Handle{s.missing()})
	assert.ErrorIs(t, err, context.Canceled, "Active")
	assert.ErrorIs(t, s.backend.Update(ended, s.missing(), pool.Change{Name: new("owner")}), context.Canceled, "Update")
	gone, err := s.backend.Delete(ended, []pool.Handle{s.missing()})
	assert.ErrorIs(t, err, context.Canceled, "Delete")
	assert.Empty(t, gone, "Delete cannot know that the port is gone")
}
