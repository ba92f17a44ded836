package sched

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// The breaker opens after this many failures in a row.
	failuresToOpen = 8
	// While it is open, calls start at most maxSpacing apart. That is also the
	// longest that an owner waits after Neutron is back.
	firstSpacing = 250 * time.Millisecond
	maxSpacing   = 2 * time.Second
)

// breaker paces the calls of all pools while Neutron fails. Any answer from
// Neutron closes it. It spaces calls rather than awaiting each, since they may hang.
type breaker struct {
	failures int
	spacing  backoff.ExponentialBackOff
	nextCall time.Time
	// pausedUntil is from a Retry-After, which no answer shortens.
	pausedUntil time.Time
}

func (b *breaker) tripped() bool { return b.failures >= failuresToOpen }

func (b *breaker) isOpen(now time.Time) bool { return b.tripped() || now.Before(b.pausedUntil) }

// holdsUntil is the earliest start of the next call.
func (b *breaker) holdsUntil() time.Time {
	if b.tripped() && b.nextCall.After(b.pausedUntil) {
		return b.nextCall
	}
	return b.pausedUntil
}

func (b *breaker) started(now time.Time) {
	if b.tripped() {
		b.nextCall = now.Add(b.spacing.NextBackOff())
	}
}

func (b *breaker) record(outcome Outcome, now time.Time) {
	if outcome == Succeeded || outcome == Refused {
		b.failures = 0
	} else if b.failures++; b.failures == failuresToOpen {
		b.spacing = backoff.ExponentialBackOff{InitialInterval: firstSpacing, MaxInterval: maxSpacing, Multiplier: 2}
		b.started(now)
	}
}

func (b *breaker) pause(until time.Time) {
	if until.After(b.pausedUntil) {
		b.pausedUntil = until
	}
}
