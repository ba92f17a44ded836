package sched

import (
	"fmt"
	"slices"
	"time"
)

const (
	// A call is overdue after overdueFactor times its usual time, and at least minOverdue.
	overdueFactor = 4
	minOverdue    = 2 * time.Second
)

// call is a call under way.
type call struct {
	Route
	size  int
	began time.Time
	// company is the number of calls under way when it began, itself included.
	company int
	// hung says that it is overdue although a later call has had its answer, so
	// the fault lies with its network or host, not with Neutron as a whole.
	hung bool
	// suspect says that it hangs, or goes to a host where one did.
	suspect bool
}

// site is a kind of call on one network and host. Leaving either out widens it.
type site struct{ op, network, host string }

func (r Route) site() site        { return site{r.Op, r.Network, r.Host} }
func (r Route) networkSite() site { return site{op: r.Op, network: r.Network} }
func (r Route) hostSite() site    { return site{op: r.Op, host: r.Host} }

// networkLoad is the calls of one kind that are under way on a network.
type networkLoad struct {
	calls, hung int
	// young counts those that are not overdue.
	young int
	// answered says that one of them has had an answer since the last was found hung.
	answered bool
}

// slots accounts for the calls under way, and says whether there is room for another.
type slots struct {
	ceiling int
	limit   limit

	calls          []*call
	hung, suspects int
	byTenant       map[string]int
	byHost, bySite map[site]int
	byNetwork      map[site]*networkLoad
	hosts          hosts
	// newestAnswered is the start of the newest call that Neutron has answered.
	newestAnswered time.Time
	// allOverdue says that every call that takes up a slot is overdue.
	allOverdue bool
	// excess counts the slots that networks hold beyond their share, as after the limit has shrunk.
	excess    int
	idleSince time.Time
	// waiterServed is when a call for a waiting owner last began.
	waiterServed time.Time
}

func newSlots(ceiling int) slots {
	return slots{
		ceiling: ceiling, limit: newLimit(ceiling), byTenant: map[string]int{}, byHost: map[site]int{}, bySite: map[site]int{},
		byNetwork: map[site]*networkLoad{}, hosts: hosts{records: map[site]*hostRecord{}},
	}
}

func (s *slots) active() int { return len(s.calls) - s.hung }

// review finds the calls that have come to hang.
func (s *slots) review(now time.Time) {
	if len(s.calls) == 0 && now.Sub(s.idleSince) > limitLife {
		s.limit.restart()
	}
	s.allOverdue = true
	for _, load := range s.byNetwork {
		load.young = 0
	}
	for _, c := range s.calls {
		switch age := now.Sub(c.began); {
		case c.hung:
		case age < minOverdue || age < overdueFactor*s.limit.usualTime(c.Op, c.size):
			s.allOverdue = false
			s.byNetwork[c.networkSite()].young++
		case s.newestAnswered.After(c.began):
			s.markHung(c, now)
		}
	}
	s.excess = 0
	for _, load := range s.byNetwork {
		s.excess += max(0, load.calls-load.hung-threeQuarters(s.limit.current()))
	}
}

func (s *slots) markHung(c *call, now time.Time) {
	if !c.suspect {
		s.suspects++
	}
	c.hung, c.suspect = true, true
	s.hung++
	load := s.byNetwork[c.networkSite()]
	load.hung++
	load.answered = false
	s.hosts.hung(c.Route, now)
}

// threeQuarters is what slow calls may fill, so that short ones always find a slot.
func threeQuarters(n int) int { return n - n/4 }

// mayAdmitAny rules a class out without looking at its tickets.
func (s *slots) mayAdmitAny(class Class, now time.Time) bool {
	if class >= Refill {
		// The limit is where calls begin to queue in Neutron. While owners keep needing
		// new ports, long refills must stay well below it, or they hold all its workers.
		share := s.limit.current() / 2
		if class == Refill && now.Sub(s.waiterServed) < limitLife {
			share = min(share, max(firstLimit/2, s.limit.current()/4))
		}
		return s.active() < max(1, share) && len(s.calls) < threeQuarters(s.ceiling)
	}
	return len(s.calls) < s.ceiling && (s.active()-s.excess <= s.limit.current() || s.allOverdue)
}

func (s *slots) admitsNetwork(class Class, at site) bool {
	limit, load := s.limit.current(), s.byNetwork[at]
	switch {
	case load == nil && class == Waiter:
		// A network's first call may use the reserve, so that it does not wait behind
		// another network's burst. If all calls are overdue, it finds out who is at fault.
		return (s.active()-s.excess < limit || s.allOverdue) && len(s.calls) < max(threeQuarters(s.ceiling), s.ceiling-1)
	case load == nil:
		return true
	case s.needsProbe(load):
		return class <= Waiter && load.young == 0 && load.calls < max(2, 3*s.ceiling/8) && len(s.calls) < s.ceiling-1
	case class == Interactive:
		return s.active() <= limit && load.calls-load.hung < threeQuarters(limit)
	}
	return s.active() < threeQuarters(limit) && len(s.calls) < threeQuarters(s.ceiling)
}

func (s *slots) networkHangs(load *networkLoad) bool {
	return load != nil && !load.answered && load.hung >= max(2, s.ceiling/8)
}

// needsProbe reports that a network's calls get no answers. One more goes out whenever all of
// them are overdue, since the fault may lie with their hosts and not with the network.
func (s *slots) needsProbe(load *networkLoad) bool {
	return s.networkHangs(load) || load != nil && s.allOverdue && load.calls > load.hung
}

func (s *slots) admitsHost(r Route, now time.Time) bool {
	if r.MaxPerHost > 0 && s.byHost[r.hostSite()] >= r.MaxPerHost {
		return false
	}
	return !s.hosts.hangs(r, now) || s.bySite[r.site()] == 0 && s.suspects < max(1, s.ceiling/4)
}

func (s *slots) take(c *call) {
	s.calls = append(s.calls, c)
	if c.company = s.active(); c.Class == Waiter {
		s.waiterServed = c.began
	}
	s.hosts.started(c.Route, c.began)
	if c.suspect = s.hosts.hangs(c.Route, c.began); c.suspect {
		s.suspects++
	}
	if s.byNetwork[c.networkSite()] == nil {
		s.byNetwork[c.networkSite()] = &networkLoad{}
	}
	s.count(c, 1)
}

func (s *slots) free(c *call, outcome Outcome, backlog bool, now time.Time) {
	switch outcome {
	case Succeeded, Refused:
		if c.hung { // an answer that late is no sign of health
			s.hosts.hung(c.Route, now)
		} else {
			s.hosts.answered(c.Route)
		}
		s.byNetwork[c.networkSite()].answered = true
		if c.began.After(s.newestAnswered) {
			s.newestAnswered = c.began
		}
	case TimedOut:
		s.hosts.hung(c.Route, now)
	case Failed:
		s.hosts.failed(c.Route, now)
	}
	if outcome == Succeeded && c.size > 0 && !c.hung {
		s.limit.learn(c, backlog && 2*s.active() >= s.limit.current()-1, now)
	}
	if c.hung {
		s.hung--
		s.byNetwork[c.networkSite()].hung--
	}
	if c.suspect {
		s.suspects--
	}
	s.count(c, -1)
	i := slices.Index(s.calls, c)
	s.calls, s.idleSince = slices.Delete(s.calls, i, i+1), now
}

func (s *slots) count(c *call, delta int) {
	add(s.byTenant, c.Tenant, delta)
	add(s.byHost, c.hostSite(), delta)
	add(s.bySite, c.site(), delta)
	load := s.byNetwork[c.networkSite()]
	if load.calls += delta; load.calls == 0 {
		delete(s.byNetwork, c.networkSite())
	}
}

func add[K comparable](counts map[K]int, key K, delta int) {
	if counts[key] += delta; counts[key] == 0 {
		delete(counts, key)
	}
}

func (s *slots) obstacle(r Route, now time.Time) string {
	switch {
	case s.networkHangs(s.byNetwork[r.networkSite()]):
		return fmt.Sprintf("%s calls that hang on network %s", r.Op, r.Network)
	case !s.admitsHost(r, now):
		return fmt.Sprintf("earlier %s calls for host %q", r.Op, r.Host)
	}
	return fmt.Sprintf("%d calls under way, %d of them its own tenant's, with a limit of %d", s.active(), s.byTenant[r.Tenant], s.limit.current())
}
