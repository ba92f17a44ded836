package nested_test

import (
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestVLANIDsGoRoundWithinTheRange(t *testing.T) {
	s := newSite(t, nested.WithVLANRange(10, 15))
	s.foreignSubport(s.vm, 11)
	s.foreignSubport(s.vm, 900)
	first := s.attach(s.create(2))
	assert.Equal(t, []int{12, 13}, vlans(first))
	s.delete(first)
	assert.Equal(t, []int{14, 15, 10, 12}, vlans(s.attach(s.create(4))), "a freed id is the last to be reused")

	s.spec.Host = s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID}).IP.String()
	assert.Equal(t, []int{10}, vlans(s.attach(s.create(1))), "each trunk has its own")
}

func TestAFullTrunkIsRefusedBeforeAnythingIsCreated(t *testing.T) {
	s := newSite(t, nested.WithVLANRange(1, 3))
	foreign := s.foreignSubport(s.vm, 2)
	assert.Len(t, s.attach(s.create(10)), 2)
	assert.Zero(t, s.calls(func() {
		_, err := s.tryCreate(1)
		assert.ErrorIs(t, err, pool.ErrNoVLANs)
	}, neutronfake.OpCreatePort))

	require.NoError(t, s.DeletePort(foreign))
	assert.Equal(t, []int{2}, vlans(s.attach(s.create(10))))
}

func TestAttachUsesTheLastIDs(t *testing.T) {
	s := newSite(t, nested.WithVLANRange(1, 3))
	ports := s.create(3)
	s.foreignSubport(s.vm, 2)
	attached, err := s.tryAttach(ports)
	assert.ErrorIs(t, err, pool.ErrNoVLANs)
	assert.ElementsMatch(t, []int{1, 3}, vlans(attached))
}

func TestAnIDThatSomeoneElseTookIsReplaced(t *testing.T) {
	s := newSite(t)
	ports := s.create(2)
	s.foreignSubport(s.vm, 1)
	assert.NotContains(t, vlans(s.attach(ports)), 1)
}

func TestConcurrentAttachesTakeTurnsAndDoNotClash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, nested.WithVLANRange(1, 40))
		ports, start := s.create(40), time.Now()
		s.Configure(neutronfake.WithLatency(neutronfake.Latency{Ops: map[neutronfake.Op]neutronfake.Cost{neutronfake.OpAddSubports: {PerCall: time.Second}}}))
		var all sync.WaitGroup
		for batch := range slices.Chunk(ports, 5) {
			all.Go(func() { s.attach(batch) })
		}
		all.Wait()
		assert.Equal(t, 8, s.CallCount(neutronfake.OpAddSubports))
		assert.Equal(t, 8*time.Second, time.Since(start))
	})
}

func TestALostAttachReplyKeepsThePorts(t *testing.T) {
	s := newSite(t)
	ports := s.create(3)
	s.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Effect: neutronfake.Applied, Reply: neutronfake.DropConnection})
	_, err := s.tryAttach(ports)
	require.ErrorIs(t, err, pool.ErrOutcomeUnknown)
	assert.Zero(t, s.calls(func() { s.attach(ports) }, neutronfake.OpAddSubports))
}

func TestALateAttachFindsItsIDsUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, nested.WithVLANRange(1, 3))
		late := s.create(2)
		s.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Effect: neutronfake.AppliedLate, Status: http.StatusGatewayTimeout, Delay: 10 * time.Second})
		_, err := s.tryAttach(late)
		require.ErrorIs(t, err, pool.ErrOutcomeUnknown)
		assert.Equal(t, []int{3}, vlans(s.attach(s.create(3))))

		// It lands between the retry's read and its write.
		s.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 20 * time.Second})
		assert.Equal(t, []int{1, 2}, vlans(s.attach(late)))
	})
}

func TestTheIDsOfAFailedAttachComeBack(t *testing.T) {
	s := newSite(t, nested.WithVLANRange(1, 2))
	ports := s.create(2)
	s.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Status: http.StatusServiceUnavailable})
	_, err := s.tryAttach(ports)
	require.Error(t, err)
	assert.Len(t, s.create(2), 2, "at once after a refusal")

	s.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Status: http.StatusBadGateway})
	_, err = s.tryAttach(ports)
	require.ErrorIs(t, err, pool.ErrOutcomeUnknown)
	_, err = s.tryCreate(1)
	assert.ErrorIs(t, err, pool.ErrNoVLANs, "not while it may still land")
	s.delete(ports)
	assert.Len(t, s.attach(s.create(2)), 2)
}

func TestAttachedPortsAreReturnedEvenIfTheirStatusCannotBeRead(t *testing.T) {
	s := newSite(t)
	ports := s.create(2)
	s.Inject(neutronfake.OpListPorts, 1, neutronfake.Fault{})
	assert.False(t, s.attach(ports)[0].Port.Active)
}

func TestAPortThatWasDeletedOrTakenDoesNotFailItsBatch(t *testing.T) {
	s := newSite(t)
	ports := s.create(4)
	s.put("ports/"+ports[2].Port.ID, map[string]any{"port": map[string]string{"device_id": "someone"}})
	require.NoError(t, s.DeletePort(ports[1].Port.ID))
	attached, err := s.tryAttach(ports)
	assert.ErrorIs(t, err, pool.ErrPortGone)
	assert.Len(t, attached, 2)
}

func TestARebuiltVMIsFoundAgain(t *testing.T) {
	s := newSite(t)
	old, fresh := s.attach(s.create(2)), s.create(1)
	target := s.target()
	require.NoError(t, s.RemoveVM(s.vm))
	rebuilt := s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID, IP: s.spec.Host})
	assert.Equal(t, rebuilt.TrunkID, s.attach(fresh)[0].Port.TrunkID)
	s.delete(old)

	require.NoError(t, s.RemoveVM(rebuilt))
	s.list(pool.Query{MarkID: deployment})
	_, err := s.backend.Create(t.Context(), pool.Order{Target: target, Count: 1})
	assert.ErrorIs(t, err, pool.ErrNotFound, "no port is made for a VM that a reconcile found gone")
}
