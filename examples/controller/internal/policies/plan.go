package policies

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Plan is the result of [Compile]. It never changes, so it is safe for concurrent use.
type Plan struct {
	// Groups has all that should exist, by name.
	Groups   map[string]*Group
	Policies map[types.NamespacedName]Outcome
	// Shared are the groups that isolated pods need whatever their policies say.
	Shared []*Group
	// NeedsMembersOf has the operator's groups whose [Cluster.Members] went into rules.
	NeedsMembersOf sets.Set[string]

	namespaces            map[string]labels.Set
	configured            map[string]Configured
	policiesIn            map[string][]*policy
	peersIn               map[string][]*Group
	standIns              map[string]*Group
	numbers               map[portName]map[*selection]sets.Set[int]
	anyIngress, anyEgress *policy
}

// Outcome is what became of one policy.
type Outcome struct {
	Groups []*Group
	// Err matches [ErrRefused].
	Err error
}

// Assignment is the groups of one endpoint.
type Assignment struct {
	// Policies has the names of those that select the pod, sorted.
	Policies []string
	// Replaces says that Groups take the place of the configured ones.
	Replaces bool
	// Groups give the pod its own reach. Peers have other pods' rules admit it.
	Groups, Peers []*Group
	// Open is set for a port without port security, which can join no group. These allow all, so it can.
	Open []*Group
	// Err names the refused policies among Policies.
	Err error
}

// Assign returns an endpoint's groups, in a time that does not depend on the number of
// pods. It reports false if the plan must first be compiled with that endpoint.
func (p *Plan) Assign(e *Endpoint) (a Assignment, ok bool) {
	if !p.foresaw(e) {
		return Assignment{}, false
	}
	for _, g := range p.peersIn[e.Namespace] {
		if len(e.Configured) > 0 && g.peers.match(e) {
			a.Peers = append(a.Peers, g)
		}
	}
	selecting := p.selecting(e)
	if len(a.Peers) > 0 && slices.Contains(e.Configured, Unfiltered) {
		if a.Open = []*Group{p.anyIngress.groups[p.anyIngress.variantOf(e)], p.anyEgress.groups[p.anyEgress.variantOf(e)]}; slices.Contains(a.Open, nil) {
			return Assignment{}, false
		}
	}
	if a.Replaces = len(selecting) > 0 || a.Open != nil; !a.Replaces {
		return a, true
	}
	for _, policy := range p.withOpenDirections(selecting) {
		g, compiled := policy.groups[policy.variantOf(e)]
		switch {
		case policy.err != nil:
			a.Err = errors.Join(a.Err, fmt.Errorf("NetworkPolicy %s is %w", policy.name, policy.err))
		case !compiled:
			return Assignment{}, false
		case g != nil && !slices.Contains(a.Groups, g):
			a.Groups = append(a.Groups, g)
		}
	}
	for _, id := range e.Configured {
		if standIn := p.standIns[id]; standIn != nil {
			a.Groups = append(a.Groups, standIn)
		}
	}
	a.Policies = names(selecting)
	return a, true
}

// Selecting returns the names of the policies that select a pod, sorted.
func (p *Plan) Selecting(namespace string, podLabels labels.Set) []string {
	return names(p.selecting(&Endpoint{Namespace: namespace, Labels: podLabels}))
}

func names(policies []*policy) (names []string) {
	for _, p := range policies {
		names = append(names, p.name)
	}
	return names
}

// foresaw reports false if the endpoint changes other pods' rules.
func (p *Plan) foresaw(e *Endpoint) bool {
	for _, id := range e.Configured {
		if _, known := p.configured[id]; !known && id != Unfiltered {
			return false
		}
	}
	for _, port := range e.Ports {
		name := portName{port.Name, protocols[port.Protocol]}
		for s, numbers := range p.numbers[name] {
			if !numbers.Has(e.resolve(name)) && p.selects(s, e) {
				return false
			}
		}
	}
	return true
}

func (p *Plan) selects(s *selection, e *Endpoint) bool {
	return s.looksIn(e.Namespace, p.namespaces[e.Namespace]) && s.pods.Matches(e.Labels)
}

func (p *Plan) selecting(e *Endpoint) (selecting []*policy) {
	for _, policy := range p.policiesIn[e.Namespace] {
		if policy.pods.Matches(e.Labels) {
			selecting = append(selecting, policy)
		}
	}
	return selecting
}

// withOpenDirections adds a policy that allows all, for each direction that none isolates.
func (p *Plan) withOpenDirections(selecting []*policy) []*policy {
	all := slices.Clip(selecting)
	if !slices.ContainsFunc(selecting, func(p *policy) bool { return p.ingress }) {
		all = append(all, p.anyIngress)
	}
	if !slices.ContainsFunc(selecting, func(p *policy) bool { return p.egress }) {
		all = append(all, p.anyEgress)
	}
	return all
}
