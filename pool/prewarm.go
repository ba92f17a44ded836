package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// maxPrewarm is above any subnet that pods use, so a larger number is a mistake.
const maxPrewarm = 1 << 16

// prewarm is a call to Prewarm that waits.
type prewarm struct {
	effort
	goal int
}

// Prewarm blocks until the Spec's pool has n idle ports, or ctx ends. It ensures
// rather than adds: ports that are idle or cooling count, so it may be repeated,
// also after a restart. It takes no ports from other pools, and
// [Config.IdleTTL] applies to its ports as to any.
//
// Errors are those of [Manager.Acquire]. An n above the pool's Max or 65,536 is
// [ErrInvalid], one beyond the idle budget [ErrQuota], and a pool that keeps no
// ports [ErrUnsupported]. The ports made before an error stay.
func (m *Manager) Prewarm(ctx context.Context, spec Spec, n int) error {
	if err := spec.validate(); err != nil {
		return err
	}
	if n < 0 || n > maxPrewarm {
		return fmt.Errorf("%w count %d: it must be from 0 to %d", ErrInvalid, n, maxPrewarm)
	}
	spec = spec.canonical()
	var asked Key
	var target Target
	err := m.untilClosed(ctx, func(ctx context.Context) (err error) {
		asked, target, err = m.targetOf(ctx, spec)
		return err
	})
	if err != nil {
		return err
	}

	want := &prewarm{goal: n}
	var p *keyedPool
	err = m.running(ctx, func() error {
		p = m.poolFor(asked, target)
		switch {
		case n > 0 && p.size.NoPool:
			return fmt.Errorf("%w: pooling is off for %v", ErrUnsupported, p.key)
		case p.size.Max > 0 && n > p.size.Max:
			return fmt.Errorf("%w count %d: the pool's Max is %d", ErrInvalid, n, p.size.Max)
		}
		p.prewarms = append(p.prewarms, want)
		p.retired, p.lastUsed = false, m.now
		m.touch(p)
		return nil
	})
	if err != nil {
		return err
	}
	return m.result(ctx, &want.effort, func() error {
		want.finish(ctx.Err())
		m.touch(p)
		return p.filling.err
	})
}

func (m *Manager) targetOf(ctx context.Context, spec Spec) (asked Key, target Target, err error) {
	driver, err := m.neutron.route(ctx, spec.Host)
	if err != nil {
		return asked, target, err
	}
	asked = newKey(driver, spec)
	m.locked(func() {
		if p := m.aliases[asked]; p != nil {
			target = *p.target
		}
	})
	if target.Driver == "" {
		target, err = m.resolve(ctx, spec, nil)
	}
	return asked, target, err
}

func (p *keyedPool) prewarmGoal() (goal int) {
	for _, want := range p.prewarms {
		goal = max(goal, want.goal)
	}
	return goal
}

var errBudget = errors.New("the idle budget is used up")

func (m *Manager) answerPrewarms(p *keyedPool) {
	p.prewarms = slices.DeleteFunc(p.prewarms, func(want *prewarm) bool {
		switch {
		case p.count(idle) >= want.goal:
			want.finish(nil)
		case p.supply().Missing(want.goal) > 0 && p.supply().Coming == 0 && m.filler.ordered == 0 && m.budgetLeft() <= 0:
			want.finish(fmt.Errorf("%w: %w", ErrQuota, errBudget))
		}
		return want.over
	})
}

// failPrewarms fails those that need more ports than the pool has or expects.
func (m *Manager) failPrewarms(p *keyedPool, err error) {
	for _, want := range p.prewarms {
		if p.supply().Missing(want.goal) > 0 {
			want.finish(err)
			m.dropAliases(p)
		}
	}
	m.touch(p)
}
