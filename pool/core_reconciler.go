package pool

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/timers"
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
	// unfinished has, by driver, the listing that failed halfway, for the next sweep to go on with.
	unfinished map[string]*progress
	// failing are the drivers whose last listing failed. retry has them listed again.
	failing []string
	retry   timer
	backOff backOff
	// restUntil keeps background sweeps from listing for more than half of the time.
	restUntil   time.Time
	lastSuccess time.Time
	// doubtEnds is when listings begin to show all names that an earlier Manager wrote.
	doubtEnds   time.Time
	recoveryErr error
	// hostsPatience is for Adoption.Hosts; see callUser.
	hostsPatience int
}

func newReconciler(l *ledger, im *importer, g *guard, f *filler) *reconciler {
	r := &reconciler{ledger: l, importer: im, guard: g, filler: f, unfinished: map[string]*progress{}}
	r.backOff = newBackOff(min(time.Second, r.cfg.ReconcileEvery), min(time.Minute, r.cfg.ReconcileEvery))
	l.nextReconcile.Value, r.retry.Value = r.sweepInBackground, r.sweepFailing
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
				r.guard.pruneForever()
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
	case slices.ContainsFunc(r.queue, func(s *sweep) bool { return s.background && s.listings == nil }):
	default:
		r.enqueue(&sweep{background: true}, func(err error) {
			if err != nil {
				r.warn("reconcile failed", "error", err)
			}
		})
	}
}

// sweepFailing leaves out the drivers that work, so that one which does not causes no load on them.
func (r *reconciler) sweepFailing() {
	switch {
	case r.phase != PhaseRunning || len(r.queue) > 0:
		r.timers.Set(&r.retry, r.now.Add(secondLook))
	case len(r.failing) == len(r.can.drivers):
		r.reconcileBy(r.now)
	case len(r.failing) > 0:
		r.enqueue(&sweep{background: true, drivers: r.failing}, func(error) {})
	}
}

// whyUnrecovered is why recovery has not ended, for all drivers or for some.
func (r *reconciler) whyUnrecovered() error {
	err := r.recoveryErr
	for _, driver := range r.can.drivers {
		err = cmp.Or(err, r.unrecovered[driver])
	}
	return err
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
	periodic := s.drivers == nil
	if s.background && periodic && r.now.Before(r.restUntil) && r.phase == PhaseRunning {
		r.reconcileBy(r.restUntil)
		r.startNext()
		return
	}
	started := r.now
	s.recovering = r.phase != PhaseRunning
	r.beginListings(s)
	if !s.dry && periodic {
		r.timers.Set(&r.nextReconcile, r.now.Add(r.cfg.ReconcileEvery))
	}
	s.run(func(err error) {
		if !s.dry {
			if periodic && len(s.failed) == 0 || len(r.can.drivers) == 1 {
				r.restUntil = r.now.Add(r.now.Sub(started))
			}
			r.swept(s, err)
		}
		r.listingSince = time.Time{}
		for _, p := range r.unfinished {
			r.listingSince = timers.Earlier(r.listingSince, p.beganAt)
		}
		if err != nil || s.dry {
			s.then(cmp.Or(err, s.listErr))
		} else {
			// By then the guard has heard of the ports that the sweep marked as missing.
			r.after(0, func() { r.guard.afterVerdicts(func() { s.then(s.shortcoming()) }) })
		}
		r.startNext()
	})
}

func (r *reconciler) beginListings(s *sweep) {
	if s.drivers == nil {
		s.drivers = r.can.drivers
	}
	s.began, s.beganAt = r.tick(), r.now
	for _, driver := range s.drivers {
		p := r.unfinished[driver]
		if p == nil || !s.background || r.now.Sub(p.pages.advanced) > r.cfg.ReconcileEvery {
			p = &progress{began: r.clock, beganAt: r.now, pages: pagedList{query: PageQuery{Query: Query{MarkID: r.cfg.ID, Driver: driver}}}}
		}
		if s.background {
			delete(r.unfinished, driver)
		}
		if s.listings = append(s.listings, p); p.began < s.began {
			s.began, s.beganAt = p.began, p.beganAt
		}
	}
	if r.listingSince.IsZero() || s.beganAt.Before(r.listingSince) {
		r.listingSince = s.beganAt
	}
}

func (r *reconciler) startNext() {
	// Delete clears the slot, which would else keep the whole listing in memory.
	if r.queue = slices.Delete(r.queue, 0, 1); len(r.queue) > 0 {
		r.startFirst()
	}
}

func (r *reconciler) swept(s *sweep, err error) {
	r.failing = slices.DeleteFunc(slices.Clone(r.failing), func(driver string) bool { return slices.Contains(s.drivers, driver) })
	for _, p := range s.listings {
		driver := p.pages.query.Driver
		failure := cmp.Or(s.failed[driver], err)
		switch {
		case failure == nil:
			delete(r.unfinished, driver)
			delete(r.unrecovered, driver)
			continue
		case s.background && p.pages.count > 0 && (p.pages.count > 1 || !p.pages.done):
			r.unfinished[driver] = p
		}
		if r.failing = append(r.failing, driver); s.recovering && err == nil || r.unrecovered[driver] != nil {
			r.unrecovered[driver] = failure
		}
	}
	if len(r.failing) == 0 {
		r.backOff.Reset()
	} else if err == nil || !s.recovering {
		r.timers.Set(&r.retry, r.now.Add(r.pause(&r.backOff)))
	}
	if err == nil {
		r.compared(s)
	}
}

func (r *reconciler) compared(s *sweep) {
	if len(r.failing) == 0 {
		r.lastSuccess = r.now
	}
	if s.recovering && s.report.Listed > 0 && !r.isAlone() {
		r.expectLateWrite() // by the Manager before this one
		r.namesInDoubt, r.doubtEnds = r.namesAreRecord(), r.started.Add(r.cfg.CoolDown+r.maxLag())
	}
	if r.namesInDoubt && s.beganAt.Before(r.doubtEnds) {
		r.reconcileBy(later(r.doubtEnds, r.lateUntil))
	} else if r.namesInDoubt = false; len(r.unrecovered) == 0 {
		clear(r.releasedUnseen)
	}
	if settle := r.leasesSettle(); len(r.leasesInDoubt) > 0 && len(r.ports) > 0 && s.beganAt.Before(settle) {
		r.reconcileBy(settle) // what a late write has undone must be repaired before the next crash
	} else {
		r.leasesInDoubt = slices.DeleteFunc(slices.Clone(r.leasesInDoubt), func(driver string) bool {
			return slices.Contains(s.drivers, driver) && !slices.Contains(r.failing, driver)
		})
	}
	if s.beganAt.Before(r.lateUntil) {
		r.reconcileBy(r.lateUntil)
	}
	if r.namesAreRecord() && r.guard.rival.sightings > 0 && r.guard.isOnProbation() {
		r.reconcileBy(r.now.Add(max(secondLook, 4*r.now.Sub(s.beganAt))))
	}
	r.guard.reviewBrakes()
	if len(s.report.Findings) > 0 {
		r.info("compared with Neutron", "ports", s.report.Listed, "findings", len(s.report.Findings))
	}
}
