package pool_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/portpool/portpool/pool"
)

const (
	memoryProject = "6f1d3c0a5b7e4d2f8a9c1e3b5d7f9a0c"
	memoryNetwork = "0b6c1f4e-2d3a-4b5c-8d7e-9f0a1b2c3d4e"
	memorySubnet  = "1c7d2a5f-3e4b-4c6d-9e8f-0a1b2c3d4e5f"
	memoryGroup   = "2d8e3b6a-4f5c-4d7e-8f9a-1b2c3d4e5f6a"
	memoryID      = "memory"
)

// memoryBackend costs next to nothing, so that a benchmark measures the engine.
// Its ports are never dirty, and it builds each answer afresh, as a driver does.
type memoryBackend struct {
	// createTime, if set, is how long a create of n ports takes.
	createTime func(n int) time.Duration
	writes     atomic.Int64

	mu    sync.Mutex
	hosts []string // by port number; empty once deleted
}

func memorySpec(host string) pool.Spec {
	return pool.Spec{Host: host, SubnetIDs: []string{memorySubnet}, SecurityGroupIDs: []string{memoryGroup}}
}

func memoryPortID(n int) string { return fmt.Sprintf("3e9f4c7b-5a6d-4e8f-9a0b-%012d", n) }

func memoryPortNumber(id string) (n int) {
	for _, digit := range id[len(id)-12:] {
		n = n*10 + int(digit-'0')
	}
	return n
}

// add makes a port without a call, and returns its number.
func (b *memoryBackend) add(host string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hosts = append(b.hosts, host)
	return len(b.hosts) - 1
}

var memoryMark = pool.Mark{ID: memoryID, Driver: "memory", Record: pool.RecordHeld}.String()

func (b *memoryBackend) observation(n int, host string) pool.Observation {
	spec := memorySpec(strings.Clone(host))
	spec.ProjectID, spec.NetworkID, spec.VNICType = memoryProject, memoryNetwork, "normal"
	address := netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
	return pool.Observation{Name: pool.IdleName, Description: memoryMark, Handle: pool.Handle{
		Driver: "memory", Spec: spec, Port: pool.Port{
			ID: memoryPortID(n), MAC: net.HardwareAddr{0xfa, 0x16, 0x3e, byte(n >> 16), byte(n >> 8), byte(n)}, MTU: 1442,
			VIFType: "ovs", VIFDetails: json.RawMessage(`{"port_filter":true,"connectivity":"l2","bound_drivers":{"0":"ovn"}}`),
			Addresses: []pool.Address{{SubnetID: memorySubnet, Prefix: netip.PrefixFrom(address, 8), Gateway: netip.AddrFrom4([4]byte{10, 255, 255, 254})}},
		},
	}}
}

func (b *memoryBackend) Resolve(_ context.Context, spec pool.Spec) (pool.Target, error) {
	return pool.Target{Driver: "memory", Spec: b.observation(0, spec.Host).Spec, DrawsFrom: spec.SubnetIDs}, nil
}

func (b *memoryBackend) FreeAddresses(context.Context, string) (map[string]int, error) {
	return map[string]int{memorySubnet: 1 << 23}, nil
}

func (b *memoryBackend) Create(ctx context.Context, order pool.Order) (made []pool.Observation, _ error) {
	b.writes.Add(1)
	if b.createTime != nil {
		select {
		case <-time.After(b.createTime(order.Count)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	for range order.Count {
		made = append(made, b.observation(b.add(order.Target.Spec.Host), order.Target.Spec.Host))
	}
	return made, nil
}

func (b *memoryBackend) List(_ context.Context, query pool.Query) (found []pool.Observation, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	include := func(n int) {
		if b.hosts[n] != "" {
			found = append(found, b.observation(n, b.hosts[n]))
		}
	}
	for _, port := range query.Ports {
		include(memoryPortNumber(port.Port.ID))
	}
	if query.MarkID != "" {
		found = make([]pool.Observation, 0, len(b.hosts))
		for n := range b.hosts {
			include(n)
		}
	}
	return found, nil
}

func (b *memoryBackend) Active(context.Context, []pool.Handle) (map[string]bool, error) {
	return nil, pool.ErrUnsupported
}

func (b *memoryBackend) Update(context.Context, pool.Handle, pool.Change) error {
	b.writes.Add(1)
	return pool.ErrUnsupported
}

func (b *memoryBackend) Delete(_ context.Context, ports []pool.Handle) (ids []string, _ error) {
	b.writes.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, port := range ports {
		b.hosts[memoryPortNumber(port.Port.ID)] = ""
		ids = append(ids, port.Port.ID)
	}
	return ids, nil
}

func memoryRequest(owner string, spec pool.Spec) pool.Request {
	return pool.Request{Owner: owner, Spec: spec}
}
