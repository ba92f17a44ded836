package pool_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// memoryCluster is a backend with ports on it, and a store that holds some of them.
type memoryCluster struct {
	backend       *memoryBackend
	specs         []pool.Spec
	leasedPerHost int
	portsPerHost  int
}

func newMemoryCluster(hosts, leasedPerHost, idlePerHost int) *memoryCluster {
	c := &memoryCluster{backend: &memoryBackend{}, leasedPerHost: leasedPerHost, portsPerHost: leasedPerHost + idlePerHost}
	for i := range hosts {
		host := fmt.Sprintf("worker-%d.example.org", i)
		c.specs = append(c.specs, memorySpec(host))
		for range c.portsPerHost {
			c.backend.add(host)
		}
	}
	return c
}

func podOwner(n int) string {
	return fmt.Sprintf("production/web-7d4b9c8f6d-x2x9k/4f0a5d8c-6b7e-4f9a-8b1c-%012d/eth0", n)
}

func (c *memoryCluster) config() pool.Config {
	cfg := pool.DefaultConfig(memoryID)
	cfg.Min, cfg.CoolDown, cfg.Logger = 0, 0, slog.New(slog.DiscardHandler)
	cfg.Held = func(context.Context) (held []pool.Holding, _ error) {
		for n := range len(c.specs) * c.portsPerHost {
			if n%c.portsPerHost < c.leasedPerHost {
				held = append(held, pool.Holding{Owner: podOwner(n), PortID: memoryPortID(n)})
			}
		}
		return held, nil
	}
	return cfg
}

func runManager(tb testing.TB, backend pool.Backend, cfg pool.Config) (m *pool.Manager, stop func()) {
	m, err := pool.New(backend, cfg)
	require.NoError(tb, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(tb, m.Start(ctx)) })
	<-m.Ready()
	return m, func() { cancel(); running.Wait() }
}

func medianOf(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// BenchmarkWarm leases and returns the same 40,000 ports, spread over 20 pools
// and over 10,000, each request going to another pool than the one before.
func BenchmarkWarm(b *testing.B) {
	var acquireFew, releaseFew, acquireMany, releaseMany []float64
	for b.Loop() {
		acquire, release := warmRound(b, 20)
		acquireFew, releaseFew = append(acquireFew, acquire), append(releaseFew, release)
		acquire, release = warmRound(b, 10_000)
		acquireMany, releaseMany = append(acquireMany, acquire), append(releaseMany, release)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianOf(acquireFew), "ns/acquire-20")
	b.ReportMetric(medianOf(acquireMany), "ns/acquire-10k")
	b.ReportMetric(medianOf(acquireMany)/medianOf(acquireFew), "x-acquire")
	b.ReportMetric(medianOf(releaseFew), "ns/release-20")
	b.ReportMetric(medianOf(releaseMany), "ns/release-10k")
	b.ReportMetric(medianOf(releaseMany)/medianOf(releaseFew), "x-release")
}

func warmRound(b *testing.B, pools int) (acquireNS, releaseNS float64) {
	const ports = 40_000
	c := newMemoryCluster(pools, 0, 0)
	cfg := c.config()
	cfg.CoolDown, cfg.Batch = time.Hour, 500
	m, stop := runManager(b, c.backend, cfg)
	defer stop()
	ctx := b.Context()
	for _, spec := range c.specs {
		require.NoError(b, m.Prewarm(ctx, spec, ports/pools))
	}
	requests := make([]pool.Request, ports)
	for i := range requests {
		requests[i] = pool.Request{Owner: podOwner(i), Spec: c.specs[i%pools]}
	}
	perRequest := func(call func(pool.Request) error) float64 {
		runtime.GC()
		start := time.Now()
		for _, req := range requests {
			if err := call(req); err != nil {
				b.Fatal(err)
			}
		}
		return float64(time.Since(start)) / ports
	}
	acquireNS = perRequest(func(req pool.Request) error { _, err := m.Acquire(ctx, req); return err })
	releaseNS = perRequest(func(req pool.Request) error { return m.Release(ctx, req.Owner) })
	require.EqualValues(b, ports, m.Stats().Hits)
	return acquireNS, releaseNS
}

type scaleResult struct{ recoverMS, reconcileMS, heap, goroutines, stallMS []float64 }

// BenchmarkScale recovers and reconciles 5,000 hosts with 30 leased and 5 idle
// ports each, and a tenth of that.
func BenchmarkScale(b *testing.B) {
	var tenth, full scaleResult
	for b.Loop() {
		tenth.measure(b, 500)
		full.measure(b, 5000)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianOf(full.heap)/175_000, "B/port")
	b.ReportMetric(medianOf(full.heap)/medianOf(tenth.heap), "x-heap")
	b.ReportMetric(medianOf(full.goroutines), "goroutines")
	b.ReportMetric(medianOf(full.recoverMS), "ms/recover")
	b.ReportMetric(medianOf(full.recoverMS)/medianOf(tenth.recoverMS), "x-recover")
	b.ReportMetric(medianOf(full.reconcileMS), "ms/reconcile")
	b.ReportMetric(medianOf(full.reconcileMS)/medianOf(tenth.reconcileMS), "x-reconcile")
	b.ReportMetric(slices.Max(full.stallMS), "ms/worst-acquire")
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func millisSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }

func (r *scaleResult) measure(b *testing.B, hosts int) {
	c := newMemoryCluster(hosts, 30, 5)
	heap, goroutines, start := liveHeap(), runtime.NumGoroutine(), time.Now()
	m, stop := runManager(b, c.backend, c.config())
	defer stop()
	r.recoverMS = append(r.recoverMS, millisSince(start))
	// Recovered ports turn idle once they have been inspected, which Prewarm waits for.
	for _, spec := range c.specs {
		require.NoError(b, m.Prewarm(b.Context(), spec, 5))
	}
	require.Equal(b, pool.Counts{Leased: 30 * hosts, Idle: 5 * hosts}, m.Stats().Ports)
	require.Zero(b, c.backend.writes.Load(), "recovery only lists")
	r.heap = append(r.heap, liveHeap()-heap)
	r.goroutines = append(r.goroutines, float64(runtime.NumGoroutine()-goroutines))

	start = time.Now()
	report, err := m.Reconcile(b.Context())
	r.reconcileMS = append(r.reconcileMS, millisSince(start))
	require.NoError(b, err)
	require.Empty(b, report.Findings)
	r.stallMS = append(r.stallMS, worstAcquireDuringReconcile(b, m, c.specs))
}

func worstAcquireDuringReconcile(b *testing.B, m *pool.Manager, specs []pool.Spec) (worst float64) {
	reconciled := make(chan error, 1)
	go func() {
		_, err := m.Reconcile(b.Context())
		reconciled <- err
	}()
	for i := 0; len(reconciled) == 0 && i < 5*len(specs); i++ {
		req := pool.Request{Owner: podOwner(1e9 + i), Spec: specs[i%len(specs)]}
		start := time.Now()
		_, err := m.Acquire(b.Context(), req)
		worst = max(worst, millisSince(start))
		require.NoError(b, err)
		time.Sleep(200 * time.Microsecond)
	}
	require.NoError(b, <-reconciled)
	return worst
}

// BenchmarkRecoveryOnTheFake is BenchmarkScale's recovery through the bare-metal
// driver. It includes the fake's time to answer.
func BenchmarkRecoveryOnTheFake(b *testing.B) {
	var tenth, full []float64
	for b.Loop() {
		tenth, full = append(tenth, recoverOnTheFake(b, 500)), append(full, recoverOnTheFake(b, 5000))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianOf(full), "ms/recover")
	b.ReportMetric(medianOf(full)/medianOf(tenth), "x-recover")
}

func recoverOnTheFake(b *testing.B, hosts int) float64 {
	fake := neutronfake.New()
	defer fake.Close()
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/12"}})
	var held []pool.Holding
	for n := range 35 * hosts {
		port := fake.AddPort(neutronfake.PortOpts{
			NetworkID: network.ID, Host: fmt.Sprint("worker-", n/35), DeviceOwner: "compute:kuryr", Name: pool.IdleName,
			Description: pool.Mark{ID: memoryID, Driver: neutron.Name, Record: pool.RecordHeld}.String(),
		})
		if n%35 < 30 {
			held = append(held, pool.Holding{Owner: podOwner(n), PortID: port.ID})
		}
	}
	cfg := newMemoryCluster(0, 0, 0).config()
	cfg.Held = func(context.Context) ([]pool.Holding, error) { return held, nil }
	backend, err := neutron.NewBackend(fake.Client())
	require.NoError(b, err)

	runtime.GC()
	start := time.Now()
	m, stop := runManager(b, backend, cfg)
	defer stop()
	took := millisSince(start)
	require.Equal(b, pool.Counts{Leased: 30 * hosts, Cooling: 5 * hosts}, m.Stats().Ports)
	return took
}
