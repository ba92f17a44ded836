package plan

import (
	"math"
	"time"
)

// memory is how long an arrival weighs on the rate. Shorter follows a ramp more
// closely, and takes more noise for demand.
const memory = 15 * time.Second

// Demand estimates what a pool hands out during one refill. Its zero value
// knows of no demand.
type Demand struct {
	rate    float64 // arrivals a second, as of updated
	updated time.Time
	refill  time.Duration
}

// Arrived counts one request.
func (d *Demand) Arrived(now time.Time) {
	d.rate, d.updated = d.rateAt(now)+1/memory.Seconds(), now
}

// Refilled records the time from ordering ports to having them. A slow refill
// counts at once; quick ones, which are mostly small, count little by little.
func (d *Demand) Refilled(took time.Duration) {
	d.refill = max(took, d.refill-(d.refill-took)/8)
}

// Reserve is the number of idle ports that outlasts a refill: the expected
// arrivals and three standard deviations.
func (d *Demand) Reserve(now time.Time) int {
	expected := d.rateAt(now) * d.refill.Seconds()
	return int(math.Round(expected + 3*math.Sqrt(expected)))
}

func (d *Demand) rateAt(now time.Time) float64 {
	return d.rate * math.Exp(-now.Sub(d.updated).Seconds()/memory.Seconds())
}
