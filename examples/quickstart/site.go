package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const readTimeout = time.Minute

// site is a Neutron, and the kind of port that the pods want from it.
type site struct {
	client    *gophercloud.ServiceClient
	spec      pool.Spec
	title     string
	simulated bool
}

func fakeSite(opts options) (s site, closeFake func()) {
	fake := neutronfake.New(neutronfake.WithLatency(neutronfake.LabLatency()))
	network := fake.AddNetwork(neutronfake.NetworkOpts{Name: "pods", CIDRs: []string{"10.0.0.0/24"}})
	return site{
		client:    fake.Client(),
		spec:      pool.Spec{Host: cmp.Or(opts.host, "node-1"), NetworkID: network.ID},
		title:     "a fake Neutron that is as slow as a small real one. All times are simulated",
		simulated: true,
	}, fake.Close
}

func cloudSite(ctx context.Context, opts options) (site, error) {
	client, err := cloud.Connect(ctx, opts.cloud)
	if err != nil {
		return site{}, err
	}
	subnet, err := findSubnet(ctx, client, opts.subnet)
	if err != nil {
		return site{}, err
	}
	return site{
		client: client,
		spec:   pool.Spec{Host: opts.host, NetworkID: subnet.NetworkID, SubnetIDs: []string{subnet.ID}},
		title:  fmt.Sprintf("the cloud %q, subnet %s", opts.cloud, subnet.CIDR),
	}, nil
}

func findSubnet(ctx context.Context, client *gophercloud.ServiceClient, nameOrID string) (subnets.Subnet, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	filter := subnets.ListOpts{Name: nameOrID}
	if uuid.Validate(nameOrID) == nil {
		filter = subnets.ListOpts{ID: nameOrID}
	}
	pages, err := subnets.List(client, filter).AllPages(ctx)
	if err != nil {
		return subnets.Subnet{}, fmt.Errorf("list subnets: %w", err)
	}
	switch found, err := subnets.ExtractSubnets(pages); {
	case err != nil:
		return subnets.Subnet{}, err
	case len(found) == 0:
		return subnets.Subnet{}, fmt.Errorf("no subnet has the name or id %q", nameOrID)
	case len(found) > 1:
		return subnets.Subnet{}, fmt.Errorf("%d subnets are named %q; give an id", len(found), nameOrID)
	default:
		return found[0], nil
	}
}

// listPorts asks Neutron, not the pool, for the ports that carry a deployment's mark.
func (s site) listPorts(ctx context.Context, id string) ([]ports.Port, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	pages, err := ports.List(s.client, ports.ListOpts{NetworkID: s.spec.NetworkID}).AllPages(ctx)
	if err != nil {
		return nil, fmt.Errorf("list ports: %w", err)
	}
	all, err := ports.ExtractPorts(pages)
	ours := slices.DeleteFunc(all, func(p ports.Port) bool {
		mark, ok := pool.ParseMark(p.Description)
		return !ok || mark.ID != id
	})
	slices.SortFunc(ours, func(a, b ports.Port) int { return strings.Compare(a.Name, b.Name) })
	return ours, err
}
