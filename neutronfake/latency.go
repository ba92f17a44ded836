package neutronfake

import (
	"maps"
	"time"
)

// Latency models how long calls take. A call waits for a free worker, holds it
// for its cost, and takes effect at the end, whether or not its client is still
// there.
type Latency struct {
	Default Cost        // of operations that are not in Ops
	Ops     map[Op]Cost // by operation
	Workers int         // calls served at once, in order of arrival; 0 is no limit
	Jitter  float64     // 0.2 makes each call take 80% to 120% of its cost
}

// A Cost is the time that one call takes.
type Cost struct {
	PerCall    time.Duration
	PerItem    time.Duration // for each resource created or listed, and each subport added or removed
	PerBinding time.Duration // for each port that the call gives a host
}

// LabLatency returns the costs measured on a small Neutron 21 with ML2/OVN and
// two API workers.
func LabLatency() Latency {
	const ms = time.Millisecond
	return Latency{
		Default: Cost{PerCall: 20 * ms},
		Ops: map[Op]Cost{
			OpCreatePort:     {PerCall: 25 * ms, PerItem: 200 * ms, PerBinding: 180 * ms},
			OpUpdatePort:     {PerCall: 190 * ms, PerBinding: 320 * ms},
			OpDeletePort:     {PerCall: 230 * ms},
			OpListPorts:      {PerCall: 18 * ms, PerItem: 3 * ms / 2},
			OpGetNetwork:     {PerCall: 55 * ms},
			OpAddSubports:    {PerCall: 290 * ms, PerItem: 72 * ms},
			OpRemoveSubports: {PerCall: 45 * ms, PerItem: 48 * ms},
		},
		Workers: 2,
		Jitter:  0.2,
	}
}

func (l Latency) clone() Latency {
	l.Ops = maps.Clone(l.Ops)
	return l
}

func (l Latency) cost(op Op) Cost {
	if c, ok := l.Ops[op]; ok {
		return c
	}
	return l.Default
}
