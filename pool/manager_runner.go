package pool

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"
)

// runner makes the calls that the core asks for, to the Backend and to the user's code.
type runner struct {
	backend Backend
	Abilities
	cfg Config
	// counts lets the pools of one network share a count of its addresses.
	counts singleflight.Group
}

func newRunner(b Backend, cfg Config) *runner {
	return &runner{backend: b, Abilities: AbilitiesOf(b), cfg: cfg}
}

func (r *runner) capabilities() capabilities {
	drivers := []string{""}
	if several, ok := r.Dispatcher.(interface{ Drivers() []string }); ok && len(several.Drivers()) > 1 {
		drivers = several.Drivers()
	}
	return capabilities{
		drivers: drivers,
		attach:  r.Attacher != nil, bind: r.Binder != nil, count: r.AddressCounter != nil,
		survey: r.Surveyor != nil, page: r.Pager != nil, customize: r.Customizer != nil,
		pooled: func(driver string) bool { return r.Dispatcher == nil || r.Dispatcher.Pooled(driver) },
	}
}

// run fills in the results of a job's call.
func (r *runner) run(lifetime context.Context, j *job) error {
	ctx, cancel := context.WithTimeout(lifetime, j.timeout)
	defer cancel()
	caller, hasCaller := j.values.(context.Context)
	if !hasCaller {
		return r.call(ctx, j.call)
	}
	if j.forCaller {
		defer context.AfterFunc(caller, cancel)()
	}
	err := r.call(callerValues{ctx, context.WithoutCancel(caller)}, j.call)
	if err != nil && j.forCaller && caller.Err() != nil {
		return fmt.Errorf("%w: %w", errCallerLeft, caller.Err())
	}
	return err
}

func (r *runner) call(ctx context.Context, call call) (err error) {
	switch c := call.(type) {
	case *resolveCall:
		c.target, err = r.backend.Resolve(ctx, c.spec)
	case *countCall:
		c.free, err = r.count(ctx, c.networkID)
	case *createCall:
		c.made, err = r.backend.Create(ctx, c.order)
	case *attachCall:
		c.attached, err = r.Attacher.Attach(ctx, c.target, c.ports)
	case *updateCall:
		err = r.backend.Update(ctx, c.port, c.change)
	case *bindCall:
		c.seen, err = r.Binder.Bind(ctx, c.port, c.move)
	case *listCall:
		c.found, err = r.backend.List(ctx, c.query)
	case *pageCall:
		if r.Pager != nil {
			c.page, err = r.Pager.ListPage(ctx, c.query)
		} else {
			c.page.Ports, err = r.backend.List(ctx, c.query.Query)
		}
	case *activeCall:
		c.active, err = r.backend.Active(ctx, c.ports)
	case *deleteCall:
		c.deleted, err = r.backend.Delete(ctx, c.ports)
	case *surveyCall:
		c.sites, err = r.Surveyor.Survey(ctx, c.spec, c.hosts)
	case *heldCall:
		c.holdings, err = abandonable(ctx, r.cfg.Held)
	case *hostsCall:
		c.hosts, err = abandonable(ctx, r.cfg.Adopt.Hosts)
	case *liveCall:
		c.owners, err = abandonable(ctx, c.live)
	}
	if err != nil {
		return err
	}
	return digest(call)
}

func (r *runner) count(ctx context.Context, networkID string) (map[string]int, error) {
	free, err, _ := r.counts.Do(networkID, func() (any, error) { return r.AddressCounter.FreeAddresses(ctx, networkID) })
	return free.(map[string]int), err
}

// route names the driver for a host, or nothing if the Backend has only one.
func (r *runner) route(ctx context.Context, host string) (string, error) {
	if r.Dispatcher == nil {
		return "", nil
	}
	for {
		attempt, cancel := context.WithTimeout(ctx, r.cfg.CallTimeout)
		driver, err := r.Dispatcher.DriverFor(attempt, host)
		timedOut := err != nil && attempt.Err() != nil
		if cancel(); !timedOut || ctx.Err() != nil {
			return driver, err
		}
	}
}

// abandonable returns when ctx ends, even if the user's function does not.
func abandonable[T any](ctx context.Context, f func(context.Context) (T, error)) (none T, _ error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := f(ctx)
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
	}
	// A function that heeds ctx gets a moment to end, so that it does not outlive Start.
	select {
	case <-done:
	case <-time.After(callbackGrace):
	}
	return none, ctx.Err()
}

// callerValues is a job's context, with the values of a caller's in front of its own.
type callerValues struct {
	context.Context
	caller context.Context
}

func (c callerValues) Value(key any) any {
	if value := c.caller.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}
