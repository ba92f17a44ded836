package pool

import (
	"errors"
	"slices"
	"time"
)

// reconciler decides when the ledger is compared with Neutron. One comparison,
// called a sweep, runs at a time. The first that succeeds is the recovery.
type reconciler struct {
	*ledger
	importer *importer
	guard    *guard
	filler   *filler

	// queue has the sweeps in order. The first is under way.
	queue []*sweep
	// unfinished is the progress of a listing that failed halfway, for the next sweep to go on with.
	unfinished *progress
	backOff    backOff
	// restUntil keeps background sweeps from listing for more than half of the time.
	restUntil   time.Time
	lastSuccess time.Time
	recoveryErr error
	// hostsPatience is for Adoption.Hosts; see callUser.
	hostsPatience int
}

func newReconciler(l *ledger, im *importer, g *guard, f *filler) *reconciler {
	r := &reconciler{ledger: l, importer: im, guard: g, filler: f}
	l.nextReconcile.Value = r.sweepInBackground
	return r
}

// setupError is a failure of recovery that no retry can mend.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

func (r *reconciler) recoverAll() *future {
	f, pauses := &future{}, newBackOff(100*time.Millisecond, 15*time.Second)
	var attempt func()
	attempt = func() {
		r.enqueue(&sweep{background: true}, func(err error) {
			_, fatal := errors.AsType[setupError](err)
			switch r.recoveryErr = err; {
			case err == nil:
				r.phase = PhaseRunning
				r.guard.recovered()
				r.finish(f, nil)
			case fatal:
				r.finish(f, err)
			default:
				r.warn("recovery failed", "error", err)
				r.after(r.pause(&pauses), attempt)
			}
		})
	}
	attempt()
	return f
}

// reconcile is a sweep for a caller.
func (r *reconciler) reconcile(dry bool, values contextValues) *result[Report] {
	outcome := &result[Report]{future: future{values: values}}
	s := &sweep{caller: &outcome.future, comparison: comparison{dry: dry}}
	r.enqueue(s, func(err error) {
		if !outcome.done {
			outcome.value = s.report
			r.finish(&outcome.future, err)
		}
	})
	return outcome
}

func (r *reconciler) sweepInBackground() {
	switch {
	case r.phase != PhaseRunning:
		r.reconcileBy(r.now.Add(secondLook))
	case r.now.Before(r.restUntil):
		r.reconcileBy(r.restUntil)
	case slices.ContainsFunc(r.queue, func(s *sweep) bool { return s.background && s.progress == nil }):
	default:
		r.enqueue(&sweep{background: true}, func(err error) {
			if err != nil {
				r.warn("reconcile failed", "error", err)
			}
		})
	}
}

// enqueue calls then once the sweep has ended, and the guard has judged what it missed.
func (r *reconciler) enqueue(s *sweep, then func(error)) {
	s.reconciler, s.then = r, then
	if r.queue = append(r.queue, s); len(r.queue) == 1 {
		r.startFirst()
	}
}

func (r *reconciler) startFirst() {
	s := r.queue[0]
	if s.background && r.now.Before(r.restUntil) && r.phase == PhaseRunning {
		r.reconcileBy(r.restUntil)
		r.startNext()
		return
	}
	started := r.now
	s.recovering = r.phase != PhaseRunning
	if s.progress = r.unfinished; s.progress == nil || !s.background || r.now.Sub(s.pages.advanced) > r.cfg.ReconcileEvery {
		s.progress = &progress{began: r.tick(), beganAt: r.now, pages: pagedList{query: PageQuery{Query: Query{MarkID: r.cfg.ID}}}}
	}
	if s.background {
		r.unfinished = nil
	}
	if r.listingSince.IsZero() || s.beganAt.Before(r.listingSince) {
		r.listingSince = s.beganAt
	}
	if !s.dry {
		r.timers.Set(&r.nextReconcile, r.now.Add(r.cfg.ReconcileEvery))
	}
	s.run(func(err error) {
		if !s.dry {
			r.restUntil = r.now.Add(r.now.Sub(started))
			r.swept(s, err)
		}
		if r.unfinished == nil {
			r.listingSince = time.Time{}
		}
		if err != nil || s.dry {
			s.then(err)
		} else {
			// By then the guard has heard of the ports that the sweep marked as missing.
			r.after(0, func() { r.guard.afterVerdicts(func() { s.then(s.recordErr) }) })
		}
		r.startNext()
	})
}

func (r *reconciler) startNext() {
	// Delete clears the slot, which would else keep the whole listing in memory.
	if r.queue = slices.Delete(r.queue, 0, 1); len(r.queue) > 0 {
		r.startFirst()
	}
}

func (r *reconciler) swept(s *sweep, err error) {
	if err != nil {
		if s.background && s.pages.count > 0 && (s.pages.count > 1 || !s.pages.done) {
			r.unfinished = s.progress
		}
		if r.backOff.InitialInterval == 0 {
			r.backOff = newBackOff(min(time.Second, r.cfg.ReconcileEvery), min(time.Minute, r.cfg.ReconcileEvery))
		}
		if !s.recovering {
			r.reconcileBy(r.now.Add(r.pause(&r.backOff)))
		}
		return
	}
	r.backOff.Reset()
	r.lastSuccess, r.unfinished = r.now, nil
	if s.recovering && s.report.Listed > 0 && r.namesAreRecord() {
		r.expectLateWrite() // of a name, by the Manager before this one
	}
	if s.beganAt.Before(r.lateUntil) {
		r.reconcileBy(r.lateUntil)
	}
	if r.guard.brakes[lossOfPorts] != nil {
		r.guard.reviewMissing()
	}
	if len(s.report.Findings) > 0 {
		r.info("compared with Neutron", "ports", s.report.Listed, "findings", len(s.report.Findings))
	}
}
