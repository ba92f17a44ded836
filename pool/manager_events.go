package pool

import (
	"context"
	"sync"
	"time"
)

const (
	maxQueuedEvents = 1 << 16
	// callbackGrace is how long Start waits for the user's code that is still running.
	callbackGrace = time.Second
)

// eventQueue carries events to Config.OnEvent, so that a slow callback stalls nothing.
type eventQueue struct {
	onEvent func(Event)
	wake    chan struct{}

	mu      sync.Mutex
	events  []Event
	dropped uint64
}

func newEventQueue(onEvent func(Event)) *eventQueue {
	return &eventQueue{onEvent: onEvent, wake: make(chan struct{}, 1)}
}

func (q *eventQueue) push(events []Event) {
	if len(events) == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	room := min(len(events), maxQueuedEvents-len(q.events))
	q.events, q.dropped = append(q.events, events[:room]...), q.dropped+uint64(len(events)-room)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *eventQueue) takeAll() []Event {
	q.mu.Lock()
	defer q.mu.Unlock()
	return take(&q.events)
}

func (q *eventQueue) droppedCount() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped
}

// deliver calls OnEvent in the background until ctx ends.
func (q *eventQueue) deliver(ctx context.Context) (awaitCallback func()) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-ctx.Done():
				return
			case <-q.wake:
			}
			for _, event := range q.takeAll() {
				if ctx.Err() == nil {
					q.onEvent(event)
				}
			}
		}
	}()
	return func() {
		select {
		case <-stopped:
		case <-time.After(callbackGrace):
		}
	}
}
