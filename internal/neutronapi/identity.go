package neutronapi

import (
	"fmt"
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

// IsSLAAC reports an address that derives from a MAC.
func IsSLAAC(address netip.Addr, mac net.HardwareAddr) bool {
	return address.Is6() && len(mac) == 6 && address == eui64(netip.PrefixFrom(address, 64), mac)
}

// explain knows that with a chosen address, these refusals are no race between Neutron's workers.
func (f identity) explain(err error) error {
	if len(f.Addresses) > 0 && Refused(err, "IpAddressAlreadyAllocated", "IpAddressInUse") ||
		len(f.MAC) > 0 && Refused(err, "MacAddressInUse") {
		return Reclassify(err, pool.ErrAddressInUse)
	}
	return err
}
