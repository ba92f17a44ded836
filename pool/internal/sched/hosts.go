package sched

import (
	"maps"
	"time"
)

// hostMemory is how long a host's last call, and its last trouble, count.
const hostMemory = time.Minute

// hosts remembers how calls have lately fared on each host of each network.
type hosts struct {
	records map[site]*hostRecord
	swept   time.Time
}

type hostRecord struct {
	// lastStart has the start of the latest call of each kind.
	lastStart map[string]time.Time
	// troubled is the kind of call that last hung or failed. Only its own answer ends
	// the trouble: a VM's creates go on working while its trunk hangs.
	troubled         string
	hungAt, failedAt time.Time
	failures         int
}

func (r Route) place() site { return site{network: r.Network, host: r.Host} }

func (h *hosts) record(r Route) *hostRecord {
	if h.records[r.place()] == nil {
		h.records[r.place()] = &hostRecord{lastStart: map[string]time.Time{}}
	}
	return h.records[r.place()]
}

func (h *hosts) started(r Route, now time.Time) {
	if now.Sub(h.swept) > hostMemory {
		h.swept = now
		maps.DeleteFunc(h.records, func(_ site, record *hostRecord) bool { return record.isStale(now) })
	}
	h.record(r).lastStart[r.Op] = now
}

func (r *hostRecord) isStale(now time.Time) bool {
	maps.DeleteFunc(r.lastStart, func(_ string, at time.Time) bool { return now.Sub(at) > hostMemory })
	return len(r.lastStart) == 0 && now.Sub(r.hungAt) > hostMemory
}

func (h *hosts) hung(r Route, now time.Time) {
	record := h.record(r)
	record.troubled, record.hungAt = r.Op, now
}

func (h *hosts) failed(r Route, now time.Time) {
	record := h.record(r)
	record.troubled, record.failedAt, record.failures = r.Op, now, record.failures+1
}

func (h *hosts) answered(r Route) {
	if record := h.records[r.place()]; record != nil && record.troubled == r.Op {
		*record = hostRecord{lastStart: record.lastStart}
	}
}

func (h *hosts) isNewcomer(r Route, now time.Time) bool {
	record := h.records[r.place()]
	return record == nil || now.Sub(record.lastStart[r.Op]) > hostMemory
}

func (h *hosts) hangs(r Route, now time.Time) bool {
	record := h.records[r.place()]
	return record != nil && now.Sub(record.hungAt) <= hostMemory
}

// ails reports a host whose calls hang or fail.
func (h *hosts) ails(r Route, now time.Time) bool {
	record := h.records[r.place()]
	return h.hangs(r, now) || record != nil && record.failures > 0 && now.Sub(record.failedAt) <= hostMemory
}
