package secgroups

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portpool/portpool/examples/controller/internal/policies"
)

const (
	// readEvery is the least time between two readings that only look for outside edits.
	// On a large cloud it grows, so that they take no more than a fiftieth of the time.
	readEvery, readShare = 30 * time.Second, 50
	// lateWrites is how long to keep reading after the last group has gone, for a create that lands late.
	lateWrites = 2 * callTimeout

	networksJob, groupsJob, quotaJob = "read the networks", "read the groups", "read the quota"
)

// memory is what one round leaves to the next.
type memory struct {
	unusedSince    map[string]time.Time
	shared         sets.Set[string] // the names of the groups that have been among a plan's shared ones
	networksReadAt time.Time
	quotaReadAt    time.Time
	thriftyUntil   time.Time
	lookUntil      time.Time
	warned         map[types.UID]warning
	joining        map[string]progress // by peer group
}

// progress is the number of pods that have yet to join a group, and when it last fell.
type progress struct {
	left int
	at   time.Time
}

// round returns how long the next may wait if nothing happens.
func (e *Enforcer) round(ctx context.Context) (next time.Duration, _ error) {
	s, err := e.newSurvey(ctx)
	if err != nil {
		return 0, err
	}
	// A job's outcome is in the cloud before it leaves its crew, so the crews are read first.
	readFailures, reading := e.readers.state()
	buildFailures, building := e.builders.state()
	s.networkFailure, s.groupFailure, s.cloud = readFailures[networksJob], readFailures[groupsJob], e.keeper.snapshot()
	if len(s.policies)+len(s.cloud.compiled)+len(readFailures) > 0 || building {
		e.lookUntil = time.Now().Add(lateWrites)
	}
	if time.Now().After(e.lookUntil) && !reading {
		e.usage.Store(nil)
		e.publish(nil, nil)
		return time.Hour, nil
	}

	s.thrifty = time.Now().Before(e.thriftyUntil)
	e.awake()
	if err := e.findPorts(ctx, s); err != nil {
		return 0, err
	}
	e.compile(ctx, s)
	if s.project != "" {
		e.keeper.project.Store(&s.project)
	}
	open := s.compare(buildFailures)
	s.makeWishes()
	e.makeRoom(s)
	e.settle(s)
	e.publish(s.view, func(uid types.UID) bool { return s.pods[uid] != nil })
	rolling := e.visitPods(s)
	e.rolling.Store(rolling)
	e.usage.Store(s.usage())
	e.warn(s)

	next = e.read(ctx, s, buildFailures)
	e.build(ctx, s, open, buildFailures)
	if lingering := e.sweep(ctx, s, rolling || building); lingering || rolling {
		next = min(next, time.Second)
	}
	return next, nil
}

// compare finds the groups that are ready, and returns those on which work can be done.
func (s *survey) compare(failures map[string]failure) (open []*policies.Group) {
	s.ready, s.failures, s.named = map[string]string{}, map[string]failure{}, s.cloud.named()
	s.partlyMade = sets.New[string]()
	for name, g := range s.plan.Groups {
		w := s.cloud.workFor(g)
		if w.done() {
			s.ready[name] = s.cloud.ids[name]
			continue
		}
		if !w.create && !w.relabel && len(w.stray) == 0 {
			s.partlyMade.Insert(name)
		}
		if w.possible() {
			open = append(open, g)
		}
		for _, cause := range append(w.awaited, name) {
			f := failures[cause]
			if f.err != nil && !f.lasting() && s.groupFailure.lasting() {
				f = s.groupFailure // it is not tried again before a reading
			}
			if f.err != nil && !s.failures[name].lasting() {
				s.failures[name] = f
			}
		}
	}
	return open
}

func (s *survey) makeWishes() {
	for i := range s.ports {
		if port := &s.ports[i]; port.endpoint == nil {
			port.wish = s.wishOf(port.Port)
		} else {
			port.wish = s.wishFor(port.Port, port.endpoint)
		}
	}
}

// settle finds the peer groups that running pods have yet to join.
func (e *Enforcer) settle(s *survey) {
	laggards := map[string]int{}
	// A group that exists may be a moment from ready, unless its attempts have failed for long.
	hopeless := func(g *policies.Group) bool {
		f := s.failures[g.Name]
		return f.lasting() && (s.cloud.ids[g.Name] == "" || f.at.Sub(f.since) >= patience)
	}
	for _, port := range s.ports {
		for _, g := range port.Peers {
			joins := port.Running && !slices.Contains(port.Held, s.cloud.ids[g.Name])
			if joins && !hopeless(g) && !slices.ContainsFunc(port.Open, hopeless) && !e.Pods.Stuck(port.Pod.UID) {
				laggards[g.Name]++
			}
		}
	}

	// Isolation must not wait for ever for a few ports that cannot be written, while Neutron otherwise answers.
	readAt, _ := e.keeper.lastRead()
	joining := map[string]progress{}
	s.unsettled = sets.New[string]()
	for name, left := range laggards {
		last, known := e.joining[name]
		if !known || left < last.left || s.groupFailure.err != nil {
			last.at = time.Now()
		}
		if joining[name] = (progress{left, last.at}); readAt.Sub(last.at) < patience {
			s.unsettled.Insert(name)
		}
	}
	e.joining = joining
}

// visitPods has running pods change their groups, or hear why they cannot. It reports whether any is changing.
func (e *Enforcer) visitPods(s *survey) (rolling bool) {
	s.unfit = map[types.NamespacedName]error{}
	for _, port := range s.ports {
		c, err := s.choose(port.Port, port.wish)
		if port.final || errors.Is(err, errMacvlan) || errors.Is(err, errHidden) {
			for _, name := range port.wish.Policies {
				s.unfit[types.NamespacedName{Namespace: port.Pod.Namespace, Name: name}] = err
			}
		}
		if !port.Running {
			continue
		}
		changes := c != nil && !slices.Equal(c.Policies, port.Policies)
		if c != nil && port.endpoint != nil {
			ids := c.SecurityGroupIDs
			if ids == nil && c.Configured == nil {
				ids = slices.DeleteFunc(slices.Clone(port.configured), func(id string) bool { return id == policies.Unfiltered })
			}
			changes = changes || !slices.Equal(slices.Sorted(slices.Values(ids)), slices.Sorted(slices.Values(port.Held)))
		} else if c != nil {
			changes = changes || port.Narrowed && c.Configured == nil
		}
		if changes || errors.Is(err, ErrFailed) {
			e.Pods.VisitLater(port.Pod.UID)
		}
		rolling = rolling || changes && !e.Pods.Stuck(port.Pod.UID)
	}
	return rolling || s.partial
}

// read returns the time until the next reading is due.
func (e *Enforcer) read(ctx context.Context, s *survey, buildFailures map[string]failure) time.Duration {
	readAt, took := e.keeper.lastRead()
	period := max(readEvery, readShare*took)
	var jobs []job
	if all := time.Since(e.networksReadAt) >= period; all || s.lacksNetworks() {
		if all {
			e.networksReadAt = time.Now()
		}
		jobs = append(jobs, job{networksJob, func(ctx context.Context) error { return e.keeper.readNetworks(ctx, s.needs, all) }})
	}
	unsure := slices.ContainsFunc(slices.Collect(maps.Values(buildFailures)), func(f failure) bool { return f.needsReading(readAt) })
	// The networks say which project to list.
	if due := time.Since(readAt) >= period; (due || unsure || s.lacksGroups()) && (len(s.needs.projects) > 0 || !s.lacksNetworks()) {
		jobs = append(jobs, job{groupsJob, func(ctx context.Context) error { return e.keeper.readGroups(ctx, s.needs) }})
	}
	// Only the metrics need this, so no change waits for it.
	if s.project != "" && readAt.After(e.quotaReadAt) {
		e.quotaReadAt = readAt
		jobs = append(jobs, job{quotaJob, e.keeper.readQuota})
	}
	e.readers.assign(ctx, jobs, func(key string) bool { return slices.ContainsFunc(jobs, func(j job) bool { return j.key == key }) })
	if next := period - time.Since(readAt); next > 0 {
		return next
	}
	return period
}

// needsReading reports whether the call may have had an effect that no reading has shown.
func (f failure) needsReading(readAt time.Time) bool {
	return f.err != nil && !f.overQuota() && !errors.Is(f.err, errRefused) && !readAt.After(f.at)
}
