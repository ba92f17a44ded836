package pool

import "context"

// PoolDriver is what a controller needs from a pool. [Manager] implements it
// and documents each method. It never gains a method, so it is safe to mock.
// With [Config.Live] set, no other method is needed to leak no port.
type PoolDriver interface { //nolint:revive // Kuryr's name for it
	Start(ctx context.Context) error
	Acquire(ctx context.Context, req Request) (Lease, error)
	TryAcquire(ctx context.Context, req Request) (Lease, error)
	Lookup(owner string) (Lease, bool)
	Release(ctx context.Context, owner string) error
	WaitActive(ctx context.Context, owners ...string) error
	SetSecurityGroups(ctx context.Context, owner string, ids []string) error
	Prewarm(ctx context.Context, spec Spec, n int) error
	Drain(ctx context.Context, sel Selector) error
	Snapshot() Snapshot
}

var _ PoolDriver = (*Manager)(nil)
