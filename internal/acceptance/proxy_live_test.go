//go:build live

package acceptance_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

// It is not parallel, since it keeps Neutron busy for half an hour.
func TestLiveSoakRestartRecoversThroughAProxyThatCutsAWholeListingShort(t *testing.T) {
	const ports = 2000
	s, c := newLiveStage(t)
	c = c.Project(ports)
	spec := pool.Spec{NetworkID: c.Network("10.10.0.0/20").ID, Security: pool.DenyAll}
	start := func() {
		manager, err := neutron.New(s.client, s.cfg, neutron.WithoutBinding())
		require.NoError(t, err)
		s.run(manager)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Minute)
	defer cancel()
	s.cfg.Batch = 25
	s.useStore()
	start()
	var burst errgroup.Group
	leases := make([]pool.Lease, ports)
	for i := range leases {
		burst.Go(func() (err error) {
			leases[i], err = s.Acquire(ctx, pool.Request{Owner: fmt.Sprint("pod-", i), Spec: spec})
			return err
		})
	}
	require.NoError(t, burst.Wait())
	s.stop()
	for _, lease := range leases {
		s.held = append(s.held, pool.Holding{Owner: lease.Owner, PortID: lease.Port.ID})
	}

	backend, err := neutron.NewBackend(s.client, neutron.WithoutBinding())
	require.NoError(t, err)
	began := time.Now()
	_, err = backend.List(ctx, pool.Query{MarkID: s.cfg.ID})
	require.NoError(t, err)
	listing, direct := time.Since(began), *s.client
	target, err := url.Parse(s.client.ResourceBaseURL())
	require.NoError(t, err)
	// The machine may have been busier for that listing than it is for the next.
	limit := listing
	for err == nil {
		limit /= 2
		proxy := httptest.NewServer(http.TimeoutHandler(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host}), limit, ""))
		t.Cleanup(proxy.Close)
		s.client.ResourceBase = proxy.URL + target.Path
		_, err = backend.List(ctx, pool.Query{MarkID: s.cfg.ID})
	}

	began = time.Now()
	start()
	t.Logf("one listing takes %v; behind a timeout of %v, recovery took %v", listing, limit, time.Since(began))
	assert.Equal(t, ports, s.Stats().Ports.Leased)

	s.stop()
	*s.client = direct
	start()
	owners := make([]string, ports)
	for i, holding := range s.held {
		owners[i] = holding.Owner
	}
	s.release(owners...)
	require.NoError(t, s.Drain(ctx, pool.Selector{All: true}))
}
