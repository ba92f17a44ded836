package pool

import (
	"errors"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

const (
	// A read costs several requests, however few ports it has. So under steady
	// churn, ports are read together at most once in inspectEvery. After a quiet time,
	// inspectBurst reads may come at once.
	inspectEvery = 3 * time.Second
	inspectBurst = 3
	// inspectBatch is as many ids as fit one request.
	inspectBatch = 100

	// An inspection reads the ports' whole networks, since Neutron cannot search for address
	// pairs. It may take a readingShare-th of the time, and readingPerPort more for each port.
	readingShare   = 150
	readingPerPort = 25 * time.Millisecond
	// dearReading is about what a create takes.
	dearReading = 500 * time.Millisecond
)

// inspector reads ports by id, in paced batches. While that is cheap, a pool that somebody
// waits for gets a read of its own, so that it never waits behind the ports of others.
type inspector struct {
	*ledger
	pending map[*port][]inspection
	// lanes keep one driver's failure from holding up another's ports.
	lanes []*inspectionLane
}

type inspectionLane struct {
	driver string
	// queue has the lane's pending ports in order, and some that have left it.
	queue   []*port
	waiting int
	busy    bool
	// nextPass is the earliest time to read a batch that is not full.
	nextPass time.Time
	// cost is what an inspection takes. It rises step by step, since Neutron may only be sick.
	cost      time.Duration
	lastEnded time.Time
	// urgent has the next pass start at once.
	urgent bool
	// patience lengthens the deadline once that has proved too short for the networks.
	patience int
	timer    timer
	failing  bool
}

type inspection struct {
	// wanted is asked before and after the call.
	wanted func() bool
	// then gets a nil port if Neutron does not show it, and errAbandoned if it is no longer wanted.
	then func(*Observation, error)
	lane *inspectionLane
}

func newInspector(l *ledger) *inspector {
	return &inspector{ledger: l, pending: map[*port][]inspection{}}
}

func (in *inspector) laneOf(driver string) *inspectionLane {
	if i := slices.IndexFunc(in.lanes, func(lane *inspectionLane) bool { return lane.driver == driver }); i >= 0 {
		return in.lanes[i]
	}
	lane := &inspectionLane{driver: driver}
	lane.timer.Value, in.lanes = func() { in.startPass(lane) }, append(in.lanes, lane)
	return lane
}

func (in *inspector) read(p *port, wanted func() bool, then func(*Observation, error)) {
	lane := in.laneOf(p.driver)
	if in.pending[p] = append(in.pending[p], inspection{wanted, then, lane}); len(in.pending[p]) == 1 {
		lane.queue, lane.waiting = append(lane.queue, p), lane.waiting+1
	}
	if p.home.isAwaited() || p.life.IsFresh() {
		in.markPool(p.home)
	}
	lane.urgent = lane.urgent || p.state == deleting && p.home.retired // a Drain may be waiting
	in.startPass(lane)
}

// longestPause is the longest that a port may wait for its inspection.
func (in *inspector) longestPause() (pause time.Duration) {
	for _, lane := range in.lanes {
		pause = max(pause, readingShare*lane.cost)
	}
	return pause
}

// readNow is for a Drain, or an owner who would be refused but for the ports that wait here.
func (in *inspector) readNow() {
	for _, lane := range in.lanes {
		lane.urgent = lane.waiting > 0
		in.startPass(lane)
	}
}

func (in *inspector) due(lane *inspectionLane) time.Time {
	paid := lane.lastEnded.Add(readingShare * (lane.cost - time.Duration(lane.waiting)*readingPerPort))
	switch {
	case lane.waiting >= inspectBatch:
		return paid
	case len(in.shortages) > 0 && !in.readingIsDear:
		return lane.nextPass // there is no room for a stock that would cover the wait
	}
	return later(paid, lane.nextPass)
}

func (in *inspector) startPass(lane *inspectionLane) {
	if lane.busy || lane.waiting == 0 {
		return
	}
	if due := in.due(lane); due.After(in.now) && !lane.urgent {
		in.timers.SetBy(&lane.timer, due)
		return
	}
	lane.busy = true
	class, wait := sched.Refill, lane.nextPass.Sub(in.now)
	if lane.urgent {
		class = sched.Waiter
	}
	in.request(routeForAll(class, opList, "inspection "+lane.driver), func() *job {
		// Reading a port by id costs a millisecond or so, and the networks are read once for all.
		n := min(len(lane.queue), max(inspectBatch, int(lane.cost.Milliseconds())))
		ports := lane.queue[:n]
		lane.queue, lane.urgent = lane.queue[n:], lane.urgent && n < len(lane.queue)
		return in.plan(lane, ports, nil, func(called bool) {
			if lane.busy = false; called {
				lane.nextPass = in.now.Add(inspectEvery + min(max(wait, -(inspectBurst-1)*inspectEvery), 0))
			}
			in.startPass(lane)
		})
	})
}

// hurry reads a pool's ports at once if somebody waits for them, or they are new.
func (in *inspector) hurry(pool *keyedPool) {
	if len(pool.prewarms) > 0 && pool.count(rested, quarantined) > 0 && in.readingIsDear {
		in.readNow()
	}
	if pool.inspection != nil || len(in.pendingIn(pool)) == 0 {
		return
	}
	pool.inspection = in.request(routeFor(sched.Interactive, opList, pool.spec), func() *job {
		return in.plan(in.laneOf(pool.key.driver), in.pendingIn(pool), pool.callerValues(), func(bool) {
			pool.inspection = nil
			in.markPool(pool)
		})
	})
}

func (in *inspector) pendingIn(pool *keyedPool) (ports []*port) {
	if !pool.isAwaited() && !in.readingIsDear {
		return nil
	}
	for p := range pool.ports[cleaning].all() {
		if in.pending[p] != nil && len(ports) < inspectBatch && (pool.isAwaited() || p.life.IsFresh()) {
			ports = append(ports, p)
		}
	}
	return ports
}

// plan takes the ports out of pending, and reads those that are still wanted.
func (in *inspector) plan(lane *inspectionLane, candidates []*port, values contextValues, done func(called bool)) *job {
	var ports []*port
	inspections := map[*port][]inspection{}
	for _, p := range candidates {
		all := in.pending[p]
		if delete(in.pending, p); len(all) > 0 {
			all[0].lane.waiting--
		}
		if slices.ContainsFunc(all, func(i inspection) bool { return i.wanted() }) {
			ports, inspections[p] = append(ports, p), all
		} else {
			deliver(all, nil, nil)
		}
	}
	if len(ports) == 0 {
		done(false)
		return nil
	}
	// Nobody has had a fresh port, so nothing points at it.
	query := Query{Ports: handlesOf(ports), Brief: !slices.ContainsFunc(ports, func(p *port) bool { return !p.life.IsFresh() })}
	began := in.now
	j := readJob(query, values, func(found listing, err error) {
		if err != nil && !lane.failing {
			in.warn("could not inspect ports", "ports", len(ports), "error", err)
		}
		if lane.failing = err != nil; !query.Brief {
			in.noteCost(lane, in.now.Sub(began), err)
		}
		inSlices(in.env, ports, func(p *port) { deliver(inspections[p], found.byID[p.ID], err) }, func() { done(true) })
	})
	if values == nil && in.readingIsDear {
		j.weight += lane.patience + int(30*lane.cost/in.cfg.CallTimeout)
	}
	return j
}

func (in *inspector) noteCost(lane *inspectionLane, took time.Duration, err error) {
	switch {
	case err == nil:
		// An estimate that is too high delays the reading that would correct it. So it rises no faster than time passes.
		believable := dearReading
		if !lane.lastEnded.IsZero() {
			believable = max(dearReading, lane.cost+min(lane.cost, in.now.Sub(lane.lastEnded)/readingShare))
		}
		lane.cost, lane.lastEnded = min(took, believable), in.now
		lane.patience = min(lane.patience, int(30*took/in.cfg.CallTimeout))
	case isTimeout(err) && errors.Is(err, ErrNotReady):
		lane.patience = min(2*lane.patience+10, 300)
	}
	in.readingIsDear = slices.ContainsFunc(in.lanes, func(lane *inspectionLane) bool { return lane.cost >= dearReading || lane.patience > 0 })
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
