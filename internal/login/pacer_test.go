package login

import (
	"context"
	"errors"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
)

// loginTimes asks for a login ten times a second, and returns when one was made.
func loginTimes(t *testing.T, span time.Duration, result error) (times []float64) {
	synctest.Test(t, func(t *testing.T) {
		p, start := NewPacer(), time.Now()
		for ; time.Since(start) < span; time.Sleep(100 * time.Millisecond) {
			_ = p.Try(t.Context(), func(context.Context) error {
				times = append(times, time.Since(start).Seconds())
				return result
			})
		}
	})
	return times
}

func TestRefusedLoginsAreRare(t *testing.T) {
	refusal := gophercloud.ErrUnexpectedResponseCode{Actual: http.StatusUnauthorized}
	times := loginTimes(t, 7*time.Minute, refusal)
	assert.InDeltaSlice(t, []float64{0, 5, 17.5, 49, 127, 247, 367}, times, 0.5)
}

func TestAnOutageIsProbedEveryFewSeconds(t *testing.T) {
	times := loginTimes(t, 20*time.Second, &net.OpError{Op: "dial", Err: errors.New("connection refused")})
	assert.InDeltaSlice(t, []float64{0, 0.3, 0.8, 1.8, 3.8, 7.8, 12.8, 17.8}, times, 0.1)
}

func TestANeutronThatRefusesEveryTokenCausesOneLoginASecond(t *testing.T) {
	assert.InDelta(t, 10+60, len(loginTimes(t, time.Minute, nil)), 1)
}
