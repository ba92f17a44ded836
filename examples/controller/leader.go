package main

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/portpool/portpool/pool"
)

type reconciler interface {
	SetUp(mgr manager.Manager) error
}

// leader starts the reconcilers once the elected replica knows who holds which port.
type leader struct {
	mgr   manager.Manager
	pools *pool.Manager
	// restore runs after the pool's own recovery, and is repeated until it succeeds.
	restore     func(context.Context) error
	reconcilers []reconciler

	restoreErr atomic.Pointer[error]
	leading    atomic.Bool
}

func (l *leader) Start(ctx context.Context) error {
	select {
	case <-l.pools.Ready():
	case <-ctx.Done():
		return nil
	}
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, l.restore(ctx) },
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, pause time.Duration) {
			l.restoreErr.Store(&err)
			slog.Error("recovery failed", "err", err, "retry_in", pause.String())
		}))
	for i := 0; err == nil && i < len(l.reconcilers); i++ {
		err = l.reconcilers[i].SetUp(l.mgr)
	}
	select {
	case <-ctx.Done():
		return nil // a shutdown cut the start short, which is no failure
	default:
	}
	if err == nil {
		l.leading.Store(true)
		slog.Info("leading")
	}
	return err
}

func (l *leader) state() (role, error) {
	stats := l.pools.Stats()
	switch {
	case stats.Phase == pool.PhaseNew:
		return standby, nil
	case stats.Phase == pool.PhaseClosed:
		return stopping, nil
	case l.leading.Load():
		return leading, nil
	}
	if err := l.restoreErr.Load(); err != nil {
		return recovering, *err
	}
	return recovering, stats.RecoveryErr
}
