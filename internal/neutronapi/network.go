package neutronapi

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/pool"
)

// Network is a network with its subnets. It is shared, and never changed.
type Network struct {
	ID              string `json:"id"`
	ProjectID       string `json:"project_id"`
	MTU             int    `json:"mtu"`
	Shared          bool   `json:"shared"`
	External        bool   `json:"router:external"`
	PortSecurity    *bool  `json:"port_security_enabled"`
	L2Adjacency     *bool  `json:"l2_adjacency"`
	Type            string `json:"provider:network_type"` // empty if hidden, or if it has several segments
	PhysicalNetwork string `json:"provider:physical_network"`
	// SubnetIDs includes the subnets that policy hides from us.
	SubnetIDs []string `json:"subnets"`

	Subnets Subnets `json:"-"` // sorted by id
}

var networkFields = strings.Fields(`id project_id mtu shared router:external port_security_enabled l2_adjacency
	provider:network_type provider:physical_network subnets`)

// Routed reports whether each host reaches only some of the subnets.
func (n *Network) Routed() bool { return n.L2Adjacency != nil && !*n.L2Adjacency }

// surelyOwn reports whether the credentials have an owner's rights on the
// network: others see only networks that are shared with them, or external.
func (n *Network) surelyOwn() bool { return !n.Shared && !n.External }

// HasAutomaticSubnet reports a SLAAC or stateless DHCPv6 subnet.
func (n *Network) HasAutomaticSubnet() bool {
	return slices.ContainsFunc(n.Subnets, (*Subnet).Automatic)
}

func (n *Network) errHidden(subnetID string) error {
	return fmt.Errorf("%w: the credentials see network %s but not its subnet %s; they need the member role in project %s, or the network must be shared with theirs",
		pool.ErrForbidden, n.ID, subnetID, n.ProjectID)
}

func (n *Network) securesPorts() bool { return n.PortSecurity == nil || *n.PortSecurity }

// Subnet is a subnet as Neutron sends it.
type Subnet struct {
	ID           string       `json:"id"`
	NetworkID    string       `json:"network_id"`
	ProjectID    string       `json:"project_id"`
	SegmentID    string       `json:"segment_id"` // hidden from members
	CIDR         netip.Prefix `json:"cidr"`
	Gateway      netip.Addr   `json:"gateway_ip"`
	DNS          []netip.Addr `json:"dns_nameservers"`
	AddressMode  string       `json:"ipv6_address_mode"`
	RAMode       string       `json:"ipv6_ra_mode"`
	ServiceTypes []string     `json:"service_types"`
	Pools        []struct {
		Start, End netip.Addr
	} `json:"allocation_pools"`
	HostRoutes []struct {
		Destination netip.Prefix
		NextHop     netip.Addr
	} `json:"host_routes"`

	routes []pool.Route // HostRoutes, for all ports to share
}

var subnetFields = strings.Fields(`id network_id project_id segment_id cidr gateway_ip dns_nameservers
	ipv6_address_mode ipv6_ra_mode service_types allocation_pools host_routes`)

// Automatic reports a subnet from which Neutron gives every port an address, asked or not.
func (s *Subnet) Automatic() bool {
	is := func(mode string) bool { return mode == "slaac" || mode == "dhcpv6-stateless" }
	return is(s.AddressMode) || is(s.RAMode)
}

// Subnets is a list of subnets of one network.
type Subnets []*Subnet

// Find returns a subnet, or nil.
func (s Subnets) Find(id string) *Subnet {
	for _, subnet := range s {
		if subnet.ID == id {
			return subnet
		}
	}
	return nil
}

// Where returns the subnets that meet a condition.
func (s Subnets) Where(wanted func(*Subnet) bool) Subnets {
	return slices.DeleteFunc(slices.Clone(s), func(subnet *Subnet) bool { return !wanted(subnet) })
}

// IDs returns the subnets' ids, sorted.
func (s Subnets) IDs() []string {
	var ids []string
	for _, subnet := range s {
		ids = append(ids, subnet.ID)
	}
	slices.Sort(ids)
	return ids
}

// Choices groups the subnets by address family, leaving out automatic ones.
// Unless told otherwise, Neutron gives a port one address from each group.
func (s Subnets) Choices() []Subnets {
	var groups []Subnets
	for _, v4 := range []bool{true, false} {
		if group := s.Where(func(s *Subnet) bool { return s.CIDR.Addr().Is4() == v4 && !s.Automatic() }); len(group) > 0 {
			groups = append(groups, group)
		}
	}
	return groups
}

// Network returns a network, read no more than maxAge ago.
func (c *Client) Network(ctx context.Context, id string, maxAge time.Duration) (*Network, error) {
	return c.networks.Get(ctx, id, maxAge, func(ctx context.Context) (*Network, error) {
		found, err := c.readNetworks(ctx, []string{id})
		if err == nil && found[id] == nil {
			err = fmt.Errorf("network %s: %w", id, pool.ErrNotFound)
		}
		return found[id], err
	})
}

// networksOf returns those networks of the ports that can be seen. It reads the
// ones that are older than maxAge, or lack a subnet that a port has.
func (c *Client) networksOf(ctx context.Context, ports []Port, maxAge time.Duration) (map[string]*Network, error) {
	networks, stale := map[string]*Network{}, map[string]bool{}
	var staleIDs []string
	for i := range ports {
		id := ports[i].NetworkID
		if stale[id] {
			continue
		}
		if networks[id] == nil {
			networks[id], _ = c.networks.Peek(id, maxAge)
		}
		if n := networks[id]; n == nil || slices.ContainsFunc(ports[i].FixedIPs, func(ip FixedIP) bool { return n.Subnets.Find(ip.SubnetID) == nil }) {
			stale[id], staleIDs = true, append(staleIDs, id)
		}
	}
	if len(staleIDs) == 0 {
		return networks, nil
	}
	found, err := c.readNetworks(ctx, staleIDs)
	if err != nil {
		return nil, err
	}
	for _, id := range staleIDs {
		networks[id] = found[id]
	}
	return networks, nil
}

// readNetworks takes two listings at once, and brings the caches up to date.
func (c *Client) readNetworks(ctx context.Context, ids []string) (map[string]*Network, error) {
	var (
		networks []Network
		subnets  map[string]Subnets
		both     errgroup.Group
	)
	both.Go(func() (err error) {
		networks, err = listAmong(ctx, c, "networks", networkFields, "id", ids, func(n *Network) string { return n.ID })
		return err
	})
	both.Go(func() (err error) {
		subnets, err = c.listSubnets(ctx, ids)
		return err
	})
	if err := both.Wait(); err != nil {
		return nil, err
	}
	found := make(map[string]*Network, len(networks))
	for _, network := range networks {
		network.Subnets, found[network.ID] = subnets[network.ID], &network
	}
	for _, id := range ids {
		if network := found[id]; network != nil {
			c.networks.Put(id, network)
		} else {
			c.networks.Forget(id)
		}
	}
	return found, nil
}

// listSubnets returns them by network.
func (c *Client) listSubnets(ctx context.Context, networkIDs []string) (map[string]Subnets, error) {
	subnets, err := listAmong(ctx, c, "subnets", subnetFields, "network_id", networkIDs, func(s *Subnet) string { return s.NetworkID })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(subnets, func(a, b Subnet) int { return strings.Compare(a.ID, b.ID) })
	byNetwork := map[string]Subnets{}
	for _, subnet := range subnets {
		subnet.prepare()
		byNetwork[subnet.NetworkID] = append(byNetwork[subnet.NetworkID], &subnet)
		c.subnetHomes.Put(subnet.ID, subnetHome{subnet.NetworkID, subnet.ProjectID})
	}
	return byNetwork, nil
}

func (s *Subnet) prepare() {
	for _, route := range s.HostRoutes {
		s.routes = append(s.routes, pool.Route(route))
	}
	if len(s.DNS) == 0 {
		s.DNS = nil
	}
}

// subnetHome is what never changes about a subnet.
type subnetHome struct{ networkID, projectID string }

func (c *Client) homeOf(ctx context.Context, subnetID string) (subnetHome, error) {
	return c.subnetHomes.Get(ctx, subnetID, AnyAge, func(ctx context.Context) (subnetHome, error) {
		subnets, err := listAmong(ctx, c, "subnets", []string{"id", "network_id", "project_id"}, "id", []string{subnetID}, func(s *Subnet) string { return s.ID })
		if err != nil {
			return subnetHome{}, err
		}
		if len(subnets) == 0 {
			return subnetHome{}, fmt.Errorf("subnet %s: %w, or hidden from credentials that have no member role in its project", subnetID, pool.ErrNotFound)
		}
		return subnetHome{subnets[0].NetworkID, subnets[0].ProjectID}, nil
	})
}

// defaultGroup returns the id of a project's default security group.
func (c *Client) defaultGroup(ctx context.Context, projectID string) (string, error) {
	return c.defaultGroups.Get(ctx, projectID, Recent, func(ctx context.Context) (string, error) {
		type group struct {
			ID, Name  string
			ProjectID string `json:"project_id"`
		}
		// Neutron makes the group on first use, and a listing by tenant_id counts as one.
		groups, err := list[group](ctx, c, "security-groups", url.Values{
			"name": {"default"}, "tenant_id": {projectID}, "fields": {"id", "name", "project_id"},
		})
		if err != nil {
			return "", err
		}
		for _, g := range groups {
			if g.Name == "default" && strings.EqualFold(g.ProjectID, projectID) {
				return g.ID, nil
			}
		}
		return "", fmt.Errorf("default security group of project %s: %w; set the Spec's ProjectID to the credentials' project, or name its groups",
			projectID, pool.ErrNotFound)
	})
}
