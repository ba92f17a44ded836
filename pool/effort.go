package pool

import (
	"context"
	"time"
)

// effort is work that callers wait for, and that runs on without them. The
// Manager's lock guards it.
type effort struct {
	over bool
	err  error
	// cause is the last passing fault, and retry the time of the next attempt.
	cause error
	retry time.Time

	done chan struct{} // made on demand: a warm request never waits
	stop func()        // ends the retrying, though not a call under way
}

// finish sets the result, unless there is one.
func (e *effort) finish(err error) {
	if e.over {
		return
	}
	e.over, e.err = true, err
	if e.done != nil {
		close(e.done)
	}
	if e.stop != nil {
		e.stop()
	}
}

// finished needs the lock; the channel it returns does not.
func (e *effort) finished() <-chan struct{} {
	if e.done == nil {
		e.done = make(chan struct{})
		if e.over {
			close(e.done)
		}
	}
	return e.done
}

func (e *effort) delayed(cause error, retry time.Time) { e.cause, e.retry = cause, retry }

// result waits for e. If the caller has to leave first, giveUp runs under the
// lock and returns the reason for the delay.
func (m *Manager) result(ctx context.Context, e *effort, giveUp func() (cause error)) error {
	var done <-chan struct{}
	m.locked(func() { done = e.finished() })
	err := m.await(ctx, done)
	m.lock()
	defer m.unlock()
	switch {
	case m.life.closed() && (!e.over || e.err != nil):
		return ErrClosed
	case e.over:
		return e.err
	}
	return withCause(err, giveUp())
}

// signal wakes all who wait for some change. The Manager's lock guards it.
type signal struct{ raised chan struct{} }

func (s *signal) raise() {
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}

// until blocks until check, which runs under the lock whenever s is raised, is
// done. Until then, the error that check returns is the cause of the delay.
func (m *Manager) until(ctx context.Context, s *signal, check func() (done bool, err error)) error {
	for {
		var raised chan struct{}
		var cause error
		err := m.running(ctx, func() error {
			done, err := check()
			if done {
				return err
			}
			if s.raised == nil {
				s.raised = make(chan struct{})
			}
			raised, cause = s.raised, err
			return nil
		})
		if raised == nil {
			return err
		}
		if err := m.await(ctx, raised); err != nil {
			return withCause(err, cause)
		}
	}
}

// crew runs background jobs in order, a few at a time, so that a backlog costs
// no goroutines and leaves room at the gate. The Manager's lock guards it.
type crew struct {
	size, working int
	jobs          []func(context.Context)
}

func newCrew(cfg Config) crew { return crew{size: max(1, cfg.MaxCalls/2)} }

func (m *Manager) assign(c *crew, job func(context.Context)) {
	c.jobs = append(c.jobs, job)
	if c.working == c.size {
		return
	}
	c.working++
	m.spawn(func(ctx context.Context) {
		for job := m.nextJob(c); job != nil; job = m.nextJob(c) {
			job(ctx)
		}
	})
}

func (m *Manager) nextJob(c *crew) func(context.Context) {
	m.lock()
	defer m.unlock()
	if len(c.jobs) == 0 || m.life.closed() {
		c.working--
		c.jobs = nil
		return nil
	}
	job := c.jobs[0]
	c.jobs = c.jobs[1:]
	return job
}
