// Package sched decides which call to Neutron starts next. It has no lock, clock
// or goroutine: its user tells it the time, and runs the calls.
//
//   - A more urgent Class goes first, but none is starved.
//   - Within a class tenants take turns, and one with fewer calls under way goes first.
//   - A network or host whose calls hang keeps to a small share of the slots.
//   - The number of slots follows Neutron's latency, up to a ceiling.
//   - While calls keep failing, a breaker lets one through now and then.
package sched

import (
	"container/list"
	"slices"
	"time"
)

// Class is a call's priority.
type Class uint8

const (
	// Interactive is for short calls that a caller is blocked on.
	Interactive Class = iota
	// Waiter is for work that brings waiting owners their ports.
	Waiter
	// Refill is for work that stocks pools.
	Refill
	// Cleanup is for deletes, repairs and other work that can wait.
	Cleanup
	classes
)

const (
	// A class that has been passed over for maxNeglect gets the next slot.
	maxNeglect = 5 * time.Second
	// Clean-up frees quota, so it also gets one in cleanupEvery of all calls.
	cleanupEvery = 10
)

// Route says what a call is about. Any of its strings may be empty.
type Route struct {
	Class Class
	// Op is the kind of call. Calls of one kind are expected to take alike.
	Op            string
	Tenant        string
	Network, Host string
	// MaxPerHost caps the calls of this Op on Host. 0 means no cap.
	MaxPerHost int
}

// Ticket is one call, from Push to Done.
type Ticket[T any] struct {
	Route
	Value T

	queue *queue
	place *list.Element
	call  call
}

// Queued reports whether the ticket waits for a slot.
func (t *Ticket[T]) Queued() bool { return t.place != nil }

// queue has the tickets of one tenant, class and kind, in order of arrival.
type queue struct {
	key     queueKey
	tickets list.List
	place   *list.Element // in its class's rotation
}

type queueKey struct {
	class               Class
	op, tenant, network string
	// newcomers have a queue of their own, so that a host's first call does not
	// wait behind the hosts that keep calling.
	newcomers bool
}

// Outcome is how a call ended.
type Outcome uint8

// The outcomes. A call is Refused if Neutron answered with a permanent error.
const (
	Succeeded Outcome = iota
	Refused
	Failed
	TimedOut
)

// Scheduler is not safe for concurrent use.
type Scheduler[T any] struct {
	queues   map[queueKey]*queue
	rotation [classes]list.List // of *queue
	queued   [classes]int
	// served is when each class last got a slot, or began to wait for one.
	served       [classes]time.Time
	sinceCleanup int
	// ailingHadTurn says that the last call went to a host in trouble. Such hosts get every other slot at most.
	ailingHadTurn bool

	slots   slots
	breaker breaker
	// blocked says that Next found nothing, and that nothing has changed since
	// but the time. It may find something from recheck on.
	blocked bool
	recheck time.Time
}

// New returns a Scheduler that never has more than ceiling calls under way.
func New[T any](ceiling int) *Scheduler[T] {
	return &Scheduler[T]{queues: map[queueKey]*queue{}, slots: newSlots(ceiling), breaker: breaker{failing: map[site]bool{}}}
}

// Push puts a ticket in line.
func (s *Scheduler[T]) Push(t *Ticket[T], now time.Time) {
	key := queueKey{t.Class, t.Op, t.Tenant, t.Network, s.slots.hosts.isNewcomer(t.Route, now)}
	q := s.queues[key]
	if q == nil {
		q = &queue{key: key}
		q.place = s.rotation[t.Class].PushBack(q)
		s.queues[key] = q
	}
	if s.queued[t.Class]++; s.queued[t.Class] == 1 {
		s.served[t.Class] = now
	}
	t.queue, t.place, s.blocked = q, q.tickets.PushBack(t), false
}

// Remove takes a ticket out of line, if it is in it.
func (s *Scheduler[T]) Remove(t *Ticket[T]) {
	if !t.Queued() {
		return
	}
	q := t.queue
	q.tickets.Remove(t.place)
	t.queue, t.place = nil, nil
	s.queued[t.Class]--
	if q.tickets.Len() == 0 {
		s.rotation[t.Class].Remove(q.place)
		delete(s.queues, q.key)
	}
}

// Promote moves a queued ticket up to a more urgent class.
func (s *Scheduler[T]) Promote(t *Ticket[T], class Class, now time.Time) {
	if t.Queued() && class < t.Class {
		s.Remove(t)
		t.Class = class
		s.Push(t, now)
	}
}

// Next takes the ticket whose call may start now out of line, or returns nil.
// Follow it with Start, unless the call is no longer needed.
func (s *Scheduler[T]) Next(now time.Time) *Ticket[T] {
	if len(s.queues) == 0 || s.blocked && now.Before(s.recheck) {
		return nil
	}
	if until := s.breaker.pausedUntil; now.Before(until) {
		s.blocked, s.recheck = true, until
		return nil
	}
	s.slots.review(now)
	t := s.pickNeglected(now)
	for class := Interactive; t == nil && class < classes; class++ {
		t = s.pick(class, class, now)
	}
	if t == nil {
		// Time alone can free a slot, by showing that a call hangs or a class is neglected.
		s.blocked, s.recheck = true, now.Add(time.Second)
		if next := s.breaker.nextCall; next.After(now) && next.Before(s.recheck) {
			s.recheck = next
		}
		return nil
	}
	s.rotation[t.Class].MoveToBack(t.queue.place)
	s.Remove(t)
	return t
}

// pickNeglected serves the class that has waited longest.
func (s *Scheduler[T]) pickNeglected(now time.Time) *Ticket[T] {
	order := [classes]Class{Interactive, Waiter, Refill, Cleanup}
	slices.SortStableFunc(order[:], func(a, b Class) int { return s.served[a].Compare(s.served[b]) })
	for _, class := range order {
		neglected := now.Sub(s.served[class]) >= maxNeglect || class == Cleanup && s.sinceCleanup >= cleanupEvery-1
		if s.queued[class] > 0 && neglected {
			if t := s.pick(class, min(class, Waiter), now); t != nil {
				return t
			}
		}
	}
	return nil
}

// pick returns the next ticket of a class that would get a slot as one of class as.
func (s *Scheduler[T]) pick(class, as Class, now time.Time) *Ticket[T] {
	if !s.slots.mayAdmitAny(as, now) {
		return nil
	}
	admitted := func(r Route) bool { return s.slots.admitsHost(r, now) }
	if s.ailingHadTurn {
		if t := s.pickAmong(class, as, now, func(r Route) bool { return !s.slots.hosts.ails(r, now) && admitted(r) }); t != nil {
			return t
		}
	}
	return s.pickAmong(class, as, now, admitted)
}

func (s *Scheduler[T]) pickAmong(class, as Class, now time.Time, eligible func(Route) bool) (best *Ticket[T]) {
	var bestLoad int
	for e := s.rotation[class].Front(); e != nil && (best == nil || bestLoad > 0); e = e.Next() {
		q := e.Value.(*queue)
		load, at := s.slots.byTenant[q.key.tenant], site{op: q.key.op, network: q.key.network}
		if best != nil && load >= bestLoad || s.breaker.holds(at, now) || !s.slots.admitsNetwork(as, at) {
			continue
		}
		first, next, wanted := q.tickets.Front(), (*list.Element).Next, eligible
		if s.slots.needsProbe(s.slots.byNetwork[at]) {
			// The newest ticket has the least to do with those that hang, and a host known to hang proves nothing.
			first, next = q.tickets.Back(), (*list.Element).Prev
			wanted = func(r Route) bool { return !s.slots.hosts.hangs(r, now) && eligible(r) }
		}
		for e := first; e != nil; e = next(e) {
			if t := e.Value.(*Ticket[T]); wanted(t.Route) {
				best, bestLoad = t, load
				break
			}
		}
	}
	return best
}

// Start takes a slot for a call that writes size ports. Reads have size 0: their
// cost varies too much to tell anything about Neutron's load.
func (s *Scheduler[T]) Start(t *Ticket[T], size int, now time.Time) {
	s.served[t.Class], s.ailingHadTurn = now, s.slots.hosts.ails(t.Route, now)
	if s.sinceCleanup++; t.Class == Cleanup || s.queued[Cleanup] == 0 {
		s.sinceCleanup = 0
	}
	s.breaker.started(t.networkSite(), now)
	t.call = call{Route: t.Route, size: size, began: now}
	s.slots.take(&t.call)
}

// Done gives the slot back.
func (s *Scheduler[T]) Done(t *Ticket[T], outcome Outcome, now time.Time) {
	// Clean-up is no reason to take more of Neutron's workers, which new pods would wait for.
	backlog := s.queued[Interactive]+s.queued[Waiter]+s.queued[Refill] > 0
	s.slots.free(&t.call, outcome, backlog, now)
	s.breaker.record(t.networkSite(), outcome, now)
	s.blocked = false
}

// Pause starts no call before until, as a Retry-After asks.
func (s *Scheduler[T]) Pause(until time.Time) { s.breaker.pause(until) }

// WakeAt returns when to call Next again if nothing else happens, or the zero time.
func (s *Scheduler[T]) WakeAt() time.Time {
	if len(s.queues) == 0 || !s.blocked {
		return time.Time{}
	}
	return s.recheck
}

// Status is a Scheduler's state, for people.
type Status struct {
	// Limit is the present number of slots. Hung calls are under way but take up none.
	Limit, UnderWay, Hung, Queued int
	// BreakerOpen says that calls are being paced or paused.
	BreakerOpen bool
}

// Status takes constant time.
func (s *Scheduler[T]) Status(now time.Time) Status {
	status := Status{
		Limit: s.slots.limit.current(), UnderWay: len(s.slots.calls), Hung: s.slots.hung, BreakerOpen: s.breaker.isOpen(now),
	}
	for _, n := range s.queued {
		status.Queued += n
	}
	return status
}

// Obstacle says in words what keeps a queued ticket from starting.
func (s *Scheduler[T]) Obstacle(t *Ticket[T], now time.Time) string {
	if s.breaker.paces(t.networkSite()) || s.breaker.holds(t.networkSite(), now) {
		return "the breaker, which paces calls while Neutron fails or asks for a pause"
	}
	return s.slots.obstacle(t.Route, now)
}
