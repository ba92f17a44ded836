package main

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
)

// gatewayProtocol marks a pod's routes through its node, so that no other route is ever removed.
const gatewayProtocol netlink.RouteProtocol = 112

// gatewayTable is what the agent tells the plugin, in a file, about the node's own ports.
type gatewayTable struct {
	// Addresses are those of the ports that are plugged.
	Addresses []netip.Prefix `json:"addresses"`
	// Destinations are the ranges that pods reach through the node.
	Destinations []netip.Prefix `json:"destinations"`
}

func tablePath(s store) string { return filepath.Join(s.dir, "table") }

// routesFor reports false if the node has no address on a subnet of the pod's main port.
func (t gatewayTable) routesFor(main port) (routes []route, ok bool) {
	for _, own := range t.Addresses {
		if !slices.ContainsFunc(main.Addresses, func(a address) bool { return a.Prefix.Masked() == own.Masked() }) {
			continue
		}
		ok = true
		for _, destination := range t.Destinations {
			routed := slices.ContainsFunc(routes, func(r route) bool { return r.Destination == destination })
			if !routed && destination.Addr().Is4() == own.Addr().Is4() && destination != own.Masked() {
				r := route{Destination: destination, NextHop: own.Addr()}
				r.Metric = routeMetric(r, 0)
				routes = append(routes, r)
			}
		}
	}
	return routes, ok
}

// routeThroughNode waits for the node's port on a new pod's network, which is
// made at about the same time as the network's first pods.
func (c *config) routeThroughNode(ctx context.Context, a attachment) error {
	var routes []route
	err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (found bool, _ error) {
		var table gatewayTable
		if text, err := os.ReadFile(tablePath(c.gatewayStore())); err == nil && json.Unmarshal(text, &table) == nil {
			routes, found = table.routesFor(a.Ports[0])
		}
		return found, nil
	})
	if err != nil {
		return explain("the node has no port on the pod's network; see the node's events and the log of portpool-node", err)
	}
	return setGatewayRoutes(a, routes)
}

// setGatewayRoutes makes routes a pod's only ones through its node. Replacing a route loses no packet.
func setGatewayRoutes(a attachment, routes []route) error {
	return ns.WithNetNSPath(a.Netns, func(ns.NetNS) error {
		link, err := netlinksafe.LinkByName(a.Ports[0].Name)
		if err != nil {
			return err
		}
		for _, r := range routes {
			kernel := kernelRoute(link, a.Ports[0], r)
			kernel.Protocol = gatewayProtocol
			if err := netlink.RouteReplace(kernel); err != nil {
				return fmt.Errorf("add route to %s: %w", r.Destination, err)
			}
		}
		present, err := netlinksafe.RouteList(link, netlink.FAMILY_ALL)
		for _, old := range present {
			wanted := slices.ContainsFunc(routes, func(r route) bool { return r.Destination.String() == old.Dst.String() })
			if old.Protocol == gatewayProtocol && !wanted {
				err = errors.Join(err, netlink.RouteDel(&old))
			}
		}
		return err
	})
}
