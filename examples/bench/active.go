package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const (
	// observerPause is a tenth of the delay that is to be measured.
	observerPause = 50 * time.Millisecond
	// maxObserved is the most ids that fit in the observer's URL.
	maxObserved = 100
)

// plugger does to ports what a CNI plugin would, as far as Neutron can tell.
type plugger interface {
	plug(ctx context.Context, leases []pool.Lease) error
	unplug(ctx context.Context, leases []pool.Lease) error
}

func (b *bench) measuresActivation(driver string, pods int) bool {
	return b.opts.has(scenarioActive) && driver == neutron.Name && pods == b.opts.largest()
}

// activation plugs the ports while each pod waits for its own in WaitActive.
func (b *bench) activation(ctx context.Context, m *pool.Manager, leases []pool.Lease) error {
	requests := b.meter.watch()
	seen := make([]time.Time, len(leases))
	shown := map[string]sighting{}
	group, waiting := errgroup.WithContext(ctx)
	for i, lease := range leases {
		group.Go(func() error {
			err := m.WaitActive(waiting, lease.Owner)
			seen[i] = time.Now()
			return err
		})
	}
	group.Go(func() error { return b.observe(waiting, shown, leases) })
	group.Go(func() error { return b.plugger.plug(waiting, leases) })
	err := group.Wait()
	polls := requests()
	if err := errors.Join(err, b.plugger.unplug(context.WithoutCancel(ctx), leases)); err != nil {
		return err
	}

	f := figures{figureRequests: float64(len(polls)), figurePerSecond: float64(peakPerSecond(polls))}
	for i, lease := range leases {
		first := shown[lease.Port.ID]
		f[figureLag] = max(f[figureLag], seen[i].Sub(first.answered).Seconds())
		f[figureLagFromAsking] = max(f[figureLagFromAsking], seen[i].Sub(first.asked).Seconds())
	}
	atOnce, others := 0, 0
	for _, poll := range polls {
		atOnce = max(atOnce, poll.atOnce)
		if !poll.listsPorts {
			others++
		}
	}
	f[figureAtOnce], f[figureNotLists] = float64(atOnce), float64(others)
	b.record(series{scenarioActive, neutron.Name, policyWarm, len(leases)}, f)
	return nil
}

// sighting is the first call that showed a port ACTIVE.
type sighting struct{ asked, answered time.Time }

// observe asks for as little as it can, so as not to slow down the Neutron that it watches.
func (b *bench) observe(ctx context.Context, shown map[string]sighting, leases []pool.Lease) error {
	var down []string
	for _, lease := range leases {
		down = append(down, lease.Port.ID)
	}
	for len(down) > 0 {
		if err := sleep(ctx, observerPause); err != nil {
			return err
		}
		asked := time.Now()
		active, err := b.listPorts(ctx, url.Values{"id": down, "status": {"ACTIVE"}})
		if err != nil {
			return err
		}
		for _, p := range active {
			shown[p.ID] = sighting{asked, time.Now()}
		}
		down = slices.DeleteFunc(down, func(id string) bool { return !shown[id].asked.IsZero() })
	}
	return nil
}

// ovsPlugger adds internal interfaces to a host's br-int, all in one transaction.
type ovsPlugger struct{ db string }

func (p ovsPlugger) plug(ctx context.Context, leases []pool.Lease) error {
	var args []string
	for _, lease := range leases {
		name := interfaceName(lease)
		args = append(args, "--", "add-port", "br-int", name, "--", "set", "Interface", name, "type=internal",
			"external_ids:iface-id="+lease.Port.ID, fmt.Sprintf("external_ids:attached-mac=%q", lease.Port.MAC))
	}
	return p.vsctl(ctx, args)
}

func (p ovsPlugger) unplug(ctx context.Context, leases []pool.Lease) error {
	var args []string
	for _, lease := range leases {
		args = append(args, "--", "--if-exists", "del-port", "br-int", interfaceName(lease))
	}
	return p.vsctl(ctx, args)
}

func (p ovsPlugger) vsctl(ctx context.Context, args []string) error {
	args = append([]string{"--timeout=60", "--db=" + p.db}, args...)
	if output, err := exec.CommandContext(ctx, "ovs-vsctl", args...).CombinedOutput(); err != nil { //nolint:gosec // No shell is involved.
		return fmt.Errorf("ovs-vsctl: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// interfaceName fits the kernel's 15 characters.
func interfaceName(lease pool.Lease) string { return fmt.Sprintf("bench%.10s", lease.Port.ID) }

// fakePlugger plugs ports in turn, about as fast as a small Neutron marks them ACTIVE.
type fakePlugger struct{ fake *neutronfake.Server }

func (p fakePlugger) plug(ctx context.Context, leases []pool.Lease) error {
	for _, lease := range leases {
		if err := errors.Join(sleep(ctx, 100*time.Millisecond), p.fake.Plug(lease.Port.ID)); err != nil {
			return err
		}
	}
	return nil
}

// unplug has nothing to undo: deleting the ports is enough.
func (fakePlugger) unplug(context.Context, []pool.Lease) error { return nil }
