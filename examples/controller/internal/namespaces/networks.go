package namespaces

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/mtu"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/subnetpools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
)

// neutronTimeout bounds all the calls for one namespace.
const neutronTimeout = time.Minute

// Networks makes and deletes namespaces' networks in Neutron. Each step first
// looks for what an earlier attempt made, whose reply may have been lost.
type Networks struct {
	Client *gophercloud.ServiceClient
	// ProjectID owns the networks. Empty means the credentials' project.
	ProjectID    string
	SubnetPoolID string
	// MTU of zero is Neutron's default. A VM takes no subport with a larger MTU than its own.
	MTU int
}

// networkName is the one that Kuryr uses.
func (k Key) networkName() string { return string(k.UID) + "/" + k.Name }

func (n Networks) ensure(ctx context.Context, key Key, routerID string) (*subnets.Subnet, error) {
	ctx, cancel := context.WithTimeout(ctx, neutronTimeout)
	defer cancel()
	ids, err := n.find(ctx, key)
	if err != nil {
		return nil, err
	}
	if len(ids) == 0 {
		network, err := networks.Create(ctx, n.Client, mtu.CreateOptsExt{
			CreateOptsBuilder: networks.CreateOpts{Name: key.networkName(), ProjectID: n.ProjectID}, MTU: n.MTU,
		}).Extract()
		if err != nil {
			return nil, fmt.Errorf("create the network: %w", err)
		}
		ids = []string{network.ID}
	}
	subnet, err := n.ensureSubnet(ctx, key, ids[0])
	if err != nil || routerID == "" {
		return subnet, err
	}
	joined, err := n.routerPorts(ctx, routerID, subnet.NetworkID)
	if err != nil || len(joined) > 0 {
		return subnet, err
	}
	if err := routers.AddInterface(ctx, n.Client, routerID, routers.AddInterfaceOpts{SubnetID: subnet.ID}).Err; err != nil {
		return nil, fmt.Errorf("join the router %s: %w", routerID, err)
	}
	return subnet, nil
}

func (n Networks) ensureSubnet(ctx context.Context, key Key, networkID string) (*subnets.Subnet, error) {
	existing, err := inventory.List[subnets.Subnet](ctx, n.Client, "subnets", url.Values{"network_id": {networkID}})
	if err != nil {
		return nil, err
	}
	if len(existing) > 0 {
		return &existing[0], nil
	}
	source, err := subnetpools.Get(ctx, n.Client, n.SubnetPoolID).Extract()
	if err != nil {
		return nil, fmt.Errorf("read the subnet pool %s: %w", n.SubnetPoolID, err)
	}
	subnet, err := subnets.Create(ctx, n.Client, subnets.CreateOpts{
		Name: key.networkName(), ProjectID: n.ProjectID, NetworkID: networkID,
		SubnetPoolID: source.ID, IPVersion: gophercloud.IPVersion(source.IPversion), EnableDHCP: new(false),
	}).Extract()
	if err != nil {
		return nil, fmt.Errorf("create the subnet: %w", err)
	}
	return subnet, nil
}

// remove fails while a network has someone else's port, which is not ours to delete.
func (n Networks) remove(ctx context.Context, key Key, record v1.NamespaceNetworkSpec) error {
	ctx, cancel := context.WithTimeout(ctx, neutronTimeout)
	defer cancel()
	ids, err := n.find(ctx, key)
	if err != nil {
		return err
	}
	if record.NetworkID != "" && !slices.Contains(ids, record.NetworkID) {
		ids = append(ids, record.NetworkID) // renamed, or made by an older Kuryr
	}
	for _, id := range ids {
		joined, err := n.routerPorts(ctx, record.RouterID, id)
		if err != nil {
			return err
		}
		for _, port := range joined {
			if err := routers.RemoveInterface(ctx, n.Client, record.RouterID, routers.RemoveInterfaceOpts{PortID: port.ID}).Err; err != nil {
				return fmt.Errorf("leave the router %s: %w", record.RouterID, err)
			}
		}
		if err := networks.Delete(ctx, n.Client, id).Err; err != nil && !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			return fmt.Errorf("delete the network %s: %w", id, err)
		}
	}
	return nil
}

func (n Networks) find(ctx context.Context, key Key) ([]string, error) {
	query := url.Values{"name": {key.networkName()}}
	if n.ProjectID != "" {
		query.Set("project_id", n.ProjectID)
	}
	found, err := inventory.List[struct{ ID string }](ctx, n.Client, "networks", query)
	if err != nil {
		return nil, fmt.Errorf("look for the network: %w", err)
	}
	ids := make([]string, len(found))
	for i, network := range found {
		ids[i] = network.ID
	}
	return ids, nil
}

// interfaceOwners are the device owners of a router's interfaces. Its other ports, such as
// a distributed router's for SNAT, go with the interface and cannot be removed by themselves.
var interfaceOwners = []string{"network:router_interface", "network:router_interface_distributed", "network:ha_router_replicated_interface"}

func (n Networks) routerPorts(ctx context.Context, routerID, networkID string) ([]inventory.Port, error) {
	if routerID == "" {
		return nil, nil
	}
	return inventory.List[inventory.Port](ctx, n.Client, "ports", url.Values{"device_id": {routerID}, "network_id": {networkID}, "device_owner": interfaceOwners})
}
