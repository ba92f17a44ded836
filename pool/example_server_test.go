package pool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// A service that boots Nova servers, such as CI runners, takes their ports from a pool.
func Example_servers() {
	must := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	fake := neutronfake.New()
	defer fake.Close()
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	client := fake.MemberClient(neutronfake.DefaultProjectID)
	listJobs := func(context.Context) ([]string, error) { return []string{"job-17"}, nil }

	config := pool.DefaultConfig("runners")
	config.Live = listJobs
	ports, err := neutron.New(client, config, neutron.WithoutBinding())
	must(err)
	go ports.Start(ctx) //nolint:errcheck // calls fail with its error too

	spec := pool.Spec{NetworkID: network.ID}
	must(ports.Prewarm(ctx, spec, 10))

	lease, err := ports.Acquire(ctx, pool.Request{Owner: "job-17", Spec: spec})
	must(err)
	fmt.Println("the server will be on", lease.Port.Addresses[0].Prefix.Masked())

	// The fake stands in for Nova, which you would ask to boot a server with this port, and later to delete it.
	must(fake.AttachToServer(lease.Port.ID, "6a1f0c52-9d3e-4b7a-8c45-2e0f7d91b3a6", "hypervisor-1"))
	must(fake.DetachFromServer(lease.Port.ID))

	must(ports.Release(ctx, "job-17"))
	// Output: the server will be on 10.0.0.0/24
}
