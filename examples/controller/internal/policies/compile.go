// Package policies compiles NetworkPolicies into security groups, their rules and
// their members. It is pure; package secgroups makes Neutron match.
//
// Groups only allow, so a pod that a policy isolates must leave the groups that the
// operator has configured. It gets groups with what both they and a policy allow.
// A group is named after its content: equal ones are shared, and none ever changes.
package policies

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Cluster is all that the groups depend on. Compile does not change it.
type Cluster struct {
	Policies   []networkingv1.NetworkPolicy
	Namespaces map[string]labels.Set
	Endpoints  []*Endpoint
	// Usual has, by namespace, what a pod gets that chooses nothing. Its groups are
	// compiled ahead, so that a workload's first pod finds them.
	Usual map[string]*Endpoint
	// Configured has the groups that the operator gives pods, by id.
	Configured map[string]Configured
	// Members has the addresses of the ports other than pods in the groups of [Plan.NeedsMembersOf].
	Members map[string][]netip.Addr
	// PodRanges hold every address that a pod can get.
	PodRanges []netip.Prefix
}

// Configured is one of the operator's groups.
type Configured struct {
	Rules []Rule
	// Named says that some group's rule has it as its remote group.
	Named bool
}

// Unfiltered is in [Endpoint.Configured] for a port without port security.
const Unfiltered = "unfiltered"

// Endpoint is one port of a pod.
type Endpoint struct {
	Namespace string
	Labels    labels.Set
	Ports     []corev1.ContainerPort
	// Configured has the ids of the groups that it would have without policies, sorted.
	Configured []string
	// Ranges hold its addresses: they are those, or their subnets if it has none yet.
	Ranges   []netip.Prefix
	Families Families
}

// resolve returns 0 for a name that the pod does not have.
func (e *Endpoint) resolve(name portName) int {
	for _, port := range e.Ports {
		if port.Name == name.name && protocols[port.Protocol] == name.protocol {
			return int(port.ContainerPort)
		}
	}
	return 0
}

// Kind is what a group is for, and the start of its name.
type Kind string

const (
	// Allow groups have rules, and are the only ones that do.
	Allow Kind = "allow"
	// Peers groups have the pods that a rule admits.
	Peers Kind = "peers"
	// StandIn groups have the pods that had to leave one of the operator's groups.
	// Each rule that names that group needs a twin that names this one.
	StandIn Kind = "stand-in"
)

// KindOf returns the kind of the group with this name.
func KindOf(name string) Kind { return Kind(name[:max(0, strings.LastIndex(name, "-"))]) }

// name keeps enough of the hash that nobody can write a policy that gets another's group.
func name[T []Rule | peers | string](kind Kind, content T) string {
	return fmt.Sprintf("%s-%.16x", kind, sha256.Sum256(fmt.Append(nil, content)))
}

// Group is a security group that should exist.
type Group struct {
	Name  string
	Rules []Rule
	// StandsFor is the id of the operator's group, for a [StandIn].
	StandsFor string

	peers peers
}

// A variant is all of an endpoint that its group for one policy depends on.
type variant struct {
	configured string
	families   Families
	numbers    string
}

func (p *policy) variantOf(e *Endpoint) variant {
	v := variant{configured: strings.Join(e.Configured, ","), families: e.Families}
	for _, name := range p.ownPorts {
		v.numbers += fmt.Sprint(e.resolve(name), " ")
	}
	return v
}

type compiler struct {
	Cluster
	plan *Plan
	// groups also has those that turn out not to be needed.
	groups map[string]*Group
	// serving has the endpoints that have a named port.
	serving map[portName][]*Endpoint
}

// Compile takes time in proportion to the endpoints and the policies of their namespaces.
func Compile(cluster Cluster) *Plan {
	plan := &Plan{
		Groups: map[string]*Group{}, Policies: map[types.NamespacedName]Outcome{}, NeedsMembersOf: sets.New[string](),
		namespaces: cluster.Namespaces, configured: cluster.Configured,
		policiesIn: map[string][]*policy{}, peersIn: map[string][]*Group{}, standIns: map[string]*Group{}, numbers: map[portName]map[*selection]sets.Set[int]{},
		anyIngress: allowAll(Ingress), anyEgress: allowAll(Egress),
	}
	c := &compiler{Cluster: cluster, plan: plan, groups: map[string]*Group{}, serving: map[portName][]*Endpoint{}}
	for i := range cluster.Policies {
		p := parse(&cluster.Policies[i])
		plan.policiesIn[p.namespace] = append(plan.policiesIn[p.namespace], p)
	}
	for _, e := range cluster.Endpoints {
		for _, port := range e.Ports {
			name := portName{port.Name, protocols[port.Protocol]}
			c.serving[name] = append(c.serving[name], e)
		}
	}
	for namespace, policies := range plan.policiesIn {
		slices.SortFunc(policies, func(a, b *policy) int { return strings.Compare(a.name, b.name) })
		c.compileAhead(policies, cluster.Usual[namespace])
	}
	for _, e := range cluster.Endpoints {
		if selecting := plan.selecting(e); len(selecting) > 0 {
			c.compile(selecting, e)
		}
		if slices.Contains(e.Configured, Unfiltered) {
			c.compile(nil, e)
		}
	}
	c.collect()
	return plan
}

// compileAhead leaves out the policies whose rules depend on a pod's named ports.
func (c *compiler) compileAhead(policies []*policy, usual *Endpoint) {
	policies = slices.DeleteFunc(slices.Clone(policies), func(p *policy) bool { return usual == nil || len(p.ownPorts) > 0 })
	forAll := slices.DeleteFunc(slices.Clone(policies), func(p *policy) bool { return !p.pods.Empty() })
	for _, p := range policies {
		c.compile(append(slices.Clip(forAll), p), usual)
	}
}

func (c *compiler) compile(selecting []*policy, e *Endpoint) {
	for _, id := range e.Configured {
		c.standIn(id)
	}
	for _, p := range c.plan.withOpenDirections(selecting) {
		v := p.variantOf(e)
		if _, done := p.groups[v]; done || p.err != nil {
			continue
		}
		if p.groups[v], p.err = c.groupFor(p, e); p.name != "" && ruleCount(p.distinctGroups()) > MaxRules {
			p.err = errTooLarge
		}
	}
}

func (p *policy) distinctGroups() (groups []*Group) {
	for _, g := range p.groups {
		if g != nil && !slices.Contains(groups, g) {
			groups = append(groups, g)
		}
	}
	slices.SortFunc(groups, func(a, b *Group) int { return strings.Compare(a.Name, b.Name) })
	return groups
}

func ruleCount(groups []*Group) (n int) {
	for _, g := range groups {
		n += len(g.Rules)
	}
	return n
}

// collect puts in the plan the groups of the policies that were not refused, and those that their rules name.
func (c *compiler) collect() {
	plan := c.plan
	need := func(groups []*Group) {
		for _, g := range groups {
			plan.Groups[g.Name] = g
			for _, rule := range g.Rules {
				if named := c.groups[rule.Group]; named != nil {
					plan.Groups[named.Name] = named
				}
			}
		}
	}
	for _, policies := range plan.policiesIn {
		for _, p := range policies {
			outcome := Outcome{Err: p.err}
			if p.err == nil {
				outcome.Groups = p.distinctGroups()
			}
			need(outcome.Groups)
			plan.Policies[types.NamespacedName{Namespace: p.namespace, Name: p.name}] = outcome
		}
	}
	if len(plan.policiesIn) > 0 {
		plan.Shared = slices.Concat(plan.anyIngress.distinctGroups(), plan.anyEgress.distinctGroups())
	}
	for _, standIn := range plan.standIns {
		plan.Shared = append(plan.Shared, standIn)
	}
	need(plan.Shared)

	for _, g := range plan.Groups {
		switch s := g.peers.selection; {
		case s == nil:
		case s.namespaces == nil:
			plan.peersIn[s.namespace] = append(plan.peersIn[s.namespace], g)
		default:
			for namespace, itsLabels := range c.Namespaces {
				if s.looksIn(namespace, itsLabels) {
					plan.peersIn[namespace] = append(plan.peersIn[namespace], g)
				}
			}
		}
	}
}

func (c *compiler) intern(g *Group) *Group {
	if c.groups[g.Name] == nil {
		c.groups[g.Name] = g
	}
	return c.groups[g.Name]
}

func (c *compiler) configured(id string) Configured {
	if id != Unfiltered {
		return c.Configured[id]
	}
	return Configured{Rules: []Rule{
		{Direction: Ingress, Ports: AllPorts}, {Direction: Ingress, IPv6: true, Ports: AllPorts},
		{Direction: Egress, Ports: AllPorts}, {Direction: Egress, IPv6: true, Ports: AllPorts},
	}}
}

// numbersOf returns the numbers that the peers of an egress clause give its named port.
func (c *compiler) numbersOf(cl clause) sets.Set[int] {
	name, s := cl.portName(), cl.podsOrAll()
	if c.plan.numbers[name] == nil {
		c.plan.numbers[name] = map[*selection]sets.Set[int]{}
	}
	numbers, done := c.plan.numbers[name][s]
	if !done {
		numbers = sets.New[int]()
		for _, e := range c.serving[name] {
			if c.plan.selects(s, e) {
				numbers.Insert(e.resolve(name))
			}
		}
		c.plan.numbers[name][s] = numbers
	}
	return numbers
}
