package plan

import (
	"math"
	"time"
)

const (
	// rateMemory is how long an arrival weighs on the rate. Shorter follows a ramp
	// more closely, and takes more noise for demand.
	rateMemory = 15 * time.Second
	// memory is how long an arrival or a burst shows that more will come. It spans
	// the time between hourly jobs, and between a busy team's rollouts.
	memory = 3 * time.Hour
	// minHistory is more than one arrival: most hosts and networks only ever get one lasting pod.
	minHistory = 1.2
	// usualBurst is how many owners come to a busy host together, when nothing says more.
	usualBurst = 2
)

// Demand sizes the stock of one host and network, which floats between Reserve and
// Ceiling. Its zero value knows of no demand.
type Demand struct {
	// burst and history count the arrivals, fading with rateMemory and with memory. Both are as of updated.
	burst, history float64
	updated        time.Time
	// peak is the largest burst that has come, or nearly come again, within memory of peakAt.
	peak   float64
	peakAt time.Time
	refill time.Duration
}

// Arrived counts one request.
func (d *Demand) Arrived(now time.Time) {
	d.burst, d.history = d.fade(d.burst, rateMemory, now)+1, d.History(now)+1
	d.updated = now
	if peak := d.peakAsOf(now); 4*d.burst >= 3*peak {
		d.peak, d.peakAt = max(peak, d.burst), now
	}
}

// Refilled records the time from ordering ports to having them. A slow refill
// counts at once; quick ones, which are mostly small, count little by little.
func (d *Demand) Refilled(took time.Duration) {
	d.refill = max(took, d.refill-(d.refill-took)/8)
}

// History counts the arrivals so far, older ones for less. It ranks stocks.
func (d *Demand) History(now time.Time) float64 { return d.fade(d.history, memory, now) }

// IsForgotten reports that one more arrival would earn nothing, just like the first.
func (d *Demand) IsForgotten(now time.Time) bool { return d.History(now)+1 < minHistory }

// Reserve is the number of idle ports below which the stock is refilled. That is none until
// owners keep coming. Then it is the usual burst, or if that is more, enough to outlast
// a refill: the expected arrivals and three standard deviations.
func (d *Demand) Reserve(now time.Time) int {
	history := d.History(now)
	if history < minHistory {
		return 0
	}
	expected := d.fade(d.burst, rateMemory, now) * d.refill.Seconds() / rateMemory.Seconds()
	return max(min(usualBurst, int(math.Ceil(history-1))), int(math.Round(expected+3*math.Sqrt(expected))))
}

// Ceiling is the number of idle ports that are worth keeping, since they would soon be made again.
func (d *Demand) Ceiling(now time.Time) int {
	reserve := d.Reserve(now)
	if reserve == 0 {
		return 0
	}
	return max(reserve, 2*min(reserve, usualBurst)+1, int(math.Round(d.peakAsOf(now))))
}

func (d *Demand) peakAsOf(now time.Time) float64 {
	if now.Sub(d.peakAt) > memory {
		return 0
	}
	return d.peak
}

func (d *Demand) fade(value float64, over time.Duration, now time.Time) float64 {
	if value == 0 {
		return 0
	}
	return value * math.Exp(-now.Sub(d.updated).Seconds()/over.Seconds())
}

// Refill is the number of ports to order for a stock with that reserve. A quiet one is topped
// up. A busy one would be below its reserve again by the time that the ports came.
func Refill(reserve, spare int) int {
	switch {
	case spare >= reserve:
		return 0
	case reserve <= usualBurst:
		return reserve - spare
	}
	return reserve
}
