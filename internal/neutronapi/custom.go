package neutronapi

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/portpool/portpool/pool"
)

// identity is the addresses and MAC that a new port must have. Its zero value lets Neutron choose.
type identity struct {
	Addresses []netip.Addr
	MAC       net.HardwareAddr
}

func (f identity) isZero() bool { return len(f.Addresses) == 0 && len(f.MAC) == 0 }

// applyTo fails on an address that the Spec's subnets do not have.
func (f identity) applyTo(port *newPort, spec pool.Spec, network *Network) error {
	if port.MAC = f.MAC.String(); len(f.Addresses) == 0 {
		return nil
	}
	port.FixedIPs = nil
	for _, address := range f.Addresses {
		subnets := network.Subnets.Where(func(s *Subnet) bool {
			return s.CIDR.Contains(address) && (len(spec.SubnetIDs) == 0 || slices.Contains(spec.SubnetIDs, s.ID))
		})
		switch {
		case len(subnets) == 0:
			return fmt.Errorf("%w address %s: it is in none of the subnets that a port on network %s and host %q can use",
				pool.ErrInvalid, address, network.ID, spec.Host)
		case !subnets[0].Automatic():
			port.FixedIPs = append(port.FixedIPs, FixedIP{SubnetID: subnets[0].ID, Address: address})
		case len(f.MAC) == 6 && address == eui64(subnets[0].CIDR, f.MAC):
			port.FixedIPs = append(port.FixedIPs, FixedIP{SubnetID: subnets[0].ID})
		default:
			return fmt.Errorf("%w address %s: subnet %s derives its addresses from the MAC, so ask for the MAC that gives it",
				pool.ErrInvalid, address, subnets[0].ID)
		}
	}
	return nil
}

// eui64 is the address that SLAAC gives a MAC (RFC 4291, appendix A).
func eui64(prefix netip.Prefix, mac net.HardwareAddr) netip.Addr {
	address := prefix.Addr().As16()
	copy(address[8:], []byte{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
	return netip.AddrFrom16(address)
}

// explain knows that with a chosen address, these refusals are no race between Neutron's workers.
func (f identity) explain(err error) error {
	if len(f.Addresses) > 0 && Refused(err, "IpAddressAlreadyAllocated", "IpAddressInUse") ||
		len(f.MAC) > 0 && Refused(err, "MacAddressInUse") {
		return Reclassify(err, pool.ErrAddressInUse)
	}
	return err
}

// leaseAttribute is a port's attribute that [pool.Attributes] sets.
type leaseAttribute struct {
	extension, name string
	value           any
	isSet           bool
}

func leaseAttributes(lease pool.Attributes) []leaseAttribute {
	pairs := []AddressPair{}
	for _, pair := range lease.AddressPairs {
		entry := AddressPair{IP: pair.Prefix.String(), MAC: pair.MAC.String()}
		if pair.Prefix.IsSingleIP() {
			entry.IP = pair.Prefix.Addr().String() // OVN takes only this form for a VIP
		}
		pairs = append(pairs, entry)
	}
	var policy *string
	if lease.QoSPolicyID != "" {
		policy = &lease.QoSPolicyID
	}
	return []leaseAttribute{
		{"allowed-address-pairs", "allowed_address_pairs", pairs, len(pairs) > 0},
		{"dns-integration", "dns_name", lease.DNSName, lease.DNSName != ""},
		{"qos", "qos_policy_id", policy, policy != nil},
	}
}

var errDropsDNSNames = fmt.Errorf("%w: the cloud lists the extension dns-integration, but does not store a port's dns_name", pool.ErrUnsupported)

// customize is Update for a change that has Attributes.
func (c *Client) customize(ctx context.Context, handle pool.Handle, change pool.Change) error {
	lease := *change.Attributes
	extensions, err := c.Extensions(ctx)
	if err != nil {
		return err
	}
	if _, drops := c.dropsDNSNames.Peek("", cacheLifetime); drops && lease.DNSName != "" {
		return errDropsDNSNames
	}
	wanted, resets := map[string]any{"device_id": lease.DeviceID}, map[string]any{}
	for _, a := range leaseAttributes(lease) {
		switch {
		case !a.isSet:
			resets[a.name] = a.value
		case extensions.MayHave(a.extension):
			wanted[a.name] = a.value
		default:
			return fmt.Errorf("%w: the cloud lacks the extension %s, which %s needs", pool.ErrUnsupported, a.extension, a.name)
		}
		// Neutron refuses an attribute whose extension is off, even an empty one.
		if extensions != nil && !extensions[a.extension] {
			delete(resets, a.name)
		}
	}
	port, err := c.updateWithResets(ctx, handle, change, wanted, resets)
	switch {
	case err != nil:
		return err
	case lease.DNSName != "" && port.DNSName == "":
		c.dropsDNSNames.Put("", struct{}{})
		return errDropsDNSNames
	}
	return c.checkOnTrunk(ctx, handle, change, &port)
}

// updateWithResets sends the resets unseen, which saves a read. An empty value
// takes the same right and extension as any other, so after a refusal it sends
// only those that the port needs.
func (c *Client) updateWithResets(ctx context.Context, handle pool.Handle, change pool.Change, wanted, resets map[string]any) (Port, error) {
	all := maps.Clone(wanted)
	maps.Copy(all, resets)
	port, err := c.update(ctx, handle, change, all)
	blamed := func(name string) bool { return Blames(err, name, "PolicyNotAuthorized", "HTTPBadRequest") }
	if !slices.ContainsFunc(slices.Collect(maps.Keys(resets)), blamed) {
		return port, err
	}
	if port, err = c.Port(ctx, handle.Port.ID); err != nil {
		return port, err
	}
	for _, r := range c.residue(&port, port.Description) {
		if value, ok := resets[r.attribute]; ok {
			wanted[r.attribute] = value
		}
	}
	change.Tags = nil // they were written first
	return c.update(ctx, handle, change, wanted)
}
