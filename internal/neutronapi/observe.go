package neutronapi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/portpool/portpool/pool"
)

// MaxAge says how old the networks and hosts may be that describe a query's
// ports. A reconcile renews them, so that recycling can do without.
func MaxAge(query pool.Query) time.Duration {
	if query.MarkID != "" {
		return Fresh
	}
	return AnyAge
}

// Observe describes each port, in order, as far as the port and its network tell.
func (c *Client) Observe(ctx context.Context, ports []Port, maxAge time.Duration) ([]pool.Observation, error) {
	networks, err := c.networksOf(ctx, ports, maxAge)
	if err != nil {
		return nil, err
	}
	return c.observe(ports, networks), nil
}

func (c *Client) observe(ports []Port, networks map[string]*Network) []pool.Observation {
	shared := interner{texts: map[string]string{}, sets: map[string][]string{}, objects: map[string]json.RawMessage{}}
	seen := make([]pool.Observation, len(ports))
	for i := range ports {
		seen[i] = c.describe(&ports[i], networks[ports[i].NetworkID], shared)
	}
	return seen
}

// describe takes a nil network for one that cannot be seen.
func (c *Client) describe(p *Port, network *Network, shared interner) pool.Observation {
	subnetIDs := make([]string, len(p.FixedIPs))
	for i, ip := range p.FixedIPs {
		subnetIDs[i] = ip.SubnetID
	}
	o := pool.Observation{
		Handle: pool.Handle{
			Driver: c.driver.Name,
			Spec: pool.Spec{
				ProjectID: shared.text(p.ProjectID), NetworkID: shared.text(p.NetworkID), SubnetIDs: shared.set(subnetIDs),
				SecurityGroupIDs: shared.set(p.Groups), Security: p.security(), VNICType: shared.text(cmp.Or(p.VNICType, "normal")),
			},
			Port: pool.Port{ID: p.ID, Active: p.Status == "ACTIVE", VIFType: shared.text(p.VIFType), VIFDetails: shared.object(p.VIFDetails)},
		},
		Name: shared.text(p.Name), Description: shared.text(p.Description), Tags: shared.set(p.Tags),
		InUse:   p.DeviceID != "" || p.Trunk != nil || isNetworkOwner(p.DeviceOwner),
		TakenBy: c.takenBy(p), Disabled: p.disabled(), Age: p.age,
	}
	if p.Groups == nil && !c.knownExtensions().MayHave("security-group") {
		o.Spec.Security = pool.SecurityOff
	}
	if c.driver.Paired {
		o.Tags = shared.set(slices.DeleteFunc(slices.Clone(p.Tags), isCarrierTag))
	}
	for _, r := range c.residue(p, p.Description) {
		o.Residue = append(o.Residue, r.attribute)
	}
	if p.Trunk != nil {
		o.Spoiled = "is the parent of a trunk"
	} else if len(o.Spec.SubnetIDs) < len(p.FixedIPs) && !p.isSingleUse() {
		o.Spoiled = "has two addresses in one subnet"
	}
	o.Defect = p.wire(&o.Port, network)
	if !c.driver.Subports {
		o.Spec.Host, o.Port.Profile = shared.text(p.Host), shared.object(json.RawMessage(p.Profile.text))
		o.Defect = cmp.Or(p.bindingDefect(), o.Defect)
		if p.LooksLikeSubport() {
			o.InUse, o.Spoiled = true, "is a subport of a trunk"
		}
	}
	if mayWait := c.driver.binds() && p.Host == "" && network != nil && network.Routed(); o.Defect == nil && len(p.FixedIPs) == 0 && !mayWait {
		o.Defect = fmt.Errorf("%w: port %s has no address", pool.ErrNoAddresses, p.ID)
	}
	return o
}

// isSingleUse reports a port whose owner chose its addresses, and which no other will get.
func (p *Port) isSingleUse() bool {
	mark, _ := pool.ParseMark(p.Description)
	return mark.SingleUse
}

func (p *Port) security() pool.Security {
	switch {
	case p.PortSecurity != nil && !*p.PortSecurity:
		return pool.SecurityOff
	case len(p.Groups) == 0:
		return pool.DenyAll
	default:
		return pool.SecurityGroups
	}
}

func (p *Port) bindingDefect() error {
	switch {
	case p.Host != "" && p.VIFType == "binding_failed":
		return fmt.Errorf("%w %q: Neutron failed to bind port %s; the host is unknown, down or off the network", pool.ErrBinding, p.Host, p.ID)
	case p.Host != "" && p.VIFType == "unbound":
		return fmt.Errorf("%w: port %s is not bound to host %q yet", pool.ErrNotReady, p.ID, p.Host)
	default:
		return nil
	}
}

// wire fills in what a CNI plugin needs, with IPv4 addresses first, and says what is missing.
func (p *Port) wire(port *pool.Port, network *Network) error {
	mac, err := net.ParseMAC(p.MAC)
	if err != nil {
		return fmt.Errorf("%w MAC address %q on port %s", pool.ErrInvalid, p.MAC, p.ID)
	}
	port.MAC = mac
	if network == nil {
		return fmt.Errorf("network %s of port %s: %w", p.NetworkID, p.ID, pool.ErrNotFound)
	}
	port.MTU = network.MTU
	port.Addresses = slices.Grow(port.Addresses, len(p.FixedIPs))
	for _, ip := range p.FixedIPs {
		subnet := network.Subnets.Find(ip.SubnetID)
		if subnet == nil && slices.Contains(network.SubnetIDs, ip.SubnetID) {
			return network.errHidden(ip.SubnetID)
		}
		if subnet == nil {
			return fmt.Errorf("subnet %s of port %s: %w", ip.SubnetID, p.ID, pool.ErrNotFound)
		}
		port.Addresses = append(port.Addresses, pool.Address{
			SubnetID: subnet.ID, Prefix: netip.PrefixFrom(ip.Address, subnet.CIDR.Bits()),
			Gateway: subnet.Gateway, Routes: subnet.routes, DNS: subnet.DNS,
		})
	}
	slices.SortFunc(port.Addresses, func(a, b pool.Address) int { return a.Prefix.Addr().Compare(b.Prefix.Addr()) })
	return nil
}

// interner keeps one copy of the values that repeat between ports, since the
// Manager holds on to them for as long as the port lives.
type interner struct {
	texts   map[string]string
	sets    map[string][]string
	objects map[string]json.RawMessage
}

func (in interner) text(text string) string {
	if known, ok := in.texts[text]; ok {
		return known
	}
	in.texts[text] = text
	return text
}

// set returns the values sorted and without repeats.
func (in interner) set(values []string) []string {
	if len(values) == 0 {
		return nil
	}
	key := strings.Join(values, "\x00")
	if in.sets[key] == nil {
		in.sets[key] = slices.Clip(slices.Compact(slices.Sorted(slices.Values(values))))
	}
	return in.sets[key]
}

func (in interner) object(object json.RawMessage) json.RawMessage {
	if len(object) == 0 || string(object) == "null" {
		return nil
	}
	if known, ok := in.objects[string(object)]; ok {
		return known
	}
	in.objects[string(object)] = object
	return object
}
