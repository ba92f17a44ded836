package neutronapi

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/portpool/portpool/pool"
)

// Resolve fills in all of a Spec but its host and subnets, which [Client.Target]
// finishes. A first pod waits for this, so it takes at most two rounds of
// requests, and leaves it to the create to find that a group is missing.
func (c *Client) Resolve(ctx context.Context, spec pool.Spec) (pool.Spec, *Network, error) {
	spec.SecurityGroupIDs = CanonicalIDs(spec.SecurityGroupIDs)
	spec.VNICType = cmp.Or(spec.VNICType, "normal")
	wantsDefault := spec.Security == pool.SecurityGroups && len(spec.SecurityGroupIDs) == 0

	defer c.Prefetch(ctx)()
	likelyProject, err := c.fillInNetworkID(ctx, &spec)
	if err != nil {
		return pool.Spec{}, nil, err
	}
	var ahead sync.WaitGroup
	defer ahead.Wait()
	if wantsDefault && likelyProject != "" {
		ahead.Go(func() { _, _ = c.defaultGroup(ctx, likelyProject) }) // asked again below, if it is needed
	}
	network, err := c.networkFor(ctx, spec)
	if err != nil {
		return pool.Spec{}, nil, err
	}
	spec.ProjectID = cmp.Or(spec.ProjectID, network.ProjectID)
	c.projects.add(spec.ProjectID)
	extensions, _ := c.Extensions(ctx) // unknown ones count as present
	if wantsDefault && !extensions.MayHave("security-group") {
		spec.Security, wantsDefault = pool.SecurityOff, false
	}
	if err := extensions.checkSecurity(spec.Security); err != nil {
		return pool.Spec{}, nil, err
	}
	switch {
	case wantsDefault && network.securesPorts():
		group, err := c.defaultGroup(ctx, spec.ProjectID)
		if err != nil {
			return pool.Spec{}, nil, err
		}
		spec.SecurityGroupIDs = []string{group}
	case wantsDefault:
		spec.Security = pool.SecurityOff
	}
	return spec, network, nil
}

// Locate is Resolve for the network and subnets alone.
func (c *Client) Locate(ctx context.Context, spec pool.Spec) (pool.Spec, *Network, error) {
	if _, err := c.fillInNetworkID(ctx, &spec); err != nil {
		return spec, nil, err
	}
	network, err := c.networkFor(ctx, spec)
	return spec, network, err
}

// fillInNetworkID also guesses the Spec's project, or returns "".
func (c *Client) fillInNetworkID(ctx context.Context, spec *pool.Spec) (likelyProject string, _ error) {
	spec.NetworkID, spec.SubnetIDs = strings.ToLower(spec.NetworkID), CanonicalIDs(spec.SubnetIDs)
	var home subnetHome
	if spec.NetworkID == "" {
		if len(spec.SubnetIDs) == 0 {
			return "", fmt.Errorf("%w spec: NetworkID or SubnetIDs must be set", pool.ErrInvalid)
		}
		var err error
		if home, err = c.homeOf(ctx, spec.SubnetIDs[0]); err != nil {
			return "", err
		}
		spec.NetworkID = home.networkID
	}
	return cmp.Or(spec.ProjectID, home.projectID, c.guessProject(spec.NetworkID)), nil
}

// networkFor returns a Spec's network, which must have the Spec's subnets.
func (c *Client) networkFor(ctx context.Context, spec pool.Spec) (*Network, error) {
	maxAge := Recent
	if known, ok := c.networks.Peek(spec.NetworkID, maxAge); ok && (len(known.Subnets) == 0 || known.lacks(spec.SubnetIDs) != "") {
		maxAge = Fresh
	}
	network, err := c.Network(ctx, spec.NetworkID, maxAge)
	if err != nil {
		return nil, err
	}
	if network.hides(spec.SubnetIDs) != "" {
		// Or else the subnet was made between the two listings.
		if network, err = c.Network(ctx, spec.NetworkID, Fresh); err != nil {
			return nil, err
		}
		if id := network.hides(spec.SubnetIDs); id != "" {
			return nil, network.errHidden(id)
		}
	}
	if id := network.lacks(spec.SubnetIDs); id != "" {
		c.subnetHomes.Forget(id)
		home, err := c.homeOf(ctx, id)
		if err != nil {
			return nil, err
		}
		if home.networkID == network.ID {
			return nil, fmt.Errorf("subnet %s is newer than the listing of its network", id) // passing
		}
		return nil, fmt.Errorf("%w spec: subnet %s is on network %s, not %s", pool.ErrInvalid, id, home.networkID, network.ID)
	}
	if len(network.Subnets) == 0 {
		return nil, fmt.Errorf("%w: network %s has no subnet", pool.ErrNoAddresses, network.ID)
	}
	return network, nil
}

// guessProject names a network's project before it is read: the one it had, or
// else that of the login. It returns "" if it has no guess.
func (c *Client) guessProject(networkID string) string {
	if known, ok := c.networks.Peek(networkID, AnyAge); ok {
		return known.ProjectID
	}
	if login, ok := c.service.GetAuthResult().(tokens.CreateResult); ok {
		if project, err := login.ExtractProject(); err == nil && project != nil {
			return project.ID
		}
	}
	return ""
}

// hides returns one of the subnets, or of all if none is named, that the network has but does not show.
func (n *Network) hides(subnetIDs []string) string {
	if len(subnetIDs) == 0 {
		subnetIDs = n.SubnetIDs
	}
	if id := n.lacks(subnetIDs); slices.Contains(n.SubnetIDs, id) {
		return id
	}
	return ""
}

// lacks returns the first of the subnets that the network does not have.
func (n *Network) lacks(subnetIDs []string) string {
	for _, id := range subnetIDs {
		if n.Subnets.Find(id) == nil {
			return id
		}
	}
	return ""
}

// Usable returns those of the reachable subnets that a Spec names or, if it
// names none, that are not reserved for other device owners.
func (c *Client) Usable(spec pool.Spec, reachable Subnets) Subnets {
	return reachable.Where(func(s *Subnet) bool {
		if len(spec.SubnetIDs) > 0 {
			return slices.Contains(spec.SubnetIDs, s.ID)
		}
		return len(s.ServiceTypes) == 0 || slices.Contains(s.ServiceTypes, c.driver.DeviceOwner)
	})
}

// Target finishes a resolved Spec with the subnets that its ports will have.
// The reachable ones matter only if it names none, and are nil if unknown.
func (c *Client) Target(spec pool.Spec, network *Network, reachable Subnets) pool.Target {
	var subnets Subnets
	if len(spec.SubnetIDs) > 0 {
		named := c.Usable(spec, network.Subnets)
		segment := named[0].SegmentID
		segmentKnown := !network.Routed() || segment != ""
		unasked := c.Usable(pool.Spec{}, network.Subnets).Where(func(s *Subnet) bool {
			return s.Automatic() && segmentKnown && s.SegmentID == segment && named.Find(s.ID) == nil
		})
		subnets = slices.Concat(named, unasked)
		spec.SubnetIDs = subnets.IDs()
	} else {
		subnets = c.Usable(spec, reachable)
		if !slices.ContainsFunc(subnets.Choices(), func(group Subnets) bool { return len(group) > 1 }) {
			spec.SubnetIDs = subnets.IDs()
		}
	}
	return pool.Target{
		Driver: c.driver.Name, Spec: spec, DrawsFrom: subnets.IDs(), NeedsAttach: c.driver.Subports || c.driver.Paired,
		SafeToOverrun: c.knownExtensions().SoundBulk(),
	}
}

// HostlessTarget is Target for ports that Neutron is never told the host of.
func (c *Client) HostlessTarget(spec pool.Spec, network *Network) (pool.Target, error) {
	target := c.Target(spec, network, network.Subnets)
	if network.Routed() && len(target.Spec.SubnetIDs) == 0 {
		return pool.Target{}, fmt.Errorf("%w spec: network %s is routed, where a port without a binding gets an address only if SubnetIDs is set", pool.ErrInvalid, network.ID)
	}
	return target, nil
}
