package cloud

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"
)

// pacer spaces out the logins that renew a token. It is not safe for concurrent use.
type pacer struct {
	// Keystone can lock an account after a handful of refusals, and a new Secret takes a
	// minute or two to reach a pod. So refusals get long pauses: four tries in two minutes.
	afterRefusal backoff.ExponentialBackOff
	// An outage locks nothing, and its end should be noticed soon.
	afterOutage backoff.ExponentialBackOff
	// logins bounds successful ones too, for a Neutron that refuses every token.
	logins *rate.Limiter

	failure     error
	pausedUntil time.Time
}

func newPacer() *pacer {
	return &pacer{
		afterRefusal: backoff.ExponentialBackOff{InitialInterval: 5 * time.Second, Multiplier: 2.5, MaxInterval: 2 * time.Minute},
		afterOutage:  backoff.ExponentialBackOff{InitialInterval: 250 * time.Millisecond, Multiplier: 2, MaxInterval: 5 * time.Second},
		logins:       rate.NewLimiter(rate.Every(time.Second), 10),
	}
}

// try calls login, except during a pause, when it returns the last failure at once.
func (p *pacer) try(ctx context.Context, login func(context.Context) error) error {
	if left := time.Until(p.pausedUntil); left > 0 {
		return fmt.Errorf("next try in %v: %w", left.Round(100*time.Millisecond), p.failure)
	}
	// Every refused caller waits for this one login, so the caller that happened
	// to start it must not be able to cancel it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loginTimeout)
	defer cancel()
	if err := p.logins.Wait(ctx); err != nil {
		return err
	}
	switch p.failure = login(ctx); {
	case p.failure == nil:
		p.reset()
	case isRefusal(p.failure):
		p.pausedUntil = time.Now().Add(p.afterRefusal.NextBackOff())
	default:
		p.pausedUntil = time.Now().Add(p.afterOutage.NextBackOff())
	}
	return p.failure
}

// reset ends a pause, and forgets earlier failures.
func (p *pacer) reset() {
	p.afterRefusal.Reset()
	p.afterOutage.Reset()
	p.pausedUntil = time.Time{}
}

// statusError matches the HTTP errors of both gophercloud v1 and v2.
type statusError interface {
	error
	GetStatusCode() int
}

func isRefusal(err error) bool {
	if reply, ok := errors.AsType[statusError](err); ok {
		return reply.GetStatusCode() == http.StatusUnauthorized || reply.GetStatusCode() == http.StatusForbidden
	}
	return errors.Is(err, errOtherProject)
}
