package pool

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"time"

	"github.com/portpool/portpool/pool/internal/timers"
)

// sim is one run of the simulation.
type sim struct {
	scenario
	dice
	now    time.Time
	agenda timers.Heap[func()]
	storm  bool

	cloud   simCloud
	weather weather
	// leader is the newest Manager, and deposed one that has not noticed yet.
	leader, deposed *process
	processes       int
	// living are the pods that have or want a port.
	living []*pod
	actors []*actor

	trace     *strings.Builder // nil unless the seed is being replayed
	tally     map[string]int
	violation string
}

var simEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// maxSteps is far above what any seed needs.
const maxSteps = 200_000

func simulate(seed uint64, traced bool) *sim {
	d := dice{rand.New(rand.NewPCG(seed, 1))}
	s := &sim{scenario: newScenario(d), dice: d, now: simEpoch, storm: true, tally: map[string]int{}}
	s.cloud.sim = s
	if traced {
		s.trace = &strings.Builder{}
		fmt.Fprintf(s.trace, "seed %d: %v\n", seed, s.scenario)
	}
	director := s.spawn("test", (*actor).direct)
	s.catchingPanics(func() {
		for steps := 0; !director.ended && s.violation == ""; steps++ {
			s.now = later(s.now, s.agenda.Next())
			next, _ := s.agenda.Fire(s.now)
			if next(); steps > maxSteps {
				s.violate("runaway: more than %d steps", maxSteps)
			}
		}
	})
	for _, a := range s.actors {
		a.stop()
	}
	return s
}

func (s *sim) catchingPanics(f func()) {
	defer func() {
		if cause := recover(); cause != nil && cause != (endOfRun{}) {
			s.logf("panic", "%s", debug.Stack())
			s.violate("panic: %v", cause)
		}
	}()
	f()
}

func (s *sim) after(d time.Duration, f func()) *timer {
	t := &timer{Value: f}
	s.agenda.Set(t, s.now.Add(d))
	return t
}

func (s *sim) logf(who, format string, args ...any) {
	if s.trace != nil && s.violation == "" {
		fmt.Fprintf(s.trace, "%8.3f %-9s %s\n", s.now.Sub(simEpoch).Seconds(), who, fmt.Sprintf(format, args...))
	}
}

// violate ends the run.
func (s *sim) violate(format string, args ...any) {
	if s.logf("VIOLATED", format, args...); s.violation == "" {
		s.violation = fmt.Sprintf(format, args...)
	}
}

// actor is straight-line code that runs as a coroutine, so never beside another.
type actor struct {
	*sim
	name  string
	ended bool
	alarm timer
	yield func(struct{}) bool
	stop  func()
}

// endOfRun unwinds the actors that are still waiting when a run ends.
type endOfRun struct{}

func (s *sim) spawn(name string, act func(*actor)) *actor {
	a := &actor{sim: s, name: name}
	resume, stop := iter.Pull(func(yield func(struct{}) bool) {
		a.yield = yield
		s.catchingPanics(func() { act(a) })
		a.ended = true
	})
	a.alarm.Value, a.stop = func() { resume() }, stop
	s.actors = append(s.actors, a)
	a.wake()
	return a
}

func (a *actor) wake() { a.agenda.Set(&a.alarm, a.now) }

// suspend lets the others run until the actor is woken or, unless it is zero, the deadline has come.
func (a *actor) suspend(deadline time.Time) {
	if !deadline.IsZero() {
		a.agenda.Set(&a.alarm, deadline)
	}
	if !a.yield(struct{}{}) {
		panic(endOfRun{})
	}
}

func (a *actor) sleep(d time.Duration) {
	for end := a.now.Add(d); a.now.Before(end); {
		a.suspend(end)
	}
}
