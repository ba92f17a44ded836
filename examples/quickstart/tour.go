package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

const (
	// spare is how many more ports the pool keeps than there are pods.
	spare = 2
	// patience bounds each half of the tour, and its clean-up: the pool itself
	// would go on retrying a Neutron that is down.
	patience = 5 * time.Minute
)

type tour struct {
	site
	printer
	id   string // marks our ports, so that nobody else's are touched
	pods int
}

// pod is a pod that has got its port.
type pod struct {
	lease  pool.Lease
	waited time.Duration
}

func newTour(s site, pods int, out io.Writer) *tour {
	return &tour{site: s, printer: printer{out: out}, id: "quickstart-" + uuid.NewString()[:8], pods: pods}
}

func (t *tour) run(ctx context.Context) error {
	t.say("portpool on %s.", t.title)

	cfg := pool.DefaultConfig(t.id)
	cfg.Min = 0      // Keep the count steady: by default the pool refills itself as pods take ports.
	cfg.CoolDown = 0 // By default a returned address rests for ten seconds.
	// A controller would list its running pods' ports here. With that record
	// outside Neutron, handing out a ready port takes no request.
	cfg.Held = func(context.Context) ([]pool.Holding, error) { return nil, nil }

	unpooled := cfg
	unpooled.NoPool = true
	if err := t.withManager(ctx, unpooled, t.withoutPool); err != nil {
		return err
	}
	cfg.NamePorts = true
	if err := t.withManager(ctx, cfg, t.withPool); err != nil {
		return err
	}

	left, err := t.listPorts(ctx, t.id)
	if err != nil {
		return err
	}
	t.heading("Cleaned up. Ports left in Neutron: %d.", len(left))
	return nil
}

func (t *tour) withoutPool(ctx context.Context, manager *pool.Manager) error {
	t.heading("1. Without a pool, each pod waits while Neutron makes its port.")
	pods, err := t.startPods(ctx, manager, "cold")
	if err != nil {
		return err
	}
	t.waits(pods, t.simulated)
	return nil
}

func (t *tour) withPool(ctx context.Context, manager *pool.Manager) error {
	t.heading("2. With a pool, %d ports are made before any pod asks.", t.pods+spare)
	if err := manager.Prewarm(ctx, t.spec, t.pods+spare); err != nil {
		return err
	}
	first, err := t.startPods(ctx, manager, "web")
	if err != nil {
		return err
	}
	t.waits(first, t.simulated)

	t.heading("3. The ports, as `openstack port list` shows them. They stay DOWN until a CNI plugin plugs them.")
	before, err := t.portsOnceNamed(ctx, len(first))
	if err != nil {
		return err
	}
	t.portTable(before)

	t.heading("4. Those pods end. Their ports are cleaned and go to the next ones.")
	if err := releaseAll(ctx, manager); err != nil {
		return err
	}
	if err := manager.Prewarm(ctx, t.spec, t.pods+spare); err != nil {
		return err
	}
	second, err := t.startPods(ctx, manager, "job")
	if err != nil {
		return err
	}
	t.reuse(first, second)
	after, err := t.listPorts(ctx, t.id)
	if err != nil {
		return err
	}
	t.say("\n   Neutron had %d ports before, and has %d now.", len(before), len(after))
	return nil
}

// startPods asks for all the pods' ports at once, as a Deployment does.
func (t *tour) startPods(ctx context.Context, manager *pool.Manager, app string) ([]pod, error) {
	pods := make([]pod, t.pods)
	group, ctx := errgroup.WithContext(ctx)
	for i := range pods {
		group.Go(func() error {
			start := time.Now()
			lease, err := manager.Acquire(ctx, pool.Request{Owner: fmt.Sprintf("default/%s-%d", app, i+1), Spec: t.spec})
			pods[i] = pod{lease, time.Since(start)}
			return err
		})
	}
	return pods, group.Wait()
}

// portsOnceNamed waits for the names, which the pool writes in the background.
func (t *tour) portsOnceNamed(ctx context.Context, leased int) ([]ports.Port, error) {
	for {
		all, err := t.listPorts(ctx, t.id)
		named := slices.DeleteFunc(slices.Clone(all), func(p ports.Port) bool { return p.Name == pool.IdleName })
		if err != nil || len(named) >= leased {
			return all, err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// withManager runs steps with a Manager and then deletes its ports, also after
// an error or an interrupt. A controller would leave them for its next start.
func (t *tour) withManager(ctx context.Context, cfg pool.Config, steps func(context.Context, *pool.Manager) error) error {
	var opts []neutron.Option
	if t.spec.Host == "" {
		opts = append(opts, neutron.WithoutBinding()) // which a member may do
	}
	manager, err := neutron.New(t.client, cfg, opts...)
	if err != nil {
		return err
	}
	lasting := context.WithoutCancel(ctx)
	running, stop := context.WithCancel(lasting)
	stopped := make(chan error, 1)
	go func() { stopped <- manager.Start(running) }()

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err = errors.Join(steps(ctx, manager), t.deletePorts(lasting, manager))
	stop()
	return errors.Join(err, <-stopped)
}

func (t *tour) deletePorts(ctx context.Context, manager *pool.Manager) error {
	select {
	case <-manager.Ready():
	default:
		return nil // It never got as far as making one.
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := errors.Join(releaseAll(ctx, manager), manager.Drain(ctx, pool.Selector{All: true})); err != nil {
		return fmt.Errorf("ports with %s in their description may be left: %w", t.id, err)
	}
	return nil
}

func releaseAll(ctx context.Context, manager *pool.Manager) error {
	_, err := manager.Prune(ctx, func(context.Context) ([]string, error) { return nil, nil })
	return err
}
