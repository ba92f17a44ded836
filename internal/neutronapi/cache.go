package neutronapi

import (
	"context"
	"maps"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// How old a cached answer may be.
const (
	Fresh  time.Duration = 0
	Recent               = time.Minute
	AnyAge time.Duration = math.MaxInt64
)

// cacheLifetime drops what nobody has read from Neutron for this long, since
// networks and hosts come and go. Each reconcile renews what is in use.
const cacheLifetime = time.Hour

// Cache remembers answers, but no errors. The zero Cache is ready for concurrent use.
type Cache[V any] struct {
	flights singleflight.Group

	mu      sync.Mutex
	entries map[string]cached[V]
	swept   time.Time
}

type cached[V any] struct {
	value  V
	stored time.Time
}

// Get returns an answer younger than maxAge, or loads one. Callers share a load.
func (c *Cache[V]) Get(ctx context.Context, key string, maxAge time.Duration, load func(context.Context) (V, error)) (V, error) {
	type outcome struct {
		value     V
		abandoned bool
	}
	for {
		if value, ok := c.Peek(key, maxAge); ok {
			return value, nil
		}
		flight := c.flights.DoChan(key, func() (any, error) {
			if value, ok := c.Peek(key, maxAge); ok { // a flight has just landed
				return outcome{value: value}, nil
			}
			value, err := load(ctx)
			if err == nil {
				c.Put(key, value)
			}
			return outcome{value, err != nil && ctx.Err() != nil}, err
		})
		select {
		case <-ctx.Done():
			var zero V
			return zero, ctx.Err()
		case result := <-flight:
			// A load that ended with another caller's context says nothing to this one.
			if got := result.Val.(outcome); !got.abandoned || ctx.Err() != nil {
				return got.value, result.Err
			}
		}
	}
}

// Peek returns an answer younger than maxAge, if there is one.
func (c *Cache[V]) Peek(key string, maxAge time.Duration) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry, ok := c.entries[key]; ok && time.Since(entry.stored) < maxAge {
		return entry.value, true
	}
	return value, false
}

// Put stores an answer that was just read.
func (c *Cache[V]) Put(key string, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.entries == nil {
		c.entries, c.swept = map[string]cached[V]{}, now
	}
	if now.Sub(c.swept) > cacheLifetime {
		maps.DeleteFunc(c.entries, func(_ string, entry cached[V]) bool { return now.Sub(entry.stored) > cacheLifetime })
		c.swept = now
	}
	c.entries[key] = cached[V]{value, now}
}

// Age makes an answer too old to count as Recent.
func (c *Cache[V]) Age(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry, ok := c.entries[key]; ok && time.Since(entry.stored) < Recent {
		c.entries[key] = cached[V]{entry.value, time.Now().Add(-Recent)}
	}
}

// Forget drops an answer that has proved wrong.
func (c *Cache[V]) Forget(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, key)
}

// ForgetIf drops the answers that wrong picks. It must not use the Cache.
func (c *Cache[V]) ForgetIf(wrong func(key string, value V) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.entries, func(key string, entry cached[V]) bool { return wrong(key, entry.value) })
}
