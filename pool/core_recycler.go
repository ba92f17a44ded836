package pool

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
	"github.com/portpool/portpool/pool/internal/sched"
)

// lookAgain is the wait for a port that has not settled.
const lookAgain = time.Second

// recycler turns returned and new ports into idle ones. It writes only what
// differs from a clean port, and discards what cannot be reset.
type recycler struct {
	*ledger
	writer    *writer
	inspector *inspector
	// inspecting has the ports that are with the inspector.
	inspecting map[*port]bool
	backOff    backOff
	// failedAt and lastPause let the ports of one batch share a pause.
	failedAt  time.Time
	lastPause time.Duration
}

func newRecycler(l *ledger, w *writer, in *inspector) *recycler {
	return &recycler{
		ledger: l, writer: w, inspector: in, inspecting: map[*port]bool{},
		backOff: newBackOff(lookAgain/2, 30*time.Second),
	}
}

func (r *recycler) inspect(p *port) {
	if p.state == cleaning && r.readingIsDear && !p.life.IsFresh() {
		r.move(p, rested) // a create is quicker
		return
	}
	if r.inspecting[p] {
		return
	}
	r.inspecting[p] = true
	revision, queued := p.revision, r.now
	wanted := func() bool { return (p.state == cleaning || p.state == rested) && p.revision == revision }
	r.inspector.read(p, wanted, func(seen *Observation, err error) {
		delete(r.inspecting, p)
		switch {
		case !wanted():
			if p.state == cleaning || p.state == rested {
				r.markPort(p)
			}
		case err != nil:
			r.retryLater(p, err)
		case seen == nil:
			r.markMissing(p)
		default:
			if p.state == rested && r.classify(p, seen).condition != unsettled {
				p.settleBy = p.settleBy.Add(r.now.Sub(queued)) // the wait for its inspection does not count against it
			}
			r.resume(p, seen)
		}
	})
}

// retryLater follows a transient error.
func (r *recycler) retryLater(p *port, err error) {
	if !r.failedAt.Equal(r.now) {
		r.failedAt, r.lastPause = r.now, r.pause(&r.backOff)
	}
	if r.postpone(p, r.lastPause); p.life.IsFresh() {
		r.reportFailure(p.home, fmt.Errorf("preparing port %s: %w", p.ID, err))
	}
}

// resume is dispose for a port that no order waits for.
func (r *recycler) resume(p *port, seen *Observation) {
	if defect := r.dispose(p, seen); defect != nil && p.life.IsFresh() {
		r.reportFailure(p.home, defect)
	}
}

var errUnusable = errors.New("cannot be used")

// dispose takes an unleased port's next step, from what Neutron has just shown.
// If that is to delete it, it returns why.
func (r *recycler) dispose(p *port, seen *Observation) (defect error) {
	finding, leftVM := r.classify(p, seen), p.isInVM() && !seen.Port.isInVM()
	if p.isInVM() && p.uplink() != seen.Port.uplink() {
		r.recheckHost(p.spec.Host, seen.Port.uplink())
	}
	if finding.condition != unsettled {
		if !p.spec.filter().isWithin(seen.Spec.filter()) {
			p.lostGroup = r.now.UnixNano() // to somebody else, such as the Manager before
		}
		r.observe(p, seen)
		p.writes.Set(portstate.Groups, finding.change.Filter != nil)
	}
	switch finding.condition {
	case clean:
		r.backOff.Reset()
		r.stock(p)
	case needsReset, needsUnbind:
		r.reset(p, finding)
	case taken:
		p.trust.Inherit()
		r.move(p, quarantined)
	case notOurs:
		r.warn("leaving a port alone", "port", p.ID, "reason", finding.why)
		r.move(p, gone)
	case unsettled:
		if r.now.Before(p.settleBy) {
			r.postpone(p, lookAgain)
			return nil
		}
		defect = fmt.Errorf("%w: port %s: %s", ErrBinding, p.ID, finding.why)
	case unusable:
		defect = cmp.Or(seen.Defect, fmt.Errorf("port %s %w: %s", p.ID, errUnusable, finding.why))
	}
	if defect == nil {
		return nil
	}
	r.warn("deleting a port that cannot be used", "port", p.ID, "reason", finding.why)
	if home := p.home; p.lastOwner == "" && !p.trust.IsInherited() {
		// A pool whose ports go bad while they are idle would be replaced at every reconcile.
		home.wasted++
		home.inDemand = home.inDemand && (home.wasted <= home.usualStock() || home.waiters.Len() > 0)
	}
	if r.discard(p); p.life.IsSalvaged() {
		// Neutron may have stopped halfway through this port. That is no refusal of the next.
		return fmt.Errorf("a create with no answer left port %s unusable: %s", p.ID, finding.why)
	}
	if leftVM {
		return fmt.Errorf("port %s has left its VM, which says nothing of the next: %s", p.ID, finding.why)
	}
	return defect
}

// hurry moves a pool's resets up once somebody waits for them.
func (r *recycler) hurry(pool *keyedPool) {
	if pool.isAwaited() {
		for p := range pool.ports[cleaning].all() {
			r.writer.promote(p, sched.Waiter)
		}
	}
}

func (r *recycler) reset(p *port, finding classification) {
	r.move(p, cleaning)
	wr := write{port: p, class: sched.Waiter, values: p.home.callerValues(), check: func() error {
		if p.state != cleaning {
			return errAbandoned
		}
		return nil
	}}
	if !p.home.isAwaited() {
		wr.class = sched.Refill
	}
	work := r.writer.update(wr, finding.change)
	if finding.condition == needsUnbind {
		work = r.writer.bind(wr, Placement{}, nil)
	}
	// A port that is still cleaning after this, as after an unbind, is inspected again.
	r.writer.enqueue(p, work, func(err error) {
		switch {
		case p.state != cleaning || errors.Is(err, errAbandoned):
		// Without our mark, the driver could not tell what the port should look like.
		case err == nil && finding.condition == needsReset && (finding.change.Description == nil || p.origin == adopted):
			// A subport that was switched off may have gone DOWN since it was read.
			p.Active = p.Active && !finding.change.Scrub
			r.backOff.Reset()
			r.stock(p)
		case err == nil && r.now.Before(p.settleBy):
		case err != nil && !p.writes.IsTainted() && !isPermanent(err):
			r.retryLater(p, err)
		default:
			r.warn("deleting a port that could not be reset", "port", p.ID, "error", err)
			if r.discard(p); p.life.IsFresh() && err != nil {
				r.reportFailure(p.home, err)
			}
		}
	})
}
