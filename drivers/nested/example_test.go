package nested_test

import (
	"context"
	"fmt"
	"log"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// A pod moves to another VM, and keeps its address.
func ExampleBackend_Bind() {
	cloud := neutronfake.New()
	defer cloud.Close()
	pods := cloud.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	cloud.AddVM(neutronfake.VMOpts{IP: "172.16.0.10"})
	cloud.AddVM(neutronfake.VMOpts{IP: "172.16.0.11"})

	manager, err := nested.New(cloud.Client(), pool.DefaultConfig("my-cluster"))
	if err != nil {
		log.Panic(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = manager.Start(ctx) }()

	before, err := manager.Acquire(ctx, pool.Request{Owner: "db-0", Spec: pool.Spec{Host: "172.16.0.10", NetworkID: pods.ID}})
	if err != nil {
		log.Panic(err)
	}
	after, err := manager.Bind(ctx, "db-0", pool.Placement{Host: "172.16.0.11"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("host:", after.Spec.Host)
	fmt.Println("same address:", after.Port.Addresses[0].Prefix == before.Port.Addresses[0].Prefix)
	// Output:
	// host: 172.16.0.11
	// same address: true
}
