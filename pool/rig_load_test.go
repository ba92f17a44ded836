package pool_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// The part of the rig for many hosts and pods. All times are simulated.

var fullSize = flag.Bool("full", false, "run the TestLoad tests at the size of a big cloud, with both kinds of record")

func sized[T any](quick, full T) T {
	if *fullSize {
		return full
	}
	return quick
}

// underLoad runs a test with each driver, on a network with room for any burst.
// The quick run gives each driver one kind of record.
func underLoad(t *testing.T, test func(*testing.T, *rig)) {
	prepared := func(t *testing.T, r *rig) {
		if !*fullSize && r.driver == nested.Name {
			r.useStore()
		}
		r.enlarge()
		test(t, r)
	}
	sized(onEachDriver, inEachMode)(t, prepared)
}

func (r *rig) enlarge() {
	r.network = r.addNetwork("10.64.0.0/16")
	r.spec.NetworkID = r.network.ID
	r.cfg.Logger, r.cfg.OnEvent = slog.New(slog.DiscardHandler), nil
}

// likeTheLab gives calls the lab's costs, on a Neutron with that many API workers.
func (r *rig) likeTheLab(workers int) neutronfake.Latency {
	latency := neutronfake.LabLatency()
	latency.Workers = workers
	r.fake.Configure(neutronfake.WithLatency(latency))
	return latency
}

// listAt is likeTheLab with another cost for each port listed.
func (r *rig) listAt(perPort time.Duration) {
	latency := r.likeTheLab(16)
	latency.Ops[neutronfake.OpListPorts] = neutronfake.Cost{PerCall: 18 * time.Millisecond, PerItem: perPort}
	r.fake.Configure(neutronfake.WithLatency(latency))
}

// addHosts returns the rig's Spec on each of n new hosts.
func (r *rig) addHosts(n int) []pool.Spec {
	specs := make([]pool.Spec, n)
	for i := range specs {
		specs[i] = r.specOn(r.addHost())
	}
	return specs
}

// onNetwork returns the Specs with another network.
func onNetwork(network neutronfake.Network, specs []pool.Spec) []pool.Spec {
	specs = slices.Clone(specs)
	for i := range specs {
		specs[i].NetworkID = network.ID
	}
	return specs
}

// inherit adds the ports of n running pods, as an earlier Manager left them, and returns their owners.
func (r *rig) inherit(n int, specs []pool.Spec) []string {
	trunks, vlans := map[string]string{}, map[string]int{}
	for _, vm := range r.vms {
		trunks[vm.IP.String()] = vm.TrunkID
	}
	owners := numbered("old", n)
	for i, owner := range owners {
		spec, mark := specs[i%len(specs)], pool.Mark{ID: r.cfg.ID, Driver: r.driver, Record: pool.RecordNames}
		opts := neutronfake.PortOpts{NetworkID: spec.NetworkID, SecurityGroupIDs: spec.SecurityGroupIDs, Name: owner, DeviceOwner: "compute:kuryr"}
		if r.cfg.Held != nil {
			mark.Record, opts.Name = pool.RecordHeld, pool.IdleName
		}
		if opts.Description, opts.TrunkID = mark.String(), trunks[spec.Host]; opts.TrunkID == "" {
			opts.Host = spec.Host
		} else {
			vlans[spec.Host]++
			opts.VLAN = vlans[spec.Host]
		}
		r.save(pool.Holding{Owner: owner, PortID: r.fake.AddPort(opts).ID})
	}
	return owners
}

// crowd is pods that start in the background, and how they fared.
type crowd struct {
	rig     *rig
	name    string
	ctx     context.Context
	leave   func()
	pending sync.WaitGroup

	mu      sync.Mutex
	started int
	// served and refused are how long each pod waited for its port or its error.
	served, refused []time.Duration
	errs            []error
}

func (r *rig) crowd(name string) *crowd {
	c := &crowd{rig: r, name: name}
	c.ctx, c.leave = context.WithCancel(r.within(6 * time.Hour))
	return c
}

// run starts one pod and waits for it. It returns the owner, or "" if that was refused.
func (c *crowd) run(spec pool.Spec) string {
	c.mu.Lock()
	owner := fmt.Sprint(c.name, "-", c.started)
	c.started++
	c.mu.Unlock()

	began := time.Now()
	lease, err := c.rig.Acquire(c.ctx, pool.Request{Owner: owner, Spec: spec})
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.refused, c.errs = append(c.refused, time.Since(began)), append(c.errs, err)
		return ""
	}
	c.served = append(c.served, time.Since(began))
	c.rig.save(pool.Holding{Owner: owner, PortID: lease.Port.ID})
	return owner
}

// burst starts n pods at once, dealt out over the Specs.
func (c *crowd) burst(n int, specs ...pool.Spec) *crowd {
	for i := range n {
		c.pending.Go(func() { c.run(specs[i%len(specs)]) })
	}
	return c
}

// trickle starts a pod for each Spec, each after a pause.
func (c *crowd) trickle(pause time.Duration, specs ...pool.Spec) *crowd {
	for _, spec := range specs {
		time.Sleep(pause)
		c.burst(1, spec)
	}
	return c
}

// waits returns the median and the longest wait, once every pod has its port.
func (c *crowd) waits() (median, longest time.Duration) {
	t := c.rig.t
	t.Helper()
	c.pending.Wait()
	if len(c.errs) > 0 {
		require.NoError(t, c.errs[0], "%d of %d %s pods were refused", len(c.errs), c.started, c.name)
	}
	slices.Sort(c.served)
	median, longest = c.served[len(c.served)/2], slices.Max(c.served)
	t.Logf("simulated, %d %s pods: median %.2f s, longest %.2f s", len(c.served), c.name, median.Seconds(), longest.Seconds())
	return median, longest
}

func (c *crowd) longestWait() time.Duration {
	c.rig.t.Helper()
	_, longest := c.waits()
	return longest
}

// giveUp ends the waits of the pods that have no port yet.
func (c *crowd) giveUp() {
	c.leave()
	c.pending.Wait()
}

// end is release for any goroutine.
func (r *rig) end(owner string) {
	r.mu.Lock()
	delete(r.store, owner)
	r.mu.Unlock()
	if err := r.Release(r.t.Context(), owner); r.t.Context().Err() == nil {
		assert.NoError(r.t, err)
	}
}

// assertAccountedFor is assertNoLeak for many ports, on a Neutron that is quick again.
func (r *rig) assertAccountedFor() {
	r.t.Helper()
	r.fake.ClearFaults()
	r.fake.Configure(neutronfake.WithLatency(neutronfake.Latency{}))
	r.pass(4 * time.Minute)
	known := r.idle()
	for _, holding := range r.store {
		known = append(known, holding.PortID)
	}
	marked := portIDs(slices.DeleteFunc(r.fake.Ports(), func(p neutronfake.Port) bool { return p.Description == "" }))
	slices.Sort(known)
	slices.Sort(marked)
	assert.True(r.t, slices.Equal(known, marked), "%d ports are idle or held, and Neutron has %d: %+v", len(known), len(marked), r.Stats().Ports)
}
