package pool

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// urgentBackOff paces retries that somebody waits for.
func urgentBackOff() *backoff.ExponentialBackOff {
	return newBackOff(100*time.Millisecond, 2*time.Second)
}

// patientBackOff paces retries that nobody waits for.
func patientBackOff() *backoff.ExponentialBackOff { return newBackOff(time.Second, 5*time.Minute) }

func newBackOff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25}
}

// persist repeats try until it succeeds, is refused for good, or ctx ends.
// delayed, which may be nil, hears of each passing fault under the lock.
func (m *Manager) persist(ctx context.Context, delayed func(cause error, retry time.Time), try func() error) error {
	var last error
	_, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		if err = ctx.Err(); err != nil {
			return none, err
		}
		if err = try(); isPermanent(err) {
			last = err
			return none, backoff.Permanent(err)
		}
		// A call cut short by ctx says less than the failure before it.
		if err == nil || ctx.Err() == nil {
			last = err
		}
		return none, err
	}, backoff.WithBackOff(urgentBackOff()), backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(cause error, pause time.Duration) {
			if delayed != nil {
				m.locked(func() { delayed(cause, m.now.Add(pause)) })
			}
		}))
	if err != nil && !isPermanent(last) {
		return withCause(ctx.Err(), last)
	}
	return last
}
