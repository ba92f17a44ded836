package secgroups

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	firstPause, longestPause = time.Second, 16 * time.Second
	// patience is how long a failure that may pass keeps a running pod in its old groups.
	patience = 30 * time.Second
)

type job struct {
	key string
	run func(context.Context) error
}

// A failure is a job's last error, and the attempts in a row that led to it.
type failure struct {
	err      error
	attempts int
	// final says that no attempt can succeed.
	final bool
	// since is when the first attempt failed. The last lasted from triedAt until at.
	since, triedAt, at, retryAt time.Time
}

// lasting reports whether to stop waiting for the job. A lone refusal may be
// over the quota only because new groups still have their first rules.
func (f failure) lasting() bool {
	refused := f.overQuota() || errors.Is(f.err, errRefused)
	return f.err != nil && (f.final || refused && f.attempts > 1 || f.at.Sub(f.since) >= patience)
}

// A crew runs jobs in order, a few at once, and pauses those that fail.
type crew struct {
	size int
	// changed is called when a job has ended, or may be tried again.
	changed func()
	running *sync.WaitGroup

	mu       sync.Mutex
	queue    []job
	busy     sets.Set[string]
	failures map[string]failure
}

// assign replaces the jobs that have not begun. It forgets the failures of jobs that are no longer open.
func (c *crew) assign(ctx context.Context, jobs []job, open func(key string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.failures, func(key string, _ failure) bool { return !open(key) })
	c.queue = jobs
	c.start(ctx)
}

func (c *crew) start(ctx context.Context) {
	for ; len(c.queue) > 0 && len(c.busy) < c.size && ctx.Err() == nil; c.queue = c.queue[1:] {
		if j := c.queue[0]; !c.busy.Has(j.key) && !time.Now().Before(c.failures[j.key].retryAt) {
			c.busy.Insert(j.key)
			began := time.Now()
			c.running.Go(func() { c.finish(ctx, j.key, began, j.run(ctx)) })
		}
	}
}

func (c *crew) finish(ctx context.Context, key string, began time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy.Delete(key)
	f, now := c.failures[key], time.Now()
	if delete(c.failures, key); err != nil && ctx.Err() == nil {
		if f.err == nil {
			f.since = now
			log.FromContext(ctx).Error(err, "cannot keep the policies' security groups", "job", key)
		}
		// Pauses end together, so that many failures cost one round of work.
		pause := min(firstPause<<min(f.attempts, 8), longestPause)
		f.err, f.triedAt, f.at, f.attempts, f.retryAt = err, began, now, f.attempts+1, now.Add(pause+firstPause).Truncate(pause)
		c.failures[key] = f
		time.AfterFunc(time.Until(f.retryAt), c.changed)
	}
	c.start(ctx)
	c.changed()
}

// hurry ends all pauses.
func (c *crew) hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, f := range c.failures {
		f.retryAt = time.Time{}
		c.failures[key] = f
	}
}

func (c *crew) state() (failures map[string]failure, busy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.failures), len(c.busy) > 0
}
