package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/portpool/portpool/drivers/nested"
)

// patience bounds a clean-up, and a trial beyond its set length: the pool itself
// would go on retrying a Neutron that is down.
const patience = 10 * time.Minute

// bench runs trials one after another, each on an empty network.
type bench struct {
	*site
	opts     options
	current  *run
	save     func() error
	progress io.Writer

	round int
	pods  int // started so far, to give each its own name
	// fastest has the best shape of each driver's first round. Later rounds try only that.
	fastest map[string]timedShape
}

type timedShape struct {
	shape
	took time.Duration
}

type trial struct {
	title  string
	round  int
	length time.Duration // of a trial that is meant to take a set time
	run    func(context.Context) error
}

// run goes on after a trial has failed, and always cleans up.
func (b *bench) run(ctx context.Context) error {
	err := b.setUp(ctx)
	if err == nil {
		err = b.runTrials(ctx)
	}
	lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if failed := b.demolish(lasting); failed != nil {
		err = errors.Join(err, fmt.Errorf("the network and security group named %s are left: %w", b.current.ID, failed))
	}
	return err
}

func (b *bench) setUp(ctx context.Context) error {
	if slices.Contains(b.opts.drivers, nested.Name) {
		for _, vm := range b.opts.vms {
			if err := b.findTrunk(ctx, vm); err != nil {
				return err
			}
		}
	}
	fmt.Fprintf(b.progress, "Making the network %s on %s.\n", b.current.ID, b.current.Setup)
	if err := b.build(ctx, b.current.ID, b.opts.cidr); err != nil {
		return err
	}
	// The first calls on a network are slower, and would count against whoever went first.
	for _, driver := range b.opts.drivers {
		if _, err := b.plain(ctx, driver, b.firstHost(driver), 2, shape{1, 2}); err != nil {
			return err
		}
	}
	return b.sweep(ctx)
}

func (b *bench) runTrials(ctx context.Context) error {
	var failures error
	trials, began := b.plan(), time.Now()
	for i, t := range trials {
		if err := sleep(ctx, b.rest); err != nil || ctx.Err() != nil {
			break
		}
		fmt.Fprintf(b.progress, "[%d/%d, %v] round %d: %s\n", i+1, len(trials), time.Since(began).Round(time.Second), t.round, t.title)
		b.round = t.round
		b.meter.hangUp()
		bounded, cancel := context.WithTimeout(ctx, t.length+patience)
		err := t.run(bounded)
		cancel()
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			fmt.Fprintf(b.progress, "    failed: %v\n", err)
			failures = errors.Join(failures, fmt.Errorf("%s: %w", t.title, err))
		}
		if err := errors.Join(b.save(), b.sweep(ctx)); err != nil && ctx.Err() == nil {
			return errors.Join(failures, err)
		}
	}
	fmt.Fprintf(b.progress, "Cleaning up after %v.\n", time.Since(began).Round(time.Second))
	return errors.Join(failures, ctx.Err())
}

// plan puts rivals side by side, and lets another of them go first in each round.
func (b *bench) plan() []trial {
	b.fastest = map[string]timedShape{}
	var trials []trial
	for round := 1; round <= b.opts.repeats; round++ {
		for _, driver := range b.opts.drivers {
			for _, pods := range b.opts.sizes {
				trials = append(trials, rotated(b.burstTrials(round, driver, pods), round)...)
			}
			trials = append(trials, rotated(b.hostTrials(round, driver), round)...)
		}
	}
	for _, driver := range b.opts.drivers {
		if b.opts.has(scenarioChurn) {
			trials = append(trials, trial{driver + ", churn", 1, time.Duration(b.opts.repeats) * (b.opts.churnFor + time.Minute),
				func(ctx context.Context) error { return b.churn(ctx, driver) }})
		}
		if b.opts.has(scenarioIdle) {
			trials = append(trials, trial{driver + ", idle", 1, b.opts.idleFor,
				func(ctx context.Context) error { return b.idle(ctx, driver) }})
		}
	}
	return trials
}

func (b *bench) burstTrials(round int, driver string, pods int) []trial {
	var trials []trial
	add := func(who string, run func(context.Context) error) {
		trials = append(trials, trial{title: fmt.Sprintf("%s, burst of %d, %s", driver, pods, who), round: round, run: run})
	}
	if b.opts.has(scenarioNoPool) {
		add(policyNone, func(ctx context.Context) error {
			return b.noPool(ctx, series{scenarioBurst, driver, policyNone, pods}, b.firstHost(driver))
		})
	}
	if b.opts.has(scenarioPool) || b.measuresActivation(driver, pods) {
		add("pool", func(ctx context.Context) error { return b.pooled(ctx, driver, pods) })
	}
	if b.opts.has(scenarioPool) && pods == 1 {
		add(policyEmpty, func(ctx context.Context) error { return b.emptyPool(ctx, driver) })
	}
	if pods != b.opts.largest() {
		return trials
	}
	if b.opts.has(scenarioKuryr) {
		add(policyKuryr, func(ctx context.Context) error { return b.kuryr(ctx, driver) })
	}
	if b.opts.has(scenarioLimit) && round == 1 {
		for _, s := range b.opts.shapes {
			add(policyPlain+s.String(), func(ctx context.Context) error { return b.tryShape(ctx, driver, s) })
		}
	} else if b.opts.has(scenarioLimit) {
		add("the fastest plain calls", func(ctx context.Context) error { return b.repeatFastest(ctx, driver) })
	}
	return trials
}

func (b *bench) tryShape(ctx context.Context, driver string, s shape) error {
	took, err := b.limit(ctx, driver, s)
	if best, ok := b.fastest[driver]; err == nil && (!ok || took < best.took) {
		b.fastest[driver] = timedShape{s, took}
	}
	return err
}

func (b *bench) repeatFastest(ctx context.Context, driver string) error {
	best, ok := b.fastest[driver]
	if !ok {
		return errors.New("every shape failed in the first round")
	}
	_, err := b.limit(ctx, driver, best.shape)
	return err
}

func (b *bench) hostTrials(round int, driver string) []trial {
	if !b.opts.has(scenarioHosts) {
		return nil
	}
	hosts, pods := b.opts.hostsOf(driver), b.opts.largest()
	title := fmt.Sprintf("%s, burst of %d over %d hosts, ", driver, pods, len(hosts))
	return []trial{
		{title: title + policyNone, round: round, run: func(ctx context.Context) error {
			return b.noPool(ctx, series{scenarioHosts, driver, policyNone, pods}, hosts)
		}},
		{title: title + "pool", round: round, run: func(ctx context.Context) error { return b.manyHosts(ctx, driver) }},
	}
}

func rotated(trials []trial, round int) []trial {
	if len(trials) == 0 {
		return nil
	}
	first := (round - 1) % len(trials)
	return slices.Concat(trials[first:], trials[:first])
}

func (b *bench) firstHost(driver string) []string { return b.opts.hostsOf(driver)[:1] }

func (b *bench) record(key series, f figures) {
	b.current.Samples = append(b.current.Samples, sample{key, b.round, f})
	if last, ok := f[figureLast]; ok {
		fmt.Fprintf(b.progress, "    %s: first of %d after %s, last after %s; requests: %.0f\n",
			key.Policy, key.Pods, seconds(f[figureFirst]), seconds(last), f[figureRequests])
	}
}
