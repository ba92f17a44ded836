package wiring

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Port is one interface of a pod, as it is to be plugged. It is stored with its attachment.
type Port struct {
	ID string `json:"id"`
	// Name is the interface in the pod.
	Name string `json:"name"`
	// HostName is the other end of the veth on bare metal. A VM has VLAN or Macvlan instead.
	HostName string `json:"hostName,omitempty"`
	VLAN     int    `json:"vlan,omitempty"`
	Macvlan  bool   `json:"macvlan,omitempty"`
	// Bridge is empty unless Neutron names one.
	Bridge    string    `json:"bridge,omitempty"`
	OVN       bool      `json:"ovn,omitempty"`
	MAC       string    `json:"mac"`
	MTU       int       `json:"mtu"`
	Addresses []Address `json:"addresses"`
	Routes    []Route   `json:"routes,omitempty"`
	DNS       []string  `json:"dns,omitempty"`
}

// inVM reports an interface that is a child of the node's NIC, and on no switch.
func (p Port) inVM() bool { return p.VLAN != 0 || p.Macvlan }

// Reserved reports an interface that a later ADD is to give its name.
func (p Port) Reserved() bool { return strings.HasPrefix(p.Name, v1.ReservedPrefix) }

// Claimed is the port as that ADD leaves it. The stored one keeps the reserved name.
func (p Port) Claimed() Port {
	p.Name = strings.TrimPrefix(p.Name, v1.ReservedPrefix)
	return p
}

// VIFMacvlan is the VIF type that the macvlan driver gives its ports.
const VIFMacvlan = "macvlan"

// Address is one of a port's, with the length and the router of its subnet.
type Address struct {
	Prefix  netip.Prefix `json:"prefix"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
}

// Route is on the link if it has no NextHop.
type Route struct {
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nextHop,omitzero"`
	Metric      int          `json:"metric,omitempty"`
}

type vifDetails struct {
	BridgeName   string            `json:"bridge_name"`
	HybridPlug   bool              `json:"ovs_hybrid_plug"`
	BoundDrivers map[string]string `json:"bound_drivers"`
}

// PlanPorts checks a whole record before anything is plugged. The main
// interface takes the name that the runtime asks for.
func PlanPorts(record *v1.PodPort, id AttachmentID) ([]Port, error) {
	if len(record.Spec.Interfaces) == 0 {
		return nil, errors.New("the pod's record has no interface")
	}
	ports := make([]Port, len(record.Spec.Interfaces))
	for i, iface := range record.Spec.Interfaces {
		p := &ports[i]
		*p = Port{ID: iface.PortID, Name: iface.Name, VLAN: iface.VLAN, Macvlan: iface.VIFType == VIFMacvlan, MTU: iface.MTU}
		if i == 0 {
			p.Name = id.IfName
		}
		if err := errors.Join(p.planLink(iface, id), p.planAddresses(iface.Addresses, i)); err != nil {
			return nil, fmt.Errorf("%s (port %s): %w", iface.Name, iface.PortID, err)
		}
	}
	return ports, nil
}

func (p *Port) planLink(iface v1.Interface, id AttachmentID) error {
	mac, err := net.ParseMAC(iface.MAC)
	if err != nil {
		return fmt.Errorf("no usable MAC address: %q", iface.MAC)
	}
	p.MAC = mac.String()
	if p.inVM() {
		return nil
	}
	var details vifDetails
	if iface.VIFDetails != nil {
		if err := json.Unmarshal(iface.VIFDetails.Raw, &details); err != nil {
			return fmt.Errorf("VIF details: %w", err)
		}
	}
	if iface.VIFType != "ovs" {
		return fmt.Errorf("the VIF type is %q, but only \"ovs\", \"macvlan\" and subports can be plugged", iface.VIFType)
	}
	if details.HybridPlug {
		return errors.New("the port needs a hybrid plug, without which its security groups would not apply; use Neutron's openvswitch firewall driver")
	}
	p.HostName = hostName(id.ContainerID, p.Claimed().Name)
	p.Bridge = details.BridgeName
	for _, driver := range details.BoundDrivers {
		p.OVN = p.OVN || driver == "ovn"
	}
	return nil
}

// hostName names a veth after its sandbox, not its port, so that a late DEL cannot hit the port's next user.
func hostName(containerID, interfaceName string) string {
	return fmt.Sprintf("pp%.6x", sha256.Sum256([]byte(containerID+"/"+interfaceName)))
}

// planAddresses gives default routes to the main interface alone, and lets
// earlier interfaces win where two have a route to the same place.
func (p *Port) planAddresses(addresses []v1.Address, position int) error {
	if len(addresses) == 0 {
		return errors.New("no IP address")
	}
	var hostRoutes, defaults []Route
	for _, text := range addresses {
		var a Address
		if err := errors.Join(a.Prefix.UnmarshalText([]byte(text.CIDR)), a.Gateway.UnmarshalText([]byte(text.Gateway))); err != nil || !a.Prefix.IsValid() {
			return fmt.Errorf("bad address %q with gateway %q", text.CIDR, text.Gateway)
		}
		p.Addresses = append(p.Addresses, a)
		p.DNS = append(p.DNS, text.DNS...)
		if a.Gateway.IsValid() {
			defaults = append(defaults, Route{Destination: netip.PrefixFrom(a.Gateway, 0).Masked(), NextHop: a.Gateway})
		}
		for _, r := range text.Routes {
			parsed, err := parseRoute(r)
			if err != nil {
				return err
			}
			hostRoutes = append(hostRoutes, parsed)
		}
	}
	// As with Neutron's DHCP, a host route to everywhere replaces the gateway.
	for _, r := range append(hostRoutes, defaults...) {
		known := slices.ContainsFunc(p.Routes, func(other Route) bool { return other.Destination == r.Destination })
		if !known && (position == 0 || r.Destination.Bits() > 0) {
			r.Metric = RouteMetric(r, position)
			p.Routes = append(p.Routes, r)
		}
	}
	return nil
}

// RouteMetric counts up from the kernel's default for the route's family.
func RouteMetric(r Route, position int) int {
	const ipv6Default = 1024
	if r.Destination.Addr().Is6() {
		return ipv6Default + position
	}
	return position
}

func parseRoute(r v1.Route) (Route, error) {
	destination, destinationErr := netip.ParsePrefix(r.Destination)
	nextHop, nextHopErr := netip.ParseAddr(r.NextHop)
	if destinationErr != nil || nextHopErr != nil {
		return Route{}, fmt.Errorf("bad route to %q via %q", r.Destination, r.NextHop)
	}
	if nextHop.IsUnspecified() {
		nextHop = netip.Addr{}
	}
	return Route{Destination: destination.Masked(), NextHop: nextHop}, nil
}

// AddTo describes the port in a CNI result.
func (p Port) AddTo(result *current.Result, netns string) {
	index := len(result.Interfaces)
	result.Interfaces = append(result.Interfaces, &current.Interface{Name: p.Name, Mac: p.MAC, Mtu: p.MTU, Sandbox: netns})
	if p.HostName != "" {
		result.Interfaces = append(result.Interfaces, &current.Interface{Name: p.HostName, Mtu: p.MTU})
	}
	for _, a := range p.Addresses {
		result.IPs = append(result.IPs, &current.IPConfig{Interface: &index, Address: *IPNet(a.Prefix), Gateway: a.Gateway.AsSlice()})
	}
	for _, r := range p.Routes {
		result.Routes = append(result.Routes, &types.Route{Dst: *IPNet(r.Destination), GW: r.NextHop.AsSlice(), Priority: r.Metric})
	}
	for _, server := range p.DNS {
		if !slices.Contains(result.DNS.Nameservers, server) {
			result.DNS.Nameservers = append(result.DNS.Nameservers, server)
		}
	}
}

// IPNet converts a prefix for the libraries that take no other form.
func IPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
