package neutronapi

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/portpool/portpool/pool"
)

// AddressPair is an allowed address pair. IP is an address or a prefix.
type AddressPair struct {
	IP  string `json:"ip_address"`
	MAC string `json:"mac_address,omitempty"`
}

// Address returns the one address that a pair allows. A wider prefix is about no port in particular.
func (p AddressPair) Address() (netip.Addr, bool) {
	if prefix, err := netip.ParsePrefix(p.IP); err == nil {
		return prefix.Addr(), prefix.IsSingleIP()
	}
	address, err := netip.ParseAddr(p.IP)
	return address, err == nil
}

// pairHolder is a port that was seen with an address among its pairs. It is
// remembered after the pair is gone, because OVN goes on treating the port of
// that address as virtual, and never lets it turn ACTIVE.
type pairHolder struct{ portID, mac string }

// maxHolders bounds what is remembered of a VIP whose holders come and go.
const maxHolders = 8

func pairKey(networkID string, address netip.Addr) string { return networkID + " " + address.String() }

func isVIPOf(portID string) string { return "is, or was, an allowed address pair of port " + portID }

func (c *Client) notePairs(p *Port) {
	for _, pair := range p.AddressPairs {
		if address, ok := pair.Address(); ok {
			key, holder := pairKey(p.NetworkID, address), pairHolder{p.ID, pair.MAC}
			known, _ := c.pairs.Peek(key, AnyAge)
			if !slices.Contains(known, holder) {
				known = append([]pairHolder{holder}, known[:min(len(known), maxHolders-1)]...)
			}
			c.pairs.Put(key, known)
		}
	}
}

// pairHolders returns the other ports that were seen to allow one of a port's addresses.
func (c *Client) pairHolders(p *Port) (ids []string) {
	if c.driver.Paired && p.isSingleUse() {
		return nil // the last port with the chosen address was such a pair itself, and a read may still show that
	}
	for _, ip := range p.FixedIPs {
		known, _ := c.pairs.Peek(pairKey(p.NetworkID, ip.Address), AnyAge)
		for _, holder := range known {
			if ours := c.driver.Paired && strings.EqualFold(holder.mac, p.MAC); !ours && holder.portID != p.ID {
				ids = append(ids, holder.portID)
			}
		}
	}
	return ids
}

// spoilNewVIPs finds the new ports that were given an address which another port
// still allows, as happens once we have deleted a VIP's port. Only a port with a
// remembered address costs a request.
func (c *Client) spoilNewVIPs(ctx context.Context, ports []Port, made []pool.Observation) {
	for i := range ports {
		p := &ports[i]
		ids := c.pairHolders(p)
		if len(ids) == 0 {
			continue
		}
		holders, err := c.portsByID(ctx, ids, neighbourFields)
		if err != nil {
			// This port goes, but the request is not refused. With %v, the read's failure is not taken for the port's.
			made[i].Spoiled = isVIPOf(ids[0])
			made[i].Defect = fmt.Errorf("cannot tell whether port %s still allows the address of port %s: %v", ids[0], p.ID, err) //nolint:errorlint // See above.
			continue
		}
		for _, ip := range p.FixedIPs {
			c.pairs.Forget(pairKey(p.NetworkID, ip.Address))
		}
		for j := range holders {
			c.notePairs(&holders[j])
		}
		if ids = c.pairHolders(p); len(ids) > 0 {
			made[i].Spoiled = isVIPOf(ids[0])
		}
	}
}
