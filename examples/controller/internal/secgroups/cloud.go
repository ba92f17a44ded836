package secgroups

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/policies"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// cloud is what is known of Neutron. A clone is safe to read while the original changes.
type cloud struct {
	mark mark
	// groups has ours and the operator's, by id.
	groups map[string]*group
	// compiled has the compiled name of each of ours by id, or "" if it was lost. ids has the one in use for each name.
	compiled, ids map[string]string
	// absent has the groups, networks and subnets that were asked for, and do not exist.
	absent sets.Set[string]
	// freedAt is when we last deleted a group.
	freedAt time.Time

	// Each of these is replaced whole.
	networks      map[string]*network // by its own id, and by its subnets'
	defaults      map[string]string   // the id of the default group of each project that was listed, if it has one
	addressGroups map[string][]netip.Prefix
	members       map[string][]netip.Addr
	quota         map[string]quota
}

type network struct {
	ID        string `json:"id"`
	ProjectID string `json:"project_id"`
	// Secured is nil on a Neutron where port security cannot be off.
	Secured *bool `json:"port_security_enabled"`
	subnets map[string]netip.Prefix
}

type quota struct{ Limit, Used, Reserved int }

func (c *cloud) clone() *cloud {
	clone := *c
	clone.groups, clone.compiled, clone.ids, clone.absent = maps.Clone(c.groups), maps.Clone(c.compiled), maps.Clone(c.ids), c.absent.Clone()
	return &clone
}

func (c *cloud) ours(id string) bool {
	_, ours := c.compiled[id]
	return ours
}

// needs has the ids of all that must be read for the pods' groups to be compiled.
type needs struct {
	networks, subnets, projects, groups, members sets.Set[string]
	// held has the groups that pods have.
	held sets.Set[string]
}

func newNeeds() *needs {
	return &needs{sets.New[string](), sets.New[string](), sets.New[string](), sets.New[string](), sets.New[string](), sets.New[string]()}
}

var (
	errNetworkUnread = errors.New("its network has not been read")
	// errHidden is for what must exist if the pod runs.
	errHidden       = errors.New("the credentials cannot see the")
	errGroupsUnread = errors.New("the security groups have not been read")
)

// endpoint describes a port to the compiler, and notes in n what that takes.
func (c *cloud) endpoint(port plan.Port, n *needs) (*policies.Endpoint, error) {
	spec, key := port.Spec, networkKey(port.Spec)
	if spec.NetworkID != "" {
		n.networks.Insert(key)
	} else {
		n.subnets.Insert(key)
	}
	network := c.networks[key]
	if c.absent.Has(key) {
		return nil, fmt.Errorf("%w network or subnet %s", errHidden, key)
	} else if network == nil {
		return nil, errNetworkUnread
	}
	configured, err := c.configuredGroups(spec, network, n)
	if err != nil {
		return nil, err
	}
	e := &policies.Endpoint{Namespace: port.Pod.Namespace, Labels: port.Pod.Labels, Ports: store.Ports(port.Pod), Configured: configured}
	for _, address := range port.Addresses {
		e.Ranges = append(e.Ranges, netip.PrefixFrom(address, address.BitLen()))
	}
	if len(e.Ranges) == 0 {
		e.Ranges = network.rangesFor(spec.SubnetIDs)
	}
	for _, address := range port.Pairs { // Neutron counts them among a group's members
		e.Ranges = append(e.Ranges, netip.PrefixFrom(address, address.BitLen()))
	}
	e.Families = policies.FamiliesOf(e.Ranges) | policies.FamiliesOf(network.rangesFor(nil))
	return e, nil
}

func networkKey(spec pool.Spec) string {
	if spec.NetworkID != "" {
		return spec.NetworkID
	}
	return spec.SubnetIDs[0]
}

// rangesFor returns the named subnets' ranges, and all of another IP version, of which Neutron may add an address.
func (n *network) rangesFor(subnetIDs []string) (ranges []netip.Prefix) {
	for _, id := range subnetIDs {
		if prefix, known := n.subnets[id]; known {
			ranges = append(ranges, prefix)
		}
	}
	named := policies.FamiliesOf(ranges)
	for _, prefix := range n.subnets {
		if policies.FamiliesOf([]netip.Prefix{prefix})&named == 0 {
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}

// configuredGroups spells out a Spec's groups, as Neutron would.
func (c *cloud) configuredGroups(spec pool.Spec, network *network, n *needs) ([]string, error) {
	project, ids := cmp.Or(spec.ProjectID, network.ProjectID), spec.SecurityGroupIDs
	n.projects.Insert(project)
	defaultID, listed := c.defaults[project]
	wantsDefault := spec.Security == pool.SecurityGroups && len(ids) == 0
	switch {
	case spec.Security == pool.SecurityOff || slices.Contains(ids, policies.Unfiltered) || wantsDefault && network.Secured != nil && !*network.Secured:
		ids = nil
		if listed {
			return []string{policies.Unfiltered}, nil
		}
	case wantsDefault && listed && defaultID == "":
		return nil, fmt.Errorf("%w default security group of project %s", errHidden, project)
	case wantsDefault && listed:
		ids = []string{defaultID}
	}
	if n.groups.Insert(ids...); !listed {
		return nil, errGroupsUnread
	}
	for _, id := range ids {
		switch g := c.groups[id]; {
		case c.absent.Has(id):
			return nil, fmt.Errorf("security group %s: %w", id, pool.ErrNotFound)
		case g == nil:
			return nil, errGroupsUnread
		case g.stateless():
			return nil, fmt.Errorf("security group %s is stateless, which no policy can narrow; give the pod stateful groups", id)
		}
	}
	// An annotation that names one of ours must not make a pod anyone's peer.
	return slices.DeleteFunc(sets.List(sets.New(ids...)), c.ours), nil
}

// configured describes one of the operator's groups to the compiler.
func (c *cloud) configured(id string) (configured policies.Configured) {
	for _, stored := range c.groups[id].Rules {
		r, ok := stored.parse()
		switch {
		case !ok || c.ours(r.Group): // the twin of another of its rules
		case stored.RemoteAddressGroup == "":
			configured.Rules = append(configured.Rules, r)
		default:
			for _, r.Prefix = range c.addressGroups[stored.RemoteAddressGroup] {
				if r.Prefix.Addr().Is6() == r.IPv6 {
					configured.Rules = append(configured.Rules, r.Canonical())
				}
			}
		}
	}
	for _, g := range c.groups {
		if !c.ours(g.ID) && slices.ContainsFunc(g.Rules, func(r rule) bool { return r.RemoteGroup == id }) {
			configured.Named = true
		}
	}
	return configured
}

// work is what keeps one group from being as it was compiled.
type work struct {
	create, relabel bool
	stray, missing  []rule
	// awaited has the names of the groups that its rules name, and that do not exist yet.
	awaited []string
}

func (w work) possible() bool { return w.create || w.relabel || len(w.stray)+len(w.missing) > 0 }
func (w work) done() bool     { return !w.possible() && len(w.awaited) == 0 }

// workFor compares a compiled group with Neutron's.
func (c *cloud) workFor(want *policies.Group) (w work) {
	g := c.groups[c.ids[want.Name]]
	if w.create = g == nil; !w.create {
		w.relabel = g.Name != c.mark.name(want.Name) || g.Description != c.mark.description() || g.stateless()
	}
	var rules []policies.Rule
	for _, r := range want.Rules {
		if name := r.Group; compiledName.MatchString(name) {
			if r.Group = c.ids[name]; r.Group == "" {
				w.awaited = append(w.awaited, name)
				continue
			}
		}
		rules = append(rules, r)
	}
	if g == nil {
		return w
	}
	w.compare(g, g.Rules, rules, "")
	if want.StandsFor == "" {
		return w
	}
	for _, other := range c.groups {
		if _, writable := c.defaults[other.ProjectID]; !writable || c.ours(other.ID) || other.marked() {
			continue
		}
		var have []rule
		var twins []policies.Rule
		for _, stored := range other.Rules {
			if r, ok := stored.parse(); r.Group == g.ID {
				have = append(have, stored)
			} else if ok && r.Group == want.StandsFor {
				r.Group = g.ID
				twins = append(twins, r)
			}
		}
		w.compare(other, have, twins, c.mark.description()+": admits the pods that a NetworkPolicy took out of "+want.StandsFor)
	}
	return w
}

func (w *work) compare(in *group, have []rule, want []policies.Rule, description string) {
	missing := sets.New(want...)
	for _, stored := range have {
		if r, ok := stored.parse(); ok && stored.RemoteAddressGroup == "" && missing.Has(r) {
			missing.Delete(r)
		} else {
			w.stray = append(w.stray, stored)
		}
	}
	for _, r := range want {
		if missing.Has(r) {
			missing.Delete(r)
			w.missing = append(w.missing, newRule(in, r, description))
		}
	}
}

// named returns the groups that the rules of ours name.
func (c *cloud) named() sets.Set[string] {
	named := sets.New[string]()
	for id := range c.compiled {
		for _, r := range c.groups[id].Rules {
			if r.RemoteGroup != id {
				named.Insert(r.RemoteGroup)
			}
		}
	}
	return named
}
