package policies

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// A host is a pod, a VM with one of the operator's groups, or an address outside the cloud.
type host struct {
	pod        *Endpoint
	addresses  [2]netip.Addr
	configured []string
	// groups are those that the compiler leaves it with.
	groups []string
}

type flow struct {
	from, to *host
	version  int // an index of addresses
	protocol Protocol
	port     int
}

type world struct {
	*rand.Rand
	Cluster
	operator map[string][]Rule
	hosts    []*host
}

var (
	someRanges = []string{"0.0.0.0/0", "10.0.0.0/8", "10.0.0.0/29", "10.0.0.4/30", "10.0.0.3/32", "10.0.0.8/29", "192.0.2.0/24", "::/0", "fd00::/64", "fd00::/126", "fd00::8/125"}
	someGroups = []string{"a", "b", "c", "vms"}
	protocolOf = map[Protocol]corev1.Protocol{TCP: "TCP", UDP: "UDP", SCTP: "SCTP"}
)

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

func some[T any](w *world, most int, one func() T) (list []T) {
	for range w.IntN(most + 1) {
		list = append(list, one())
	}
	return list
}

func (w *world) labels() labels.Set {
	return pick(w, labels.Set{}, labels.Set{"app": pick(w, "x", "y")}, labels.Set{"app": pick(w, "x", "y"), "tier": "z"})
}

func (w *world) selector() *metav1.LabelSelector {
	expression := pick(w,
		metav1.LabelSelectorRequirement{Key: "app", Operator: pick(w, metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn), Values: []string{"x"}},
		metav1.LabelSelectorRequirement{Key: "tier", Operator: pick(w, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)})
	return pick(w, &metav1.LabelSelector{MatchLabels: w.labels()}, &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{expression}})
}

func (w *world) peer() networkingv1.NetworkPolicyPeer {
	block := &networkingv1.IPBlock{CIDR: pick(w, someRanges...)}
	block.Except = some(w, 3, func() string {
		return pick(w, "10.0.0.4/30", "10.0.0.3/32", "10.0.0.9/32", "10.0.0.0/29", "fd00::/126")
	})
	byName := &metav1.LabelSelector{MatchLabels: labels.Set{corev1.LabelMetadataName: pick(w, "n", "m")}}
	return pick(w, networkingv1.NetworkPolicyPeer{IPBlock: block}, networkingv1.NetworkPolicyPeer{PodSelector: w.selector()},
		networkingv1.NetworkPolicyPeer{NamespaceSelector: pick(w, w.selector(), byName), PodSelector: pick(w, nil, w.selector())})
}

func (w *world) port() networkingv1.NetworkPolicyPort {
	port := pick(w, networkingv1.NetworkPolicyPort{}, networkingv1.NetworkPolicyPort{Port: new(intstr.FromString("web"))},
		networkingv1.NetworkPolicyPort{Port: new(intstr.FromInt32(pick[int32](w, 1, 80, 81))), EndPort: pick(w, nil, new(int32(82)), new(int32(65535)))})
	port.Protocol = pick(w, nil, nil, new(corev1.ProtocolUDP), new(corev1.ProtocolSCTP))
	return port
}

func (w *world) policy() networkingv1.NetworkPolicy {
	return networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: pick(w, "n", "m"), Name: fmt.Sprint("p", w.Uint32())},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *w.selector(),
			PolicyTypes: pick(w, []networkingv1.PolicyType{"Ingress"}, []networkingv1.PolicyType{"Egress"}, []networkingv1.PolicyType{"Ingress", "Egress"}),
			Ingress: some(w, 2, func() networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: some(w, 2, w.peer), Ports: some(w, 2, w.port)}
			}),
			Egress: some(w, 2, func() networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: some(w, 2, w.peer), Ports: some(w, 2, w.port)}
			}),
		},
	}
}

func (w *world) rule() Rule {
	r := Rule{Direction: pick(w, Ingress, Egress), IPv6: w.IntN(3) == 0}
	r.Ports = pick(w, AllPorts, AllPorts, AllPorts, Ports{TCP, AnyPort, AnyPort}, Ports{TCP, 81, 90}, Ports{UDP, 80, 80}, Ports{1, 8, AnyPort})
	switch w.IntN(3) {
	case 0:
		r.Prefix = netip.MustParsePrefix(pick(w, someRanges...))
		r.IPv6 = r.Prefix.Addr().Is6()
	case 1:
		r.Group = pick(w, someGroups...)
	}
	return r.Canonical()
}

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), operator: map[string][]Rule{}}
	w.Namespaces, w.Configured, w.Members = map[string]labels.Set{}, map[string]Configured{}, map[string][]netip.Addr{}
	w.PodRanges = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24"), netip.MustParsePrefix("fd00::/64")}
	for _, name := range []string{"n", "m"} {
		w.Namespaces[name] = labels.Merge(w.labels(), labels.Set{corev1.LabelMetadataName: name})
	}
	named := map[string]bool{}
	for _, id := range someGroups {
		for range 4 + w.IntN(6) {
			rule := w.rule()
			w.operator[id], named[rule.Group] = append(w.operator[id], rule), true
		}
	}
	for n := 1; n <= 10; n++ {
		h := &host{addresses: [2]netip.Addr{netip.MustParseAddr(fmt.Sprint("10.0.0.", n)), netip.MustParseAddr(fmt.Sprintf("fd00::%x", n))}}
		if w.hosts = append(w.hosts, h); n%4 == 0 {
			h.configured = []string{pick(w, someGroups...)}
			w.Members[h.configured[0]] = append(w.Members[h.configured[0]], h.addresses[:]...)
			continue
		}
		h.configured = pick(w, []string{"a"}, []string{"a"}, []string{"b"}, []string{"a", "c"}, []string{"b", "c"}, []string{Unfiltered}, nil)
		h.pod = &Endpoint{
			Namespace: pick(w, "n", "m"), Labels: w.labels(), Configured: h.configured, Families: IPv4 | IPv6,
			Ranges: []netip.Prefix{netip.PrefixFrom(h.addresses[0], 32), netip.PrefixFrom(h.addresses[1], 128)},
			Ports: some(w, 1, func() corev1.ContainerPort {
				return corev1.ContainerPort{Name: "web", ContainerPort: pick[int32](w, 80, 81), Protocol: pick[corev1.Protocol](w, "TCP", "TCP", "UDP")}
			}),
		}
		w.Endpoints = append(w.Endpoints, h.pod)
		for _, id := range h.configured {
			w.Configured[id] = Configured{Rules: w.operator[id], Named: named[id]}
		}
	}
	w.hosts = append(w.hosts, &host{addresses: [2]netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}, configured: []string{Unfiltered}})
	w.Policies = some(w, 4, w.policy)
	return w
}

// neutronAllows plays Neutron: a flow needs an egress rule at its source and an ingress rule at its destination.
func neutronAllows(f flow, rules map[string][]Rule, groupsOf func(*host) []string) bool {
	passes := func(direction Direction, own, other *host) bool {
		for _, id := range groupsOf(own) {
			if id == Unfiltered || slices.ContainsFunc(rules[id], func(r Rule) bool {
				return r.Direction == direction && r.IPv6 == (f.version == 1) &&
					(r.Protocol == AnyProtocol || r.Protocol == f.protocol) && (r.Min == AnyPort || r.Min <= f.port && f.port <= max(r.Min, r.Max)) &&
					(!r.Prefix.IsValid() || r.Prefix.Contains(other.addresses[f.version])) && (r.Group == "" || slices.Contains(groupsOf(other), r.Group))
			}) {
				return true
			}
		}
		return false
	}
	return passes(Egress, f.from, f.to) && passes(Ingress, f.to, f.from)
}

func matches(selector *metav1.LabelSelector, set labels.Set) bool {
	if selector == nil {
		return true
	}
	for key, value := range selector.MatchLabels {
		if set[key] != value {
			return false
		}
	}
	return !slices.ContainsFunc(selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool {
		value, has := set[e.Key]
		in := has && slices.Contains(e.Values, value)
		return !map[metav1.LabelSelectorOperator]bool{"In": in, "NotIn": !in, "Exists": has, "DoesNotExist": !has}[e.Operator]
	})
}

// kubernetesAllows follows the API's description of NetworkPolicy, for one end of a flow.
func (w *world) kubernetesAllows(f flow, side networkingv1.PolicyType, own, other *host) bool {
	isPeer := func(peer networkingv1.NetworkPolicyPeer) bool {
		has := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(other.addresses[f.version]) }
		switch {
		case peer.IPBlock != nil:
			return has(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, has)
		case other.pod == nil || peer.NamespaceSelector == nil && other.pod.Namespace != own.pod.Namespace:
			return false
		}
		return matches(peer.NamespaceSelector, w.Namespaces[other.pod.Namespace]) && matches(peer.PodSelector, other.pod.Labels)
	}
	isPort := func(port networkingv1.NetworkPolicyPort) bool {
		switch {
		case port.Protocol == nil && f.protocol != TCP || port.Protocol != nil && *port.Protocol != protocolOf[f.protocol]:
			return false
		case port.Port == nil:
			return true
		case port.Port.Type == intstr.String:
			return f.to.pod != nil && slices.Contains(f.to.pod.Ports, corev1.ContainerPort{Name: port.Port.StrVal, ContainerPort: int32(f.port), Protocol: protocolOf[f.protocol]})
		}
		return port.Port.IntValue() == f.port || port.EndPort != nil && port.Port.IntValue() <= f.port && f.port <= int(*port.EndPort)
	}
	allows := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) bool {
		return (len(peers) == 0 || slices.ContainsFunc(peers, isPeer)) && (len(ports) == 0 || slices.ContainsFunc(ports, isPort))
	}
	isolated := false
	for _, p := range w.Policies {
		if own.pod == nil || p.Namespace != own.pod.Namespace || !matches(&p.Spec.PodSelector, own.pod.Labels) || !slices.Contains(p.Spec.PolicyTypes, side) {
			continue
		}
		isolated = true
		if side == "Ingress" && slices.ContainsFunc(p.Spec.Ingress, func(r networkingv1.NetworkPolicyIngressRule) bool { return allows(r.From, r.Ports) }) ||
			side == "Egress" && slices.ContainsFunc(p.Spec.Egress, func(r networkingv1.NetworkPolicyEgressRule) bool { return allows(r.To, r.Ports) }) {
			return true
		}
	}
	return !isolated
}

// apply gives each host its groups, and returns all groups' rules. It reports false if a policy was too large.
func (w *world) apply(t *testing.T, plan *Plan) (map[string][]Rule, bool) {
	rules := map[string][]Rule{}
	for id, own := range w.operator {
		rules[id] = slices.Clone(own)
	}
	for name, g := range plan.Groups {
		rules[name] = g.Rules
		for id, own := range w.operator {
			for _, twin := range own {
				if g.StandsFor != "" && twin.Group == g.StandsFor {
					twin.Group = name
					rules[id] = append(rules[id], twin)
				}
			}
		}
	}
	for _, h := range w.hosts {
		if h.groups = slices.Clone(h.configured); h.pod == nil {
			continue
		}
		a, ok := plan.Assign(h.pod)
		require.True(t, ok)
		if a.Err != nil {
			return nil, false
		}
		if a.Replaces {
			h.groups = nil
		}
		for _, g := range slices.Concat(a.Groups, a.Peers) {
			require.Contains(t, plan.Groups, g.Name)
			h.groups = append(h.groups, g.Name)
		}
	}
	return rules, true
}

func TestGroupsAllowExactlyWhatBothPoliciesAndConfiguredGroupsDo(t *testing.T) {
	var allowed, barred int
	for seed := range uint64(1000) {
		w := newWorld(seed)
		rules, ok := w.apply(t, Compile(w.Cluster))
		if !ok {
			continue
		}
		for range 2000 {
			f := flow{pick(w, w.hosts...), pick(w, w.hosts...), w.IntN(2), pick(w, TCP, TCP, UDP, SCTP, 1), pick(w, 8, 80, 81, 82, 83)}
			before := neutronAllows(f, w.operator, func(h *host) []string { return h.configured })
			want := before && w.kubernetesAllows(f, "Egress", f.from, f.to) && w.kubernetesAllows(f, "Ingress", f.to, f.from)
			if got := neutronAllows(f, rules, func(h *host) []string { return h.groups }); got != want {
				t.Fatalf("seed %d: allowed is %t from %+v to %+v for %+v", seed, got, *f.from, *f.to, f)
			}
			if want {
				allowed++
			} else if before {
				barred++
			}
		}
	}
	require.Greater(t, allowed, 100_000)
	require.Greater(t, barred, 20_000, "too few flows are barred by a policy alone")
}
