package pool

import (
	"cmp"
	"errors"
	"slices"
)

// A write that got no answer may land after a later one. This Manager would repair that,
// but its successor could not: with Held, nothing records a lease's groups or host. So a
// change is reported as made, or as refused, only once no earlier write can undo it any more.

var errEarlierWrite = errors.New("an earlier write got no answer, and may still undo this one")

// writeForGood runs work on an owner's port, and writes its outcome again if it may have been overtaken.
func (l *lessor) writeForGood(c *claim, f *future, work operation, then func(error)) {
	l.writer.enqueue(c.port, work, func(outcome error) {
		until := c.contradictedUntil()
		if until.IsZero() || outcome != nil && (!until.After(l.now) || !isPermanent(outcome) || l.checkHeld(c) != nil) {
			then(outcome)
			return
		}
		f.delayed(errEarlierWrite, until)
		l.sleepUntil(f, until)(func(err error) {
			if err = cmp.Or(err, l.checkHeld(c)); err != nil {
				then(err)
			} else {
				l.writeForGood(c, f, l.restate(c, f), func(err error) { then(cmp.Or(outcome, err)) })
			}
		})
	})
}

// restate writes the lease as it is now over the unanswered writes whose time is up.
func (l *lessor) restate(c *claim, f *future) operation {
	return func(done func(error)) {
		wr, began := l.writeFor(c, f), l.now
		var change Change
		rebind := operation(nothing)
		for _, late := range c.unanswered {
			if late.filter != nil {
				change.Filter = new(wr.port.spec.filter())
			}
			if late.attributes != nil {
				change.Attributes = c.attributes
			}
			if late.host != nil && *late.host != wr.port.spec.Host {
				rebind = l.retry(f, f.delayed, l.writer.restore(wr, wr.port.handle()))
			}
		}
		if change != (Change{}) {
			// Each is retried by itself, or the update would keep a conditional bind from ever matching.
			rebind = l.retry(f, f.delayed, l.writer.update(wr, change)).then(rebind)
		}
		rebind(func(err error) {
			if err == nil {
				c.unanswered = slices.DeleteFunc(c.unanswered, func(late lateWrite) bool { return !late.until.After(began) })
			}
			done(err)
		})
	}
}
