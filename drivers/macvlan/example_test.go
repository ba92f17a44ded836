package macvlan_test

import (
	"context"
	"fmt"
	"log"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func Example() {
	fake := neutronfake.New()
	defer fake.Close()
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	vm := fake.AddVM(neutronfake.VMOpts{NetworkID: network.ID, IP: "10.0.0.200"})

	manager, err := macvlan.New(fake.MemberClient(neutronfake.DefaultProjectID), pool.DefaultConfig("my-cluster"))
	if err != nil {
		log.Panic(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = manager.Start(ctx) }()

	lease, err := manager.Acquire(ctx, pool.Request{Owner: "default/web-1", Spec: pool.Spec{Host: "10.0.0.200", NetworkID: network.ID}})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(lease.Port.VIFType, lease.Port.ParentID == vm.PortID)
	// Output: macvlan true
}
