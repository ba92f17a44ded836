package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

func TestProbesTellStandbyFromFailingRecoveryAndIgnoreLaterNeutronErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.New(t)
		pools, err := r.Planner.Conf.NewManager(r.Neutron.Client(), nil)
		require.NoError(t, err)
		readable := time.Now().Add(10 * time.Minute)
		l := &leader{pools: pools, afterRecovery: steps{func(context.Context) error {
			if time.Now().Before(readable) {
				return errors.New("records unreadable")
			}
			return nil
		}}}
		probes := func() (answer string) {
			var reply *httptest.ResponseRecorder
			for _, path := range []string{"/healthz", "/readyz", "/leader"} {
				reply = httptest.NewRecorder()
				healthServer("", l.state).Server.Handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
				answer += fmt.Sprint(reply.Code, " ")
			}
			return answer + reply.Body.String()
		}
		outage := func() {
			r.Neutron.Inject(neutronfake.AnyOp, neutronfake.Always, neutronfake.Fault{Status: http.StatusBadGateway})
		}
		assert.Equal(t, "200 200 503 standby\n", probes())

		outage()
		ctx, cancel := context.WithCancel(t.Context())
		go func() { assert.NoError(t, l.Start(ctx)) }()
		rig.Pass(time.Minute)
		assert.Regexp(t, "^200 503 503 recovering: .*502", probes())

		r.Neutron.ClearFaults()
		rig.Pass(5 * time.Minute)
		assert.Equal(t, "200 503 503 recovering: records unreadable\n", probes())

		rig.Pass(10 * time.Minute)
		outage()
		rig.Pass(time.Hour)
		assert.Equal(t, "200 200 200 leading\n", probes())

		cancel()
		rig.Pass(time.Minute)
		assert.Equal(t, "200 503 503 stopping\n", probes())
	})
}
