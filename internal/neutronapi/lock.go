package neutronapi

import (
	"context"
	"sync"
)

// keyedLock has a lock for each key, for as long as someone holds or awaits it.
type keyedLock struct {
	mu    sync.Mutex
	locks map[string]*sharedLock
}

type sharedLock struct {
	held  chan struct{}
	users int
}

// lock waits its turn, or until ctx ends.
func (k *keyedLock) lock(ctx context.Context, key string) (unlock func(), err error) {
	l := k.use(key, +1)
	select {
	case l.held <- struct{}{}:
		return func() {
			<-l.held
			k.use(key, -1)
		}, nil
	case <-ctx.Done():
		k.use(key, -1)
		return nil, ctx.Err()
	}
}

func (k *keyedLock) use(key string, change int) *sharedLock {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.locks == nil {
		k.locks = map[string]*sharedLock{}
	}
	l := k.locks[key]
	if l == nil {
		l = &sharedLock{held: make(chan struct{}, 1)}
		k.locks[key] = l
	}
	if l.users += change; l.users == 0 {
		delete(k.locks, key)
	}
	return l
}
