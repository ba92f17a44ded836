// Package macvlan pools ports for pods in virtual machines that have no trunk.
// Spec.Host is an address of the VM's port, which must be on the pods' network.
//
// A pod's port only reserves an address and a MAC. These become an allowed address
// pair of the VM's port, and the pod gets a macvlan interface on the VM's NIC. So:
//
//   - It suits ML2/OVS. OVN may drop a pod's traffic, because two ports have its MAC.
//   - The security groups of the VM's port filter its pods, and their own have no effect.
//   - A VM takes as many addresses as Neutron's max_allowed_address_pair, by default 10.
//     One more is [pool.ErrNoVLANs].
//   - Ports are reported as Active, with the VIFType "macvlan", though Neutron shows them DOWN and unbound.
//
// It needs the rights of a member of the project that owns the network and the VMs.
package macvlan

import (
	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/pool"
)

// Name is the driver's name in marks and keys, and its ports' VIFType.
const Name = "macvlan"

// New returns a Manager for macvlan ports. It makes no request and starts nothing.
// A nil client or a bad cfg is [pool.ErrInvalid].
func New(client *gophercloud.ServiceClient, cfg pool.Config) (*pool.Manager, error) {
	backend, err := NewBackend(client)
	if err != nil {
		return nil, err
	}
	return pool.New(backend, cfg)
}
