package pool

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

const (
	// The newest fastPollSize ports have a poll of their own, so that a new pod is
	// not slowed by thousands that stay DOWN. The rest take turns in the slow poll.
	fastPollSize = 100
	slowPollSize = 1000
)

// watcher polls for ACTIVE, in one call for many ports.
type watcher struct {
	*ledger
	watches map[*port]*watch
	// order has the watches from the oldest to the newest, once sorted.
	order []*watch
	waits map[*claim][]*activeWait
	// lanes has the polls of each driver, so that one which fails hides no other's ports.
	lanes map[string]*pollLane
	timer timer
	// lastErr is why the last poll failed.
	lastErr error
	stuck   uint64
}

type watch struct {
	port          *port
	since, polled time.Time
	// claim is nil for an activating subport. A lease's port is watched while
	// callers wait for it, or until the time that Watch asked for.
	claim *claim
	until time.Time
}

type pollLane struct{ fast, slow poll }

type poll struct {
	busy   bool
	began  time.Time
	took   time.Duration
	failed bool
}

// activeWait is one call to WaitActive.
type activeWait struct {
	future
	claims []*claim
}

func newWatcher(l *ledger) *watcher {
	w := &watcher{ledger: l, watches: map[*port]*watch{}, waits: map[*claim][]*activeWait{}, lanes: map[string]*pollLane{}}
	w.timer.Value = w.startPolls
	return w
}

// pollEvery slows down once even the newest watch is past the usual few seconds.
func pollEvery(newest time.Duration) time.Duration {
	switch {
	case newest < 30*time.Second:
		return 260 * time.Millisecond // at 250, a poll sent late would make five in a second
	case newest < 5*time.Minute:
		return time.Second
	}
	return 5 * time.Second
}

func (w *watcher) waitActive(owners []string) *future {
	wait := &activeWait{}
	w.onceKnown(&wait.future, owners, func() { w.await(wait, owners) })
	return &wait.future
}

func (w *watcher) await(wait *activeWait, owners []string) {
	for _, owner := range owners {
		c, err := w.heldBy(owner)
		if err != nil {
			w.finish(&wait.future, err)
			return
		}
		wait.claims = append(wait.claims, c)
	}
	if w.check(wait); wait.done {
		return
	}
	awaited := slices.Clone(wait.claims)
	for _, c := range awaited {
		c.watched, w.waits[c] = true, append(w.waits[c], wait)
		w.watch(c.port, c)
	}
	wait.onFinish = func() {
		for _, c := range awaited {
			if w.waits[c] = slices.DeleteFunc(w.waits[c], func(other *activeWait) bool { return other == wait }); len(w.waits[c]) == 0 {
				delete(w.waits, c)
			}
		}
	}
	wait.onLeave = func(err error) error {
		w.finish(&wait.future, err)
		down := wait.claims[0]
		return withCause(fmt.Errorf("port %s of %q is DOWN", down.port.ID, down.owner), w.lastErr)
	}
}

func (w *watcher) claimChanged(c *claim) {
	for _, wait := range w.waits[c] {
		w.check(wait)
	}
}

func (w *watcher) check(wait *activeWait) {
	for _, c := range wait.claims {
		if w.claims[c.owner] != c || !c.isHeld() {
			w.finish(&wait.future, errReleasedWhileWaiting(c))
		} else if c.fault != nil {
			w.finish(&wait.future, c.fault)
		}
	}
	if wait.done {
		return
	}
	if wait.claims = slices.DeleteFunc(wait.claims, func(c *claim) bool { return c.port.Active }); len(wait.claims) == 0 {
		w.finish(&wait.future, nil)
	}
}

func (w *watcher) watchOwners(owners []string) {
	for _, owner := range owners {
		if c, err := w.heldBy(owner); err == nil && !c.port.Active {
			w.watch(c.port, c).until = w.now.Add(w.cfg.TurnTTL)
		}
	}
}

func (w *watcher) watchSubport(p *port) { w.watch(p, nil) }

func (w *watcher) watch(p *port, c *claim) *watch {
	entry := w.watches[p]
	if entry == nil {
		entry = &watch{port: p}
		w.watches[p], w.order = entry, append(w.order, entry)
	}
	if entry.claim != c {
		entry.claim, entry.until = c, time.Time{}
	}
	entry.since = w.now
	if w.lanes[p.driver] == nil {
		w.lanes[p.driver] = &pollLane{}
	}
	w.timers.SetBy(&w.timer, later(w.now, w.lanes[p.driver].fast.began.Add(pollEvery(0))))
	return entry
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (w *watcher) isWanted(entry *watch) bool {
	p := entry.port
	if entry.claim == nil {
		return p.state == activating
	}
	return p.state == leased && p.claim == entry.claim && !p.Active && (w.waits[p.claim] != nil || w.now.Before(entry.until))
}

func (w *watcher) startPolls() {
	w.order = slices.DeleteFunc(w.order, func(entry *watch) bool {
		wanted := w.isWanted(entry)
		if !wanted {
			delete(w.watches, entry.port)
		}
		return !wanted
	})
	slices.SortStableFunc(w.order, func(a, b *watch) int { return a.since.Compare(b.since) })
	for _, driver := range slices.Sorted(maps.Keys(w.lanes)) {
		lane, entries := w.lanes[driver], slices.DeleteFunc(slices.Clone(w.order), func(entry *watch) bool { return entry.port.driver != driver })
		split := max(0, len(entries)-fastPollSize)
		w.startPoll(&lane.fast, entries[split:], 0, routeForAll(sched.Interactive, opActive, "fast poll "+driver))
		// The slow poll keeps one of Neutron's workers busy for at most half of the time.
		w.startPoll(&lane.slow, entries[:split], max(time.Second, 2*lane.slow.took), routeForAll(sched.Refill, opActive, "slow poll "+driver))
	}
}

func (w *watcher) startPoll(poll *poll, entries []*watch, period time.Duration, route sched.Route) {
	if poll.busy || len(entries) == 0 {
		return
	}
	if period = max(period, pollEvery(w.now.Sub(entries[len(entries)-1].since))); poll.failed {
		period = max(period, time.Second)
	}
	if due := poll.began.Add(period); due.After(w.now) {
		w.timers.SetBy(&w.timer, due)
		return
	}
	entries = slices.SortedStableFunc(slices.Values(entries), func(a, b *watch) int { return a.polled.Compare(b.polled) })
	ports := make([]*port, min(len(entries), slowPollSize))
	for i := range ports {
		ports[i], entries[i].polled = entries[i].port, w.now
	}
	poll.busy = true
	w.request(route, func() *job {
		poll.began = w.now
		call, began := &activeCall{ports: handlesOf(ports)}, w.tick()
		return &job{call: call, weight: len(ports) / 100, apply: func(err error) {
			poll.busy, poll.took, poll.failed = false, w.now.Sub(poll.began), err != nil
			if w.lastErr = err; err == nil {
				w.takeStatuses(ports, call.active, began)
			}
			w.startPolls()
		}}
	})
}

func (w *watcher) takeStatuses(ports []*port, active map[string]bool, began uint64) {
	for _, p := range ports {
		switch isActive, exists := active[p.ID]; {
		case !exists:
			w.markMissing(p)
		// Otherwise the answer may be about its last owner or host.
		case p.revision < began:
			w.markFound(p)
			w.setActive(p, isActive)
		}
	}
}

// replaceStuck gives up on a subport that has stayed DOWN.
func (w *watcher) replaceStuck(p *port) {
	err := fmt.Errorf("%w: port %s on host %s", ErrNotActive, p.ID, p.spec.Host)
	w.stuck++
	w.warn("replacing a subport", "error", err)
	w.emit(Event{Kind: EventPortStuck, PortID: p.ID, Err: err})
	w.discard(p)
	w.reportFailure(p.home, err)
}
