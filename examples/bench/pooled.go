package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

const (
	churnRate = 5 // pods a second
	churnLife = time.Second
	// churnSlack is how long recycling may take before the pool has to grow.
	churnSlack = 3 * time.Second
)

// config is the default, with an empty store as the record of who holds a port.
func (b *bench) config() pool.Config {
	cfg := pool.DefaultConfig(b.current.ID)
	cfg.Held = func(context.Context) ([]pool.Holding, error) { return nil, nil }
	cfg.MaxCalls, cfg.MaxCallsPerPool = b.opts.MaxCalls, b.opts.MaxCallsPerPool
	cfg.Logger = slog.New(slog.NewTextHandler(b.progress, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return cfg
}

// withManager runs steps on a new Manager that has recovered, and knows no network or host yet.
func (b *bench) withManager(ctx context.Context, driver string, cfg pool.Config, steps func(*pool.Manager) error) error {
	m, err := b.newManager(driver, cfg)
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- m.Start(running) }()
	select {
	case <-m.Ready():
		err = steps(m)
	case <-ctx.Done():
		err = errors.Join(ctx.Err(), m.Stats().RecoveryErr)
	}
	stop()
	return errors.Join(err, <-stopped)
}

func (b *bench) newManager(driver string, cfg pool.Config) (*pool.Manager, error) {
	if driver == nested.Name {
		return nested.New(b.client, cfg, nested.WithDeviceOwner(deviceOwner))
	}
	return neutron.New(b.client, cfg, neutron.WithDeviceOwner(deviceOwner))
}

// pooled measures a cold burst, and on the same ports a warm one and their
// activation: making and deleting ports is what a trial spends its time on.
func (b *bench) pooled(ctx context.Context, driver string, pods int) error {
	cfg := b.config()
	cfg.CoolDown = 0 // No burst meets a cooling port, so this only shortens the wait between the two.
	hosts := b.firstHost(driver)
	return b.withManager(ctx, driver, cfg, func(m *pool.Manager) error {
		leases, cold, err := b.burst(ctx, m, hosts, pods)
		if err == nil && b.opts.has(scenarioPool) {
			b.record(series{scenarioBurst, driver, policyCold, pods}, cold)
			leases, err = b.warm(ctx, m, driver, leases, cfg.Min)
		}
		if err == nil && b.measuresActivation(driver, pods) {
			err = b.activation(ctx, m, leases)
		}
		return err
	})
}

func (b *bench) warm(ctx context.Context, m *pool.Manager, driver string, leases []pool.Lease, spare int) ([]pool.Lease, error) {
	hosts, pods := b.firstHost(driver), len(leases)
	for _, lease := range leases {
		if err := m.Release(ctx, lease.Owner); err != nil {
			return nil, err
		}
	}
	if err := b.settle(ctx, m); err != nil {
		return nil, err
	}
	// With Min to spare no refill starts, so any request is one that a pod needed.
	if err := b.prewarm(ctx, m, hosts[0], pods+spare); err != nil {
		return nil, err
	}
	leases, warm, err := b.burst(ctx, m, hosts, pods)
	if err != nil {
		return nil, err
	}
	if driver == nested.Name {
		requests := b.meter.watch()
		for _, lease := range leases {
			if err := m.WaitActive(ctx, lease.Owner); err != nil {
				return nil, err
			}
		}
		warm[figureActiveRequests] = float64(len(requests()))
	}
	b.record(series{scenarioBurst, driver, policyWarm, pods}, warm)
	return leases, nil
}

// emptyPool shows how much of a lone cold pod's wait is the lookup.
func (b *bench) emptyPool(ctx context.Context, driver string) error {
	cfg, hosts := b.config(), b.firstHost(driver)
	cfg.Min = 0 // The refill begins once the pod has its port, so it would only lengthen the trial.
	return b.withManager(ctx, driver, cfg, func(m *pool.Manager) error {
		if err := b.prewarm(ctx, m, hosts[0], 0); err != nil {
			return err
		}
		_, lone, err := b.burst(ctx, m, hosts, 1)
		if err == nil {
			b.record(series{scenarioBurst, driver, policyEmpty, 1}, lone)
		}
		return err
	})
}

func (b *bench) manyHosts(ctx context.Context, driver string) error {
	return b.withManager(ctx, driver, b.config(), func(m *pool.Manager) error {
		_, cold, err := b.burst(ctx, m, b.opts.hostsOf(driver), b.opts.largest())
		if err == nil {
			b.record(series{scenarioHosts, driver, policyCold, b.opts.largest()}, cold)
		}
		return err
	})
}

// burst starts pods all at once. Its requests include the refill that follows.
func (b *bench) burst(ctx context.Context, m *pool.Manager, hosts []string, pods int) ([]pool.Lease, figures, error) {
	leases, waits := make([]pool.Lease, pods), make([]time.Duration, pods)
	wanted := make([]pool.Request, pods)
	for i := range wanted {
		wanted[i] = b.newPod(hosts[i%len(hosts)])
	}
	requests := b.meter.watch()
	group, waiting := errgroup.WithContext(ctx)
	start := time.Now()
	for i, request := range wanted {
		group.Go(func() (err error) {
			leases[i], err = m.Acquire(waiting, request)
			waits[i] = time.Since(start)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	err := b.settle(ctx, m)
	return leases, burstFigures(waits, len(requests()), m.Stats().Ports.Idle), err
}

// churn measures all its rounds on one pool, which is large enough not to grow.
func (b *bench) churn(ctx context.Context, driver string) error {
	cfg, host := b.config(), b.firstHost(driver)[0]
	pods := int(b.opts.churnFor.Seconds() * churnRate)
	inUse := min(pods, int((churnLife+cfg.CoolDown+churnSlack).Seconds()*churnRate))
	return b.withManager(ctx, driver, cfg, func(m *pool.Manager) error {
		if err := b.prewarm(ctx, m, host, inUse+cfg.Min); err != nil {
			return err
		}
		for b.round = 1; b.round <= b.opts.repeats; b.round++ {
			requests := b.meter.watch()
			waits, err := b.arrivals(ctx, m, host, pods)
			if err == nil {
				err = b.settle(ctx, m)
			}
			if err != nil {
				return err
			}
			b.record(series{scenarioChurn, driver, policyWarm, pods}, burstFigures(waits, len(requests()), m.Stats().Ports.Idle))
		}
		return nil
	})
}

func (b *bench) arrivals(ctx context.Context, m *pool.Manager, host string, pods int) ([]time.Duration, error) {
	waits := make([]time.Duration, pods)
	group, ctx := errgroup.WithContext(ctx)
	for i := range waits {
		request := b.newPod(host)
		group.Go(func() error {
			if err := sleep(ctx, time.Duration(i)*time.Second/churnRate); err != nil {
				return err
			}
			start := time.Now()
			if _, err := m.Acquire(ctx, request); err != nil {
				return err
			}
			waits[i] = time.Since(start)
			return errors.Join(sleep(ctx, churnLife), m.Release(ctx, request.Owner))
		})
	}
	return waits, group.Wait()
}

// idle watches a pool with one lease and its idle ports.
func (b *bench) idle(ctx context.Context, driver string) error {
	return b.withManager(ctx, driver, b.config(), func(m *pool.Manager) error {
		if _, _, err := b.burst(ctx, m, b.firstHost(driver), 1); err != nil {
			return err
		}
		requests := b.meter.watch()
		if err := sleep(ctx, b.opts.idleFor); err != nil {
			return err
		}
		b.record(series{scenarioIdle, driver, policyWarm, 1}, figures{
			figurePerMinute: float64(len(requests())) / b.opts.idleFor.Minutes(),
			figureMinutes:   b.opts.idleFor.Minutes(),
		})
		return nil
	})
}

func (b *bench) newPod(host string) pool.Request {
	b.pods++
	return pool.Request{Owner: fmt.Sprintf("bench/pod-%d", b.pods), Spec: b.spec(host)}
}

func (b *bench) prewarm(ctx context.Context, m *pool.Manager, host string, ports int) error {
	if err := m.Prewarm(ctx, b.spec(host), ports); err != nil {
		return err
	}
	return b.settle(ctx, m)
}

// settle waits until every port is idle or leased. It looks twice, since there
// may be a moment between one call and the next.
func (b *bench) settle(ctx context.Context, m *pool.Manager) error {
	wasStill := false
	return await(ctx, func() bool {
		ports := m.Stats().Ports
		still := ports == pool.Counts{Idle: ports.Idle, Leased: ports.Leased} && b.meter.quiet()
		settled := still && wasStill
		wasStill = still
		return settled
	})
}

func await(ctx context.Context, done func() bool) error {
	for !done() {
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
