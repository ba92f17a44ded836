package pool

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// lifetime is where a Manager is between New and the end of Start.
type lifetime struct {
	// ctx is Start's. It is set once, before any background work reads it.
	ctx         context.Context
	ready, done chan struct{}
	work        sync.WaitGroup
	recoveryErr error

	// early has the calls to Acquire that wait for recovery. Each waits for the
	// one before it too, so that they reach their pools in order.
	early     map[*Waiter]struct{}
	lastEarly placeInLine
	// earlyReleases are the owners whose Release gave up waiting for recovery.
	earlyReleases map[string]struct{}
}

// placeInLine gets nil when its holder has moved on, or the place ahead of it
// if the holder gave up.
type placeInLine chan placeInLine

func newLifetime() lifetime {
	return lifetime{
		ready: make(chan struct{}), done: make(chan struct{}),
		early: map[*Waiter]struct{}{}, earlyReleases: map[string]struct{}{},
	}
}

// closed asks the context itself, so that a deposed leader stops at once.
func (l *lifetime) closed() bool { return l.ctx != nil && l.ctx.Err() != nil }

func (l *lifetime) isReady() bool {
	select {
	case <-l.ready:
		return true
	default:
		return false
	}
}

func (l *lifetime) phase() Phase {
	switch {
	case l.ctx == nil:
		return PhaseNew
	case l.closed():
		return PhaseClosed
	case l.isReady():
		return PhaseRunning
	}
	return PhaseRecovering
}

// Start recovers the leases and pools from Neutron, and then keeps them until
// ctx ends. It returns nil once all its work has stopped; the ports stay.
//
// Writes that an earlier Manager left in flight must have settled: start a
// successor once a leader lease has expired, not the moment a process dies.
//
// A failed recovery is retried, and shows in [Stats.RecoveryErr]. Start gives up
// only on a wrong setup: ports marked with the other record mode ([ErrConflict]),
// or an Adoption that the driver refuses. A second call is [ErrInvalid].
func (m *Manager) Start(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var first bool
	m.locked(func() {
		if first = m.life.ctx == nil; first {
			m.life.ctx = ctx
		}
	})
	if !first {
		return fmt.Errorf("%w call: Start can be called once", ErrInvalid)
	}

	awaitCallback := m.outbox.deliver(ctx)
	err := m.recoverAll(ctx)
	if err == nil {
		m.locked(func() {
			m.spawn(m.reconcileForever)
			m.spawn(m.tidyForever)
		})
		<-ctx.Done()
	}
	stop()
	// Under the lock, so that nothing is spawned after the wait has begun.
	m.locked(func() { close(m.life.done) })
	m.life.work.Wait()
	awaitCallback()
	return err
}

// Ready is closed once recovery has succeeded. If Start returns before that, it
// is never closed. Blocking calls wait for it themselves.
func (m *Manager) Ready() <-chan struct{} { return m.life.ready }

// spawn starts work that Start waits for. It needs the lock, and does nothing
// once the Manager has closed, so whoever waits for work must watch life.done.
func (m *Manager) spawn(work func(context.Context)) {
	if ctx := m.life.ctx; !m.life.closed() {
		m.life.work.Go(func() { work(ctx) })
	}
}

// running waits for recovery, and then runs f under the lock.
func (m *Manager) running(ctx context.Context, f func() error) error {
	err := m.awaitRecovery(ctx)
	m.lock()
	defer m.unlock()
	switch {
	case m.life.closed():
		return withCause(ErrClosed, m.life.recoveryErr)
	case err != nil:
		return err
	}
	return f()
}

func (m *Manager) awaitRecovery(ctx context.Context) error {
	if m.life.isReady() {
		return nil
	}
	err := m.await(ctx, m.life.ready)
	if err != nil {
		m.locked(func() {
			if err = withCause(err, m.life.recoveryErr); m.life.ctx == nil {
				err = withCause(err, errors.New("the Manager's Start has not been called"))
			}
		})
	}
	return err
}

// awaitRecoveryInLine lets the next early caller pass when moveOn is called.
func (m *Manager) awaitRecoveryInLine(ctx context.Context, req Request) (moveOn func(), err error) {
	if m.life.isReady() {
		return func() {}, nil
	}
	waiter := &Waiter{Owner: req.Owner, Spec: req.canonical(), Since: time.Now(), Reason: WaitRecovery}
	var ahead placeInLine
	mine := make(placeInLine, 1)
	m.locked(func() {
		m.life.early[waiter] = struct{}{}
		ahead, m.life.lastEarly = m.life.lastEarly, mine
	})
	// Once recovery has ended, those ahead move on without blocking.
	for err = m.awaitRecovery(ctx); err == nil && ahead != nil; {
		ahead = <-ahead
	}
	m.locked(func() { delete(m.life.early, waiter) })
	return sync.OnceFunc(func() { mine <- ahead }), err
}

// await blocks until done is closed, ctx ends or the Manager closes.
func (m *Manager) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-m.life.done:
		return ErrClosed
	}
}

// untilClosed runs f on the caller's goroutine, with a context that also ends
// with the Manager.
func (m *Manager) untilClosed(ctx context.Context, f func(context.Context) error) error {
	if err := m.running(ctx, func() error { return nil }); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.life.ctx, cancel)()
	err := f(ctx)
	if err != nil && m.life.closed() {
		return ErrClosed
	}
	return err
}

// sleep reports whether d passed, or wake fired, before ctx ended.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// nudge wakes whoever sleeps on a channel with a buffer of one.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
