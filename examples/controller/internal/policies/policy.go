package policies

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
)

// MaxRules is the most rules that one policy may cause.
const MaxRules = 500

// ErrRefused means that a policy is too large or malformed. It still isolates its pods, and allows nothing.
var ErrRefused = errors.New("refused")

var errTooLarge = fmt.Errorf("%w: it needs more than %d security group rules; use fewer ports, peers or except ranges", ErrRefused, MaxRules)

// A policy is a NetworkPolicy in the form that the compiler needs.
type policy struct {
	namespace, name string
	pods            labels.Selector
	ingress, egress bool // whether it isolates
	clauses         []clause
	// ownPorts are the named ports of its ingress rules, which each pod resolves for itself.
	ownPorts []portName
	err      error

	// groups has one for each variant, and nil where that allows nothing.
	groups map[variant]*Group
}

// A clause allows one remote end on one range of ports.
type clause struct {
	direction Direction
	remote
	port
}

// A remote is some pods or, if pods is nil, some ranges of addresses.
type remote struct {
	pods   *selection
	ranges []netip.Prefix
}

var anywhere = remote{ranges: []netip.Prefix{everywhere(false), everywhere(true)}}

// A port has either a name, or numbers.
type port struct {
	Ports
	name string
}

type portName struct {
	name     string
	protocol Protocol
}

func (p port) portName() portName { return portName{p.name, p.Protocol} }

var protocols = map[corev1.Protocol]Protocol{"": TCP, corev1.ProtocolTCP: TCP, corev1.ProtocolUDP: UDP, corev1.ProtocolSCTP: SCTP}

// allowAll stands in for the direction in which an isolated pod is not isolated.
func allowAll(direction Direction) *policy {
	return &policy{clauses: []clause{{direction, anywhere, port{Ports: AllPorts}}}, groups: map[variant]*Group{}}
}

func parse(source *networkingv1.NetworkPolicy) *policy {
	spec := &source.Spec
	p := &policy{
		namespace: source.Namespace, name: source.Name, groups: map[variant]*Group{},
		ingress: len(spec.PolicyTypes) == 0 || slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeIngress),
		egress:  len(spec.PolicyTypes) == 0 && len(spec.Egress) > 0 || slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress),
	}
	p.pods = p.selector(&spec.PodSelector)
	if p.ingress {
		for _, rule := range spec.Ingress {
			p.addClauses(Ingress, rule.From, rule.Ports)
		}
	}
	if p.egress {
		for _, rule := range spec.Egress {
			p.addClauses(Egress, rule.To, rule.Ports)
		}
	}
	return p
}

func (p *policy) refuse(err error) { p.err = cmp.Or(p.err, fmt.Errorf("%w: %w", ErrRefused, err)) }

// selector takes nil to select all. So does a malformed one, which then isolates all.
func (p *policy) selector(source *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(source, &metav1.LabelSelector{}))
	if err != nil {
		p.refuse(err)
		return labels.Everything()
	}
	return selector
}

func (p *policy) addClauses(direction Direction, peers []networkingv1.NetworkPolicyPeer, sourcePorts []networkingv1.NetworkPolicyPort) {
	if len(p.clauses)+max(len(peers), 1)*max(len(sourcePorts), 1) > MaxRules {
		p.err = errTooLarge
		return
	}
	var remotes []remote
	for _, peer := range peers {
		remotes = append(remotes, p.remote(peer))
	}
	if len(peers) == 0 {
		remotes = []remote{anywhere}
	}
	var ports []port
	for _, source := range sourcePorts {
		ports = append(ports, p.port(source))
	}
	if len(ports) == 0 {
		ports = []port{{Ports: AllPorts}}
	}
	for _, port := range ports {
		if port.name != "" && direction == Ingress {
			p.ownPorts = append(p.ownPorts, port.portName())
		}
		for _, remote := range remotes {
			p.clauses = append(p.clauses, clause{direction, remote, port})
		}
	}
}

func (p *policy) remote(peer networkingv1.NetworkPolicyPeer) remote {
	switch {
	case peer.IPBlock != nil:
		return remote{ranges: p.ranges(peer.IPBlock)}
	case peer.NamespaceSelector != nil:
		return remote{pods: selectAcross(p.selector(peer.NamespaceSelector), p.selector(peer.PodSelector))}
	case peer.PodSelector != nil:
		return remote{pods: &selection{namespace: p.namespace, pods: p.selector(peer.PodSelector)}}
	}
	return remote{} // a kind of peer from a later API matches nothing
}

func (p *policy) ranges(block *networkingv1.IPBlock) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range append([]string{block.CIDR}, block.Except...) {
		// The API server has long accepted leading zeros, as this parser does.
		_, network, err := netutils.ParseCIDRSloppy(text)
		if err != nil {
			p.refuse(err)
			return nil
		}
		prefixes = append(prefixes, netip.MustParsePrefix(network.String()))
	}
	if len(prefixes) > MaxRules {
		p.err = errTooLarge
		return nil
	}
	return subtract(prefixes[0], prefixes[1:])
}

func (p *policy) port(source networkingv1.NetworkPolicyPort) port {
	name := *cmp.Or(source.Protocol, new(corev1.ProtocolTCP))
	protocol, known := protocols[name]
	if !known {
		p.refuse(fmt.Errorf("unknown protocol %.20q", name))
	}
	switch {
	case source.Port == nil:
		return port{Ports: Ports{protocol, AnyPort, AnyPort}}
	case source.Port.Type == intstr.String:
		return port{Ports: Ports{Protocol: protocol}, name: source.Port.StrVal}
	}
	return port{Ports: Ports{protocol, int(source.Port.IntVal), int(*cmp.Or(source.EndPort, &source.Port.IntVal))}}
}
