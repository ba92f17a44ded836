package pool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	fake := neutronfake.New()
	defer fake.Close()
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})

	ports, err := neutron.New(fake.Client(), pool.DefaultConfig("my-cluster"))
	if err != nil {
		log.Panic(err)
	}
	go ports.Start(ctx) //nolint:errcheck // calls fail with its error too

	spec := pool.Spec{Host: "node-1", NetworkID: network.ID}
	lease, err := ports.Acquire(ctx, pool.Request{Owner: "default/web-1", Spec: spec})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(lease.Owner, "is on", lease.Port.Addresses[0].Prefix.Masked())

	if err := ports.Release(ctx, lease.Owner); err != nil {
		log.Panic(err)
	}
	// Output: default/web-1 is on 10.0.0.0/24
}
