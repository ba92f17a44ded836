package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"

	"github.com/gophercloud/gophercloud/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/drivers/doctor"
	"github.com/portpool/portpool/drivers/kuryrconf"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// connectNeutron's client reads its file again before each login, and so follows a mounted Secret.
func connectNeutron(ctx context.Context, o *options) (client *gophercloud.ServiceClient, err error) {
	switch {
	case o.fake:
		return fakeNeutron(o), nil
	case o.cloudConfig != "":
		client, err = cloud.ConnectFunc(ctx, func() (cloud.Credentials, error) { return cloud.LoadCloudConf(o.cloudConfig) })
	case o.conf.Credentials != nil && o.osCloud == "":
		client, err = cloud.ConnectFunc(ctx, func() (cloud.Credentials, error) { return kuryrCredentials(o.configFile) })
	default:
		client, err = cloud.Connect(ctx, o.osCloud)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to OpenStack: %w", err)
	}
	return client, nil
}

func kuryrCredentials(path string) (cloud.Credentials, error) {
	conf, err := kuryrconf.Load(path, unnamed)
	if err != nil {
		return cloud.Credentials{}, err
	}
	if conf.Credentials == nil {
		return cloud.Credentials{}, fmt.Errorf("%s has no credentials any more", path)
	}
	return *conf.Credentials, nil
}

func newPlanner(o *options, neutron *gophercloud.ServiceClient, cache, api client.Reader) (*plan.Planner, error) {
	// Reading existing ports needs no choice of driver.
	backend, err := o.conf.Backend(neutron, nil)
	return &plan.Planner{
		Policy: o.policy, Conf: o.conf, Cache: cache, API: api,
		Inventory: inventory.Inventory{Client: neutron, Backend: backend},
	}, err
}

// fakeNeutron also points the default Spec at the network it makes.
func fakeNeutron(o *options) *gophercloud.ServiceClient {
	// With a fixed seed, new ports would reuse the ids in an earlier run's records.
	fake := neutronfake.New(neutronfake.WithSeed(rand.Uint64()))
	network := fake.AddNetwork(neutronfake.NetworkOpts{Name: "pods", CIDRs: []string{"10.244.0.0/16"}})
	o.conf.Spec = pool.Spec{SubnetIDs: []string{network.Subnets[0].ID}}
	slog.Warn("using an in-memory Neutron: its ports carry no traffic, and vanish at exit", "network", network.ID)
	return fake.Client()
}

// reportMissingRights logs what `poolctl doctor` would find without making a port.
func reportMissingRights(ctx context.Context, spec pool.Spec, vif kuryrconf.VIF, neutron *gophercloud.ServiceClient) {
	if spec.NetworkID == "" && len(spec.SubnetIDs) == 0 {
		return // each namespace will have its own
	}
	ctx, cancel := context.WithTimeout(ctx, startUpTimeout)
	defer cancel()
	driver := map[kuryrconf.VIF]string{kuryrconf.NeutronVIF: doctor.Neutron, kuryrconf.NestedVLAN: doctor.Nested, kuryrconf.NestedMacvlan: doctor.Macvlan}[vif]
	report, err := doctor.Examine(ctx, neutron, doctor.Options{Spec: spec, Drivers: []string{driver}, WithoutPort: true})
	if err != nil {
		slog.Warn("cannot check the rights in Neutron", "err", err)
	}
	for _, finding := range report.Findings {
		if finding.Status.Compare(doctor.Limited) > 0 {
			slog.Warn(finding.Detail, "check", finding.Check, "status", finding.Status, "cause", finding.Cause)
		}
	}
}
