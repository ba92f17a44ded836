package pool

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	maxQueuedEvents = 1 << 16
	// callbackGrace is how long Start waits for an OnEvent that is still running.
	callbackGrace = time.Second
)

// outbox carries events and log lines out from under the Manager's lock.
type outbox struct {
	lines []logLine // guarded by the Manager's lock

	onEvent func(Event)
	wake    chan struct{}
	mu      sync.Mutex
	events  []Event
	dropped uint64
}

type logLine struct {
	level   slog.Level
	message string
	args    []any
}

func newOutbox(onEvent func(Event)) outbox {
	return outbox{onEvent: onEvent, wake: make(chan struct{}, 1)}
}

func (o *outbox) warn(message string, args ...any) {
	o.lines = append(o.lines, logLine{slog.LevelWarn, message, args})
}

func (o *outbox) info(message string, args ...any) {
	o.lines = append(o.lines, logLine{slog.LevelInfo, message, args})
}

func (o *outbox) takeLines() []logLine {
	lines := o.lines
	o.lines = nil
	return lines
}

func (o *outbox) emit(event Event) {
	if o.onEvent == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.events) >= maxQueuedEvents {
		o.dropped++
		return
	}
	o.events = append(o.events, event)
	nudge(o.wake)
}

func (o *outbox) takeEvents() []Event {
	o.mu.Lock()
	defer o.mu.Unlock()
	events := o.events
	o.events = nil
	return events
}

func (o *outbox) droppedEvents() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.dropped
}

// deliver calls OnEvent in the background until ctx ends.
func (o *outbox) deliver(ctx context.Context) (awaitCallback func()) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-ctx.Done():
				return
			case <-o.wake:
			}
			for _, event := range o.takeEvents() {
				if ctx.Err() == nil {
					o.onEvent(event)
				}
			}
		}
	}()
	return func() { sleep(context.Background(), callbackGrace, stopped) }
}
