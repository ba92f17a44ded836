package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// A scheduler gets a port before it picks a host, and tries the next host with
// the same port when the first one's segment fills up.
func Example_placement() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	fake := neutronfake.New()
	defer fake.Close()
	fake.AddHost("node-3")
	network := fake.AddNetwork(neutronfake.NetworkOpts{Segments: []neutronfake.SegmentOpts{
		{CIDRs: []string{"10.1.0.0/30"}, Hosts: []string{"node-1"}}, // one address
		{CIDRs: []string{"10.2.0.0/24"}, Hosts: []string{"node-2"}},
	}})
	ports, err := neutron.New(fake.Client(), pool.DefaultConfig("my-scheduler"))
	if err != nil {
		log.Panic(err)
	}
	go ports.Start(ctx) //nolint:errcheck // calls fail with its error too

	// Create: without a Host the port is unplaced.
	req := pool.Request{Owner: "server-1", Spec: pool.Spec{NetworkID: network.ID}}
	unplaced, err := ports.Acquire(ctx, req)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("addresses before placement:", len(unplaced.Port.Addresses))

	// Filter: keep the hosts that are not known to fail.
	fits, err := ports.FilterHosts(ctx, req, []string{"node-1", "node-2", "node-3"})
	if err != nil {
		log.Panic(err)
	}
	var candidates []string
	for _, fit := range fits {
		if fit.Fits == pool.VerdictNo {
			fmt.Println(fit.Host, "is out:", fit.Reason)
			continue
		}
		candidates = append(candidates, fit.Host)
	}

	// The filter reserves nothing, and someone takes node-1's last address.
	fake.AddPort(neutronfake.PortOpts{NetworkID: network.ID, Host: "node-1"})

	// Bind, and reschedule if that fails.
	for _, host := range candidates {
		lease, err := ports.Bind(ctx, req.Owner, pool.Placement{Host: host})
		if errors.Is(err, pool.ErrNoAddresses) || errors.Is(err, pool.ErrBinding) {
			fmt.Println(host, "failed, trying the next host")
			continue
		}
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("bound to", host, "in", lease.Port.Addresses[0].Prefix.Masked())
		fmt.Println("same port:", lease.Port.ID == unplaced.Port.ID)
		break
	}
	// Output:
	// addresses before placement: 0
	// node-3 is out: no-segment
	// node-1 failed, trying the next host
	// bound to node-2 in 10.2.0.0/24
	// same port: true
}
