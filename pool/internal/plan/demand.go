package plan

import (
	"math"
	"time"
)

const (
	// rateMemory is how long an arrival weighs on the rate. Shorter follows a ramp
	// more closely, and takes more noise for demand.
	rateMemory = 15 * time.Second
	// historyMemory is how long an arrival shows that owners come to a pool at all.
	historyMemory = 30 * time.Minute
	// minHistory is more than one arrival: most pools only ever get one lasting pod.
	minHistory = 1.2
)

// Demand estimates what a pool hands out during one refill. Its zero value
// knows of no demand.
type Demand struct {
	// rate is in arrivals a second, and history in arrivals. Both are as of updated.
	rate, history float64
	updated       time.Time
	refill        time.Duration
}

// Arrived counts one request.
func (d *Demand) Arrived(now time.Time) {
	d.rate, d.history = d.fade(d.rate, rateMemory, now)+1/rateMemory.Seconds(), d.History(now)+1
	d.updated = now
}

// Refilled records the time from ordering ports to having them. A slow refill
// counts at once; quick ones, which are mostly small, count little by little.
func (d *Demand) Refilled(took time.Duration) {
	d.refill = max(took, d.refill-(d.refill-took)/8)
}

// History counts the arrivals so far, older ones for less. It ranks pools.
func (d *Demand) History(now time.Time) float64 { return d.fade(d.history, historyMemory, now) }

// Reserve is the number of idle ports that a pool has earned. That is none until
// owners keep coming, and then enough to outlast a refill: the expected arrivals
// and three standard deviations.
func (d *Demand) Reserve(now time.Time) int {
	if d.History(now) < minHistory {
		return 0
	}
	expected := d.fade(d.rate, rateMemory, now) * d.refill.Seconds()
	return max(1, int(math.Round(expected+3*math.Sqrt(expected))))
}

func (d *Demand) fade(value float64, memory time.Duration, now time.Time) float64 {
	return value * math.Exp(-now.Sub(d.updated).Seconds()/memory.Seconds())
}
