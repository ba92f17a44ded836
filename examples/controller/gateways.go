package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/pflag"

	"github.com/portpool/portpool/examples/controller/internal/gateways"
	"github.com/portpool/portpool/pool"
)

// gatewayOptions are the settings of the nodes' own ports.
type gatewayOptions struct {
	serviceCIDRs, nodeCIDRs, groups []string
	// destinations are both kinds of range, sorted.
	destinations []netip.Prefix
}

func (g *gatewayOptions) addFlags(f *pflag.FlagSet) {
	f.StringSliceVar(&g.serviceCIDRs, "service-cidrs", nil, "the cluster's Service `ranges`; gives each node a port, through which its pods reach them")
	f.StringSliceVar(&g.nodeCIDRs, "node-cidrs", nil, "`ranges` of the nodes' own addresses, which pods then reach through their node too")
	f.StringSliceVar(&g.groups, "node-security-groups", nil, "`ids` of the groups of the nodes' ports (default: --security-groups)")
}

func (g *gatewayOptions) complete() error {
	g.serviceCIDRs, g.nodeCIDRs, g.groups = tidy(g.serviceCIDRs), tidy(g.nodeCIDRs), tidy(g.groups)
	services, servicesErr := parseRanges("--service-cidrs", g.serviceCIDRs)
	nodes, nodesErr := parseRanges("--node-cidrs", g.nodeCIDRs)
	if err := errors.Join(servicesErr, nodesErr); err != nil {
		return err
	}
	g.destinations = slices.Concat(services, nodes)
	slices.SortFunc(g.destinations, netip.Prefix.Compare)
	g.destinations = slices.Compact(g.destinations)
	if !g.on() && len(g.nodeCIDRs)+len(g.groups) > 0 {
		return errors.New("--node-cidrs and --node-security-groups need --service-cidrs")
	}
	return nil
}

func parseRanges(flag string, cidrs []string) (ranges []netip.Prefix, _ error) {
	for _, text := range tidy(cidrs) {
		prefix, err := netip.ParsePrefix(text)
		if err != nil || prefix.Bits() == 0 {
			return nil, fmt.Errorf("%s: %q must be a range such as 10.96.0.0/12, and not the default route", flag, text)
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, nil
}

func (g *gatewayOptions) on() bool { return len(g.serviceCIDRs) > 0 }

// addGateways also runs after the flag is dropped, for as long as nodes have ports to release.
func (c *controller) addGateways(ctx context.Context) error {
	if exist, err := gateways.Exist(ctx, c.records); err != nil || !exist && !c.gateways.on() {
		return err
	}
	r := &gateways.Reconciler{
		Cache: c.planner.Cache, Store: c.records, Pool: c.pools, Planner: c.planner, Events: c.events,
		Destinations: c.gateways.destinations, SecurityGroupIDs: c.gateways.groups,
	}
	c.holdings = append(c.holdings, func(ctx context.Context) ([]pool.Holding, error) { return gateways.Held(ctx, c.records) })
	c.handlers = append(c.handlers, r.OnEvent)
	c.reconcilers = append(c.reconcilers, r)
	c.removal.beforePorts = append(c.removal.beforePorts, r.RemoveAll)
	return nil
}
