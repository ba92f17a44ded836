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
	// failing has the kinds of call, by network, that have failed since the last
	// answer. Only those are paced, since the fault may lie with their networks.
	failing  map[site]bool
	spacing  backoff.ExponentialBackOff
	nextCall time.Time
	// pausedUntil is from a Retry-After, which no answer shortens.
	pausedUntil time.Time
}

func (b *breaker) tripped() bool { return b.failures >= failuresToOpen }

func (b *breaker) isOpen(now time.Time) bool { return b.tripped() || now.Before(b.pausedUntil) }

func (b *breaker) paces(at site) bool { return b.tripped() && b.failing[at] }

func (b *breaker) holds(at site, now time.Time) bool {
	return now.Before(b.pausedUntil) || b.paces(at) && now.Before(b.nextCall)
}

func (b *breaker) started(at site, now time.Time) {
	if b.paces(at) {
		b.nextCall = now.Add(b.spacing.NextBackOff())
	}
}

func (b *breaker) record(at site, outcome Outcome, now time.Time) {
	if outcome == Succeeded || outcome == Refused {
		b.failures = 0
		clear(b.failing)
		return
	}
	b.failing[at] = true
	if b.failures++; b.failures == failuresToOpen {
		b.spacing = backoff.ExponentialBackOff{InitialInterval: firstSpacing, MaxInterval: maxSpacing, Multiplier: 2}
		b.started(at, now)
	}
}

func (b *breaker) pause(until time.Time) {
	if until.After(b.pausedUntil) {
		b.pausedUntil = until
	}
}
