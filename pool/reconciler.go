package pool

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// reconciler decides when the ledger is compared with Neutron.
type reconciler struct {
	// turn lets one sweep run at a time, and guards recovered and slowness.
	turn      chan struct{}
	recovered bool
	// slowness lengthens a listing's deadline after one has missed it.
	slowness int

	due time.Time
	// began and last are the start and end of the last sweep that succeeded.
	began, last time.Time
	lastErr     error
	wake        chan struct{}
	backOff     *backoff.ExponentialBackOff
	// lateUntil is when updates of unknown outcome will have landed.
	lateUntil time.Time
	deferred  map[string]sighting
	repairs   crew
}

func newReconciler(cfg Config) reconciler {
	return reconciler{
		turn: make(chan struct{}, 1), wake: make(chan struct{}, 1), repairs: newCrew(cfg),
		backOff: newBackOff(min(time.Second, cfg.ReconcileEvery), min(time.Minute, cfg.ReconcileEvery)),
	}
}

// Reconcile compares the Manager's view with Neutron's now, as it does every
// [Config.ReconcileEvery], and starts the repairs that the Report lists. It
// blocks for a few list calls, and is safe beside any other call. If a listing
// fails, it returns that error and changes nothing.
func (m *Manager) Reconcile(ctx context.Context) (report Report, err error) {
	err = m.untilClosed(ctx, func(ctx context.Context) (err error) {
		report, err = m.sweep(ctx, false)
		return err
	})
	return report, err
}

// DryRunReconcile reports what Reconcile would do, and changes nothing. Before recovery,
// even before Start, it reports what recovery and [Config.Adopt] would do. It
// blocks and fails as Reconcile does, but does not wait for recovery.
func (m *Manager) DryRunReconcile(ctx context.Context) (Report, error) {
	var closed bool
	m.locked(func() { closed = m.life.closed() })
	if closed {
		return Report{}, ErrClosed
	}
	return m.sweep(ctx, true)
}

// setupError is a failure of recovery that no retry can mend.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

// recoverAll returns nil once it has succeeded or ctx has ended.
func (m *Manager) recoverAll(ctx context.Context) error {
	backOff := newBackOff(100*time.Millisecond, 15*time.Second)
	for {
		_, err := m.sweep(ctx, false)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Start was told to stop
		}
		m.locked(func() {
			if m.life.recoveryErr = err; err == nil {
				for owner := range m.life.earlyReleases {
					m.releaseOwner(owner)
				}
				m.life.earlyReleases = nil
				close(m.life.ready)
			} else {
				m.outbox.warn("recovery failed", "error", err)
			}
		})
		if _, fatal := errors.AsType[setupError](err); fatal || err == nil {
			return err
		}
		sleep(ctx, backOff.NextBackOff(), nil)
	}
}

func (m *Manager) reconcileForever(ctx context.Context) {
	for ctx.Err() == nil {
		var wait time.Duration
		m.locked(func() { wait = m.reconciler.due.Sub(m.now) })
		if wait > 0 {
			sleep(ctx, wait, m.reconciler.wake)
			continue
		}
		began := time.Now()
		if _, err := m.sweep(ctx, false); err != nil && ctx.Err() == nil {
			m.cfg.Logger.Warn("reconcile failed", "error", err)
		}
		// However often creates fail, Neutron lists for at most half of the time.
		sleep(ctx, min(time.Since(began), m.cfg.CallTimeout/10), nil)
	}
}

// reconcileBy brings the next sweep forward.
func (m *Manager) reconcileBy(t time.Time) {
	if r := &m.reconciler; t.Before(r.due) {
		r.due = t
		nudge(r.wake)
	}
}

// sweep compares once. The first that succeeds, and is not dry, is the recovery.
func (m *Manager) sweep(ctx context.Context, dry bool) (Report, error) {
	r := &m.reconciler
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return Report{}, ctx.Err()
	}

	s := &sweep{m: m, dry: dry, recovering: !r.recovered, deferred: map[string]sighting{}}
	m.locked(func() {
		s.began, s.beganAt, s.known = m.tick(), m.now, len(m.ports)
		m.buried = map[string]struct{}{}
		if !dry {
			r.due = m.now.Add(m.cfg.ReconcileEvery)
		}
	})
	err := s.gather(ctx)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		r.slowness = min(2*r.slowness+10, 300)
	}

	m.lock()
	defer m.unlock()
	if err == nil && m.life.closed() {
		err = ErrClosed
	}
	if err == nil {
		s.compare()
	}
	m.buried = nil
	if !dry {
		m.afterSweep(s, err)
	}
	return s.report, err
}

func (m *Manager) afterSweep(s *sweep, err error) {
	r := &m.reconciler
	m.reviewDoubts(s, err == nil)
	if r.lastErr = err; err != nil {
		m.reconcileBy(m.now.Add(r.backOff.NextBackOff()))
		return
	}
	r.backOff.Reset()
	r.recovered, r.began, r.last, r.deferred = true, s.beganAt, m.now, s.deferred
	m.resumeSweep() // an order may have been answered while the sweep let others in
	m.deleter.progress.raise()
	if s.recovering && s.report.Listed > 0 && m.namesAreRecord() {
		m.expectLateWrite() // of a name, by the Manager before this one
	}
	if s.beganAt.Before(r.lateUntil) {
		m.reconcileBy(r.lateUntil)
	}
	if len(s.report.Findings) > 0 {
		m.outbox.info("compared with Neutron", "ports", s.report.Listed, "findings", len(s.report.Findings))
	}
}
