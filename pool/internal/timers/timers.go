// Package timers is a heap of timers for code that is told the time rather than
// reading a clock. It is not safe for concurrent use.
package timers

import (
	"container/heap"
	"time"
)

// Timer is an entry of a Heap. Embed it in what it times, so that setting it
// allocates nothing.
type Timer[T any] struct {
	Value T
	due   time.Time
	order uint64
	// slot is its index in the heap plus one, so that the zero Timer is stopped.
	slot int
}

// Pending reports whether the timer is set and has not fired.
func (t *Timer[T]) Pending() bool { return t.slot != 0 }

// Due returns the time that the timer was last set to.
func (t *Timer[T]) Due() time.Time { return t.due }

// Heap fires timers by their time, and those of one time in the order they were
// set. Its zero value is empty.
type Heap[T any] struct {
	entries entries[T]
	sets    uint64
}

// Set starts a timer, or moves one that is pending.
func (h *Heap[T]) Set(t *Timer[T], due time.Time) {
	h.Stop(t)
	h.sets++
	t.due, t.order = due, h.sets
	heap.Push(&h.entries, t)
}

// SetBy is Set, but never makes a pending timer later.
func (h *Heap[T]) SetBy(t *Timer[T], due time.Time) {
	if !t.Pending() || due.Before(t.due) {
		h.Set(t, due)
	}
}

// Stop does nothing to a timer that is not pending.
func (h *Heap[T]) Stop(t *Timer[T]) {
	if t.Pending() {
		heap.Remove(&h.entries, t.slot-1)
	}
}

// Next returns when the first timer is due, or the zero time if none is set.
func (h *Heap[T]) Next() time.Time {
	if len(h.entries) == 0 {
		return time.Time{}
	}
	return h.entries[0].due
}

// Fire removes the first timer if it is due, and returns its Value.
func (h *Heap[T]) Fire(now time.Time) (value T, ok bool) {
	if len(h.entries) == 0 || h.entries[0].due.After(now) {
		return value, false
	}
	return heap.Pop(&h.entries).(*Timer[T]).Value, true
}

// Earlier returns the earlier of two times, where the zero time means never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// entries implements heap.Interface.
type entries[T any] []*Timer[T]

func (e entries[T]) Len() int { return len(e) }

func (e entries[T]) Less(i, j int) bool {
	if byTime := e[i].due.Compare(e[j].due); byTime != 0 {
		return byTime < 0
	}
	return e[i].order < e[j].order
}

func (e entries[T]) Swap(i, j int) {
	e[i], e[j] = e[j], e[i]
	e[i].slot, e[j].slot = i+1, j+1
}

func (e *entries[T]) Push(x any) {
	t := x.(*Timer[T])
	*e = append(*e, t)
	t.slot = len(*e)
}

func (e *entries[T]) Pop() any {
	last := len(*e) - 1
	t := (*e)[last]
	(*e)[last], *e, t.slot = nil, (*e)[:last], 0
	return t
}
