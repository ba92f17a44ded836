package neutronapi

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/portpool/portpool/pool"
)

// Fixed is the addresses and MAC that a new port must have. Its zero value lets Neutron choose.
type Fixed struct {
	Addresses []netip.Addr
	MAC       net.HardwareAddr
}

func (f Fixed) isZero() bool { return len(f.Addresses) == 0 && len(f.MAC) == 0 }

// applyTo fails on an address that the Spec's subnets do not have.
func (f Fixed) applyTo(port *newPort, spec pool.Spec, network *Network) error {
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
func (f Fixed) explain(err error) error {
	if len(f.Addresses) > 0 && Refused(err, "IpAddressAlreadyAllocated", "IpAddressInUse") ||
		len(f.MAC) > 0 && Refused(err, "MacAddressInUse") {
		return Reclassify(err, pool.ErrAddressInUse)
	}
	return err
}

// UpdateAttributes implements [pool.Customizer.UpdateAttributes].
func (c *Client) UpdateAttributes(ctx context.Context, handle pool.Handle, change pool.Change, lease pool.Attributes) error {
	extensions, err := c.Extensions(ctx)
	if err != nil {
		return err
	}
	pairs := []map[string]string{}
	for _, pair := range lease.AddressPairs {
		entry := map[string]string{"ip_address": pair.Prefix.String()}
		if pair.Prefix.IsSingleIP() {
			entry["ip_address"] = pair.Prefix.Addr().String() // OVN takes only this form for a VIP
		}
		if len(pair.MAC) > 0 {
			entry["mac_address"] = pair.MAC.String()
		}
		pairs = append(pairs, entry)
	}
	var policy *string
	if lease.QoSPolicyID != "" {
		policy = &lease.QoSPolicyID
	}
	attributes := map[string]any{"device_id": lease.DeviceID}
	for _, optional := range []struct {
		extension, attribute string
		value                any
		isSet                bool
	}{
		{"allowed-address-pairs", "allowed_address_pairs", pairs, len(pairs) > 0},
		{"dns-integration", "dns_name", lease.DNSName, lease.DNSName != ""},
		{"qos", "qos_policy_id", policy, policy != nil},
	} {
		// Neutron refuses an attribute whose extension is off, even an empty one.
		if extensions[optional.extension] || extensions == nil && optional.isSet {
			attributes[optional.attribute] = optional.value
		} else if optional.isSet {
			return fmt.Errorf("%w: the cloud lacks the extension %s, which %s needs", pool.ErrUnsupported, optional.extension, optional.attribute)
		}
	}
	return c.update(ctx, handle, change, attributes)
}
