package pool

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/portpool/portpool/pool/internal/sched"
	"github.com/portpool/portpool/pool/internal/timers"
)

// env is what every part of the core needs in place of the outside world: the
// time, timers, a way to ask for calls, and somewhere to put its output.
type env struct {
	cfg   Config
	can   capabilities
	phase Phase
	// now is the time at which the present step began.
	now time.Time
	// started is when the recovery began.
	started time.Time
	// unrecovered says, by driver, why its ports are not known although another driver's are.
	unrecovered map[string]error
	// clock orders changes, listings and requests, also within one step.
	clock  uint64
	jitter *rand.Rand

	timers   timers.Heap[func()]
	deferred []func()
	// yielded says that long work wants the step to end, so that callers get the lock.
	yielded bool

	calls      *sched.Scheduler[planner]
	callCounts []CallCount
	warmUp     warmUp
	// readingIsDear says that a full inspection takes longer than a create does.
	readingIsDear bool
	pageSize      pageSize
	out           effects
}

// capabilities is what the core knows of the Backend's [Abilities].
type capabilities struct {
	attach, bind, count, survey, page, customize bool
	// drivers are listed one by one. A Backend that is listed as a whole has only "".
	drivers []string
	// pooled answers from memory whether a driver's ports are kept for reuse.
	pooled func(driver string) bool
}

// effects is what one step leaves for the shell to do.
type effects struct {
	jobs     []*job
	finished []*future
	events   []Event
	logs     []logLine
}

type logLine struct {
	level   slog.Level
	message string
	args    []any
}

func newEnv(cfg Config, can capabilities, seed uint64, now time.Time) *env {
	return &env{
		cfg: cfg, can: can, phase: PhaseNew, now: now, unrecovered: map[string]error{}, pageSize: pageSize{limit: maxPage},
		jitter: rand.New(rand.NewPCG(seed, 0)), calls: sched.New[planner](cfg.MaxCalls),
	}
}

func (e *env) tick() uint64 {
	e.clock++
	return e.clock
}

func (e *env) namesAreRecord() bool { return e.cfg.Held == nil }

func (e *env) emit(event Event) {
	if e.cfg.OnEvent != nil {
		e.out.events = append(e.out.events, event)
	}
}

func (e *env) warn(message string, args ...any) {
	e.out.logs = append(e.out.logs, logLine{slog.LevelWarn, message, args})
}

func (e *env) info(message string, args ...any) {
	e.out.logs = append(e.out.logs, logLine{slog.LevelInfo, message, args})
}

type timer = timers.Timer[func()]

func (e *env) after(d time.Duration, f func()) *timer {
	t := &timer{Value: f}
	e.timers.Set(t, e.now.Add(d))
	return t
}

// soon runs f later in this step, once the code that is running has finished its changes.
func (e *env) soon(f func()) { e.deferred = append(e.deferred, f) }

func (e *env) runDeferred() bool {
	deferred := take(&e.deferred)
	for _, f := range deferred {
		f()
	}
	return len(deferred) > 0
}

// sliceSize is how many ports or owners long work handles in one step.
const sliceSize = 256

// inSlices calls each for all items and then done. It takes several steps if
// there are many, so the ledger may change between any two items.
func inSlices[T any](e *env, items []T, each func(T), done func()) {
	inSlicesOf(e, sliceSize, items, each, done)
}

// eachPool is inSlices for work that visits a pool's ports.
func eachPool(e *env, pools []*keyedPool, each func(*keyedPool), done func()) {
	inSlicesOf(e, sliceSize/16, slices.Clone(pools), each, done)
}

func inSlicesOf[T any](e *env, size int, items []T, each func(T), done func()) {
	n := min(len(items), size)
	for _, item := range items[:n] {
		each(item)
	}
	if n == len(items) {
		done()
		return
	}
	e.yielded = true
	e.after(0, func() { inSlicesOf(e, size, items[n:], each, done) })
}

// take empties a slice, and returns what it had.
func take[T any](s *[]T) []T {
	taken := *s
	*s = nil
	return taken
}

type backOff = backoff.ExponentialBackOff

func newBackOff(first, longest time.Duration) backOff {
	return backOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2}
}

// urgentBackOff paces retries that somebody waits for, and patientBackOff the others.
func urgentBackOff() backOff  { return newBackOff(100*time.Millisecond, 2*time.Second) }
func patientBackOff() backOff { return newBackOff(time.Second, 5*time.Minute) }

// pause returns a back-off's next pause, give or take a quarter. The library's
// own jitter is off, since it cannot be seeded.
func (e *env) pause(b *backOff) time.Duration {
	return time.Duration(float64(b.NextBackOff()) * (0.75 + e.jitter.Float64()/2))
}
