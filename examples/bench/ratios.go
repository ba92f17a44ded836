package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

const (
	// bigBurst is the size for which the targets against Kuryr's policy, the limit and a warm pool are set.
	bigBurst = 50
	// reconcileMinutes is the least time in which an idle pool shows all its requests.
	reconcileMinutes = 5
	// tick stands in for a time too short for the clock.
	tick = 1e-6
)

// ratio is a result that has, or is like one that has, a target.
type ratio struct {
	Driver string `json:"driver"`
	What   string `json:"what"`
	// Median is that of Rounds, each of which compares trials made side by side.
	Median  float64   `json:"median"`
	Rounds  []float64 `json:"rounds"`
	AtMost  *float64  `json:"at_most,omitempty"`
	AtLeast *float64  `json:"at_least,omitempty"`
}

func (r ratio) met() bool {
	return (r.AtMost == nil || r.Median <= *r.AtMost) && (r.AtLeast == nil || r.Median >= *r.AtLeast)
}

func (r *results) ratios() []ratio {
	var all []ratio
	for _, key := range r.series() {
		for _, found := range r.ratiosOf(key) {
			if len(found.Rounds) > 0 {
				found.Driver, found.Median = key.Driver, median(found.Rounds)
				all = append(all, found)
			}
		}
	}
	return all
}

func (r *results) ratiosOf(key series) []ratio {
	pods := fmt.Sprintf("%d pods", key.Pods)
	if key.Pods == 1 {
		pods = "1 pod"
	}
	switch [2]string{key.Scenario, key.Policy} {
	case [2]string{scenarioBurst, policyCold}:
		return r.coldRatios(key, pods)
	case [2]string{scenarioBurst, policyEmpty}:
		return []ratio{{What: pods + ", cold but looked up before: time / no pool's", Rounds: r.against(key, figureLast, rival(policyNone)), AtMost: new(1.1)}}
	case [2]string{scenarioBurst, policyWarm}:
		return r.warmRatios(key, pods)
	case [2]string{scenarioHosts, policyCold}:
		return []ratio{{What: pods + " over all hosts, cold: time / no pool's", Rounds: r.against(key, figureLast, rival(policyNone))}}
	case [2]string{scenarioActive, policyWarm}:
		return []ratio{
			{What: pods + ", plugged: requests other than lists", Rounds: r.values(key, figureNotLists), AtMost: new(0.0)},
			{What: pods + ", plugged: list calls at once", Rounds: r.values(key, figureAtOnce), AtMost: new(1.0)},
			{What: pods + ", plugged: list calls in the busiest second", Rounds: r.values(key, figurePerSecond), AtMost: new(4.0)},
			{What: pods + ", plugged: longest delay in seeing ACTIVE, seconds", Rounds: r.values(key, figureLag), AtMost: new(0.5)},
			{What: pods + ", plugged: the same, with the observer's call", Rounds: r.values(key, figureLagFromAsking)},
		}
	case [2]string{scenarioChurn, policyWarm}:
		return []ratio{{What: fmt.Sprintf("%s at %d a second: requests per pod", pods, churnRate), Rounds: r.values(key, figurePerPod), AtMost: new(0.5)}}
	case [2]string{scenarioIdle, policyWarm}:
		idle := ratio{What: "idle: requests a minute", Rounds: r.values(key, figurePerMinute), AtMost: new(2.0)}
		if slices.ContainsFunc(r.values(key, figureMinutes), func(minutes float64) bool { return minutes <= reconcileMinutes }) {
			idle.What, idle.AtMost = "idle, too briefly to see a reconcile: requests a minute", nil
		}
		return []ratio{idle}
	}
	return nil
}

func (r *results) coldRatios(key series, pods string) []ratio {
	var all []ratio
	noPool := r.against(key, figureLast, rival(policyNone))
	if key.Pods == 1 {
		all = append(all, ratio{What: "first pod, cold: time / one plain create's", Rounds: noPool, AtMost: new(1.3)})
	}
	all = append(all, ratio{What: pods + ", cold: time / no pool's", Rounds: noPool, AtMost: new(1.1)})
	kuryr := ratio{What: pods + ", cold: time / that of Kuryr's policy", Rounds: r.against(key, figureLast, rival(policyKuryr))}
	limit := ratio{What: pods + ", cold: time / the limit", Rounds: r.against(key, figureLast, fastestPlain)}
	if key.Pods == bigBurst {
		kuryr.AtMost, limit.AtMost = new(0.7), new(1.2)
		all = append(all, ratio{What: pods + ", cold: median pod's time / that of Kuryr's policy", Rounds: r.against(key, figureMedian, rival(policyKuryr)), AtMost: new(0.9)})
	}
	if key.Pods == bigBurst || len(limit.Rounds) > 0 {
		all = append(all, kuryr, limit)
	}
	return all
}

func (r *results) warmRatios(key series, pods string) []ratio {
	// Smaller bursts would say the same again.
	if key.Pods != bigBurst && slices.ContainsFunc(r.series(), func(other series) bool {
		return other.Scenario == key.Scenario && other.Driver == key.Driver && other.Pods > key.Pods
	}) {
		return nil
	}
	faster := ratio{What: pods + ", warm: times faster than no pool"}
	for _, share := range r.against(key, figureLast, rival(policyNone)) {
		faster.Rounds = append(faster.Rounds, 1/share)
	}
	if key.Pods == bigBurst {
		faster.AtLeast = new(1000.0)
	}
	return []ratio{
		faster,
		{What: pods + ", warm: requests", Rounds: r.values(key, figureRequests), AtMost: new(0.0)},
		{What: pods + ", warm: requests to know them ACTIVE", Rounds: r.values(key, figureActiveRequests), AtMost: new(0.0)},
	}
}

// baseline finds in a round the time to compare a series with.
type baseline func(round, series, figure) (seconds float64, found bool)

func rival(policy string) baseline {
	return func(in round, key series, name figure) (float64, bool) {
		key.Policy = policy
		took, found := in[key][name]
		return took, found
	}
}

// fastestPlain is the limit: the best of all that a round tried without the pool.
func fastestPlain(in round, key series, name figure) (float64, bool) {
	best, searched := math.Inf(1), false
	for other, f := range in {
		if other != (series{key.Scenario, key.Driver, other.Policy, key.Pods}) || slices.Contains(poolPolicies, other.Policy) {
			continue
		}
		best = min(best, f[name])
		searched = searched || strings.HasPrefix(other.Policy, policyPlain)
	}
	return best, searched
}

// against divides within each round, so that runs made under different load may be merged.
func (r *results) against(key series, name figure, base baseline) []float64 {
	var shares []float64
	for _, in := range r.rounds() {
		ours, measured := in[key][name]
		if theirs, found := base(in, key, name); measured && found {
			shares = append(shares, max(ours, tick)/max(theirs, tick))
		}
	}
	return shares
}
