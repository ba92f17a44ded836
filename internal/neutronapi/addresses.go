package neutronapi

import (
	"context"
	"maps"
	"math"
	"math/big"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/portpool/portpool/pool"
)

// plenty stands for any larger count, such as an IPv6 subnet's, and can be summed without overflow.
const plenty = math.MaxInt32 >> 8

// FreeAddresses implements [pool.AddressCounter].
func (c *Client) FreeAddresses(ctx context.Context, networkID string) (map[string]int, error) {
	networkID = strings.ToLower(networkID)
	if _, refused := c.uncounted.Peek(networkID, cacheLifetime); !refused {
		free, err := c.availability(ctx, networkID)
		if !hidden(err) {
			return free, err
		}
		if unlessRefused(err) == nil {
			c.uncounted.Put(networkID, struct{}{})
		}
	}
	return c.countPorts(ctx, networkID)
}

// availability asks Neutron, which takes the admin role.
func (c *Client) availability(ctx context.Context, networkID string) (map[string]int, error) {
	var reply struct {
		Network *struct {
			Subnets []struct {
				ID    string  `json:"subnet_id"`
				Total float64 `json:"total_ips"` // beyond any integer type for IPv6
				Used  float64 `json:"used_ips"`
			} `json:"subnet_ip_availability"`
		} `json:"network_ip_availability"`
	}
	err := c.do(ctx, call{
		op: "read IP availability", method: http.MethodGet, path: []string{"network-ip-availabilities", networkID},
		read: into(&reply, func() bool { return reply.Network != nil }),
	})
	if err != nil {
		return nil, err
	}
	free := map[string]int{}
	for _, subnet := range reply.Network.Subnets {
		free[subnet.ID] = int(max(0, min(subnet.Total-subnet.Used, plenty)))
	}
	return free, nil
}

// countPorts serves a member, who sees every port on its own networks but only its own on others.
func (c *Client) countPorts(ctx context.Context, networkID string) (map[string]int, error) {
	network, err := c.Network(ctx, networkID, Recent)
	if err != nil || !network.surelyOwn() {
		return nil, err
	}
	return c.countVisible(ctx, network, network.Subnets)
}

func (c *Client) countVisible(ctx context.Context, network *Network, subnets Subnets) (map[string]int, error) {
	type holder struct {
		FixedIPs []FixedIP `json:"fixed_ips"`
	}
	ports, err := list[holder](ctx, c, "ports", url.Values{"network_id": {network.ID}, "fields": {"id", "fixed_ips"}})
	if err != nil {
		return nil, err
	}
	free := map[string]int{}
	for _, subnet := range subnets {
		free[subnet.ID] = subnet.capacity()
	}
	for _, port := range ports {
		for _, ip := range port.FixedIPs {
			if subnet := subnets.Find(ip.SubnetID); subnet != nil && subnet.allocates(ip.Address) && free[subnet.ID] > 0 {
				free[subnet.ID]--
			}
		}
	}
	return free, nil
}

func (s *Subnet) capacity() int {
	total := new(big.Int)
	for _, p := range s.Pools {
		total.Add(total, new(big.Int).SetBytes(p.End.AsSlice()))
		total.Sub(total, new(big.Int).SetBytes(p.Start.AsSlice()))
		total.Add(total, big.NewInt(1))
	}
	if s.Automatic() || total.Cmp(big.NewInt(plenty)) > 0 {
		return plenty
	}
	return int(total.Int64())
}

func (s *Subnet) allocates(address netip.Addr) bool {
	for _, p := range s.Pools {
		if p.Start.Compare(address) <= 0 && address.Compare(p.End) <= 0 {
			return true
		}
	}
	return false
}

// Room is the free addresses of a network's subnets, as far as they could be counted.
type Room map[string]int

// Room counts for a survey, where a wrong "full" turns a host away. Neutron's
// count of used addresses includes those outside the allocation pools, such as
// a router's, so a subnet that seems full is counted again by its ports.
func (c *Client) Room(ctx context.Context, network *Network) (Room, error) {
	free, err := c.FreeAddresses(ctx, network.ID)
	if err != nil {
		return nil, err
	}
	_, byPorts := c.uncounted.Peek(network.ID, cacheLifetime)
	full := network.Subnets.Where(func(s *Subnet) bool { n, counted := free[s.ID]; return counted && n == 0 })
	if byPorts || len(full) == 0 {
		return free, nil
	}
	exact, err := c.countVisible(ctx, network, full)
	maps.Copy(free, exact)
	return free, err
}

// HasAddress says whether the usable subnets can address one more port of a Spec.
func (r Room) HasAddress(spec pool.Spec, usable Subnets) pool.Verdict {
	if len(usable) == 0 || len(usable) < len(spec.SubnetIDs) {
		return pool.VerdictNo
	}
	needs := usable.Choices()
	if len(spec.SubnetIDs) > 0 {
		needs = slices.Collect(slices.Chunk(usable, 1))
	}
	verdict := pool.VerdictYes
	for _, anyOf := range needs {
		switch {
		case slices.ContainsFunc(anyOf, func(s *Subnet) bool { return r[s.ID] > 0 }):
		case slices.ContainsFunc(anyOf, func(s *Subnet) bool { _, counted := r[s.ID]; return !counted }):
			verdict = pool.VerdictUnknown
		default:
			return pool.VerdictNo
		}
	}
	return verdict
}
