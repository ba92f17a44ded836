package poolmetrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/portpool/portpool/pool"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("portpool_"+name, help, labels, nil)
}

var (
	phaseDesc      = describe("phase", "1 for the phase that the Manager is in, 0 for the others.", "phase")
	recoveryDesc   = describe("recovery_failing", "1 while the last attempt at recovery has failed.")
	reconciledDesc = describe("last_reconcile_timestamp_seconds", "When a recovery or reconcile last succeeded, or 0.")
	portsDesc      = describe("ports", "Ports of all pools, by state.", "state")
	poolsDesc      = describe("pools", "Pools in use.")
	waitersDesc    = describe("waiters", "Owners that wait for a port.")
	hitsDesc       = describe("hits_total", "Leases that found an idle port.")
	missesDesc     = describe("misses_total", "Leases that had to wait for a port.")
	droppedDesc    = describe("dropped_events_total", "Events that OnEvent was too slow for.")
	callsDesc      = describe("neutron_calls_total", "Calls to Neutron, failed ones included.", "op")
	errorsDesc     = describe("neutron_errors_total", "Failed calls to Neutron: refused, passing, or of unknown outcome.", "op", "class")
	limitDesc      = describe("neutron_concurrency_limit", "Calls at once that Neutron is found to handle, up to MaxCalls.")
	inFlightDesc   = describe("neutron_calls_in_flight", "Calls to Neutron that await their answer.")
	queuedDesc     = describe("neutron_calls_queued", "Calls to Neutron that wait for their turn.")
	breakerDesc    = describe("breaker_open", "1 while calls are paced, because they keep failing or Neutron asked for a pause.")
	brakeDesc      = describe("brake_on", "1 while more seems to have vanished at once than the pool believes.")
)

type collector struct {
	metrics *Metrics
	source  Source
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	c.metrics.waits.Describe(out)
	c.metrics.events.Describe(out)
	for _, desc := range []*prometheus.Desc{
		phaseDesc, recoveryDesc, reconciledDesc, portsDesc, poolsDesc, waitersDesc,
		hitsDesc, missesDesc, droppedDesc, callsDesc, errorsDesc,
		limitDesc, inFlightDesc, queuedDesc, breakerDesc, brakeDesc,
	} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.metrics.waits.Collect(out)
	c.metrics.events.Collect(out)

	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}

	stats := c.source.Stats()
	for _, phase := range []pool.Phase{pool.PhaseNew, pool.PhaseRecovering, pool.PhaseRunning, pool.PhaseClosed} {
		gauge(phaseDesc, oneIf(phase == stats.Phase), string(phase))
	}
	gauge(recoveryDesc, oneIf(stats.RecoveryErr != nil))
	gauge(reconciledDesc, max(0, stats.LastReconcile.Unix()))
	for state, n := range byState(stats.Ports) {
		gauge(portsDesc, int64(n), state)
	}
	gauge(poolsDesc, int64(stats.PoolCount))
	gauge(waitersDesc, int64(stats.WaiterCount))
	counter(hitsDesc, stats.Hits)
	counter(missesDesc, stats.Misses)
	counter(droppedDesc, stats.DroppedEvents)
	gauge(limitDesc, int64(stats.Concurrency.Limit))
	gauge(inFlightDesc, int64(stats.Concurrency.UnderWay))
	gauge(queuedDesc, int64(stats.Concurrency.Queued))
	gauge(breakerDesc, oneIf(stats.Concurrency.BreakerOpen))
	gauge(brakeDesc, oneIf(stats.BrakeErr != nil))
	for _, calls := range stats.Calls {
		counter(callsDesc, calls.Total, calls.Op)
		counter(errorsDesc, calls.Refused, calls.Op, "refused")
		counter(errorsDesc, calls.Passing, calls.Op, "passing")
		counter(errorsDesc, calls.Unknown, calls.Op, "unknown")
	}
}

func byState(c pool.Counts) map[string]int {
	return map[string]int{
		"creating": c.Creating, "activating": c.Activating, "idle": c.Idle, "leased": c.Leased,
		"cooling": c.Cooling, "cleaning": c.Cleaning, "deleting": c.Deleting, "set-aside": c.SetAside,
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
