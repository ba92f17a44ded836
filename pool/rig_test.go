package pool_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// rig is a Manager with a real driver on a fake Neutron, in a synctest bubble.
// Change cfg, client and spec first, and then call start.
type rig struct {
	*pool.Manager
	t       *testing.T
	fake    *neutronfake.Server
	network neutronfake.Network
	group   string
	vms     []neutronfake.VM

	driver        string
	nestedOptions []nested.Option
	client        *gophercloud.ServiceClient
	cfg           pool.Config
	spec          pool.Spec
	// stop ends the Manager as a crash would: calls under way are abandoned.
	stop  func()
	hosts int

	mu     sync.Mutex
	store  map[string]pool.Holding
	events []pool.Event
}

func newRig(t *testing.T, driver string) *rig {
	r := &rig{t: t, driver: driver, fake: neutronfake.Start(t), store: map[string]pool.Holding{}}
	r.client = r.fake.Client()
	r.network = r.addNetwork("10.0.0.0/24")
	r.group = r.addGroup()
	r.spec = pool.Spec{Host: r.addHost(), NetworkID: r.network.ID, SecurityGroupIDs: []string{r.group}}
	r.cfg = pool.DefaultConfig("test")
	r.cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	r.cfg.OnEvent = func(e pool.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	}
	return r
}

func onBareMetal(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, neutron.Name)) })
}

func onVM(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, nested.Name)) })
}

func onEachDriver(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run(neutron.Name, func(t *testing.T) { onBareMetal(t, test) })
	t.Run(nested.Name, func(t *testing.T) { onVM(t, test) })
}

// inEachMode runs a test with each driver in both record modes.
func inEachMode(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("names", func(t *testing.T) { onEachDriver(t, test) })
	t.Run("held", func(t *testing.T) {
		onEachDriver(t, func(t *testing.T, r *rig) {
			r.useStore()
			test(t, r)
		})
	})
}

// useStore makes r.store the record of who holds which port.
func (r *rig) useStore() {
	r.cfg.Held = func(context.Context) ([]pool.Holding, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return slices.Collect(maps.Values(r.store)), nil
	}
}

func (r *rig) save(h pool.Holding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.store[h.Owner] = h
}

// onDemand makes pools create for waiters only, so that every port has a known cause.
func (r *rig) onDemand() { r.cfg.Min = 0 }

func (r *rig) build() {
	r.t.Helper()
	var err error
	if r.driver == nested.Name {
		r.Manager, err = nested.New(r.client, r.cfg, r.nestedOptions...)
	} else {
		r.Manager, err = neutron.New(r.client, r.cfg)
	}
	require.NoError(r.t, err)
}

// run starts the Manager that build made, and does not wait for its recovery.
func (r *rig) run() {
	ctx, cancel := context.WithCancel(context.Background())
	manager, ended := r.Manager, make(chan error)
	go func() { ended <- manager.Start(ctx) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(r.t, <-ended)
	})
	r.t.Cleanup(r.stop)
	synctest.Wait()
}

func (r *rig) start() {
	r.t.Helper()
	r.build()
	r.run()
	r.awaitReady()
}

func (r *rig) awaitReady() {
	r.t.Helper()
	select {
	case <-r.Ready():
	case <-time.After(time.Minute):
		require.FailNow(r.t, "recovery did not end", "%v", r.Stats().RecoveryErr)
	}
}

// restart leaves the fake's call log with the new Manager's calls only.
func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	r.fake.ResetCalls()
	r.start()
}

// ctx turns a call that would block for good into a failure.
func (r *rig) ctx() context.Context { return r.within(3 * time.Minute) }

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), d)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settle lets refills and inspections end, and is shorter than the cool-down.
func (r *rig) settle() { r.pass(3 * time.Second) }

// coolDown lets released ports become idle.
func (r *rig) coolDown() { r.pass(r.cfg.CoolDown + 3*time.Second) }

// quarantine lets the ports that a recovery found become idle. Without Held they rest twice as long.
func (r *rig) quarantine() {
	if r.coolDown(); r.cfg.Held == nil {
		r.pass(r.cfg.CoolDown)
	}
}

func (r *rig) request(owner string) pool.Request { return pool.Request{Owner: owner, Spec: r.spec} }

func (r *rig) specOn(host string) pool.Spec {
	spec := r.spec
	spec.Host = host
	return spec
}

func (r *rig) specWith(groups ...string) pool.Spec {
	spec := r.spec
	spec.SecurityGroupIDs = groups
	return spec
}

func (r *rig) specIn(network neutronfake.Network) pool.Spec {
	spec := r.spec
	spec.NetworkID = network.ID
	return spec
}

func (r *rig) acquire(owner string) pool.Lease {
	r.t.Helper()
	return r.acquireWith(owner, r.spec)
}

func (r *rig) acquireWith(owner string, spec pool.Spec) pool.Lease {
	r.t.Helper()
	return r.ask(owner, spec).lease()
}

// acquireAll asks for all owners at once.
func (r *rig) acquireAll(owners ...string) []pool.Lease {
	r.t.Helper()
	var leases []pool.Lease
	for _, p := range r.askAll(owners...) {
		leases = append(leases, p.lease())
	}
	return leases
}

func (r *rig) release(owners ...string) {
	r.t.Helper()
	for _, owner := range owners {
		r.mu.Lock()
		delete(r.store, owner)
		r.mu.Unlock()
		require.NoError(r.t, r.Release(r.ctx(), owner))
	}
}

func (r *rig) prewarm(spec pool.Spec, n int) {
	r.t.Helper()
	require.NoError(r.t, r.Prewarm(r.ctx(), spec, n))
	synctest.Wait()
}

func (r *rig) reconcile() pool.Report {
	r.t.Helper()
	report, err := r.Reconcile(r.ctx())
	require.NoError(r.t, err)
	r.settle()
	return report
}

// pending is an Acquire on a goroutine of its own.
type pending struct {
	rig    *rig
	req    pool.Request
	cancel func()
	done   chan struct{}
	got    pool.Lease
	err    error
	took   time.Duration
}

// ask returns once the owner has its answer or its place in line.
func (r *rig) ask(owner string, spec pool.Spec) *pending {
	return r.submit(pool.Request{Owner: owner, Spec: spec})
}

func (r *rig) askAll(owners ...string) []*pending {
	var all []*pending
	for _, owner := range owners {
		all = append(all, r.ask(owner, r.spec))
	}
	return all
}

func (r *rig) submit(req pool.Request) *pending {
	ctx, cancel := context.WithCancel(r.ctx())
	p := &pending{rig: r, req: req, cancel: cancel, done: make(chan struct{})}
	manager, began := r.Manager, time.Now()
	go func() {
		defer close(p.done)
		p.got, p.err = manager.Acquire(ctx, req)
		p.took = time.Since(began)
	}()
	synctest.Wait()
	return p
}

// lease waits for success, checks the lease against Neutron, and saves it.
func (p *pending) lease() pool.Lease {
	r := p.rig
	r.t.Helper()
	require.NoError(r.t, p.result(), p.req.Owner)
	r.assertAsAsked(p.req, p.got)
	r.save(pool.Holding{Owner: p.req.Owner, PortID: p.got.Port.ID, Borrowed: p.req.PortID != ""})
	return p.got
}

func (p *pending) result() error {
	<-p.done
	return p.err
}

// background runs a blocking call, and returns once it has ended or blocks.
func (r *rig) background(call func(context.Context) error) <-chan error {
	ctx, result := r.ctx(), make(chan error, 1)
	go func() { result <- call(ctx) }()
	synctest.Wait()
	return result
}

// eventsOf returns the events of one kind so far.
func (r *rig) eventsOf(kind pool.EventKind) []pool.Event {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e pool.Event) bool { return e.Kind != kind })
}

// told returns the owners of eventsOf, in order.
func (r *rig) told(kind pool.EventKind) []string {
	var owners []string
	for _, e := range r.eventsOf(kind) {
		owners = append(owners, e.Owner)
	}
	return owners
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return names
}
