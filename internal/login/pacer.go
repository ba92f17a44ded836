// Package login keeps a client from hammering Keystone.
package login

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"
)

// Pacer spaces out the logins that renew a token. It is not safe for concurrent use.
type Pacer struct {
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

// NewPacer returns a Pacer that allows a login at once.
func NewPacer() *Pacer {
	return &Pacer{
		afterRefusal: backoff.ExponentialBackOff{InitialInterval: 5 * time.Second, Multiplier: 2.5, MaxInterval: 2 * time.Minute},
		afterOutage:  backoff.ExponentialBackOff{InitialInterval: 250 * time.Millisecond, Multiplier: 2, MaxInterval: 5 * time.Second},
		logins:       rate.NewLimiter(rate.Every(time.Second), 10),
	}
}

// Try calls login, except during a pause, when it returns the last failure at once.
func (p *Pacer) Try(ctx context.Context, login func(context.Context) error) error {
	if left := time.Until(p.pausedUntil); left > 0 {
		return pacedError{fmt.Errorf("next try in %v: %w", left.Round(100*time.Millisecond), p.failure)}
	}
	if err := p.logins.Wait(ctx); err != nil {
		return err
	}
	switch p.failure = login(ctx); {
	case p.failure == nil:
		p.Reset()
		return nil
	case errors.As(p.failure, &pacedError{}):
		// The Pacer below knows more, such as when the credentials have changed.
	case isRefusal(p.failure):
		p.pausedUntil = time.Now().Add(p.afterRefusal.NextBackOff())
	default:
		p.pausedUntil = time.Now().Add(p.afterOutage.NextBackOff())
	}
	return pacedError{p.failure}
}

// pacedError is a failure that a Pacer has taken into account.
type pacedError struct{ error }

func (e pacedError) Unwrap() error { return e.error }

// Reset ends a pause, and forgets earlier failures.
func (p *Pacer) Reset() {
	p.afterRefusal.Reset()
	p.afterOutage.Reset()
	p.pausedUntil = time.Time{}
}

// statusError matches the HTTP errors of both gophercloud v1 and v2.
type statusError interface {
	error
	GetStatusCode() int
}

// isRefusal is true of any failure that is not known to be an outage, since a caller's own login may fail in any words.
func isRefusal(err error) bool {
	if reply, ok := errors.AsType[statusError](err); ok {
		return reply.GetStatusCode() == http.StatusUnauthorized || reply.GetStatusCode() == http.StatusForbidden
	}
	_, unreachable := errors.AsType[net.Error](err)
	return !unreachable && !errors.Is(err, context.Canceled)
}
