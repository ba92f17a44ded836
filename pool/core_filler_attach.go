package pool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// loosePort is a new port that is pinned until it is on its trunk.
type loosePort struct {
	*port
	seen  Observation
	order *order
}

// attachment is the attaching of some of a pool's new ports, over as many attempts as it takes.
type attachment struct {
	future
	pool *keyedPool
	// all are the ports that it is for, and rest those that are not attached yet.
	all, rest []loosePort
	began     time.Time
}

// queueAttach has new ports attached, and then their order closed. A trunk takes
// one write at a time, and a write costs as much as several ports do. So all that
// a pool's creates deliver during one attach go into the next.
func (f *filler) queueAttach(p *keyedPool, ports []loosePort) {
	fl := &p.filling
	if fl.loose = append(fl.loose, ports...); fl.attaching || len(fl.loose) == 0 {
		return
	}
	fl.attaching = true
	a := &attachment{pool: p}
	var last error
	f.retry(&a.future, func(cause error, retryAt time.Time) {
		// Past SettleTimeout, new ports stand a better chance than these.
		if f.delayWaiters(p, WaitBackOff, cause, retryAt); p.retired || retryAt.Sub(a.began) > f.cfg.SettleTimeout {
			f.finish(&a.future, cause)
		}
	}, func(done func(error)) {
		f.attachOnce(a, func(err error) { last = err; done(err) })
	})(func(error) { f.attached(a, last) })
}

func (f *filler) attachOnce(a *attachment, done func(error)) {
	route := routeFor(sched.Waiter, opAttach, a.pool.spec)
	route.MaxPerHost = 1
	f.request(route, func() *job {
		if a.all == nil {
			a.all, a.began = take(&a.pool.filling.loose), f.now
			a.rest = f.stillWanted(a.all)
		}
		if len(a.rest) == 0 {
			done(nil)
			return nil
		}
		call := &attachCall{target: *a.rest[0].order.target}
		if !f.can.attach {
			done(fmt.Errorf("%w: the %s driver asks for an attach that it cannot do", ErrUnsupported, call.target.Driver))
			return nil
		}
		for _, loose := range a.rest {
			call.ports = append(call.ports, loose.seen)
		}
		return &job{call: call, writes: len(a.rest), values: a.pool.callerValues(), apply: func(err error) {
			if mayStillLand(err) {
				f.expectLateWrite() // it may undo a later write to the VM's port
			}
			if a.rest = f.takeAttached(a.rest, listingOf(call.attached)); len(a.rest) == 0 {
				err = nil
			} else if err == nil {
				err = fmt.Errorf("%d of %d ports were not attached", len(a.rest), len(call.ports))
			}
			done(err)
		}}
	})
}

// stillWanted unpins the ports that were discarded while they waited.
func (f *filler) stillWanted(ports []loosePort) (wanted []loosePort) {
	for _, loose := range ports {
		if loose.state == activating {
			wanted = append(wanted, loose)
		} else {
			f.unpin(loose.port)
		}
	}
	return wanted
}

// takeAttached returns the ports that are still not attached.
func (f *filler) takeAttached(ports []loosePort, attached listing) (rest []loosePort) {
	for _, loose := range ports {
		seen := attached.byID[loose.ID]
		if seen == nil {
			rest = append(rest, loose)
			continue
		}
		f.observe(loose.port, seen) // also if it is being deleted, which needs its trunk
		loose.placed, loose.settleBy = f.now.Unix(), later(loose.settleBy, f.now.Add(bindPatience))
		f.recheckHost(seen.Spec.Host, seen.Port.uplink())
		if f.unpin(loose.port); loose.state == activating {
			loose.order.tally(f.recycler.dispose(loose.port, seen))
		}
	}
	return rest
}

func (f *filler) attached(a *attachment, err error) {
	for _, loose := range a.rest {
		f.discard(loose.port)
		f.unpin(loose.port)
		loose.order.err = cmp.Or(err, loose.order.err)
	}
	for _, first := range slices.CompactFunc(a.all, func(a, b loosePort) bool { return a.order == b.order }) {
		f.closeOrder(first.order)
	}
	a.pool.filling.attaching = false
	f.queueAttach(a.pool, nil)
	f.wakeStalled()
}
