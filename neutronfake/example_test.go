package neutronfake_test

import (
	"context"
	"fmt"
	"net/http"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/portpool/portpool/neutronfake"
)

// A retry that looks harmless leaks a port when only the reply was lost.
func Example() {
	fake := neutronfake.New() // in a test: neutronfake.Start(t)
	defer fake.Close()
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	fake.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{
		Effect: neutronfake.Applied,
		Status: http.StatusGatewayTimeout,
	})

	// The code under test.
	client, opts := fake.Client(), ports.CreateOpts{NetworkID: network.ID}
	for range 3 {
		if ports.Create(context.Background(), client, opts).Err == nil {
			break
		}
	}

	fmt.Println("calls:", fake.CallCount(neutronfake.OpCreatePort), "ports:", len(fake.Ports()))
	// Output: calls: 2 ports: 2
}
