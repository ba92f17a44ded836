package pool

import (
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// regroup moves an unleased port to a pool that differs in its groups, and gives it those.
// It then rests, so that no pod starts under groups that it did not ask for.
func (r *recycler) regroup(p *port, home *keyedPool) {
	if p.home != home {
		r.file(p, home, p.state)
		r.markPort(p)
	}
	filter := home.spec.filter()
	switch isClean := p.state == idle || p.state == regrouped; {
	case p.hasGroups(filter):
	case p.pins > 0 || p.presence.IsMissing() || p.trust.NeedsVerifying():
		if isClean {
			r.reinspect(p) // it cannot be written yet, and must not be handed out
		}
	case isClean:
		r.reset(p, classification{condition: needsReset, change: Change{Filter: &filter, IfFree: true}})
	case p.state == cooling, p.state == rested, p.state == cleaning && !p.life.IsFresh():
		r.regroupResting(p, filter)
	}
}

// regroupResting does not wait for the port's inspection, which may be minutes away.
func (r *recycler) regroupResting(p *port, filter Filter) {
	if p.writes.IsTainted() {
		r.discard(p)
		return
	}
	r.wait(p, cooling, r.cfg.CoolDown)
	wr := write{port: p, class: sched.Refill, check: func() error {
		if p.writes.IsTainted() || p.state != cooling && p.state != cleaning {
			return errNotReusable
		}
		return nil
	}}
	r.writer.enqueue(p, r.retry(&future{}, func(error, time.Time) {}, r.writer.update(wr, Change{Filter: &filter, IfFree: true})), func(err error) {
		if err != nil && (p.state == cooling || p.state == cleaning) {
			r.discard(p)
		}
	})
}

// endRegrouping follows the rest. The port was clean before it, and nobody has had it since.
func (r *recycler) endRegrouping(p *port) {
	if p.presence.IsMissing() {
		r.move(p, cleaning)
	} else {
		r.stock(p)
	}
}
