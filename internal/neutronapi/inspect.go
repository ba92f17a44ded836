package neutronapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/pool"
)

// Inspect is Observe, and with one more request finds the floating IPs and port
// forwardings that the ports' own projects point at them. It suits a listing of
// any size, but does not prove a port clean: see [Client.InspectFor].
func (c *Client) Inspect(ctx context.Context, ports []Port, maxAge time.Duration) ([]pool.Observation, error) {
	if len(ports) == 0 {
		return nil, nil
	}
	var (
		networks map[string]*Network
		found    references
		both     errgroup.Group
	)
	both.Go(func() (err error) { networks, err = c.networksOf(ctx, ports, maxAge); return err })
	both.Go(func() error {
		return c.findFloatingIPs(ctx, among("project_id", distinct(ports, func(p *Port) string { return p.ProjectID })), &found)
	})
	if err := both.Wait(); err != nil {
		return nil, err
	}
	return c.observeWith(ports, networks, &found), nil
}

// InspectFor describes the ports that Select found for a query. The Manager asks
// by id before it gives a port to a new owner. That gets the full inspection,
// under which a port that we cannot prove clean is spoiled.
func (c *Client) InspectFor(ctx context.Context, query pool.Query, ports []Port) ([]pool.Observation, error) {
	if len(query.Ports) == 0 || len(ports) == 0 {
		return c.Inspect(ctx, ports, MaxAge(query))
	}
	networks, found, err := c.findReferences(ctx, ports, query.Brief)
	if err != nil {
		return nil, err
	}
	blind := map[string]bool{}
	for _, project := range distinct(ports, func(p *Port) string { return p.ProjectID }) {
		if blind[project], err = c.BlindTo(ctx, project); err != nil {
			return nil, err
		}
	}
	before := make(map[string]*pool.Port, len(query.Ports))
	for i := range query.Ports {
		before[query.Ports[i].Port.ID] = &query.Ports[i].Port
	}
	seen := c.observeWith(ports, networks, found)
	for i := range seen {
		p := &ports[i]
		if p.isSingleUse() {
			continue // it is meant to differ, and gets no second owner
		}
		difference, err := c.difference(ctx, p)
		if err != nil {
			return nil, err
		}
		seen[i].Spoiled = cmp.Or(seen[i].Spoiled, difference, p.chosen(before[p.ID], &seen[i].Port, networks[p.NetworkID]))
		if seen[i].Spoiled == "" && blind[p.ProjectID] {
			seen[i].Spoiled = fmt.Sprintf("may have a floating IP: the credentials cannot see those of project %s, which takes the member role in it, or admin", p.ProjectID)
		}
	}
	return seen, nil
}

// chosen reports an address or MAC that Neutron did not pick. Whoever picked it
// has probably told others of it. The earlier view and the network may be nil.
func (p *Port) chosen(was, is *pool.Port, network *Network) string {
	const chosenAddress = "has an address that someone chose"
	if was != nil && len(was.MAC) > 0 && !bytes.Equal(was.MAC, is.MAC) {
		return chosenMAC
	}
	for _, ip := range p.FixedIPs {
		replaced := func(a pool.Address) bool { return a.SubnetID == ip.SubnetID && a.Prefix.Addr() != ip.Address }
		if was != nil && slices.ContainsFunc(was.Addresses, replaced) {
			return chosenAddress
		}
		if network == nil {
			continue
		}
		if subnet := network.Subnets.Find(ip.SubnetID); subnet != nil && len(subnet.Pools) > 0 && !subnet.Automatic() && !subnet.allocates(ip.Address) {
			return chosenAddress
		}
	}
	return ""
}

// BlindTo reports whether a project's floating IPs are hidden from the credentials.
// Neutron lists what is hidden as nothing. But every project has a default
// security group, which the default policy shows to the same users.
func (c *Client) BlindTo(ctx context.Context, projectID string) (bool, error) {
	extensions := c.knownExtensions()
	if projectID == "" || !extensions.MayHave("router") || !extensions.MayHave("security-group") {
		return false, nil
	}
	if _, seen := c.defaultGroups.Peek(projectID, cacheLifetime); seen {
		return false, nil
	}
	_, err := c.defaultGroup(ctx, projectID)
	switch {
	case notServed(err):
		return false, nil
	case errors.Is(err, pool.ErrNotFound), errors.Is(err, pool.ErrForbidden):
		return true, nil
	}
	return false, err
}

// findReferences makes its requests side by side, since a pod may be waiting for one of the ports.
func (c *Client) findReferences(ctx context.Context, ports []Port, brief bool) (map[string]*Network, *references, error) {
	var (
		networks map[string]*Network
		routers  routerSet
		found    references
		first    errgroup.Group
	)
	first.Go(func() (err error) { networks, err = c.networksOf(ctx, ports, AnyAge); return err })
	if !brief {
		first.Go(func() (err error) {
			routers, err = c.readNeighbours(ctx, distinct(ports, func(p *Port) string { return p.NetworkID }))
			return err
		})
	}
	first.Go(func() error {
		for ids := range slices.Chunk(distinct(ports, func(p *Port) string { return p.ID }), maxIDs) {
			if err := c.findFloatingIPs(ctx, url.Values{"port_id": ids}, &found); err != nil {
				return err
			}
		}
		return nil
	})
	first.Go(func() error { return c.findReferrers(ctx, &found) })
	if err := first.Wait(); err != nil {
		return nil, nil, err
	}
	return networks, &found, c.findOnRouters(ctx, networks, routers, &found)
}

// observeWith is observe, with what points at the ports from outside.
func (c *Client) observeWith(ports []Port, networks map[string]*Network, found *references) []pool.Observation {
	for i := range ports {
		c.notePairs(&ports[i])
	}
	seen := c.observe(ports, networks)
	for i := range seen {
		p := &ports[i]
		seen[i].Spoiled = cmp.Or(found.to(p, networks[p.NetworkID]), seen[i].Spoiled)
		if holders := c.pairHolders(p); seen[i].Spoiled == "" && len(holders) > 0 {
			seen[i].Spoiled = isVIPOf(holders[0])
		}
	}
	return seen
}

// distinct returns the values that ports have for an attribute, sorted, and without the empty one.
func distinct(ports []Port, attribute func(*Port) string) []string {
	values := map[string]bool{}
	for i := range ports {
		values[attribute(&ports[i])] = true
	}
	delete(values, "")
	return slices.Sorted(maps.Keys(values))
}
