package simulation

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

const (
	deployment = "sim"
	bothKinds  = "multi"

	// stormLength is how long faults, kills and intrusions go on.
	stormLength = 18 * time.Second
	// settleTime is the CallTimeout. Every request takes effect within it, or
	// never: longestDelay leaves room for the latency.
	settleTime     = 4 * time.Second
	longestDelay   = 3 * time.Second
	reconcileEvery = 15 * time.Second
	// patienceLimit is how long anything may take once Neutron is well.
	patienceLimit = 90 * time.Second
)

// scenario is all that a seed decides before the clock starts.
type scenario struct {
	seed   uint64
	driver string
	held   bool // the record is the integrator's store, not the ports' names
	member bool // the credentials are not an admin's
	config pool.Config

	pods       int
	twoSubnets bool
	routed     bool
	// shared makes the flat network one on which drivers write no more than they must.
	shared    bool
	pageLimit int
	tight     limits

	faultRate float64
	intruder  bool
	kills     int
	// restartGap is the time between one Manager's death and the next one's start.
	restartGap time.Duration
}

// limits says what can run out.
type limits struct{ quota, addresses, vlans bool }

func newScenario(seed uint64) scenario {
	d := newDice(seed, 0)
	s := scenario{
		seed: seed, driver: pick(d, neutron.Name, nested.Name, bothKinds), held: d.chance(0.5),
		pods: pick(d, 2, 2, 3, 3, 4, 8), twoSubnets: d.chance(0.2), pageLimit: pick(d, 0, 0, 0, 0, 5),
		faultRate: pick(d, 0, 0.05, 0.15, 0.3), intruder: d.chance(0.4), kills: pick(d, 0, 0, 1, 4),
	}
	s.member = s.driver == nested.Name && d.chance(0.5)
	s.shared = !s.member && d.chance(0.2)
	s.routed = s.driver != nested.Name && d.chance(0.5)
	s.tight = pick(d, limits{}, limits{quota: true}, limits{addresses: true}, limits{vlans: true}, limits{true, true, true})
	s.tight.vlans = s.tight.vlans && s.driver != neutron.Name

	s.config = pool.Config{
		ID: deployment, Min: pick(d, 0, 0, 1, 2), Max: pick(d, 0, 0, 2, 4), Batch: pick(d, 1, 2, 3, 6),
		CoolDown: pick(d, 0, time.Second, settleTime), IdleTTL: pick(d, 0, 0, 20*time.Second),
		NamePorts: s.held && d.chance(0.25), NoPool: d.chance(0.05), IdleBudget: pick(d, 0, 0, 0, 4),
		FollowDemand: d.chance(0.1), MaxCalls: pick(d, 1, 3, 8, 8), MaxCallsPerPool: pick(d, 1, 2, 4),
		CallTimeout: settleTime, SettleTimeout: 10 * time.Second, ReconcileEvery: reconcileEvery, TurnTTL: 10 * time.Second,
	}
	if d.chance(0.1) {
		s.config.Tags = []string{"cluster"}
	}
	// A successor's start outlasts the late writes of the one before. Its cool-down
	// may do so instead, unless those writes can change the record itself.
	if !s.held || s.config.CoolDown < settleTime || d.chance(0.3) {
		s.restartGap = settleTime
	}
	return s
}

func (s scenario) String() string {
	c := s.config
	return fmt.Sprintf("driver=%s held=%t member=%t pods=%d twoSubnets=%t routed=%t shared=%t pageLimit=%d tight=%+v\n"+
		"faultRate=%v intruder=%t kills=%d restartGap=%v\n"+
		"Min=%d Max=%d Batch=%d CoolDown=%v IdleTTL=%v NamePorts=%t NoPool=%t IdleBudget=%d FollowDemand=%t MaxCalls=%d MaxCallsPerPool=%d Tags=%v",
		s.driver, s.held, s.member, s.pods, s.twoSubnets, s.routed, s.shared, s.pageLimit, s.tight,
		s.faultRate, s.intruder, s.kills, s.restartGap,
		c.Min, c.Max, c.Batch, c.CoolDown, c.IdleTTL, c.NamePorts, c.NoPool, c.IdleBudget, c.FollowDemand, c.MaxCalls, c.MaxCallsPerPool, c.Tags)
}

// dice is one actor's own stream, so that its choices do not depend on who ran first.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice {
	return dice{rand.New(rand.NewPCG(seed*0x9e3779b97f4a7c15, stream))}
}

func (d dice) fork() dice            { return newDice(d.Uint64(), d.Uint64()) }
func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) upTo(longest time.Duration) time.Duration {
	return time.Duration(1+d.Int64N(longest.Milliseconds())) * time.Millisecond
}

// patience is a caller's deadline: most have none, and some leave mid-request.
func (d dice) patience() time.Duration {
	return pick(d, 0, 0, 0, 0, d.upTo(200*time.Millisecond), d.upTo(5*time.Second))
}

func pick[T any](d dice, options ...T) T { return options[d.IntN(len(options))] }
