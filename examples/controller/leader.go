package main

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/portpool/portpool/pool"
)

type reconciler interface {
	SetUp(mgr manager.Manager) error
}

// A task runs beside the reconcilers.
type task func(context.Context)

func (t task) SetUp(mgr manager.Manager) error {
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		t(ctx)
		return nil
	}))
}

type steps []func(context.Context) error

func (s steps) run(ctx context.Context) error {
	for _, step := range s {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// leader runs the pool on the elected replica, and starts the reconcilers once
// it is known who holds which port.
type leader struct {
	mgr   manager.Manager
	pools *pool.Manager
	// These run around the pool's own recovery, each until it succeeds.
	beforeRecovery, afterRecovery steps
	reconcilers                   []reconciler
	// uninstalling has removal run instead of the reconcilers, unless it is refused.
	uninstalling bool
	removal      removal

	elected, leading atomic.Bool
	failure          atomic.Pointer[error]
}

// Start blocks until ctx ends and the pool has stopped.
func (l *leader) Start(ctx context.Context) error {
	l.elected.Store(true)
	if !l.insist(ctx, l.beforeRecovery.run) {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return l.pools.Start(ctx) })
	group.Go(func() error { return l.startReconcilers(ctx) })
	return group.Wait()
}

func (l *leader) startReconcilers(ctx context.Context) error {
	select {
	case <-l.pools.Ready():
	case <-ctx.Done():
		return nil
	}
	if !l.insist(ctx, l.afterRecovery.run) {
		return nil
	}
	var uninstalled bool
	if l.uninstalling && !l.insist(ctx, func(ctx context.Context) (err error) {
		uninstalled, err = l.removal.run(ctx, l.pools)
		return err
	}) || uninstalled {
		return nil
	}
	for _, r := range l.reconcilers {
		// A manager that is shutting down refuses additions, which is no failure.
		if err := r.SetUp(l.mgr); err != nil && ctx.Err() == nil {
			return err
		}
	}
	l.leading.Store(true)
	slog.Info("leading")
	return nil
}

// insist repeats a step, and returns false if ctx ends first.
func (l *leader) insist(ctx context.Context, step func(context.Context) error) bool {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, step(ctx) },
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, pause time.Duration) {
			l.failure.Store(&err)
			slog.Error("recovery failed", "err", err, "retry_in", pause.String())
		}))
	l.failure.Store(nil)
	return err == nil
}

func (l *leader) state() (role, error) {
	stats := l.pools.Stats()
	switch {
	case !l.elected.Load():
		return standby, nil
	case stats.Phase == pool.PhaseClosed:
		return stopping, nil
	case l.leading.Load():
		return leading, nil
	}
	if err := l.failure.Load(); err != nil {
		return recovering, *err
	}
	return recovering, stats.RecoveryErr
}
