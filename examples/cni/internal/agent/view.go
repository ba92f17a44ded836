package agent

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/cni/internal/datapath"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

var protocols = map[corev1.Protocol]uint8{corev1.ProtocolTCP: unix.IPPROTO_TCP, corev1.ProtocolUDP: unix.IPPROTO_UDP, corev1.ProtocolSCTP: unix.IPPROTO_SCTP}

// viewOf says how a node is to be routed, but for its own ports. It skips
// what does not parse, so that one bad object cannot stop every node.
func viewOf(own v1.NodeGatewaySpec, records []*v1.NodeGateway, services []*corev1.Service) datapath.Node {
	var n datapath.Node
	answerable := parseAll(netip.ParsePrefix, own.Destinations...)
	n.Services, n.Destinations = parseAll(netip.ParsePrefix, own.Services...), parseAll(netip.ParsePrefix, own.Beyond...)
	if n.Guarded = len(n.Services) > 0; !n.Guarded {
		n.Destinations = answerable // the record does not say which are Services
	}
	for _, record := range records {
		addNode(&n, record.Spec, answerable)
	}
	for _, service := range services {
		addService(&n, service)
	}
	slices.SortFunc(n.PodSubnets, netip.Prefix.Compare)
	slices.SortFunc(n.External, netip.Addr.Compare)
	n.PodSubnets, n.External = slices.Compact(n.PodSubnets), slices.Compact(n.External)
	return n
}

func addNode(n *datapath.Node, spec v1.NodeGatewaySpec, answerable []netip.Prefix) {
	var gateways []netip.Addr
	for _, iface := range spec.Interfaces {
		for _, address := range iface.Addresses {
			for _, prefix := range parseAll(netip.ParsePrefix, address.CIDR) {
				n.PodSubnets = append(n.PodSubnets, prefix.Masked())
				// A macvlan port cannot answer for its node, since it has no address pairs.
				if iface.VIFType != wiring.VIFMacvlan && !slices.Contains(spec.Lost, iface.PortID) {
					gateways = append(gateways, prefix.Addr())
				}
			}
		}
	}
	for _, address := range parseAll(netip.ParseAddr, spec.Addresses...) {
		routed := slices.ContainsFunc(answerable, func(p netip.Prefix) bool { return p.Contains(address) })
		n.Nodes = append(n.Nodes, datapath.NodeAddress{Address: address, Routed: routed, Gateways: gateways})
	}
	for _, port := range spec.HostPorts {
		if ends := parseAll(netip.ParseAddrPort, port.From, port.To); len(ends) == 2 {
			n.Shortcuts = append(n.Shortcuts, datapath.Shortcut{Protocol: protocols[corev1.Protocol(port.Protocol)], From: ends[0], To: ends[1]})
		}
	}
}

func addService(n *datapath.Node, service *corev1.Service) {
	external := parseAll(netip.ParseAddr, service.Spec.ExternalIPs...)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		// A proxy, such as Octavia's amphora, must see the packets itself.
		if ingress.IPMode == nil || *ingress.IPMode == corev1.LoadBalancerIPModeVIP {
			external = append(external, parseAll(netip.ParseAddr, ingress.IP)...)
		}
	}
	n.External = append(n.External, external...)
	// Unless it is told which callers are pods, kube-proxy drops these calls on a node without a backend.
	if service.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || len(service.Spec.LoadBalancerSourceRanges) > 0 {
		external = nil
	}
	for _, clusterIP := range parseAll(netip.ParseAddr, service.Spec.ClusterIPs...) {
		for _, port := range service.Spec.Ports {
			shortcut := func(address netip.Addr, from int32) {
				n.Shortcuts = append(n.Shortcuts, datapath.Shortcut{
					Protocol: protocols[port.Protocol], From: netip.AddrPortFrom(address, uint16(from)), To: netip.AddrPortFrom(clusterIP, uint16(port.Port)),
				})
			}
			if port.NodePort != 0 {
				shortcut(netip.Addr{}, port.NodePort)
			}
			for _, address := range external {
				shortcut(address, port.Port)
			}
		}
	}
}

func parseAll[T any](parse func(string) (T, error), texts ...string) (parsed []T) {
	for _, text := range texts {
		if value, err := parse(text); err == nil {
			parsed = append(parsed, value)
		}
	}
	return parsed
}
