package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// cluster is one mixed run: the cloud, the controllers, and the pods.
type cluster struct {
	mix
	*trace
	site  *site
	ctx   context.Context
	abort context.CancelFunc

	stage
	weather dice
	storm   bool
	// controllers are those that run, the newest last.
	controllers []*controller
	pods        map[string]*pod // by owner
	// revoked has, by port and group, when the group was last taken off.
	revoked map[[2]string]time.Time
	// lastUnanswered has, by port, when a write to it last got no answer.
	lastUnanswered map[string]time.Time
	requests       int
	lastWrite      time.Time
}

// controller is one Manager, from New to its death.
type controller struct {
	*pool.Manager
	cancel  context.CancelFunc
	stopped chan struct{}
	dead    bool
	// replaced says that its successor has started.
	replaced bool
}

func newCluster(t *testing.T, m mix, tr *trace) *cluster {
	c := &cluster{
		mix: m, trace: tr, site: newSite(m, tr), stage: newStage(newDice(m.seed, 3)), weather: newDice(m.seed, 4),
		storm: true, pods: map[string]*pod{}, revoked: map[[2]string]time.Time{}, lastUnanswered: map[string]time.Time{},
	}
	c.ctx, c.abort = context.WithCancel(t.Context())
	c.site.SetFaultFunc(c.decideFault)
	return c
}

func (c *cluster) must(err error) {
	if err != nil {
		c.violate(wrongError, "setting up: %v", err)
	}
}

func (c *cluster) sleep(d time.Duration) {
	c.blocking(func() {
		select {
		case <-time.After(d):
		case <-c.ctx.Done():
		}
	})
}

func (c *cluster) newest() *controller { return c.controllers[len(c.controllers)-1] }

// call runs f on a controller, with a deadline unless patience is 0. The answer of one that died meanwhile is lost.
func (c *cluster) call(on *controller, who, what string, patience time.Duration, f func(context.Context, *pool.Manager) error) (err error) {
	ctx := c.ctx
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	label := who + "'s " + what
	c.logf(who, "%s ...", what)
	c.waiting[&label] = time.Now()
	c.blocking(func() { err = f(ctx, on.Manager) })
	delete(c.waiting, &label)
	switch {
	case on.dead, on.replaced && err != nil: // of two Managers, one may stop serving
		err = errKilled
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		err = fmt.Errorf("%w: %w", errImpatient, err)
	}
	c.logf(who, "%s: %v", what, cmp.Or[any](err, "done"))
	return err
}

func (c *cluster) checkError(who string, err error, allowed ...error) {
	if err != nil && !isInterruption(err) && !slices.ContainsFunc(allowed, func(kind error) bool { return errors.Is(err, kind) }) {
		c.violate(wrongError, "%s: %v", who, err)
	}
}

func (c *cluster) boot() {
	client := c.site.ClientAs(neutronfake.DefaultProjectID, neutronfake.RoleAdmin, neutronfake.RoleService)
	client.HTTPClient.Transport = gateway{c, client.HTTPClient.Transport}
	bareMetal, err1 := neutron.NewBackend(client)
	subports, err2 := nested.NewBackend(client)
	paired, err3 := macvlan.NewBackend(client)
	backends := map[string]pool.Backend{neutron.Name: bareMetal, nested.Name: subports, macvlan.Name: paired}
	all, err4 := multi.NewBackend(multi.Routes{
		Backends: backends, Default: neutron.Name,
		DriverFor: func(_ context.Context, host string) (string, error) { return c.site.driverOf[host], nil },
	})
	backend := backends[c.drivers[0]]
	if len(c.drivers) > 1 {
		backend = all
	}
	cfg := pool.DefaultConfig(deployment)
	cfg.Logger, cfg.OnEvent = slog.New(logHandler{slog.DiscardHandler, c.trace}), c.onEvent
	if c.held {
		cfg.Held = c.readStore
	}
	manager, err5 := pool.New(backend, cfg)
	c.must(errors.Join(err1, err2, err3, err4, err5))

	ctx, cancel := context.WithCancel(c.ctx)
	next := &controller{Manager: manager, cancel: cancel, stopped: make(chan struct{})}
	c.controllers = append(c.controllers, next)
	c.logf("manager", "STARTS")
	go func() {
		defer close(next.stopped)
		err := manager.Start(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		if err != nil && !next.replaced {
			c.violate(wrongError, "Start: %v", err)
		}
	}()
}

// restart replaces the controller. Both serve for the time of overlap, as in a Deployment's update.
func (c *cluster) restart(overlap time.Duration) {
	old := c.newest()
	c.count("restarts")
	old.replaced = true
	if c.boot(); overlap > 0 {
		c.count("overlaps")
		c.sleep(overlap)
	}
	c.logf("manager", "THE OLD ONE IS KILLED")
	old.dead, c.controllers = true, c.controllers[1:]
	old.cancel()
	for _, p := range c.pods {
		if p.via == old {
			p.loseController()
		}
	}
}

func (c *cluster) readStore(context.Context) (holdings []pool.Holding, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.storm && c.weather.chance(c.faultRate) {
		return nil, errors.New("the store is down")
	}
	for _, p := range c.sortedPods() {
		if p.port.ID != "" {
			holdings = append(holdings, pool.Holding{Owner: p.Owner, PortID: p.port.ID, Borrowed: p.PortID != ""})
		}
	}
	return holdings, nil
}

func (c *cluster) sortedPods() []*pod {
	return slices.SortedFunc(maps.Values(c.pods), func(a, b *pod) int { return cmp.Compare(a.Owner, b.Owner) })
}

func (c *cluster) onEvent(e pool.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pods[e.Owner]
	if p != nil && !c.held && c.restarts > 0 && e.Kind == pool.EventPortBroken && strings.Contains(e.Err.Error(), "is set aside") {
		c.count("ports disputed")
		p.disputed, p.told = true, true
		return
	}
	if p == nil || e.Kind != pool.EventPortBroken && e.Kind != pool.EventPortGone || e.PortID != p.port.ID {
		return
	}
	c.count("owners told of damage")
	switch p.told = true; {
	case p.doubted || p.moving || p.destroyed:
	case c.episode == rolesLost && e.Kind == pool.EventPortGone:
		p.told = false // too few were hidden for the brake, and it must come back
	case p.server != "":
		c.violate(serverHarmed, "false alarm: %v", e.Err)
	case !p.isPaired() || c.change != slaacAdded && c.faultRate == 0 && c.restarts == 0:
		c.violate(wrongError, "false alarm: %v", e.Err)
	}
}

// runOperator makes the calls that are not about one owner.
func (c *cluster) runOperator(d dice) {
	for c.sleep(d.upTo(20 * time.Second)); c.storm; c.sleep(d.upTo(30 * time.Second)) {
		spec := c.randomSpec(d)
		switch d.IntN(5) {
		case 0:
			c.prewarm(spec, 1+d.IntN(3), d.patience())
		case 1:
			c.drain(pick(d, pool.Selector{All: true}, pool.Selector{Host: spec.Host, NetworkID: spec.NetworkID}), d.patience())
		case 2:
			c.prune(d.upTo(2 * time.Second))
		case 3:
			size := pool.Size{Min: pick(d, 0, 1, 5), Max: pick(d, 0, 0, 6), Batch: pick(d, 1, 3, 10), NoPool: d.chance(0.1)}
			c.checkError("Resize", c.call(c.newest(), "operator", fmt.Sprintf("Resize %+v", size), 0, func(_ context.Context, m *pool.Manager) error {
				return m.Resize(size, 0)
			}))
		default:
			// It fails whenever a listing does.
			_ = c.call(c.newest(), "operator", "Reconcile", d.patience(), func(ctx context.Context, m *pool.Manager) error {
				_, err := m.Reconcile(ctx)
				return err
			})
		}
	}
}

func (c *cluster) prewarm(spec pool.Spec, n int, patience time.Duration) {
	err := c.call(c.newest(), "operator", fmt.Sprintf("Prewarm %d of %s", n, describe(pool.Request{Spec: spec})), patience,
		func(ctx context.Context, m *pool.Manager) error { return m.Prewarm(ctx, spec, n) })
	c.checkError("Prewarm", err, append(c.scarcities(spec.Host), pool.ErrDrained, pool.ErrUnsupported)...)
}

// drain may find a port set aside: a server's, or that of a pod which the Manager has yet to hear of.
// Or it may be too early for one of the drivers.
func (c *cluster) drain(sel pool.Selector, patience time.Duration) {
	c.checkError("Drain", c.call(c.newest(), "operator", fmt.Sprintf("Drain %+v", sel), patience, func(ctx context.Context, m *pool.Manager) error {
		return m.Drain(ctx, sel)
	}), pool.ErrConflict, pool.ErrNotReady)
}

// prune lists the pods as they are when it is called, and takes slowness to hand the list over.
func (c *cluster) prune(slowness time.Duration) {
	var released []string
	calm := !c.storm
	live := slices.Collect(maps.Keys(c.pods))
	err := c.call(c.newest(), "operator", "Prune", 0, func(ctx context.Context, m *pool.Manager) (err error) {
		released, err = m.Prune(ctx, func(context.Context) ([]string, error) {
			time.Sleep(slowness)
			c.mu.Lock()
			defer c.mu.Unlock()
			// A pod that has come since is on the list only if the Manager cannot have seen it ask.
			others := slices.DeleteFunc(slices.Collect(maps.Keys(c.pods)), func(owner string) bool { return c.pods[owner].askedOnly == m })
			return append(others, live...), nil
		})
		return err
	})
	if calm { // it fails while one driver's ports cannot be read
		c.checkError("Prune", err, pool.ErrNotReady)
	}
	for _, owner := range released {
		if c.count("owners pruned"); c.pods[owner] != nil {
			c.violate(brokenPromise, "Prune released %s, which asked after Prune was called", owner)
		}
	}
}

// scarcities are the refusals that a host's pods may get.
func (c *cluster) scarcities(host string) (errs []error) {
	if c.site.driverOf[host] == macvlan.Name {
		errs = append(errs, pool.ErrNoVLANs)
	}
	if c.change == subnetAdded {
		errs = append(errs, pool.ErrNoAddresses)
	}
	return errs
}

func (c *cluster) randomSpec(d dice) pool.Spec {
	spec := pool.Spec{Host: pick(d, c.site.hosts...), NetworkID: c.site.flat.ID, SecurityGroupIDs: pick(d, c.site.groups[:1], c.site.groups[:1], c.site.groups[1:2])}
	if c.site.driverOf[spec.Host] == neutron.Name && d.chance(0.4) {
		spec.NetworkID = c.site.routed.ID
	}
	return spec
}
