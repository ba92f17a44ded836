package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"
)

// Manager keeps the pools. Its methods are safe for concurrent use.
//
// Its code is a thin shell around a core that makes all decisions. The shell has
// the lock, the clock and the goroutines.
type Manager struct {
	cfg    Config
	runner *runner
	events *eventQueue
	// ready is closed after recovery, and done when Start's context has ended.
	ready, done chan struct{}
	// work counts the jobs that Start waits for.
	work sync.WaitGroup
	// retryTurn lets one AcquireAll at a time make its second attempt. It is full while nobody does.
	retryTurn chan loneRefusals

	// mu guards all that follows. Only step takes it.
	mu   sync.Mutex
	core *core
	// ctx is Start's, and nil before that.
	ctx context.Context
	// waits has a channel for each future that callers are blocked on.
	waits map[*future]chan struct{}
	early earlyLine
	// alarm calls the core's timers at alarmAt.
	alarm   *time.Timer
	alarmAt time.Time
}

// New returns a Manager that does nothing until [Manager.Start]. A bad Config
// is an [ErrInvalid] that names all its faults.
func New(b Backend, cfg Config) (*Manager, error) {
	if b == nil {
		return nil, invalid("backend", []error{errors.New("it is nil")})
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	r, retryTurn := newRunner(b, cfg), make(chan loneRefusals, 1)
	retryTurn <- loneRefusals{}
	return &Manager{
		cfg: cfg, runner: r, events: newEventQueue(cfg.OnEvent),
		ready: make(chan struct{}), done: make(chan struct{}), retryTurn: retryTurn,
		core: newCore(cfg, r.capabilities(), rand.Uint64(), time.Now()), waits: map[*future]chan struct{}{},
		early: earlyLine{waiters: map[*Waiter]struct{}{}, cleared: make(chan struct{})},
	}, nil
}

// Start recovers the leases and pools from Neutron, and then keeps them until
// ctx ends. It returns nil once all its work has stopped; the ports stay.
//
// A failed recovery is retried, and shows in [Stats.RecoveryErr]. Start gives up
// only on a wrong setup: ports marked with the other record mode ([ErrConflict]),
// or an Adoption that the driver refuses. A second call is [ErrInvalid].
func (m *Manager) Start(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var recovery *future
	m.step(func(c *core) {
		if m.ctx == nil {
			m.ctx, recovery = ctx, c.start()
		}
	})
	if recovery == nil {
		return fmt.Errorf("%w call: Start can be called once", ErrInvalid)
	}
	awaitCallback := m.events.deliver(ctx)
	err := m.await(ctx, recovery)
	if err == nil || errors.Is(err, ErrClosed) {
		<-ctx.Done()
		err = nil
	}
	stop()
	// In a step, so that no job starts after the wait has begun.
	m.step(func(*core) { close(m.done) })
	m.work.Wait()
	awaitCallback()
	return err
}

// Ready is closed once recovery has succeeded. If Start returns before that, it
// is never closed. Blocking calls wait for it themselves.
func (m *Manager) Ready() <-chan struct{} { return m.ready }

// step is the one way to the core. It runs f under the lock, lets the core draw
// the consequences, and carries out what that left to do.
func (m *Manager) step(f func(*core)) {
	// Outside the lock, since a log handler may block.
	for _, line := range m.stepLocked(f) {
		m.cfg.Logger.Log(context.Background(), line.level, line.message, line.args...)
	}
}

func (m *Manager) stepLocked(f func(*core)) []logLine {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.core
	// The context itself is asked, so that a deposed leader stops at once.
	if c.now = time.Now(); m.ctx != nil && m.ctx.Err() != nil {
		c.phase = PhaseClosed
	}
	f(c)
	c.flush()

	out := c.out
	c.out = effects{}
	if c.phase == PhaseRunning && !isClosed(m.ready) {
		close(m.ready)
	}
	m.early.closeIfClear(c)
	for _, finished := range out.finished {
		close(m.waits[finished])
		delete(m.waits, finished)
	}
	m.events.push(out.events)
	if c.phase != PhaseClosed {
		for _, j := range out.jobs {
			m.startJobLocked(j)
		}
	}
	m.setAlarmLocked()
	return out.logs
}

func (m *Manager) startJobLocked(j *job) {
	lifetime := cmp.Or(m.ctx, context.Background()) // a dry run needs no Start
	m.work.Go(func() {
		err := m.runner.run(lifetime, j)
		m.step(func(c *core) {
			if c.phase != PhaseClosed {
				c.complete(j, err)
			}
		})
	})
}

func (m *Manager) setAlarmLocked() {
	at := m.core.wakeAt()
	if m.core.phase == PhaseClosed {
		at = time.Time{}
	}
	if at.Equal(m.alarmAt) {
		return
	}
	if m.alarmAt = at; m.alarm != nil {
		m.alarm.Stop()
	}
	switch wait := at.Sub(m.core.now); {
	case at.IsZero():
	case wait <= 0:
		m.work.Go(m.ring)
	case m.alarm == nil:
		m.alarm = time.AfterFunc(wait, m.ring)
	default:
		m.alarm.Reset(wait)
	}
}

func (m *Manager) ring() {
	m.step(func(c *core) {
		if m.alarmAt = (time.Time{}); c.phase != PhaseClosed {
			c.fireTimers()
		}
	})
}

// running waits for recovery, and then runs f in a step.
func (m *Manager) running(ctx context.Context, f func(*core)) error {
	moveOn, err := m.awaitTurn(ctx, nil)
	defer moveOn()
	m.step(func(c *core) {
		if c.phase == PhaseClosed {
			err = withCause(ErrClosed, c.reconciler.recoveryErr)
		} else if err == nil {
			f(c)
		}
	})
	return err
}

// whenFinished returns a channel that is closed once f has finished.
func (m *Manager) whenFinished(f *future) (finished chan struct{}) {
	m.step(func(*core) {
		if finished = m.waits[f]; finished != nil {
			return
		}
		if finished = make(chan struct{}); f.done {
			close(finished)
		} else {
			m.waits[f], f.awaited = finished, true
		}
	})
	return finished
}

// await blocks until f has finished, ctx ends or the Manager closes.
func (m *Manager) await(ctx context.Context, f *future) (err error) {
	select {
	case <-m.whenFinished(f):
	case <-ctx.Done():
	case <-m.done:
	}
	m.step(func(c *core) {
		switch {
		case c.phase == PhaseClosed && (!f.done || f.err != nil):
			err = ErrClosed
		case f.done:
			err = f.err
		default:
			err = c.leave(f, ctx.Err())
		}
	})
	return err
}

// do waits for recovery, has the core begin some work, and waits for that, if there is any.
func (m *Manager) do(ctx context.Context, begin func(*core) *future) error {
	var f *future
	if err := m.running(ctx, func(c *core) { f = begin(c) }); err != nil || f == nil {
		return err
	}
	return m.await(ctx, f)
}

// fetch is do for work with a value.
func fetch[T any](ctx context.Context, m *Manager, begin func(*core) *result[T]) (value T, err error) {
	var r *result[T]
	err = m.do(ctx, func(c *core) *future {
		r = begin(c)
		return &r.future
	})
	if r != nil {
		m.step(func(*core) { value = r.value })
	}
	return value, err
}
