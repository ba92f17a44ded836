package pool

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The sim_*_test.go files are a deterministic simulation of the core. They stand
// in for the shell, the driver and Neutron, on one thread and with one source of
// chance, so a seed always gives the same trace. See internal/simulation/README.md.

const quickSeeds = 300

var (
	simSeeds     = flag.Uint64("seeds", quickSeeds, "how many seeds to simulate")
	simFirstSeed = flag.Uint64("first-seed", 1, "the first of them")
	simReplay    = flag.Uint64("replay", 0, "print the trace of this seed, and run no other")
	simKeepGoing = flag.Bool("keep-going", false, "run the remaining seeds after one has failed")
)

// These lie far beyond the quick seeds.
func TestRareSeeds(t *testing.T) {
	for seed, what := range map[uint64]string{
		42201: "a half-made port turns out whole during a Drain",
		46328: "a second crash comes while an owner has two ports",
		51244: "a recovered port goes missing between its check and its reset",
		81589: "a wrong record gives a running pod's port to a dead owner too",
	} {
		assert.Empty(t, simulate(seed, false).violation, what)
	}
}

func TestSimulation(t *testing.T) {
	if *simReplay != 0 {
		s := simulate(*simReplay, true)
		fmt.Print(s.trace.String())
		assert.Empty(t, s.violation)
		return
	}
	total, failed := map[string]int{}, 0
	for seed := *simFirstSeed; seed < *simFirstSeed+*simSeeds && (failed == 0 || *simKeepGoing); seed++ {
		s := simulate(seed, false)
		for what, n := range s.tally {
			total[what] += n
		}
		if s.violation != "" {
			failed++
			t.Errorf("seed %d (%s) broke a guarantee: %s\ngo test ./pool -run 'TestSimulation$' -replay %[1]d", seed, s.deception, s.violation)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%10d %s", total[what], what)
	}
	if *simSeeds >= quickSeeds && failed == 0 {
		for _, what := range []string{"leases of a used port", "leases of a chosen address", "kills", "late writes", "wrong answers", "brake-on"} {
			assert.Positive(t, total[what], "the simulation has gone idle: it had no %s", what)
		}
	}
}

func TestSameSeedGivesTheSameTrace(t *testing.T) {
	for seed := range uint64(40) {
		repeats := 1
		if seed == 0 {
			repeats = 100
		}
		first := simulate(seed+1, true).trace.String()
		require.NotEmpty(t, first)
		for range repeats {
			require.Equal(t, first, simulate(seed+1, true).trace.String())
		}
	}
}

// A deception is a source of answers that are well-formed and wrong. A seed has one at most.
type deception string

const (
	noDeception  deception = "no deception"
	hiddenPorts  deception = "hidden ports"
	laggingReads deception = "lagging reads"
	wrongRecord  deception = "wrong record"
	wrongPrune   deception = "wrong Prune"
	twoLeaders   deception = "two leaders"
)

const (
	// stormLength is how long faults, kills and deceptions go on.
	stormLength = 20 * time.Second
	// simCallTimeout is the time within which every write lands, or never does.
	simCallTimeout = 4 * time.Second
	longestDelay   = 3 * time.Second
	simReconcile   = 15 * time.Second
	// longestWait is how long anything may take once all is well.
	longestWait = 90 * time.Second
	// crowd is a number of pods that is enough for a mass loss.
	crowd = 32
)

// scenario is all that a seed decides before the clock starts.
type scenario struct {
	nested, held bool
	deception    deception
	config       Config

	pods, kills int
	faultRate   float64
	intruder    bool
	// lag is how far reads are behind.
	lag                                time.Duration
	quota, addresses, vlans, pageLimit int
}

func newScenario(d dice) scenario {
	s := scenario{
		nested: d.chance(0.5), held: d.chance(0.5),
		deception: pick(d, noDeception, noDeception, hiddenPorts, laggingReads, wrongRecord, wrongPrune, twoLeaders),
		pods:      pick(d, 2, 2, 3, 3, 4, 4, 14), kills: pick(d, 0, 0, 1, 3), faultRate: pick(d, 0, 0.05, 0.15, 0.3), intruder: d.chance(0.3),
		quota: pick(d, 999, 999, 3+d.IntN(6)), addresses: pick(d, 200, 200, 4+d.IntN(8)), vlans: pick(d, 99, 99, 3), pageLimit: pick(d, 999, 999, 3),
	}
	s.config = Config{
		ID: "sim", PortName: IdleName, Min: pick(d, 0, 0, 1, 2), Max: pick(d, 0, 0, 2, 4), Batch: pick(d, 1, 2, 3, 6),
		CoolDown: pick(d, 0, time.Second, simCallTimeout), IdleTTL: pick(d, 0, 0, 20*time.Second),
		NamePorts: d.chance(0.2), NoPool: d.chance(0.05), IdleBudget: pick(d, 0, 0, 0, 4), FollowDemand: d.chance(0.2),
		MaxCalls: pick(d, 1, 3, 8, 128), MaxCallsPerPool: pick(d, 1, 2, 4),
		CallTimeout: simCallTimeout, SettleTimeout: 10 * time.Second, ReconcileEvery: simReconcile, TurnTTL: 10 * time.Second,
	}
	if s.deception != noDeception && d.chance(0.12) {
		s.pods, s.quota, s.addresses, s.vlans = crowd, 999, 200, 99
	}
	switch s.deception {
	case laggingReads:
		s.lag = d.upTo(simCallTimeout / 2)
	case wrongRecord:
		s.held, s.kills = true, max(1, s.kills)
	case twoLeaders:
		// The guarantees cover an overlap that is shorter than the cool-down, and has no write in doubt.
		s.config.CoolDown, s.faultRate, s.kills = simCallTimeout+time.Second, 0, 0
	case noDeception, hiddenPorts, wrongPrune:
	}
	return s
}

func (s scenario) String() string {
	c := s.config
	return fmt.Sprintf("%s; nested=%t held=%t pods=%d kills=%d faultRate=%v intruder=%t lag=%v quota=%d addresses=%d vlans=%d pageLimit=%d\n"+
		"Min=%d Max=%d Batch=%d CoolDown=%v IdleTTL=%v NamePorts=%t NoPool=%t IdleBudget=%d FollowDemand=%t MaxCalls=%d MaxCallsPerPool=%d",
		s.deception, s.nested, s.held, s.pods, s.kills, s.faultRate, s.intruder, s.lag, s.quota, s.addresses, s.vlans, s.pageLimit,
		c.Min, c.Max, c.Batch, c.CoolDown, c.IdleTTL, c.NamePorts, c.NoPool, c.IdleBudget, c.FollowDemand, c.MaxCalls, c.MaxCallsPerPool)
}

type dice struct{ *rand.Rand }

func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) upTo(longest time.Duration) time.Duration {
	return time.Duration(1+d.Int64N(longest.Milliseconds())) * time.Millisecond
}

// patience is a caller's deadline: most have none, and some leave in the middle of a call.
func (d dice) patience() time.Duration {
	return pick(d, 0, 0, 0, 0, d.upTo(200*time.Millisecond), d.upTo(5*time.Second))
}

func pick[T any](d dice, options ...T) T { return options[d.IntN(len(options))] }
