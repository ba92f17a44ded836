//go:build live

package clustertests

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

const prometheusConfig = `
global: {scrape_interval: 5s, evaluation_interval: 5s, scrape_timeout: 5s}
rule_files: [%q]
scrape_configs: [{job_name: pods, static_configs: [{targets: [%s]}]}]
`

func TestLiveKubeletPrometheusScrapesBothWorkloadsAndAlertsOnAFrozenNeutron(t *testing.T) {
	if _, err := exec.LookPath("prometheus"); err != nil {
		t.Skip("needs prometheus")
	}
	c := deployed(t)
	site := filepath.Join(os.Getenv("LAB_DIR"), "site")
	component := filepath.Join(site, "deploy/monitoring")
	dir, overlay := t.TempDir(), t.TempDir()
	relative := func(path string) string { return c.must(filepath.Rel(overlay, path)) }
	require.NoError(t, os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), fmt.Appendf(nil,
		"resources: [%q]\ncomponents: [%q]\n", relative(site), relative(component)), 0o600))
	c.kubectl("apply", "--kustomize", overlay)
	c.awaitRollout(system, controllers)
	c.awaitRollout(system, agents)

	// It runs beside the API server, from where the nodes can be reached.
	config, netns := filepath.Join(dir, "prometheus.yaml"), os.Getenv("LAB_CONTROL_NETNS")
	// Debian's build cannot discover pods, so they are listed by their annotations here.
	targets := c.kubectl(system, "get", "pods", "--output",
		`jsonpath={range .items[*]}"{.status.podIP}:{.metadata.annotations.prometheus\.io/port}",{end}`)
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, prometheusConfig, filepath.Join(component, "alerts.yaml"), targets), 0o600))
	server := exec.CommandContext(t.Context(), "ip", "netns", "exec", netns, "env", "NO_PROXY=*", "prometheus",
		"--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", "127.0.0.1:9090", "--log.level", "warn")
	server.Stderr = os.Stderr
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	holds := func(query string) func() bool {
		return func() bool {
			var reply struct{ Data struct{ Result []struct{} } }
			answer, _ := c.fromOutside("http://127.0.0.1:9090/api/v1/query?query=" + url.QueryEscape(query))
			return json.Unmarshal([]byte(answer), &reply) == nil && len(reply.Data.Result) > 0
		}
	}
	c.await("all four pods are scraped", holds(`sum(portpool_agent_ready) == 2 and count(portpool_waiters) >= 2 and sum(portpool_phase{phase="running"}) == 1`))
	require.False(t, holds(`ALERTS{alertstate="firing"}`)())

	n := c.namespace()
	resume := c.Pause("neutron")
	defer resume()
	for i := range 20 { // more than are warm
		n.create(&corev1.Pod{ObjectMeta: n.meta(fmt.Sprint("pod-", i)), Spec: podSpec("node-1", "serve")})
	}
	c.await("an alert is pending", holds(`ALERTS`))
	c.await("an alert fires", holds(`ALERTS{alertstate="firing"}`))
}
