package simulation

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

const quickSeeds = 30

var (
	seeds     = flag.Uint64("seeds", quickSeeds, "how many seeds to run")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	keepGoing = flag.Bool("keep-going", false, "run the remaining seeds after one has failed, and print traces only with -v")
)

func TestGuaranteesHoldUnderFaults(t *testing.T) {
	runSeeds(t, func(seed uint64) (fmt.Stringer, func(*testing.T, *trace)) {
		s := newScenario(seed)
		return s, func(t *testing.T, tr *trace) { newWorld(t, s, tr).run() }
	}, "leases", "leases of a used port", "kills", "faults", "late writes", "ports soiled", "pairs", "refusals checked")
}

func TestFeaturesAreSafeTogetherUnderTheDefaults(t *testing.T) {
	runSeeds(t, func(seed uint64) (fmt.Stringer, func(*testing.T, *trace)) {
		m := newMix(seed)
		return m, func(t *testing.T, tr *trace) { newCluster(t, m, tr).run() }
	}, "leases", "restarts", "overlaps", "faults", "binds", "binds refused", "regroupings", "servers", "macvlan leases")
}

// A plan turns a seed into its scenario, and the function that runs it.
type plan func(seed uint64) (fmt.Stringer, func(*testing.T, *trace))

// runSeeds also fails if the runs together never came to one of the expected things.
func runSeeds(t *testing.T, p plan, expected ...string) {
	// A panic in the engine ends the process, so its traceback has to name the seed.
	t.Setenv("GODEBUG", "tracebacklabels=1")
	total := tally{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		trace := simulate(t, seed, p)
		total.add(trace.tally)
		if trace.violation == "" {
			continue
		}
		if t.Errorf("seed %d broke a guarantee: %s", seed, trace.verdict()); !*keepGoing {
			t.Fatalf("%s\nThe seed fixes the choices but not the scheduling, so repeat it:\n"+
				"go test ./internal/simulation -run %s -seed %d -seeds 1 -count 200 -failfast", trace, t.Name(), seed)
		} else if testing.Verbose() {
			t.Log(trace)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[what], what)
	}
	for _, what := range expected {
		assert.True(t, total[what] > 0 || *seeds < quickSeeds, "the simulation has gone idle: it had no %s", what)
	}
}

func simulate(t *testing.T, seed uint64, p plan) (tr *trace) {
	scenario, run := p(seed)
	tr = newTrace(scenario)
	defer func() {
		// synctest panics if goroutines are left when the bubble's first one ends.
		if cause := recover(); cause != nil {
			stacks := make([]byte, 1<<16)
			tr.violate(leakedGoroutine, "%v\n%s", cause, stacks[:runtime.Stack(stacks, true)])
		}
	}()
	pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
		synctest.Test(t, func(t *testing.T) { run(t, tr) })
	})
	return tr
}

// tally counts what happened, to show that the simulation reaches it.
type tally map[string]int

func (t tally) add(other tally) {
	for what, n := range other {
		t[what] += n
	}
}

// A breach is a kind of broken guarantee.
type breach string

const (
	secondOwner     breach = "second owner"
	lostLease       breach = "lost lease"
	wrongGroups     breach = "wrong groups"
	wrongPort       breach = "wrong port"
	dirtyPort       breach = "dirty port"
	leakedPort      breach = "leak"
	foreignTouched  breach = "foreign port touched"
	lentDamaged     breach = "lent port damaged"
	strandedAddress breach = "stranded address"
	needlessRefusal breach = "refused despite room"
	wrongError      breach = "unexpected error"
	stuckWaiter     breach = "stuck waiter"
	runaway         breach = "runaway requests"
	changedUnderPod breach = "changed under its pod"
	serverHarmed    breach = "server's port harmed"
	unrepaired      breach = "damage stays"
	needsOperator   breach = "needs an operator"
	brokenPromise   breach = "calls raced"
	churn           breach = "churn"
	leakedGoroutine breach = "leaked goroutine"
)

func (b breach) because(format string, args ...any) string {
	return string(b) + ": " + fmt.Sprintf(format, args...)
}
