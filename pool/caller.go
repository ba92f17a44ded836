package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// maxPause bounds a Retry-After, so that one odd header cannot stop all pools for good.
const maxPause = 5 * time.Minute

// caller is the one way to the Backend: through the gate, with a deadline, counted.
type caller struct {
	backend Backend
	gate    *gate.Gate
	timeout time.Duration

	mu     sync.Mutex
	counts []CallCount // sorted by Op
}

func newCaller(b Backend, cfg Config) *caller {
	return &caller{backend: b, gate: gate.New(cfg.MaxCalls), timeout: cfg.CallTimeout}
}

// call makes one call. Each unit of weight adds a tenth to its deadline.
func (c *caller) call(ctx context.Context, class gate.Class, op string, weight int, f func(context.Context) error) error {
	if err := c.gate.Enter(ctx, class); err != nil {
		return err
	}
	defer c.gate.Leave()
	return c.callInside(ctx, op, weight, f)
}

// callInside is call for someone who has entered the gate already.
func (c *caller) callInside(ctx context.Context, op string, weight int, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout+c.timeout/10*time.Duration(weight))
	defer cancel()
	err := f(ctx)
	c.count(op, err)
	if failure, ok := errors.AsType[*CallError](err); ok && failure.RetryAfter > 0 {
		c.gate.Pause(min(failure.RetryAfter, maxPause))
	}
	return err
}

func (c *caller) count(op string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i, found := slices.BinarySearchFunc(c.counts, op, func(n CallCount, op string) int { return strings.Compare(n.Op, op) })
	if !found {
		c.counts = slices.Insert(c.counts, i, CallCount{Op: op})
	}
	n := &c.counts[i]
	n.Total++
	switch {
	case err == nil:
	case isPermanent(err):
		n.Refused++
	case mayStillLand(err):
		n.Unknown++
	default:
		n.Passing++
	}
}

func (c *caller) callCounts() []CallCount {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.counts)
}

func (c *caller) resolve(ctx context.Context, spec Spec) (target Target, err error) {
	err = c.call(ctx, gate.Caller, "resolve", 0, func(ctx context.Context) (err error) {
		target, err = c.backend.Resolve(ctx, spec)
		return err
	})
	if err == nil && !driverPattern.MatchString(target.Driver) {
		err = fmt.Errorf(`%w backend: its Target.Driver %q must be lower-case letters, digits and ".-_"`, ErrInvalid, target.Driver)
	}
	target.Spec = target.Spec.canonical()
	return target, err
}

// listing is ports as Neutron showed them, in the order it did.
type listing struct {
	ports []*Observation
	byID  map[string]*Observation
}

func (l *listing) add(seen *Observation) {
	if l.byID[seen.Port.ID] == nil {
		l.byID[seen.Port.ID] = seen
		l.ports = append(l.ports, seen)
	}
}

func (c *caller) list(ctx context.Context, class gate.Class, query Query, weight int) (listing, error) {
	var ports []Observation
	err := c.call(ctx, class, "list", weight+len(query.Ports)/100, func(ctx context.Context) (err error) {
		ports, err = c.backend.List(ctx, query)
		return err
	})
	if err != nil {
		return listing{}, err
	}
	found := listing{ports: make([]*Observation, 0, len(ports)), byID: make(map[string]*Observation, len(ports))}
	for i := range ports {
		found.add(&ports[i])
	}
	return found, nil
}

// find returns one port that the Manager does not know.
func (c *caller) find(ctx context.Context, id string) (*Observation, error) {
	found, err := c.list(ctx, gate.Caller, Query{Ports: []Handle{{Port: Port{ID: id}}}}, 0)
	if err == nil && found.byID[id] == nil {
		err = fmt.Errorf("port %s: %w", id, ErrNotFound)
	}
	return found.byID[id], err
}

// route names the driver for a host, or nothing if the Backend has only one.
func (c *caller) route(ctx context.Context, host string) (string, error) {
	if dispatcher, ok := c.backend.(Dispatcher); ok {
		return dispatcher.DriverFor(ctx, host)
	}
	return "", nil
}

func (c *caller) pooled(driver string) bool {
	dispatcher, ok := c.backend.(Dispatcher)
	return !ok || dispatcher.Pooled(driver)
}
