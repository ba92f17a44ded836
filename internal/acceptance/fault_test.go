package acceptance_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

// lostReply drops the reply to the first write of one kind, after Neutron has carried it out.
func lostReply(method, pathSuffix string) func(*testing.T, *stage) {
	return func(t *testing.T, s *stage) {
		spec, deletes := s.newSpec("10.10.0.0/24"), s.count(http.MethodDelete)
		var lost atomic.Bool
		s.intercept(func(req *http.Request, reply *http.Response) bool {
			carriedOut := req.Method == method && strings.HasSuffix(req.URL.Path, pathSuffix) && reply.StatusCode < 300
			return !carriedOut || lost.Swap(true)
		})
		s.start()

		require.NoError(t, s.Prewarm(s.ctx(), spec, 4))

		require.True(t, lost.Load())
		s.acquire(spec, "a")
		s.assertNoLeak(spec.NetworkID)
		assert.Len(t, s.ports(spec.NetworkID), 4)
		assert.Zero(t, deletes.Load(), "the ports of the lost reply are kept")
	}
}

func quotaOfSeven(t *testing.T, s *stage) {
	s.cloud = s.withQuota(7)
	spec := s.newSpec("10.10.0.0/24")
	s.cfg.Min = 5
	s.start()

	s.acquire(spec, pods(7)...)

	assert.ErrorIs(t, s.refusal(spec, "eighth"), pool.ErrQuota)
	s.assertNoLeak(spec.NetworkID)
}

func lastAddress(t *testing.T, s *stage) {
	spec := s.newSpec("10.10.0.0/29")
	s.cfg.Min = 5
	s.start()

	var addresses []string
	for _, lease := range s.acquire(spec, pods(5)...) {
		addresses = append(addresses, lease.Port.Addresses[0].Prefix.Addr().String())
	}

	assert.ElementsMatch(t, []string{"10.10.0.2", "10.10.0.3", "10.10.0.4", "10.10.0.5", "10.10.0.6"}, addresses)
	assert.ErrorIs(t, s.refusal(spec, "sixth"), pool.ErrNoAddresses)
	s.assertNoLeak(spec.NetworkID)
}

func takeOver(t *testing.T, s *stage) {
	s.cloud = s.withQuota(3)
	spec := s.newSpec("10.10.0.0/24")
	s.start()
	require.NoError(t, s.Prewarm(s.ctx(), spec, 3))

	lease := s.acquire(on(s.Host(1), spec), "a")[0]

	assert.Equal(t, s.Host(1), s.port(lease.Port.ID).Host)
	s.assertNoLeak(spec.NetworkID)
	assert.Len(t, s.idle(), 2, "it takes no more than it needs")
}

func typedErrors(t *testing.T, s *stage) {
	spec := s.newSpec("10.10.0.0/24")
	s.cfg.Min = 5
	s.start()

	assert.ErrorIs(t, s.refusal(on("no-such-host", spec), "a"), pool.ErrBinding)
	spec.SecurityGroupIDs = []string{"0badc0de-0000-4000-8000-000000000000"}
	assert.ErrorIs(t, s.refusal(spec, "a"), pool.ErrNotFound)

	s.settle()
	assert.Empty(t, s.ports(spec.NetworkID))
}
