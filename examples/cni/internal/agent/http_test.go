package agent

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/portpool/portpool/examples/cni/internal/config"
)

func TestMetricsFollowTheAgentsState(t *testing.T) {
	a := agent{installation: installation{config: &config.Config{StateDir: t.TempDir()}}}
	scrape := func() string {
		reply := httptest.NewRecorder()
		a.serveMetrics(reply, nil)
		return reply.Body.String()
	}
	a.failures.Add(2)
	assert.Contains(t, scrape(), "# TYPE portpool_agent_failures_total counter\nportpool_agent_failures_total 2\n")
	assert.Contains(t, scrape(), "\nportpool_agent_ready 0\n")
	a.ready.Store(true)
	assert.Contains(t, scrape(), "\nportpool_agent_ready 1\n")
}
