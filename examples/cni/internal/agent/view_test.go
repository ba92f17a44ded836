package agent

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/cni/internal/datapath"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

func TestANodeIsReachedThroughItsOwnPortUnlessThatCannotAnswerForIt(t *testing.T) {
	record := func(address, vifType string, lost ...string) *v1.NodeGateway {
		return &v1.NodeGateway{Spec: v1.NodeGatewaySpec{Addresses: []string{address, "damaged"}, Lost: lost, Interfaces: []v1.Interface{
			{PortID: "port", VIFType: vifType, Addresses: []v1.Address{{CIDR: "10.0.0.9/24"}}},
		}}}
	}
	own := v1.NodeGatewaySpec{Services: []string{"10.96.0.0/12"}, Destinations: []string{"10.96.0.0/12", "192.0.2.0/24"}}
	n := viewOf(own, []*v1.NodeGateway{record("192.0.2.1", "ovs"), record("192.0.2.2", "macvlan"), record("203.0.113.3", "ovs", "port")}, nil)

	assert.Equal(t, []datapath.NodeAddress{
		{Address: netip.MustParseAddr("192.0.2.1"), Routed: true, Gateways: []netip.Addr{netip.MustParseAddr("10.0.0.9")}},
		{Address: netip.MustParseAddr("192.0.2.2"), Routed: true},
		{Address: netip.MustParseAddr("203.0.113.3")},
	}, n.Nodes)
	assert.Equal(t, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}, n.PodSubnets)
	assert.True(t, n.Guarded)
}

func TestARecordWithoutServicesIsRoutedThroughTheGatewayPort(t *testing.T) {
	n := viewOf(v1.NodeGatewaySpec{Destinations: []string{"10.96.0.0/12"}}, nil, nil)
	assert.Equal(t, []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}, n.Destinations)
	assert.False(t, n.Guarded)
}

func TestAServicesOuterAddressesAreTranslatedOnTheCallersNode(t *testing.T) {
	service := &corev1.Service{
		Spec: corev1.ServiceSpec{
			ClusterIPs: []string{"10.96.0.5"}, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
			Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolUDP, Port: 53, NodePort: 30053}},
		},
		Status: corev1.ServiceStatus{LoadBalancer: corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{
			{IP: "192.0.2.1"}, {IP: "192.0.2.2", IPMode: new(corev1.LoadBalancerIPModeProxy)}, {Hostname: "lb.example"},
		}}},
	}
	to := netip.MustParseAddrPort("10.96.0.5:53")
	nodePort := datapath.Shortcut{Protocol: unix.IPPROTO_UDP, From: netip.AddrPortFrom(netip.Addr{}, 30053), To: to}
	n := viewOf(v1.NodeGatewaySpec{}, nil, []*corev1.Service{service})
	assert.Equal(t, []netip.Addr{netip.MustParseAddr("192.0.2.1")}, n.External)
	assert.Equal(t, []datapath.Shortcut{nodePort, {Protocol: unix.IPPROTO_UDP, From: netip.MustParseAddrPort("192.0.2.1:53"), To: to}}, n.Shortcuts)

	service.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"}
	n = viewOf(v1.NodeGatewaySpec{}, nil, []*corev1.Service{service})
	assert.Equal(t, []datapath.Shortcut{nodePort}, n.Shortcuts, "kube-proxy must check the caller")
}
