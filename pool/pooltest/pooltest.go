// Package pooltest checks that a [pool.Backend] keeps the promises that the
// Manager relies on. Call [Run] from a test, against package neutronfake or a
// real cloud.
package pooltest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

// Fixture is the Backend under test and the cloud around it. Checks that need
// an optional field, or an ability that the Backend lacks, are skipped.
type Fixture struct {
	// NewBackend returns a Backend that remembers nothing, as after a restart.
	NewBackend func() (pool.Backend, error)
	// Spec has a Host and room for four ports. Nobody else may create ports on
	// its network during the run. Paging is checked if the cloud's page limit is 2.
	Spec pool.Spec

	// OtherGroupID, optional, is a security group that the Spec does not have.
	OtherGroupID string
	// OtherHost, optional, is a second host that reaches the Spec's subnets.
	OtherHost string
	// Soil, optional, leaves something on a port that [pool.Change.Scrub]
	// resets, such as an allowed address pair.
	Soil func(t *testing.T, portID string)
	// Spoil, optional, gives a port something that no update resets, and that
	// does not prevent deleting it, such as a floating IP.
	Spoil func(t *testing.T, portID string)
	// LoseCreateReply, optional, makes the next port create take effect and then
	// drop its connection.
	LoseCreateReply func(t *testing.T)
}

// Run runs each check as a subtest, in turn. It blocks until they are done, and
// deletes the ports it made. Later versions may add checks, but only of what
// [pool.Backend] already promises.
func Run(t *testing.T, f Fixture) {
	t.Helper()
	require.NotNil(t, f.NewBackend, "Fixture.NewBackend must be set")
	require.NotEmpty(t, f.Spec.Host, "Fixture.Spec must have a Host")
	for _, check := range []struct {
		name string
		run  func(*testing.T, *session)
	}{
		{"ResolveFillsInDefaults", resolveFillsInDefaults},
		{"ResolveRefusesAMissingNetwork", resolveRefusesAMissingNetwork},
		{"NewPortsMatchTheOrderAndSurviveARestart", newPortsMatchTheOrderAndSurviveARestart},
		{"ConcurrentCreatesGiveDistinctPortsThatAreAllListed", concurrentCreatesGiveDistinctPortsThatAreAllListed},
		{"ALostCreateIsUnknownAndNotReplayed", aLostCreateIsUnknownAndNotReplayed},
		{"QueriesSelectNoMoreThanAsked", queriesSelectNoMoreThanAsked},
		{"UpdateWritesOnlyWhatIsSet", updateWritesOnlyWhatIsSet},
		{"ScrubRemovesResidue", scrubRemovesResidue},
		{"WhatCannotBeResetIsReported", whatCannotBeResetIsReported},
		{"OnlyAMissingPortIsGone", onlyAMissingPortIsGone},
		{"DeleteMayBeRepeated", deleteMayBeRepeated},
		{"CallsEndWithTheirContext", callsEndWithTheirContext},
		{"AttachMayBeRepeated", attachMayBeRepeated},
		{"BindMovesTheSamePort", bindMovesTheSamePort},
		{"PagesHoldEveryPort", pagesHoldEveryPort},
		{"ChosenAddressesAreGivenOnce", chosenAddressesAreGivenOnce},
		{"AttributesAreWrittenAndReset", attributesAreWrittenAndReset},
		{"FreeAddressesAreCountedAfresh", freeAddressesAreCountedAfresh},
		{"SurveyAnswersForEachHost", surveyAnswersForEachHost},
		{"RouteAgreesWithResolve", routeAgreesWithResolve},
	} {
		t.Run(check.name, func(t *testing.T) { check.run(t, newSession(t, f)) })
	}
}

const checkTimeout = 3 * time.Minute

// session is one check's Backend, under a deployment ID of its own.
type session struct {
	Fixture
	t       *testing.T
	ctx     context.Context
	backend pool.Backend
	can     pool.Abilities
	target  pool.Target
	id      string
}

func newSession(t *testing.T, f Fixture) *session {
	ctx, cancel := context.WithTimeout(t.Context(), checkTimeout)
	t.Cleanup(cancel)
	s := &session{Fixture: f, t: t, ctx: ctx, id: "pooltest-" + uuid.NewString()}
	s.restart()
	var err error
	s.target, err = s.backend.Resolve(ctx, f.Spec)
	require.NoError(t, err, "Resolve")
	return s
}

func (s *session) restart() {
	var err error
	s.backend, err = s.NewBackend()
	require.NoError(s.t, err, "NewBackend")
	s.can = pool.AbilitiesOf(s.backend)
}

func (s *session) mark(record pool.RecordMode) string {
	return pool.Mark{ID: s.id, Driver: s.target.Driver, Record: record}.String()
}

// create makes one call, and leaves the ports unattached. It may run on any goroutine.
func (s *session) create(count int) ([]pool.Observation, error) {
	return s.order(pool.Order{Count: count})
}

func (s *session) order(order pool.Order) ([]pool.Observation, error) {
	order.Target, order.Name, order.Description = s.target, pool.IdleName, s.mark(pool.RecordNames)
	made, err := s.backend.Create(s.ctx, order)
	s.t.Cleanup(func() { s.remove(made) })
	return made, err
}

// remove runs after the test's context has ended.
func (s *session) remove(ports []pool.Observation) {
	if len(ports) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	_, err := backoff.Retry(ctx, func() ([]string, error) {
		left, err := s.backend.List(ctx, pool.Query{Ports: handles(ports)})
		if err != nil || len(left) == 0 {
			return nil, err
		}
		return s.backend.Delete(ctx, handles(left))
	}, backoff.WithMaxTries(3))
	assert.NoError(s.t, err, "removing the check's ports")
}

// tryMake returns up to count ports that are ready for use. It may run on any goroutine.
func (s *session) tryMake(count int) ([]pool.Observation, error) {
	made, err := s.create(count)
	if s.can.Attacher != nil && err == nil && s.target.NeedsAttach {
		return s.can.Attacher.Attach(s.ctx, s.target, made)
	}
	return made, err
}

// ports returns count ports that are ready for use.
func (s *session) ports(count int) []pool.Observation {
	s.t.Helper()
	var all []pool.Observation
	for len(all) < count {
		made, err := s.tryMake(count - len(all))
		require.NoError(s.t, err, "making ports")
		require.NotEmpty(s.t, made, "no port and no error")
		all = append(all, made...)
	}
	require.Len(s.t, all, count, "more ports than ordered")
	return all
}

func (s *session) list(query pool.Query) []pool.Observation {
	s.t.Helper()
	ports, err := s.backend.List(s.ctx, query)
	require.NoError(s.t, err, "List")
	return ports
}

func (s *session) read(port pool.Handle) pool.Observation {
	s.t.Helper()
	ports := s.list(pool.Query{Ports: []pool.Handle{port}})
	require.Equal(s.t, []string{port.Port.ID}, ids(ports), "List by id")
	return ports[0]
}

// update returns the port as it is after the change.
func (s *session) update(port pool.Observation, change pool.Change) pool.Observation {
	s.t.Helper()
	require.NoError(s.t, s.backend.Update(s.ctx, port.Handle, change), "Update")
	return s.read(port.Handle)
}

// missing returns a handle for a port that does not exist.
func (s *session) missing() pool.Handle {
	return pool.Handle{Driver: s.target.Driver, Spec: s.target.Spec, Port: pool.Port{ID: uuid.NewString()}}
}

// need skips the check if the Backend lacks one of its Abilities.
func (s *session) need(ability any) {
	s.t.Helper()
	if ability == nil {
		s.t.Skip("the Backend lacks this ability")
	}
}

// skipIfUnsupported allows for a Dispatcher, which has each ability for all its drivers.
func (s *session) skipIfUnsupported(err error) {
	s.t.Helper()
	if s.can.Dispatcher != nil && errors.Is(err, pool.ErrUnsupported) {
		s.t.Skip("the Spec's driver lacks this ability")
	}
}

func handles(ports []pool.Observation) []pool.Handle {
	var all []pool.Handle
	for _, port := range ports {
		all = append(all, port.Handle)
	}
	return all
}

func ids(ports []pool.Observation) []string {
	var all []string
	for _, port := range ports {
		all = append(all, port.Port.ID)
	}
	return all
}

// normal makes a Spec comparable: its empty sets are nil.
func normal(spec pool.Spec) pool.Spec {
	spec.SubnetIDs = append([]string(nil), spec.SubnetIDs...)
	spec.SecurityGroupIDs = append([]string(nil), spec.SecurityGroupIDs...)
	return spec
}
