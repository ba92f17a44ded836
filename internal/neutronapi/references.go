package neutronapi

import (
	"context"
	"encoding/json"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/pool"
)

// references is what points at ports from outside, in the words of [pool.Observation.Spoiled].
type references struct {
	mu     sync.Mutex
	byPort map[string]string
	// nextHops are the addresses that routers send traffic to.
	nextHops map[networkAddress]bool
}

type networkAddress struct {
	networkID string
	address   netip.Addr
}

func (r *references) add(portID, why string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byPort == nil {
		r.byPort = map[string]string{}
	}
	r.byPort[portID] = why
}

// to says what points at a port. Its network may be nil.
func (r *references) to(p *Port, network *Network) string {
	if why := r.byPort[p.ID]; why != "" {
		return why
	}
	for _, ip := range p.FixedIPs {
		if r.nextHops[networkAddress{p.NetworkID, ip.Address}] {
			return "is the next hop of a router's route"
		}
		if network != nil && slices.ContainsFunc(network.Subnets, func(s *Subnet) bool { return s.sendsTo(ip.Address) }) {
			return "is a next hop or a name server of its network"
		}
	}
	return ""
}

func (s *Subnet) sendsTo(address netip.Addr) bool {
	return slices.Contains(s.DNS, address) || slices.ContainsFunc(s.routes, func(r pool.Route) bool { return r.NextHop == address })
}

// findFloatingIPs notes the ports behind the floating IPs that a filter selects. Nil selects all.
func (c *Client) findFloatingIPs(ctx context.Context, filter url.Values, found *references) error {
	type floatingIP struct {
		PortID      string `json:"port_id"`
		Forwardings []struct {
			PortID string `json:"internal_port_id"`
		} `json:"port_forwardings"`
	}
	query := url.Values{"fields": {"id", "port_id", "port_forwardings"}}
	maps.Copy(query, filter)
	floating, err := list[floatingIP](ctx, c, "floatingips", query)
	if err != nil && !notServed(err) { // a cloud without routers has none
		return err
	}
	for _, f := range floating {
		found.add(f.PortID, "has a floating IP")
		for _, forwarding := range f.Forwardings {
			found.add(forwarding.PortID, "is the target of a port forwarding")
		}
	}
	return nil
}

// among returns a filter for any of the values, or nil if they do not fit a URL.
func among(attribute string, values []string) url.Values {
	if len(values) == 0 || len(values) > maxIDs {
		return nil
	}
	return url.Values{attribute: values}
}

// findOnRouters looks for port forwardings and routes. Neither can be listed by
// port, so it goes by the routers of the ports' networks.
func (c *Client) findOnRouters(ctx context.Context, networks map[string]*Network, routers routerSet, found *references) error {
	extensions := c.knownExtensions()
	forwards, routes := extensions.MayHave("floating-ip-port-forwarding"), extensions.MayHave("extraroute")
	if !forwards && !routes {
		return nil
	}
	var both errgroup.Group
	if forwards {
		both.Go(func() error { return c.findForwardings(ctx, networks, routers, found) })
	}
	if routes {
		both.Go(func() error { return c.findRoutes(ctx, routers, found) })
	}
	return both.Wait()
}

func (c *Client) findForwardings(ctx context.Context, networks map[string]*Network, routers routerSet, found *references) error {
	// On another project's network its routers may be hidden, so all floating IPs that we can see are read.
	mayBeHidden := slices.ContainsFunc(slices.Collect(maps.Values(networks)), func(n *Network) bool {
		return n != nil && !n.surelyOwn() && !routers.serve(n.ID)
	})
	switch ids := routers.ids(); {
	case mayBeHidden:
		return c.findFloatingIPs(ctx, nil, found)
	case len(ids) > 0:
		return c.findFloatingIPs(ctx, among("router_id", ids), found)
	default:
		return nil
	}
}

func (c *Client) findRoutes(ctx context.Context, routers routerSet, found *references) error {
	type router struct {
		ID     string
		Routes []struct{ NextHop netip.Addr }
	}
	listed, err := listAmong(ctx, c, "routers", []string{"id", "routes"}, "id", routers.ids(), func(r *router) string { return r.ID })
	found.nextHops = map[networkAddress]bool{}
	for _, r := range listed {
		for _, route := range r.Routes {
			for _, networkID := range routers[r.ID] {
				found.nextHops[networkAddress{networkID, route.NextHop}] = true
			}
		}
	}
	return unlessRefused(err)
}

// referrer is a collection whose members name ports by id.
type referrer struct {
	extension, collection string
	attributes            []string // each holds an id, or a list of them
	what                  string
	// nested is a collection below each member that names more ports.
	nested *referrer
}

// referrers are the optional services in Neutron's API definitions that can name a port.
var referrers = []referrer{
	{extension: "bgpvpn-routes-control", collection: "bgpvpn/bgpvpns", attributes: []string{"ports"}, what: "a BGP VPN"},
	{extension: "flow_classifier", collection: "sfc/flow_classifiers", attributes: []string{"logical_source_port", "logical_destination_port"}, what: "a flow classifier"},
	{extension: "fwaas_v2", collection: "fwaas/firewall_groups", attributes: []string{"ports"}, what: "a firewall group"},
	{extension: "l3-ndp-proxy", collection: "ndp_proxies", attributes: []string{"port_id"}, what: "an NDP proxy"},
	{
		extension: "local_ip", collection: "local_ips", attributes: []string{"local_port_id"}, what: "a local IP",
		nested: &referrer{collection: "port_associations", attributes: []string{"fixed_port_id"}, what: "a local IP"},
	},
	{extension: "logging", collection: "log/logs", attributes: []string{"target_id"}, what: "a packet log"},
	{extension: "sfc", collection: "sfc/port_pairs", attributes: []string{"ingress", "egress"}, what: "a service chain"},
	{extension: "taas", collection: "taas/tap_flows", attributes: []string{"source_port"}, what: "a tap flow"},
	{extension: "taas", collection: "taas/tap_services", attributes: []string{"port_id"}, what: "a tap service"},
	{extension: "tap-mirror", collection: "taas/tap_mirrors", attributes: []string{"port_id"}, what: "a tap mirror"},
}

// findReferrers asks only the services that the cloud has, which is mostly none.
func (c *Client) findReferrers(ctx context.Context, found *references) error {
	extensions, err := c.Extensions(ctx)
	if err != nil {
		return err
	}
	var all errgroup.Group
	for _, r := range referrers {
		if extensions[r.extension] {
			all.Go(func() error { return c.findIn(ctx, r.collection, &r, found) })
		}
	}
	return all.Wait()
}

func (c *Client) findIn(ctx context.Context, path string, r *referrer, found *references) error {
	members, err := list[map[string]idList](ctx, c, path, url.Values{"fields": append([]string{"id", "name"}, r.attributes...)})
	if err != nil {
		// OVN lists some extensions whose service is off. And policy lets nobody write what it does not let them read.
		return unlessRefused(err)
	}
	for _, member := range members {
		if r.extension == "fwaas_v2" && slices.Contains(member["name"], "default") {
			continue // Neutron itself puts new ports there
		}
		for _, attribute := range r.attributes {
			for _, portID := range member[attribute] {
				found.add(portID, "is named by "+r.what)
			}
		}
		if id := member["id"]; r.nested != nil && len(id) == 1 {
			if err := c.findIn(ctx, path+"/"+id[0]+"/"+r.nested.collection, r.nested, found); err != nil {
				return err
			}
		}
	}
	return nil
}

// idList is a JSON string or list of strings. Any other value is an empty list,
// since not every service heeds the fields that it is asked for.
type idList []string

func (l *idList) UnmarshalJSON(data []byte) error {
	var one string
	if json.Unmarshal(data, &one) == nil {
		*l = idList{one}
	} else if json.Unmarshal(data, (*[]string)(l)) != nil {
		*l = nil
	}
	return nil
}
