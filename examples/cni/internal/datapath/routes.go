// Package datapath leads packets between pods, their node and Services.
package datapath

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// gatewayProtocol marks a pod's routes through its node, so that no other route is ever removed.
const gatewayProtocol netlink.RouteProtocol = 112

// Table is what the agent tells the plugin, in a file, about the node's own ports.
type Table struct {
	// Addresses are those of the ports that are plugged.
	Addresses []netip.Prefix `json:"addresses"`
	// Destinations are the ranges that pods reach through the node.
	Destinations []netip.Prefix `json:"destinations"`
}

// TablePath is the file of the [Table].
func TablePath(s wiring.Store) string { return filepath.Join(s.Dir, "table") }

// RoutesFor reports false if the node has no address on a subnet of the pod's main port.
func (t Table) RoutesFor(main wiring.Port) (routes []wiring.Route, ok bool) {
	for _, own := range t.Addresses {
		if !slices.ContainsFunc(main.Addresses, func(a wiring.Address) bool { return a.Prefix.Masked() == own.Masked() }) {
			continue
		}
		ok = true
		for _, destination := range t.Destinations {
			routed := slices.ContainsFunc(routes, func(r wiring.Route) bool { return r.Destination == destination })
			if !routed && destination.Addr().Is4() == own.Addr().Is4() && destination != own.Masked() {
				r := wiring.Route{Destination: destination, NextHop: own.Addr()}
				r.Metric = wiring.RouteMetric(r, 0)
				routes = append(routes, r)
			}
		}
	}
	return routes, ok
}

// RouteThroughNode waits for the node's port on a new pod's network, which is
// made at about the same time as the network's first pods.
func RouteThroughNode(ctx context.Context, gateways wiring.Store, a wiring.Attachment) error {
	var routes []wiring.Route
	err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (found bool, _ error) {
		var table Table
		if text, err := os.ReadFile(TablePath(gateways)); err == nil && json.Unmarshal(text, &table) == nil {
			routes, found = table.RoutesFor(a.Ports[0])
		}
		return found, nil
	})
	if err != nil {
		return fmt.Errorf("the node has no port on the pod's network; see the node's events and the log of portpool-node: %w", err)
	}
	return SetRoutes(a, routes)
}

// SetRoutes makes routes a pod's only ones through its node. Replacing a route loses no packet.
func SetRoutes(a wiring.Attachment, routes []wiring.Route) error {
	return ns.WithNetNSPath(a.Netns, func(ns.NetNS) error {
		link, err := netlinksafe.LinkByName(a.Ports[0].Name)
		if err != nil {
			return err
		}
		for _, r := range routes {
			kernel := wiring.KernelRoute(link, a.Ports[0], r)
			kernel.Protocol = gatewayProtocol
			if err := netlink.RouteReplace(kernel); err != nil {
				return fmt.Errorf("add route to %s: %w", r.Destination, err)
			}
		}
		present, err := netlinksafe.RouteList(link, netlink.FAMILY_ALL)
		for _, old := range present {
			wanted := slices.ContainsFunc(routes, func(r wiring.Route) bool { return r.Destination.String() == old.Dst.String() })
			if old.Protocol == gatewayProtocol && !wanted {
				err = errors.Join(err, netlink.RouteDel(&old))
			}
		}
		return err
	})
}
