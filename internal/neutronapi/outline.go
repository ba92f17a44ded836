package neutronapi

// Neutron takes twice as long to show a network as to list its subnets. A first
// port whose Spec leaves no default to the network needs only the subnets before
// its create, so the rest is read beside that. Until then the network is an
// outline: a Network with nothing but its ID and Subnets.

import (
	"context"
	"sync"
	"time"

	"github.com/portpool/portpool/pool"
)

// createHeadStart keeps the read from reaching Neutron together with the create.
// One API worker would take both, and the create would be no sooner done.
const createHeadStart = 30 * time.Millisecond

// outline returns nil if the Spec needs the whole network, or that is at hand.
func (c *Client) outline(ctx context.Context, spec pool.Spec) (*Network, error) {
	_, known := c.networks.Peek(spec.NetworkID, Recent)
	if known || spec.ProjectID == "" || len(spec.SubnetIDs) == 0 || len(spec.SecurityGroupIDs) == 0 {
		return nil, nil
	}
	outline, err := c.outlines.Get(ctx, spec.NetworkID, Recent, func(ctx context.Context) (*Network, error) {
		subnets, err := c.listSubnets(ctx, []string{spec.NetworkID})
		return &Network{ID: spec.NetworkID, Subnets: subnets[spec.NetworkID]}, err
	})
	// The network tells why a subnet is missing, and which automatic ones a port gets.
	if err != nil || outline.lacks(spec.SubnetIDs) != "" || outline.HasAutomaticSubnet() {
		c.outlines.Forget(spec.NetworkID)
		return nil, err
	}
	return outline, nil
}

// takeOutline returns a network's outline to one create, unless the whole network is at hand.
func (c *Client) takeOutline(networkID string) *Network {
	outline, _ := c.outlines.Peek(networkID, Recent)
	c.outlines.Forget(networkID)
	if _, known := c.networks.Peek(networkID, AnyAge); known {
		return nil
	}
	return outline
}

// postBesideLookup creates one port on an outlined network, and meanwhile reads the
// rest of that into the cache. If the read fails, whoever needs it reads again.
func (c *Client) postBesideLookup(ctx context.Context, order pool.Order, outline *Network) ([]Port, error) {
	var beside sync.WaitGroup
	defer beside.Wait()
	headStart, posted := context.WithTimeout(ctx, createHeadStart)
	defer posted()
	beside.Go(func() {
		<-headStart.Done()
		ids := []string{outline.ID}
		if networks, err := c.listNetworks(ctx, ids); err == nil {
			c.rememberNetworks(ids, networks, map[string]Subnets{outline.ID: outline.Subnets})
		}
	})
	return c.postWithTags(ctx, c.template(order, outline), order.Tags, 1)
}
