package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// startOnTheFake returns a running Manager, and a Spec for the network 10.0.0.0/24.
func startOnTheFake(opts ...neutron.Option) (ports *pool.Manager, fake *neutronfake.Server, spec pool.Spec, stop func()) {
	fake = neutronfake.New()
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	ports, err := neutron.New(fake.Client(), pool.DefaultConfig("my-cluster"), opts...)
	if err != nil {
		log.Panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go ports.Start(ctx) //nolint:errcheck // calls fail with its error too
	return ports, fake, pool.Spec{Host: "node-1", NetworkID: network.ID}, func() { cancel(); fake.Close() }
}

func ExampleRequest_addresses() {
	ports, _, spec, stop := startOnTheFake()
	defer stop()
	chosen := []netip.Addr{netip.MustParseAddr("10.0.0.42")}

	lease, err := ports.Acquire(context.Background(), pool.Request{Owner: "db-0", Spec: spec, Addresses: chosen, MAC: []byte{2, 0, 0, 0, 0, 42}})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(lease.Port.Addresses[0].Prefix, lease.Port.MAC)

	_, err = ports.Acquire(context.Background(), pool.Request{Owner: "db-1", Spec: spec, Addresses: chosen})
	fmt.Println(errors.Is(err, pool.ErrAddressInUse))
	// Output:
	// 10.0.0.42/24 02:00:00:00:00:2a
	// true
}

func ExampleAttributes() {
	ports, fake, spec, stop := startOnTheFake()
	defer stop()
	vip := pool.AddressPair{Prefix: netip.MustParsePrefix("192.0.2.9/32")}

	// The second request changes the attributes of the same port.
	for _, attributes := range []*pool.Attributes{{AddressPairs: []pool.AddressPair{vip}}, {Tags: []string{"standby"}}} {
		lease, err := ports.Acquire(context.Background(), pool.Request{Owner: "proxy-0", Spec: spec, Attributes: attributes})
		if err != nil {
			log.Panic(err)
		}
		stored, _ := fake.Port(lease.Port.ID)
		fmt.Println(len(stored.AddressPairs), stored.Tags)
	}
	// Output:
	// 1 []
	// 0 [standby]
}

func ExampleRequest_verify() {
	ports, fake, spec, stop := startOnTheFake()
	defer stop()
	if err := ports.Prewarm(context.Background(), spec, 1); err != nil {
		log.Panic(err)
	}
	fake.ResetCalls()

	if _, err := ports.Acquire(context.Background(), pool.Request{Owner: "web-1", Spec: spec, Verify: true}); err != nil {
		log.Panic(err)
	}
	fmt.Println("read from Neutron:", fake.CallCount(neutronfake.OpListPorts) > 0)
	// Output: read from Neutron: true
}

func ExampleManager_AcquireAll() {
	ports, fake, spec, stop := startOnTheFake()
	defer stop()
	storage := spec
	storage.NetworkID = fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}}).ID

	leases, err := ports.AcquireAll(context.Background(), pool.Request{Owner: "web-1/eth0", Spec: spec}, pool.Request{Owner: "web-1/eth1", Spec: storage})
	if err != nil {
		log.Panic(err) // and the pod holds neither port
	}
	for _, lease := range leases {
		fmt.Println(lease.Owner, lease.Port.Addresses[0].Prefix.Masked())
	}
	// Output:
	// web-1/eth0 10.0.0.0/24
	// web-1/eth1 10.1.0.0/24
}

func ExampleManager_Resize() {
	ports, _, spec, stop := startOnTheFake()
	defer stop()
	if err := ports.Prewarm(context.Background(), spec, 8); err != nil {
		log.Panic(err)
	}
	if err := ports.Resize(pool.Size{Min: 1, Max: 2, Batch: 2}, 0); err != nil {
		log.Panic(err)
	}
	fmt.Println(ports.Stats().Ports.Idle, "idle")
	// Output: 2 idle
}

// With WithoutBinding a port only reserves an address, which a project's member may do.
func Example_withoutBinding() {
	ports, _, spec, stop := startOnTheFake(neutron.WithoutBinding())
	defer stop()
	spec.Host = ""

	lease, err := ports.Acquire(context.Background(), pool.Request{Owner: "container-1", Spec: spec})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(lease.Port.Addresses[0].Prefix.Masked(), lease.Port.VIFType)
	// Output: 10.0.0.0/24 unbound
}
