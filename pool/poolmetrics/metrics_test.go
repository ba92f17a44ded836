package poolmetrics_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/poolmetrics"
)

type fixedStats pool.Stats

func (s fixedStats) Stats() pool.Stats { return pool.Stats(s) }

// scrape returns each series by its name, without the prefix, and its label values.
// A histogram gives its sum.
func scrape(t *testing.T, collector prometheus.Collector) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(collector))
	families, err := registry.Gather()
	require.NoError(t, err)
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := []string{strings.TrimPrefix(family.GetName(), "portpool_")}
			for _, label := range m.GetLabel() {
				name = append(name, label.GetValue())
			}
			series[strings.Join(name, " ")] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return series
}

var busy = fixedStats{
	Phase: pool.PhaseRecovering, RecoveryErr: assert.AnError, LastReconcile: time.Unix(1700000000, 0),
	Ports:     pool.Counts{Creating: 1, Activating: 2, Idle: 3, Leased: 4, Cooling: 5, Cleaning: 6, Deleting: 7, SetAside: 8},
	PoolCount: 9, WaiterCount: 10, Hits: 11, Misses: 12, DroppedEvents: 13,
	Calls:       []pool.CallCount{{Op: "create", Total: 50, Refused: 14, Passing: 15, Unknown: 16}},
	Concurrency: pool.Concurrency{Limit: 17, UnderWay: 18, Queued: 19, BreakerOpen: true},
}

func TestEachFigureHasItsSeries(t *testing.T) {
	metrics := poolmetrics.New()
	metrics.Observe(pool.Event{Kind: pool.EventGranted, Waited: 2 * time.Second})
	metrics.Observe(pool.Event{Kind: pool.EventFailed, Waited: 3 * time.Second})
	metrics.Observe(pool.Event{Kind: pool.EventPortGone})

	assert.Subset(t, scrape(t, metrics.Collector(busy)), map[string]float64{
		"phase recovering": 1, "phase running": 0, "recovery_failing": 1, "last_reconcile_timestamp_seconds": 1700000000,
		"ports creating": 1, "ports activating": 2, "ports idle": 3, "ports leased": 4,
		"ports cooling": 5, "ports cleaning": 6, "ports deleting": 7, "ports set-aside": 8,
		"pools": 9, "waiters": 10, "hits_total": 11, "misses_total": 12, "dropped_events_total": 13,
		"neutron_calls_total create": 50, "neutron_errors_total refused create": 14,
		"neutron_errors_total passing create": 15, "neutron_errors_total unknown create": 16,
		"wait_seconds granted": 2, "wait_seconds failed": 3, "events_total port-gone": 1, "events_total port-stuck": 0,
		"neutron_concurrency_limit": 17, "neutron_calls_in_flight": 18, "neutron_calls_queued": 19, "breaker_open": 1, "brake_on": 0,
	})
	assert.Subset(t, scrape(t, metrics.Collector(fixedStats{BrakeErr: assert.AnError})),
		map[string]float64{"brake_on": 1, "breaker_open": 0, "events_total brake-on": 0})
}

func TestAManagerThatNeverReconciledReportsZero(t *testing.T) {
	assert.Subset(t, scrape(t, poolmetrics.New().Collector(fixedStats{})), map[string]float64{"last_reconcile_timestamp_seconds": 0})
}

func TestNamesFollowTheConventionsAndTheManual(t *testing.T) {
	collector := poolmetrics.New().Collector(busy)
	problems, err := testutil.CollectAndLint(collector)
	require.NoError(t, err)
	assert.Empty(t, problems)

	manual, err := os.ReadFile("../../docs/metrics.md")
	require.NoError(t, err)
	exported, documented := map[string]bool{}, map[string]bool{}
	for series := range scrape(t, collector) {
		exported[strings.Fields(series)[0]] = true
	}
	ofThePool, _, _ := strings.Cut(string(manual), "## On a cluster")
	for _, match := range regexp.MustCompile(`portpool_(\w+)`).FindAllStringSubmatch(ofThePool, -1) {
		documented[strings.TrimSuffix(match[1], "_bucket")] = true
	}
	assert.Equal(t, exported, documented)
}

func TestAScrapeNeitherCallsNeutronNorGrowsWithThePools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, metrics := neutronfake.Start(t), poolmetrics.New()
		network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
		cfg := pool.DefaultConfig("test")
		cfg.OnEvent = metrics.Observe
		manager, err := neutron.New(fake.Client(), cfg)
		require.NoError(t, err)
		go func() { assert.NoError(t, manager.Start(t.Context())) }()
		acquire := func(owner, host string) map[string]float64 {
			_, err := manager.Acquire(t.Context(), pool.Request{Owner: owner, Spec: pool.Spec{Host: host, NetworkID: network.ID}})
			require.NoError(t, err)
			synctest.Wait()
			fake.ResetCalls()
			series := scrape(t, metrics.Collector(manager))
			assert.Zero(t, fake.CallCount())
			return series
		}

		acquire("cold", "node-1")
		onePool := acquire("warm", "node-1")
		assert.Subset(t, onePool, map[string]float64{"hits_total": 1, "misses_total": 1, "ports leased": 2, "events_total granted": 2})
		assert.Len(t, acquire("elsewhere", "node-2"), len(onePool))
	})
}
