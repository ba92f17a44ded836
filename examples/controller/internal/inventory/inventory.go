// Package inventory asks Neutron what the pool cannot tell: which port has an
// address, and what is on a network. It only reads.
package inventory

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/pool"
)

// KuryrOwner is the device owner that Kuryr gives a new port.
const KuryrOwner = "compute:kuryr"

// Inventory is safe for concurrent use. Its methods block on Neutron.
type Inventory struct {
	Client *gophercloud.ServiceClient
	// Backend has the deployment's drivers.
	Backend pool.Backend
}

// Port is a port as a listing shows it.
type Port struct {
	ID          string    `json:"id"`
	NetworkID   string    `json:"network_id"`
	Tags        []string  `json:"tags"`
	Description string    `json:"description"`
	DeviceOwner string    `json:"device_owner"`
	FixedIPs    []FixedIP `json:"fixed_ips"`
	// Trunk is set for a trunk's parent.
	Trunk *struct{} `json:"trunk_details"`
}

// FixedIP is one of a port's addresses.
type FixedIP struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address"`
}

// MarkedBy reports whether the port has the mark of the deployment with this id.
func (p Port) MarkedBy(id string) bool {
	mark, ok := pool.ParseMark(p.Description)
	return ok && mark.ID == id
}

// Marked reports whether the port has any deployment's mark.
func (p Port) Marked() bool {
	_, ok := pool.ParseMark(p.Description)
	return ok
}

// LooksLikeKuryrs reports whether the port has no mark, and a device owner that Kuryr's have.
func (p Port) LooksLikeKuryrs() bool {
	return !p.Marked() && (p.DeviceOwner == KuryrOwner || p.DeviceOwner == "trunk:subport")
}

// At lists the ports that have one of the addresses, on any network.
func (i Inventory) At(ctx context.Context, addresses ...netip.Addr) ([]Port, error) {
	values := make([]string, len(addresses))
	for n, address := range addresses {
		values[n] = "ip_address=" + address.String()
	}
	return i.Where(ctx, "fixed_ips", values...)
}

// Where lists, once each, the ports whose field has one of the values. None may be empty.
func (i Inventory) Where(ctx context.Context, field string, values ...string) ([]Port, error) {
	found, err := ListBy[Port](ctx, i.Client, "ports", field, values, "id", "network_id", "tags", "description", "device_owner", "fixed_ips", "trunk_details")
	slices.SortFunc(found, func(a, b Port) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(found, func(a, b Port) bool { return a.ID == b.ID }), err
}

// Observe returns the ports that keep accepts as the drivers see them, with their hosts.
func (i Inventory) Observe(ctx context.Context, listed []Port, keep func(Port) bool) ([]pool.Observation, error) {
	var handles []pool.Handle
	for _, port := range listed {
		if keep(port) {
			handles = append(handles, pool.Handle{Port: pool.Port{ID: port.ID}})
		}
	}
	if len(handles) == 0 {
		return nil, nil
	}
	seen, err := i.Backend.List(ctx, pool.Query{Ports: handles})
	if err != nil {
		return nil, fmt.Errorf("read ports by id: %w", err)
	}
	return seen, nil
}

// Prefixes returns the ranges of a Spec's subnets or, if it names none, of its network's.
func (i Inventory) Prefixes(ctx context.Context, spec pool.Spec) ([]netip.Prefix, error) {
	field, values := "id", spec.SubnetIDs
	if len(values) == 0 {
		field, values = "network_id", []string{spec.NetworkID}
	}
	found, err := ListBy[struct{ CIDR string }](ctx, i.Client, "subnets", field, values)
	if err != nil {
		return nil, err
	}
	prefixes := make([]netip.Prefix, len(found))
	for n, subnet := range found {
		prefixes[n], _ = netip.ParsePrefix(subnet.CIDR)
	}
	return prefixes, nil
}
