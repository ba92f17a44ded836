package secgroups

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portpool/portpool/examples/controller/internal/policies"
)

// This file decides which groups get the project's quota, and when they give it back.

const (
	// linger spares a group whose policy is deleted and applied again.
	linger = 10 * time.Second
	// longLinger is for the shared groups, which the next policy will need too, and
	// for all groups while a change is under way, which has better use for Neutron's time.
	longLinger = time.Minute
	// thriftyFor is how long after the quota has refused a pod its groups none is made ahead.
	thriftyFor = time.Hour
)

func (f failure) overQuota() bool { return errors.Is(f.err, ErrQuota) }

// build hands out the work on groups, the most urgent first.
func (e *Enforcer) build(ctx context.Context, s *survey, open []*policies.Group, failures map[string]failure) {
	urgency := s.urgency()
	slices.SortFunc(open, func(a, b *policies.Group) int {
		return cmp.Or(cmp.Compare(urgency[b.Name], urgency[a.Name]), cmp.Compare(b.Name, a.Name))
	})
	readAt, _ := e.keeper.lastRead()
	var jobs []job
	for _, g := range open {
		if !s.partial && s.project != "" && !failures[g.Name].needsReading(readAt) {
			jobs = append(jobs, job{g.Name, func(ctx context.Context) error { return e.keeper.build(ctx, g) }})
		}
	}
	e.builders.assign(ctx, jobs, func(name string) bool { return s.plan.Groups[name] != nil && s.ready[name] == "" })
}

// urgency ranks the groups that pods need, by name. Those that serve the most pods lead, each right
// after its peer groups. So a quota that is too small serves some policies whole, not all by half.
func (s *survey) urgency() map[string]int {
	pods := map[*policies.Group]int{}
	for _, port := range s.ports {
		for _, g := range port.Groups {
			pods[g]++
		}
	}
	for _, g := range s.plan.Shared {
		if pods[g] > 0 {
			pods[g] += len(s.ports)
		}
	}
	urgency := map[string]int{}
	leastFirst := func(a, b *policies.Group) int {
		return cmp.Or(cmp.Compare(pods[a], pods[b]), cmp.Compare(a.Name, b.Name))
	}
	for i, g := range slices.SortedFunc(maps.Keys(pods), leastFirst) {
		urgency[g.Name] = max(urgency[g.Name], 2*i+1)
		for _, r := range g.Rules {
			urgency[r.Group] = 2*i + 2
		}
	}
	return urgency
}

// outdated reports whether one of our groups is neither in the plan, nor named by another's rule.
func (s *survey) outdated(id string) bool {
	name := s.cloud.compiled[id]
	return (s.plan.Groups[name] == nil || s.cloud.ids[name] != id) && !s.named.Has(id)
}

// makeRoom answers a refusal by the quota. It gives up the groups that no pod needs,
// and lets running pods keep theirs for as long as others are about to go.
func (e *Enforcer) makeRoom(s *survey) {
	if s.pressed = slices.ContainsFunc(slices.Collect(maps.Values(s.failures)), failure.overQuota); !s.pressed {
		return
	}
	coming := s.roomIsComing()
	if slices.ContainsFunc(s.ports, s.lacksRoom) {
		if e.thriftyUntil = time.Now().Add(thriftyFor); !s.thrifty {
			coming = true
			e.Poke()
		}
	}
	for name, f := range s.failures {
		if f.overQuota() && (coming || !f.triedAt.After(s.cloud.freedAt)) {
			f.attempts = 1
			s.failures[name] = f
		}
	}
}

func (s *survey) lacksRoom(port surveyed) bool {
	return slices.ContainsFunc(port.Groups, func(g *policies.Group) bool { return s.failures[g.Name].overQuota() })
}

// roomIsComing reports whether an outdated group has no pod that lacks its successor.
func (s *survey) roomIsComing() bool {
	blocked := sets.New[string]()
	for _, port := range s.ports {
		if s.lacksRoom(port) {
			blocked.Insert(port.Held...)
		}
	}
	for id := range s.cloud.compiled {
		if s.outdated(id) && !blocked.Has(id) {
			return true
		}
	}
	return false
}

// sweep deletes the groups that nothing needs, and reports whether some wait for that.
func (e *Enforcer) sweep(ctx context.Context, s *survey, busy bool) (lingering bool) {
	for _, g := range s.plan.Shared {
		e.shared.Insert(g.Name)
	}
	unusedSince := map[string]time.Time{}
	var jobs []job
	for id, name := range s.cloud.compiled {
		if !s.outdated(id) || s.needs.held.Has(id) {
			continue
		}
		wait := linger
		if busy || e.shared.Has(name) {
			wait = longLinger
		}
		unusedSince[id] = cmp.Or(e.unusedSince[id], time.Now())
		if !s.pressed && time.Since(unusedSince[id]) < wait {
			lingering = true
		} else if !s.partial && s.networkFailure.err == nil && s.groupFailure.err == nil {
			e.keeper.retire(id)
			e.shared.Delete(name)
			jobs = append(jobs, job{id, func(ctx context.Context) error {
				err := e.keeper.delete(ctx, id)
				if err == nil {
					e.builders.hurry()
				}
				return err
			}})
		}
	}
	e.unusedSince = unusedSince
	e.sweeper.assign(ctx, jobs, s.cloud.ours)
	return lingering
}
