package multi_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// One Manager serves a bare-metal host and a VM.
func Example() {
	cloud := neutronfake.New()
	defer cloud.Close()
	pods := cloud.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	cloud.AddHost("metal-1")
	cloud.AddVM(neutronfake.VMOpts{IP: "172.16.0.10"})
	client := cloud.Client()

	metal, err := neutron.NewBackend(client)
	if err != nil {
		log.Panic(err)
	}
	subports, err := nested.NewBackend(client, nested.WithVLANRange(100, 199))
	if err != nil {
		log.Panic(err)
	}
	manager, err := multi.New(multi.Routes{
		Backends: map[string]pool.Backend{neutron.Name: metal, nested.Name: subports},
		Default:  neutron.Name,
		DriverFor: func(_ context.Context, host string) (string, error) {
			if _, err := netip.ParseAddr(host); err == nil {
				return nested.Name, nil
			}
			return "", nil
		},
	}, pool.DefaultConfig("hybrid"))
	if err != nil {
		log.Panic(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = manager.Start(ctx) }()
	for _, host := range []string{"metal-1", "172.16.0.10"} {
		lease, err := manager.Acquire(ctx, pool.Request{Owner: "pod-on-" + host, Spec: pool.Spec{Host: host, NetworkID: pods.ID}})
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(host, "has a subport:", lease.Port.TrunkID != "")
	}
	// Output:
	// metal-1 has a subport: false
	// 172.16.0.10 has a subport: true
}
