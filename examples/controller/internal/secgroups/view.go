package secgroups

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/policies"
	"github.com/portpool/portpool/pool"
)

var (
	// ErrPending means that a new pod's groups are being made.
	ErrPending = errors.New("the security groups of its NetworkPolicies are being made")
	// ErrFailed means that they cannot be made now.
	ErrFailed = errors.New("its NetworkPolicies cannot be applied")

	errMacvlan = errors.New("security groups cannot filter a macvlan pod; run it on a node with another driver")
	// errStale means that the view must be renewed before it can answer.
	errStale = fmt.Errorf("%w", ErrPending)
)

// A view is the outcome of one round: all that it takes to choose a port's groups. It never changes once published.
type view struct {
	plan  *policies.Plan
	cloud *cloud
	// labels and stamps say which state of each namespace and its policies the plan is of.
	labels map[string]labels.Set
	stamps map[string]string
	// partial says that the plan may change once more of Neutron has been read.
	partial bool
	// ready has the ids of the groups that are as they were compiled, and failures why others are not, by name.
	ready                        map[string]string
	failures                     map[string]failure
	networkFailure, groupFailure failure
	// partlyMade has the names of the groups that lack some of their rules, and have no others.
	partlyMade sets.Set[string]
	// unsettled has the names of the peer groups that running pods have yet to join.
	unsettled sets.Set[string]
	// named has the ids of the groups that some rule of ours names.
	named sets.Set[string]
	// kuryrs has the ids of the groups that Kuryr made for policies.
	kuryrs sets.Set[string]
}

// A wish is the groups that a port should end up with, or why they are not known.
type wish struct {
	policies.Assignment
	configured []string
	failure
}

func (v *view) wishOf(port plan.Port) (w wish) {
	e, err := v.cloud.endpoint(port, newNeeds())
	if err == nil {
		return v.wishFor(port, e)
	}
	switch w.Policies = v.plan.Selecting(port.Pod.Namespace, port.Pod.Labels); {
	case errors.Is(err, errNetworkUnread):
		w.failure = v.networkFailure
	case errors.Is(err, errGroupsUnread):
		w.failure = v.groupFailure
	case errors.Is(err, errHidden):
		w.err = err
	default:
		w.failure = failure{err: err, final: true}
	}
	w.err = cmp.Or(w.err, errStale)
	return w
}

func (v *view) wishFor(port plan.Port, e *policies.Endpoint) wish {
	a, ok := v.plan.Assign(e)
	if !ok {
		a.Policies = v.plan.Selecting(e.Namespace, e.Labels)
		return wish{Assignment: a, failure: failure{err: errStale}}
	}
	// Port security may be off on a further network for a reason, which somebody else's policy must not overrule.
	if port.Further && len(a.Policies) == 0 && a.Replaces {
		a = policies.Assignment{}
	}
	return wish{Assignment: a, configured: e.Configured}
}

// choose returns the groups that a port should have now. With an error, a new pod must
// wait. A running pod may get both, and with nil it keeps what it has.
func (v *view) choose(port plan.Port, w wish) (*plan.Choice, error) {
	if port.Macvlan && len(w.Policies) > 0 {
		err := fmt.Errorf("%w: %w", ErrFailed, errMacvlan)
		if !port.Running || w.err != nil {
			return nil, err
		}
		w.Assignment = policies.Assignment{Peers: w.Peers}
		c, _ := v.choose(port, w)
		return c, err
	}
	if w.err != nil {
		return v.chooseBlind(port, w)
	}
	own, missing := v.existing(w.Groups, port)
	peers, _ := v.existing(w.Peers, port)
	trouble, waits := w.Err, false
	for _, g := range missing {
		f := v.failures[g.Name]
		if waits = waits || !f.lasting(); f.err != nil && (f.lasting() || !port.Running) {
			trouble = cmp.Or(trouble, f.err)
		}
	}
	if trouble != nil {
		trouble = fmt.Errorf("%w: %w", ErrFailed, trouble)
	}
	if port.Running {
		peers = append(peers, v.stillNamed(port)...)
	}
	switch incomplete := len(missing) > 0 || w.Err != nil; {
	case len(w.Policies) == 0 && incomplete && !port.Narrowed:
		return unchanged(port), nil // a pod that no policy selects never waits
	case !w.Replaces && slices.Contains(w.configured, policies.Unfiltered):
		if len(peers) > 0 && len(port.Policies) == 0 {
			return nil, nil // turning port security off would take it out of its peer groups
		}
		return unchanged(port), nil
	case !w.Replaces:
		return choice(port, w, slices.Concat(w.configured, peers)), nil
	case !port.Running && incomplete:
		return nil, cmp.Or(trouble, ErrPending)
	case port.Running && (waits || v.tooEarly(w.Groups, own, port) || incomplete && v.kuryrs.HasAny(port.Held...)):
		return v.stay(port, w, peers), trouble
	case incomplete:
		own = append(own, v.stillAllowed(port, w)...)
		for _, g := range missing {
			if v.partlyMade.Has(g.Name) {
				own = append(own, v.cloud.ids[g.Name])
			}
		}
	}
	return choice(port, w, slices.Concat(own, peers)), trouble
}

// chooseBlind is for a port whose groups cannot be compiled, or not yet.
func (v *view) chooseBlind(port plan.Port, w wish) (*plan.Choice, error) {
	err := w.err
	if !errors.Is(err, errStale) {
		err = fmt.Errorf("%w: %w", ErrFailed, err)
	}
	switch {
	case len(w.Policies) == 0 && (!port.Narrowed || w.final):
		if !errors.Is(err, errStale) {
			err = nil
		}
		return unchanged(port), err
	case port.Running && len(w.Policies) > 0 && (w.final || w.lasting() && !slices.Equal(w.Policies, port.Policies) && !v.kuryrs.HasAny(port.Held...)):
		return &plan.Choice{Filter: pool.Filter{Security: pool.DenyAll}, Policies: w.Policies, Configured: port.Spec.SecurityGroupIDs}, err
	}
	return nil, err
}

// existing returns the ids of the groups that a port may have, and the groups that are
// not ready. One that is under repair stays where it is, and so may be among both.
func (v *view) existing(groups []*policies.Group, port plan.Port) (ids []string, missing []*policies.Group) {
	for _, g := range groups {
		if id := v.cloud.ids[g.Name]; v.ready[g.Name] != "" || slices.Contains(port.Held, id) {
			ids = append(ids, id)
		}
		if v.ready[g.Name] == "" {
			missing = append(missing, g)
		}
	}
	return ids, missing
}

// A change takes three steps, so that it cuts no connection that stays allowed. First
// pods join the new peer groups. Then each swaps its rules in one write. Last, pods
// leave the peer groups that no rule names any more.

// tooEarly reports whether swapping a port's rules now could bar a peer that has yet to join its group.
// A port that only gains rules need not wait.
func (v *view) tooEarly(groups []*policies.Group, ids []string, port plan.Port) bool {
	loses := !port.Narrowed || slices.ContainsFunc(port.Held, func(id string) bool { return !v.isPeers(id) && !slices.Contains(ids, id) })
	return loses && slices.ContainsFunc(groups, func(g *policies.Group) bool {
		return !slices.Contains(port.Held, v.cloud.ids[g.Name]) &&
			(v.partial || slices.ContainsFunc(g.Rules, func(r policies.Rule) bool { return v.unsettled.Has(r.Group) }))
	})
}

// stay takes the first step alone.
func (v *view) stay(port plan.Port, w wish, peers []string) *plan.Choice {
	held := slices.DeleteFunc(slices.Clone(port.Held), v.isPeers)
	if len(held) == 0 && !port.Narrowed && slices.Contains(w.configured, policies.Unfiltered) {
		var missing []*policies.Group
		if held, missing = v.existing(w.Open, port); len(held) == 0 || len(missing) > 0 {
			return nil
		}
	}
	w.Policies = port.Policies
	return choice(port, w, append(held, peers...))
}

// stillNamed returns the port's outdated peer groups that outdated rules may still rely on.
func (v *view) stillNamed(port plan.Port) []string {
	return slices.DeleteFunc(slices.Clone(port.Held), func(id string) bool {
		name := v.cloud.compiled[id]
		return !v.isPeers(id) || !v.named.Has(id) || v.plan.Groups[name] != nil && v.cloud.ids[name] == id
	})
}

func (v *view) isPeers(id string) bool {
	return policies.KindOf(v.cloud.compiled[id]) == policies.Peers
}

// stillAllowed returns the port's present groups that allow nothing beyond its policies.
// They make up for a new group that cannot be had, if the change only allowed more.
func (v *view) stillAllowed(port plan.Port, w wish) []string {
	return slices.DeleteFunc(slices.Clone(port.Held), func(id string) bool {
		held := v.cloud.groups[id]
		if held == nil || policies.KindOf(v.cloud.compiled[id]) != policies.Allow && !slices.Contains(w.configured, id) {
			return true
		}
		return slices.ContainsFunc(held.Rules, func(stored rule) bool {
			r, ok := stored.parse()
			r.Group = cmp.Or(v.cloud.compiled[r.Group], r.Group)
			return !ok || !slices.ContainsFunc(w.Groups, func(g *policies.Group) bool {
				return slices.ContainsFunc(g.Rules, func(wanted policies.Rule) bool { return wanted.Covers(r) })
			})
		})
	})
}

// unchanged is the port's groups without policies, spelled as they were asked for.
func unchanged(port plan.Port) *plan.Choice {
	if slices.Contains(port.Spec.SecurityGroupIDs, policies.Unfiltered) {
		return &plan.Choice{Filter: pool.Filter{Security: pool.SecurityOff}}
	}
	return &plan.Choice{Filter: pool.Filter{Security: port.Spec.Security, SecurityGroupIDs: port.Spec.SecurityGroupIDs}}
}

func choice(port plan.Port, w wish, ids []string) *plan.Choice {
	slices.Sort(ids)
	c := &plan.Choice{Filter: pool.Filter{SecurityGroupIDs: slices.Compact(ids)}, Policies: w.Policies, Configured: w.configured}
	switch {
	case len(ids) == 0:
		c.Security = pool.DenyAll
	case !slices.Equal(c.SecurityGroupIDs, w.configured):
	case len(port.Spec.SecurityGroupIDs) == 0:
		c.SecurityGroupIDs, c.Configured = nil, nil // the default group
	default:
		c.Configured = nil
	}
	return c
}
