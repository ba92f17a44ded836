// Package gate caps the calls to Neutron, and lets the urgent ones go first.
package gate

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// Class is a call's priority. Within a class, calls enter in order of arrival.
type Class uint8

const (
	// Caller is for short calls that a caller is blocked on. It may use every slot.
	Caller Class = iota
	// Waiter is for work that brings waiters their ports. It leaves a quarter of
	// the slots, so that slow creates cannot hold up a warm pool.
	Waiter
	// Background is for work that nobody waits for. It leaves half of the slots.
	Background
	classes
)

// Gate is safe for concurrent use.
type Gate struct {
	limit [classes]int

	mu          sync.Mutex
	inside      int
	line        [classes]list.List // of chan struct{}, closed on admission
	pausedUntil time.Time
}

// New returns a Gate for at most size calls at once.
func New(size int) *Gate {
	return &Gate{limit: [classes]int{Caller: size, Waiter: size - size/4, Background: max(1, size/2)}}
}

// Enter blocks until the call may start, or ctx ends. After a nil error the
// caller must Leave.
func (g *Gate) Enter(ctx context.Context, class Class) error {
	admitted := make(chan struct{})
	var place *list.Element
	g.change(func() { place = g.line[class].PushBack(admitted) })

	select {
	case <-admitted:
	case <-ctx.Done():
	}
	err := ctx.Err()
	if err != nil {
		g.change(func() {
			select {
			case <-admitted:
				g.inside--
			default:
				g.line[class].Remove(place)
			}
		})
	}
	return err
}

// Leave frees the slot that Enter took.
func (g *Gate) Leave() { g.change(func() { g.inside-- }) }

// Pause admits nobody for d.
func (g *Gate) Pause(d time.Duration) {
	g.change(func() {
		if until := time.Now().Add(d); until.After(g.pausedUntil) {
			g.pausedUntil = until
			time.AfterFunc(d, func() { g.change(func() {}) })
		}
	})
}

// change runs f under the lock, and then admits whoever may enter.
func (g *Gate) change(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
	if time.Now().Before(g.pausedUntil) {
		return
	}
	for class := range classes {
		line := &g.line[class]
		for line.Len() > 0 && g.inside < g.limit[class] {
			g.inside++
			close(line.Remove(line.Front()).(chan struct{}))
		}
	}
}
