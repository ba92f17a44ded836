package pool

import (
	"context"
	"errors"
	"sync"
	"time"
)

// earlyLine has the calls that wait for recovery. They reach the core in the order they were
// made, and before any later call. So a Prune spares who asked after it, and a Drain ends what came before it.
type earlyLine struct {
	// waiters describes the calls to Acquire among them.
	waiters map[*Waiter]struct{}
	length  int
	last    placeInLine
	// cleared is closed once recovery has ended and the line is empty.
	cleared chan struct{}
}

// longestTurn keeps a slow [Dispatcher.DriverFor] from holding up the line.
const longestTurn = time.Second

// placeInLine gets nil when its holder has moved on, or the place ahead of it
// if the holder gave up.
type placeInLine chan placeInLine

func (e *earlyLine) closeIfClear(c *core) {
	if e.length == 0 && c.phase == PhaseRunning && !isClosed(e.cleared) {
		close(e.cleared)
	}
}

// awaitTurn waits for recovery and for the earlier calls. The next passes when moveOn
// is called. req is nil for any call but Acquire.
func (m *Manager) awaitTurn(ctx context.Context, req *Request) (moveOn func(), err error) {
	if isClosed(m.early.cleared) {
		return func() {}, nil
	}
	var ahead, mine placeInLine
	var waiter *Waiter
	m.step(func(*core) {
		if isClosed(m.ready) {
			return
		}
		mine = make(placeInLine, 1)
		ahead, m.early.last, m.early.length = m.early.last, mine, m.early.length+1
		if req != nil {
			waiter = &Waiter{Owner: req.Owner, Spec: req.canonical(), Since: time.Now(), Reason: WaitRecovery}
			m.early.waiters[waiter] = struct{}{}
		}
	})
	if mine == nil {
		return func() {}, m.awaitClosing(ctx, m.early.cleared)
	}
	for err = m.awaitClosing(ctx, m.ready); err == nil && ahead != nil; {
		select {
		case ahead = <-ahead:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	m.step(func(*core) { delete(m.early.waiters, waiter) })
	leave := sync.OnceFunc(func() {
		mine <- ahead
		m.step(func(*core) {
			if m.early.length--; m.early.length == 0 {
				m.early.last = nil
			}
		})
	})
	overdue := time.AfterFunc(longestTurn, leave)
	return func() { overdue.Stop(); leave() }, err
}

// awaitClosing waits for a stage of the start, and says what has held it up if it does not come.
func (m *Manager) awaitClosing(ctx context.Context, stage <-chan struct{}) (err error) {
	select {
	case <-stage:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-m.done:
		err = ErrClosed
	}
	m.step(func(c *core) {
		if err = withCause(err, c.reconciler.recoveryErr); c.phase == PhaseNew {
			err = withCause(err, errors.New("the Manager's Start has not been called"))
		}
	})
	return err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
