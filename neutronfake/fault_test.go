package neutronfake_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/portpool/portpool/neutronfake" //nolint:revive // the tables read better without the prefix
)

func TestEveryEffectCombinesWithEveryReply(t *testing.T) {
	effects := map[Effect]struct{ atOnce, inTheEnd int }{
		NotApplied: {0, 0}, Applied: {3, 3}, AppliedLate: {0, 3}, PartlyApplied: {2, 2},
	}
	replies := map[Reply]string{ErrorReply: "HTTPInternalServerError", DropConnection: "unexpected EOF", Hang: "deadline exceeded"}
	for effect, want := range effects {
		for reply, text := range replies {
			inBubble(t, func(t *testing.T, f fixture) {
				fault := Fault{Effect: effect, Reply: reply}
				if effect == AppliedLate {
					fault.Delay = time.Hour
				}
				f.Inject(OpCreatePort, 1, fault)
				f.client.HTTPClient.Timeout = time.Minute
				assert.ErrorContains(t, f.createBulk(3, ""), text, "%+v", fault)
				assert.Len(t, f.Ports(), want.atOnce, "%+v", fault)
				f.Wait()
				assert.Len(t, f.Ports(), want.inTheEnd, "%+v", fault)
			})
		}
	}
}

func TestFaultsTakeTurnsAndRunOut(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	f.Inject(OpDeletePort, Always, Fault{})
	f.Inject(OpCreatePort, 2, Fault{Status: http.StatusConflict, Type: "OverQuota"})
	f.Inject(AnyOp, 1, Fault{Status: http.StatusTooManyRequests, RetryAfter: 1500 * time.Millisecond})

	assert.ErrorContains(t, f.create(t.Context()), "OverQuota")
	assert.ErrorContains(t, f.create(t.Context()), "OverQuota")
	var throttled gophercloud.ErrUnexpectedResponseCode
	require.ErrorAs(t, f.create(t.Context()), &throttled)
	assert.Equal(t, "2", throttled.ResponseHeader.Get("Retry-After"))
	assert.Regexp(t, "^req-", throttled.ResponseHeader.Get("X-Openstack-Request-Id"))
	require.NoError(t, f.create(t.Context()))

	id := f.Ports()[0].ID
	assert.Error(t, ports.Delete(t.Context(), f.client, id).Err)
	f.ClearFaults()
	assert.NoError(t, ports.Delete(t.Context(), f.client, id).Err)
}

func TestFaultFuncSeesTheCallAndMayUseTheServer(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	f.SetFaultFunc(func(c Call) *Fault {
		if c.Items+len(f.Ports()) > 3 {
			return &Fault{}
		}
		return nil
	})
	assert.NoError(t, f.createBulk(2, ""))
	assert.Error(t, f.createBulk(2, ""))
}

func TestCallsAreRecordedButDirectOnesAreNot(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24", WithCallLogLimit(2))
	id := f.addPort(PortOpts{}).ID
	require.NoError(t, f.create(t.Context()))
	require.NoError(t, f.createBulk(2, ""))
	require.Error(t, f.update(id, map[string]any{"bogus": 1}))
	f.Inject(AnyOp, Always, Fault{})
	require.NoError(t, ports.Get(t.Context(), f.DirectClient(), id).Err)

	assert.Equal(t, 3, f.CallCount())
	assert.Equal(t, 2, f.CallCount(OpCreatePort, OpGetPort))
	calls := f.Calls()
	require.Len(t, calls, 2)
	assert.Equal(t, 2, calls[0].Items)
	assert.Equal(t, Call{
		Op: OpUpdatePort, Method: http.MethodPut, Path: "/v2.0/ports/" + id, ID: id,
		Body: `{"port":{"bogus":1}}`, Items: 1, Start: calls[1].Start, Status: http.StatusBadRequest,
	}, calls[1])
	f.ResetCalls()
	assert.Zero(t, f.CallCount())
}

func TestLatencyAddsUpPerCallItemAndBinding(t *testing.T) {
	cost := Cost{PerCall: time.Second, PerItem: 10 * time.Second, PerBinding: 100 * time.Second}
	inBubble(t, func(t *testing.T, f fixture) {
		start := time.Now()
		require.NoError(t, f.createBulk(2, "node"))
		assert.Equal(t, 221*time.Second, time.Since(start))
		f.list(ports.ListOpts{})
		assert.Equal(t, (221+21)*time.Second, time.Since(start))
	}, WithLatency(Latency{Default: cost}))
}

func TestCallsQueueForWorkers(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		start := time.Now()
		var calls sync.WaitGroup
		for range 5 {
			calls.Go(func() { assert.NoError(t, f.create(t.Context())) })
		}
		calls.Wait()
		assert.Equal(t, 3*time.Second, time.Since(start))
		assert.Equal(t, 5, f.PeakInFlight())
	}, WithLatency(Latency{Default: Cost{PerCall: time.Second}, Workers: 2}))
}

func TestRequestIsFinishedAfterItsClientHasGone(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, f.create(ctx), context.DeadlineExceeded)
		assert.Empty(t, f.Ports())
		f.Wait()
		assert.Len(t, f.Ports(), 1)
	}, WithLatency(LabLatency()))
}

func TestCloseEndsHangingAndDelayedCalls(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.Inject(OpCreatePort, 1, Fault{Reply: Hang})
		f.Inject(OpCreatePort, 1, Fault{Reply: SlowReply, Delay: Never})
		var calls sync.WaitGroup
		for range 2 {
			calls.Go(func() { assert.ErrorIs(t, f.create(t.Context()), io.ErrUnexpectedEOF) })
		}
		synctest.Wait()
		f.Close()
		calls.Wait()
		assert.Error(t, f.create(t.Context()))
		assert.Empty(t, f.Ports())
	})
}

func TestOverlappingConditionalUpdatesAllWin(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		p := f.addPort(PortOpts{})
		claim := func() error {
			return ports.Update(t.Context(), f.client, p.ID, ports.UpdateOpts{Name: new("mine"), RevisionNumber: &p.Revision}).Err
		}
		var claims sync.WaitGroup
		for range 2 {
			claims.Go(func() { assert.NoError(t, claim()) })
		}
		claims.Wait()
		assert.True(t, gophercloud.ResponseCodeIs(claim(), http.StatusPreconditionFailed))
	}, WithIfMatchRace(time.Second))
}

func TestOverSocketsADroppedCallGetsNoAnswerAndAHugeOneA413(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	base, err := f.Listen()
	require.NoError(t, err)
	f.client.HTTPClient, f.client.ResourceBase = http.Client{}, base+"/v2.0/"

	f.Inject(OpCreatePort, 1, Fault{Effect: Applied, Reply: DropConnection})
	assert.ErrorIs(t, f.create(t.Context()), io.EOF)
	assert.Len(t, f.Ports(), 1)

	err = f.update(f.Ports()[0].ID, map[string]any{"name": strings.Repeat("x", 8<<20)})
	assert.True(t, gophercloud.ResponseCodeIs(err, http.StatusRequestEntityTooLarge), err)
}
