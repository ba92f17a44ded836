package sched

import (
	"math/bits"
	"time"
)

const (
	// firstLimit suits a small Neutron, and minLimit keeps two API workers busy.
	firstLimit = 8
	minLimit   = 5
	// limitLife is how long a raised limit outlasts the last call.
	limitLife = 10 * time.Second

	// The limit grows while writes take less than growBelow times their usual
	// time, and shrinks when they take more than shrinkAbove times.
	growBelow   = 1.6
	shrinkAbove = 2.2
	// noise keeps the jitter of very quick calls from looking like load.
	noise = 50 * time.Millisecond
)

// limit finds how many calls Neutron can work on at once. Past that number calls
// only queue there, which shows as latency. It grows and shrinks as TCP's
// congestion window does.
type limit struct {
	value, floor, ceiling float64
	// usual is the time for each port that a write takes on an idle Neutron.
	usual map[workload]time.Duration
	// slowdown is the recent ratio of latency to the usual one.
	slowdown float64
	// shrunk is when the limit last shrank. Until it has, it doubles with each round of calls.
	shrunk time.Time
}

// workload groups writes of one kind whose sizes are within a factor of two.
type workload struct {
	op        string
	magnitude int
}

func newLimit(ceiling int) limit {
	return limit{
		value: float64(min(firstLimit, ceiling)), floor: float64(min(minLimit, ceiling)), ceiling: float64(ceiling),
		usual: map[workload]time.Duration{}, slowdown: 1,
	}
}

func (l *limit) current() int { return int(l.value) }

// restart forgets the load, which may have changed while no call was made.
func (l *limit) restart() {
	l.value, l.slowdown, l.shrunk = min(firstLimit, l.ceiling), 1, time.Time{}
}

// usualTime is 0 for a write unlike any before. A port costs no more in a large
// write than in a small one, which bounds a size that was only seen under load.
func (l *limit) usualTime(op string, size int) time.Duration {
	var each time.Duration
	found := false
	for magnitude := 1; magnitude <= bits.Len(uint(size)); magnitude++ {
		if usual, ok := l.usual[workload{op, magnitude}]; ok && (!found || usual < each) {
			each, found = usual, true
		}
	}
	return each * time.Duration(size)
}

// learn takes in a write that succeeded. The limit grows only if it holds calls back.
func (l *limit) learn(c *call, holdsBack bool, now time.Time) {
	took := now.Sub(c.began)
	kind, each := workload{c.Op, bits.Len(uint(c.size))}, took/time.Duration(c.size)
	switch usual, known := l.usual[kind]; {
	case !known:
		l.usual[kind] = each
	case each < usual:
		l.usual[kind] = (usual + each) / 2
	case c.company < minLimit:
		// It was not our load that slowed this call, so Neutron has become slower.
		l.usual[kind] += (each - usual) / 4
	}
	ratio := float64(took+noise) / float64(l.usualTime(c.Op, c.size)+noise)
	l.slowdown += (min(ratio, 2*shrinkAbove) - l.slowdown) / 4

	switch {
	case l.slowdown > shrinkAbove && !c.began.Before(l.shrunk):
		l.value, l.shrunk = max(l.floor, l.value*3/4), now
	case l.slowdown >= growBelow || ratio >= growBelow || !holdsBack:
	case l.shrunk.IsZero():
		l.value = min(l.ceiling, l.value+1)
	default:
		l.value = min(l.ceiling, l.value+0.25)
	}
}
