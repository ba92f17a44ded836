package pool

import (
	"errors"
	"fmt"
	"slices"
)

// prewarm is a call to Prewarm that waits.
type prewarm struct {
	future
	goal int
	pool *keyedPool
	// drains are those that came while it was not known which pool it is for.
	drains []Selector
}

func (f *filler) prewarm(asked Key, spec Spec, goal int, values contextValues) *future {
	want := &prewarm{future: future{values: values}, goal: goal}
	if p := f.aliases[asked]; p != nil {
		f.addPrewarm(p, want)
		return &want.future
	}
	var target Target
	f.resolving[want] = struct{}{}
	f.retry(&want.future, want.delayed, f.resolveFor(&want.future, spec, &target))(func(err error) {
		if delete(f.resolving, want); err == nil && target.isDrainedBy(want.drains) {
			err = ErrDrained
		}
		if err != nil || want.done {
			f.finish(&want.future, err)
		} else {
			f.addPrewarm(f.poolFor(asked, target), want)
		}
	})
	return &want.future
}

// drainPrewarms has a Drain reach the Prewarms that have no pool yet.
func (f *filler) drainPrewarms(sel Selector) {
	for want := range f.resolving {
		want.drains = append(want.drains, sel)
	}
}

func (f *filler) addPrewarm(p *keyedPool, want *prewarm) {
	switch {
	case want.goal > 0 && p.size.NoPool:
		f.finish(&want.future, fmt.Errorf("%w: pooling is off for %v", ErrUnsupported, p.key))
	case p.size.Max > 0 && want.goal > p.size.Max:
		f.finish(&want.future, fmt.Errorf("%w count %d: the pool's Max is %d", ErrInvalid, want.goal, p.size.Max))
	default:
		want.pool, p.prewarms = p, append(p.prewarms, want)
		p.retired, p.lastUsed, p.prewarmed, p.prewarmedAt = false, f.now, want.goal, f.now
		f.markPool(p)
		want.onLeave = func(err error) error {
			f.finish(&want.future, err)
			f.markPool(want.pool)
			return want.pool.filling.err
		}
	}
}

var errBudget = errors.New("the idle budget is used up")

func (f *filler) answerPrewarms(p *keyedPool) {
	p.prewarms = slices.DeleteFunc(p.prewarms, func(want *prewarm) bool {
		switch supply := p.supply(); {
		case p.count(idle) >= want.goal:
			f.finish(&want.future, nil)
		case p.size.NoPool || p.size.Max > 0 && want.goal > p.size.Max:
			f.finish(&want.future, fmt.Errorf("%w: the pool was resized to keep fewer than %d ports", ErrConflict, want.goal))
		case supply.Missing(want.goal) > 0 && supply.Coming == 0 && f.ordered == 0 && f.budgetLeft() <= 0:
			f.finish(&want.future, fmt.Errorf("%w: %w", ErrQuota, errBudget))
		}
		return want.done
	})
}

// failPrewarms fails those that need more ports than the pool has or expects.
func (f *filler) failPrewarms(p *keyedPool, err error) {
	for _, want := range p.prewarms {
		if p.supply().Missing(want.goal) > 0 {
			f.finish(&want.future, err)
			f.refresh(p, nil)
			f.markPool(p)
		}
	}
}
