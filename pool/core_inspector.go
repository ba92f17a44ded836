package pool

import (
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

const (
	// A read costs up to four requests, however few ports it has. So under steady
	// churn, ports are read together once in inspectEvery. After a quiet time,
	// inspectBurst reads may come at once.
	inspectEvery = 3 * time.Second
	inspectBurst = 3
	// inspectBatch is as many ids as fit one request.
	inspectBatch = 100
)

// inspector reads ports by id, in batches. A pool that somebody waits for gets a
// read of its own, so that it never waits behind the ports of others.
type inspector struct {
	*ledger
	pending map[*port][]inspection
	// queue has the ports of pending in order, and some that have left it.
	queue []*port
	busy  bool
	// nextPass is the earliest time to read a batch that is not full.
	nextPass time.Time
	timer    timer
	failing  bool
}

type inspection struct {
	// wanted is asked before and after the call.
	wanted func() bool
	// then gets a nil port if Neutron does not show it, and errAbandoned if it is no longer wanted.
	then func(*Observation, error)
}

func newInspector(l *ledger) *inspector {
	in := &inspector{ledger: l, pending: map[*port][]inspection{}}
	in.timer.Value = in.startPass
	return in
}

func (in *inspector) read(p *port, wanted func() bool, then func(*Observation, error)) {
	if in.pending[p] = append(in.pending[p], inspection{wanted, then}); len(in.pending[p]) == 1 {
		in.queue = append(in.queue, p)
	}
	if p.home.isAwaited() {
		in.markPool(p.home)
	}
	in.startPass()
}

func (in *inspector) startPass() {
	if in.busy || len(in.pending) == 0 {
		return
	}
	wait := in.nextPass.Sub(in.now)
	if wait > 0 && len(in.pending) < inspectBatch {
		in.timers.SetBy(&in.timer, in.nextPass)
		return
	}
	in.busy = true
	in.request(routeForAll(sched.Refill, opList, "inspection"), func() *job {
		n := min(len(in.queue), inspectBatch)
		ports := in.queue[:n]
		in.queue = in.queue[n:]
		return in.plan(ports, nil, func(called bool) {
			if in.busy = false; called {
				in.nextPass = in.now.Add(inspectEvery + min(max(wait, -(inspectBurst-1)*inspectEvery), 0))
			}
			in.startPass()
		})
	})
}

// hurry reads a pool's ports at once if somebody waits for them.
func (in *inspector) hurry(pool *keyedPool) {
	if pool.inspection != nil || !pool.isAwaited() || len(in.pendingIn(pool)) == 0 {
		return
	}
	pool.inspection = in.request(routeFor(sched.Interactive, opList, pool.spec), func() *job {
		return in.plan(in.pendingIn(pool), pool.callerValues(), func(bool) {
			pool.inspection = nil
			in.markPool(pool)
		})
	})
}

func (in *inspector) pendingIn(pool *keyedPool) (ports []*port) {
	for p := range pool.ports[cleaning].all() {
		if in.pending[p] != nil && len(ports) < inspectBatch {
			ports = append(ports, p)
		}
	}
	return ports
}

// plan takes the ports out of pending, and reads those that are still wanted.
func (in *inspector) plan(candidates []*port, values contextValues, done func(called bool)) *job {
	var ports []*port
	var inspections [][]inspection
	for _, p := range candidates {
		all := in.pending[p]
		delete(in.pending, p)
		if slices.ContainsFunc(all, func(i inspection) bool { return i.wanted() }) {
			ports, inspections = append(ports, p), append(inspections, all)
		} else {
			deliver(all, nil, nil)
		}
	}
	if len(ports) == 0 {
		done(false)
		return nil
	}
	return readJob(Query{Ports: handlesOf(ports)}, values, func(found listing, err error) {
		if err != nil && !in.failing {
			in.warn("could not inspect ports", "ports", len(ports), "error", err)
		}
		in.failing = err != nil
		for i, p := range ports {
			deliver(inspections[i], found.byID[p.ID], err)
		}
		done(true)
	})
}

func deliver(inspections []inspection, seen *Observation, err error) {
	for _, i := range inspections {
		if i.wanted() {
			i.then(seen, err)
		} else {
			i.then(nil, errAbandoned)
		}
	}
}
