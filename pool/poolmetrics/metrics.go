// Package poolmetrics exports a pool's state to Prometheus.
//
//	metrics := poolmetrics.New()
//	cfg.OnEvent = metrics.Observe
//	manager, err := neutron.New(client, cfg)
//	...
//	prometheus.MustRegister(metrics.Collector(manager))
//
// The number of series does not grow with the cluster, and a scrape never calls
// Neutron. For several Managers, see [prometheus.WrapRegistererWith].
// docs/metrics.md lists the metrics.
package poolmetrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/portpool/portpool/pool"
)

// Source is the part of a [pool.Manager] that a scrape reads.
type Source interface {
	Stats() pool.Stats
}

// Metrics holds what is counted from one Manager's events. It is safe for concurrent use.
type Metrics struct {
	waits  *prometheus.HistogramVec
	events *prometheus.CounterVec
}

// New returns Metrics that have seen no event.
func New() *Metrics {
	m := &Metrics{
		waits: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "portpool_wait_seconds",
			Help:    "Time from an owner's first request until it was granted a port, or failed.",
			Buckets: []float64{.001, .01, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300},
		}, []string{"outcome"}),
		events: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "portpool_events_total",
			Help: "Events of the pool, by kind.",
		}, []string{"kind"}),
	}
	// A series must exist at zero, or increase() misses its first event.
	for _, kind := range []pool.EventKind{
		pool.EventGranted, pool.EventDelayed, pool.EventFailed, pool.EventActive,
		pool.EventReleased, pool.EventPortGone, pool.EventPortBroken, pool.EventPortStuck,
		pool.EventPortBack, pool.EventPortSetAside, pool.EventBrakeOn, pool.EventBrakeOff,
	} {
		m.events.WithLabelValues(string(kind))
		if endsWait(kind) {
			m.waits.WithLabelValues(string(kind))
		}
	}
	return m
}

func endsWait(kind pool.EventKind) bool { return kind == pool.EventGranted || kind == pool.EventFailed }

// Observe counts an event, and does not block. Call it from [pool.Config.OnEvent].
func (m *Metrics) Observe(e pool.Event) {
	m.events.WithLabelValues(string(e.Kind)).Inc()
	if endsWait(e.Kind) {
		m.waits.WithLabelValues(string(e.Kind)).Observe(e.Waited.Seconds())
	}
}

// Collector returns a collector of the observed events and of source's present state.
func (m *Metrics) Collector(source Source) prometheus.Collector {
	return collector{metrics: m, source: source}
}
