// Package datapath leads packets between pods, nodes and Services; docs/network.md has the picture.
//
// Beside its Neutron port, each pod has a private link to its node. A call to a Service goes
// over that link, is translated by kube-proxy, comes back, and leaves through the pod's port.
package datapath

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// Table is all that the pods' routes depend on. The agent writes it to a file for the plugin.
type Table struct {
	// Addresses are those of the node's gateway ports that are plugged.
	Addresses []netip.Prefix `json:"addresses"`
	// Destinations are the ranges that pods reach through those ports.
	Destinations []netip.Prefix `json:"destinations"`
	// Services are the ranges of cluster IPs.
	Services []netip.Prefix `json:"services,omitempty"`
	// External has the other addresses that may be a Service's: external IPs, and those of load balancers.
	External []netip.Addr  `json:"external,omitempty"`
	Nodes    []NodeAddress `json:"nodes,omitempty"`
	Inlets   []OwnPort     `json:"inlets,omitempty"`
}

// NodeAddress is an address of any node.
type NodeAddress struct {
	Address netip.Addr `json:"address"`
	// Routed says that gateway ports may answer for it. If not, pods reach it through their router.
	Routed bool `json:"routed,omitempty"`
	// Gateways are the addresses of that node's own ports.
	Gateways []netip.Addr `json:"gateways,omitempty"`
}

// OwnPort is a Neutron port in the node's own namespace.
type OwnPort struct {
	Name      string           `json:"name"`
	MAC       string           `json:"mac"`
	Addresses []wiring.Address `json:"addresses"`
}

// TablePath is the file of the [Table], in the store of the node's own ports.
func TablePath(gateways wiring.Store) string { return filepath.Join(gateways.Dir, "table") }

// ReadTable returns an empty Table if there is none, or only a damaged one. The agent soon writes another.
func ReadTable(gateways wiring.Store) Table {
	var t Table
	if text, err := os.ReadFile(TablePath(gateways)); err != nil || json.Unmarshal(text, &t) != nil {
		return Table{}
	}
	return t
}

// Plan is how one pod is routed.
type Plan struct {
	// services are reached only through the node's translation. The node may also translate
	// calls to maybeServices; if not, they come back as they are and follow routes.
	services, maybeServices []netip.Prefix
	routes                  []wiring.Route
	inlet                   OwnPort
}

// PlanFor reports false if the node has no address on a subnet of the pod's main port.
func (t Table) PlanFor(a wiring.Attachment) (p Plan, ok bool) {
	main := a.Ports[0]
	for _, f := range familiesOf(main) {
		i := slices.IndexFunc(t.Addresses, func(own netip.Prefix) bool { return f.has(own.Addr()) && onLink(main, own.Addr()) })
		if i >= 0 {
			ok = true
			p.add(t, a, f, t.Addresses[i].Addr())
		}
	}
	for _, inlet := range t.Inlets {
		if slices.ContainsFunc(inlet.Addresses, func(own wiring.Address) bool { return onLink(main, own.Prefix.Addr()) }) {
			p.inlet = inlet
		}
	}
	return p, ok
}

func (p *Plan) add(t Table, a wiring.Attachment, f family, gateway netip.Addr) {
	main := a.Ports[0]
	route := func(to netip.Prefix, via netip.Addr) {
		if !slices.ContainsFunc(main.Addresses, func(own wiring.Address) bool { return holds(own.Prefix, to) }) {
			r := wiring.Route{Destination: to, NextHop: via}
			r.Metric = wiring.RouteMetric(r, 0)
			p.routes = append(p.routes, r)
		}
	}
	// What a further interface has on its link is none of the node's business.
	ours := func(address netip.Addr) bool {
		return f.has(address) && !slices.ContainsFunc(a.Ports[1:], func(further wiring.Port) bool { return onLink(further, address) })
	}
	for _, services := range f.prefixes(t.Services) {
		p.services = append(p.services, services)
		route(services, gateway) // for connections that are older than the link
	}
	for _, destination := range f.prefixes(t.Destinations) {
		route(destination, gateway)
	}
	for _, node := range t.Nodes {
		if !ours(node.Address) {
			continue
		}
		p.maybeServices = append(p.maybeServices, Alone(node.Address))
		// Through its own port, the other node sees the pod's address.
		if i := slices.IndexFunc(node.Gateways, func(via netip.Addr) bool { return f.has(via) && onLink(main, via) }); node.Routed && i >= 0 {
			route(Alone(node.Address), node.Gateways[i])
		} else if node.Routed {
			route(Alone(node.Address), gateway)
		}
	}
	for _, address := range t.External {
		if ours(address) {
			p.maybeServices = append(p.maybeServices, Alone(address))
		}
	}
}

func onLink(port wiring.Port, address netip.Addr) bool {
	return slices.ContainsFunc(port.Addresses, func(own wiring.Address) bool { return own.Prefix.Contains(address) })
}

func holds(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// Alone is the prefix of one address.
func Alone(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }
