package main

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const fakeHosts = 10

// site is a Neutron, and the network that the bench has made on it.
type site struct {
	client  *gophercloud.ServiceClient
	meter   *meter
	plugger plugger
	close   func()
	// rest lets the cloud finish what a clean-up set off before the next trial.
	rest time.Duration

	projectID, networkID, subnetID, groupID string
	// trunks has each VM's trunk id by its address.
	trunks map[string]string
}

func openSite(ctx context.Context, opts options) (*site, error) {
	if opts.Cloud == "" {
		return fakeSite(neutronfake.New(), opts), nil
	}
	client, err := cloud.Connect(ctx, opts.Cloud)
	if err != nil {
		return nil, err
	}
	s := newSite(client, opts, ovsPlugger{opts.ovsdb}, func() {})
	s.rest = 500 * time.Millisecond
	return s, nil
}

func newSite(client *gophercloud.ServiceClient, opts options, p plugger, closeSite func()) *site {
	m := newMeter(client.HTTPClient.Transport, opts.NoKeepAlive)
	client.HTTPClient.Transport = m
	return &site{client: client, meter: m, plugger: p, close: closeSite, trunks: map[string]string{}}
}

func fakeSite(fake *neutronfake.Server, opts options) *site {
	faster := func(c neutronfake.Cost) neutronfake.Cost {
		by := time.Duration(opts.FakeSpeed)
		return neutronfake.Cost{PerCall: c.PerCall / by, PerItem: c.PerItem / by, PerBinding: c.PerBinding / by}
	}
	latency := neutronfake.LabLatency()
	latency.Default = faster(latency.Default)
	for op, cost := range latency.Ops {
		latency.Ops[op] = faster(cost)
	}
	fake.Configure(neutronfake.WithLatency(latency))
	for _, ip := range opts.vms {
		fake.AddVM(neutronfake.VMOpts{IP: ip})
	}
	return newSite(fake.Client(), opts, fakePlugger{fake}, fake.Close)
}

// build makes a network and a group for the bench alone, so that every port on
// that network is the bench's to delete.
func (s *site) build(ctx context.Context, name, cidr string) error {
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil || !prefix.Addr().Is4() {
		return fmt.Errorf("--cidr %q is not an IPv4 subnet", cidr)
	}
	// An interrupt must not lose the id of something that was made.
	ctx = context.WithoutCancel(ctx)
	network, err := networks.Create(ctx, s.client, networks.CreateOpts{Name: name}).Extract()
	if err != nil {
		return fmt.Errorf("create a network: %w", err)
	}
	s.networkID, s.projectID = network.ID, network.ProjectID
	subnet, err := subnets.Create(ctx, s.client, subnets.CreateOpts{
		Name: name, NetworkID: network.ID, CIDR: cidr, IPVersion: gophercloud.IPv4, EnableDHCP: new(false),
	}).Extract()
	if err != nil {
		return fmt.Errorf("create a subnet: %w", err)
	}
	s.subnetID = subnet.ID
	group, err := groups.Create(ctx, s.client, groups.CreateOpts{Name: name}).Extract()
	if err != nil {
		return fmt.Errorf("create a security group: %w", err)
	}
	s.groupID = group.ID
	return nil
}

// demolish removes what build made, however far it got.
func (s *site) demolish(ctx context.Context) error {
	if s.networkID == "" {
		return nil
	}
	err := s.sweep(ctx)
	if err == nil {
		err = networks.Delete(ctx, s.client, s.networkID).Err
	}
	if err == nil && s.groupID != "" {
		err = groups.Delete(ctx, s.client, s.groupID).Err
	}
	return err
}

func (s *site) findTrunk(ctx context.Context, vm string) error {
	found, err := s.listPorts(ctx, url.Values{"fixed_ips": {"ip_address=" + vm}})
	if err != nil {
		return err
	}
	var ids []string
	for _, p := range found {
		if p.Trunk.ID != "" {
			ids = append(ids, p.Trunk.ID)
		}
	}
	if len(ids) != 1 {
		return fmt.Errorf("--vms: %d trunks have a parent port with the address %q", len(ids), vm)
	}
	s.trunks[vm] = ids[0]
	return nil
}

func (s *site) spec(host string) pool.Spec {
	return pool.Spec{
		Host: host, ProjectID: s.projectID, NetworkID: s.networkID,
		SubnetIDs: []string{s.subnetID}, SecurityGroupIDs: []string{s.groupID},
	}
}

type port struct {
	ID          string `json:"id"`
	DeviceOwner string `json:"device_owner"`
	VIFType     string `json:"binding:vif_type"`
	Trunk       struct {
		ID string `json:"trunk_id"`
	} `json:"trunk_details"`
}

// listPorts is not counted. It decodes little, to leave the CPU to what is measured.
func (s *site) listPorts(ctx context.Context, filter url.Values) ([]port, error) {
	filter["fields"] = []string{"id", "device_owner", "trunk_details"}
	var all []port
	for next := s.client.ServiceURL("ports") + "?" + filter.Encode(); next != ""; {
		var page struct {
			Ports []port             `json:"ports"`
			Links []gophercloud.Link `json:"ports_links"`
		}
		_, err := s.client.Get(uncounted(ctx), next, &page, nil) //nolint:bodyclose // gophercloud closes it.
		if err == nil {
			next, err = gophercloud.ExtractNextURL(page.Links)
		}
		if err != nil {
			return nil, fmt.Errorf("list ports: %w", err)
		}
		all = append(all, page.Ports...)
	}
	return all, nil
}
