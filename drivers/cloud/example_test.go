package cloud_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"sync/atomic"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// A running Manager takes rotated credentials. For clouds.yaml, [cloud.Connect] does this by itself.
func ExampleConnectFunc() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	fake := neutronfake.New(neutronfake.WithKeystone())
	defer fake.Close()
	server := httptest.NewServer(fake)
	defer server.Close()
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})

	var secretStore atomic.Pointer[cloud.Credentials]
	secretStore.Store(&cloud.Credentials{AuthURL: server.URL, Username: "member", Password: "neutronfake"})
	client, err := cloud.ConnectFunc(ctx, func() (cloud.Credentials, error) {
		latest := *secretStore.Load()
		fmt.Println("logging in as", latest.Username)
		return latest, nil
	})
	if err != nil {
		log.Panic(err)
	}
	ports, err := neutron.New(client, pool.DefaultConfig("my-cluster"))
	if err != nil {
		log.Panic(err)
	}
	go ports.Start(ctx) //nolint:errcheck // calls fail with its error too

	// The operator stores new credentials, and revokes the old ones.
	secretStore.Store(&cloud.Credentials{AuthURL: server.URL, Username: "admin", Password: "neutronfake"})
	fake.RevokeTokens()

	lease, err := ports.Acquire(ctx, pool.Request{Owner: "default/web-1", Spec: pool.Spec{Host: "node-1", NetworkID: network.ID}})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(lease.Owner, "has a port")
	// Output:
	// logging in as member
	// logging in as admin
	// default/web-1 has a port
}
