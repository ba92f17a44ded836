// Package drivertest has what the drivers' tests share.
package drivertest

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

const patience = 2 * time.Minute

// Config is the default, with no cool-down and no log.
func Config(id string) pool.Config {
	cfg := pool.DefaultConfig(id)
	cfg.CoolDown, cfg.Logger = 0, slog.New(slog.DiscardHandler)
	return cfg
}

// Start takes the results of a driver's New, and returns once the Manager has
// recovered. It runs until stop is called or the test ends.
func Start(t *testing.T) func(*pool.Manager, error) (m *pool.Manager, stop func()) {
	return func(m *pool.Manager, err error) (*pool.Manager, func()) {
		t.Helper()
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- m.Start(ctx) }()
		stop := sync.OnceFunc(func() {
			cancel()
			assert.NoError(t, <-done)
		})
		t.Cleanup(stop)
		select {
		case <-m.Ready():
		case <-time.After(patience):
			t.Fatalf("recovery did not end: %v", m.Stats().RecoveryErr)
		}
		return m, stop
	}
}

// Acquire fails the test unless the owner gets a port.
func Acquire(t *testing.T, m *pool.Manager, owner string, spec pool.Spec) pool.Lease {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	lease, err := m.Acquire(ctx, pool.Request{Owner: owner, Spec: spec})
	require.NoError(t, err, "owner %s", owner)
	return lease
}
