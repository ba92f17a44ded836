package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/spf13/pflag"

	"github.com/portpool/portpool/examples/controller/internal/gateways"
	"github.com/portpool/portpool/pool"
)

// gatewayOptions are the settings of the nodes' own ports.
type gatewayOptions struct {
	gateways.Settings
	serviceCIDRs, nodeCIDRs []string
}

func (g *gatewayOptions) addFlags(f *pflag.FlagSet) {
	f.BoolVar(&g.On, "services", false, "give the nodes ports, so that pods reach Services and nodes")
	f.StringSliceVar(&g.serviceCIDRs, "service-cidrs", nil, "Service `ranges` of a cluster that has no ServiceCIDR objects; implies --services")
	f.StringSliceVar(&g.nodeCIDRs, "node-cidrs", nil, "`ranges` that pods reach through their node, beside the nodes and the API server")
	f.StringSliceVar(&g.SecurityGroupIDs, "node-security-groups", nil, "`ids` of the groups of the nodes' ports (default: --security-groups)")
}

func (g *gatewayOptions) complete() error {
	var servicesErr, nodesErr error
	g.Services, servicesErr = parseRanges("--service-cidrs", g.serviceCIDRs)
	g.Beyond, nodesErr = parseRanges("--node-cidrs", g.nodeCIDRs)
	if err := errors.Join(servicesErr, nodesErr); err != nil {
		return err
	}
	g.On, g.SecurityGroupIDs = g.On || len(g.Services) > 0, tidy(g.SecurityGroupIDs)
	if !g.On && len(g.Beyond)+len(g.SecurityGroupIDs) > 0 {
		return errors.New("--node-cidrs and --node-security-groups need --services")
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

// addGateways also runs after the flag is dropped, for as long as nodes have ports to release.
func (c *controller) addGateways(ctx context.Context) error {
	if exist, err := gateways.Exist(ctx, c.records); err != nil || !exist && !c.gateways.On {
		return err
	}
	r := &gateways.Reconciler{
		Cache: c.planner.Cache, Store: c.records, Pool: c.pools, Planner: c.planner, Events: c.events,
		Settings: c.gateways.Settings,
	}
	c.holdings = append(c.holdings, func(ctx context.Context) ([]pool.Holding, error) { return gateways.Held(ctx, c.records) })
	c.handlers = append(c.handlers, r.OnEvent)
	c.reconcilers = append(c.reconcilers, r)
	c.removal.beforePorts = append(c.removal.beforePorts, r.RemoveAll)
	return nil
}
