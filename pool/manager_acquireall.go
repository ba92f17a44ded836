package pool

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxGroup is more interfaces than a pod can have.
const maxGroup = 256

// AcquireAll leases a port for each request, or for none. It is for a pod with
// several interfaces, each with an Owner of its own. The leases are in the order
// of the requests, of which there may be up to 256.
//
// It blocks, may be repeated and fails as [Manager.Acquire] does. After an error,
// it releases the leases that no call has returned. It never holds ports while it
// waits for scarce ones, so two callers cannot block each other.
func (m *Manager) AcquireAll(ctx context.Context, reqs ...Request) ([]Lease, error) {
	if len(reqs) > maxGroup {
		return nil, fmt.Errorf("%w requests: there are %d; the limit is %d", ErrInvalid, len(reqs), maxGroup)
	}
	for i, req := range reqs {
		if err := req.normalize(&m.cfg); err != nil {
			return nil, fmt.Errorf("request %d: %w", i, err)
		}
		if slices.ContainsFunc(reqs[:i], func(other Request) bool { return other.Owner == req.Owner }) {
			return nil, fmt.Errorf("%w requests: two have the owner %q", ErrInvalid, req.Owner)
		}
	}
	leases, err := m.acquireOrUndo(ctx, reqs)
	if !isScarcity(err) || len(reqs) == 1 {
		return leases, err
	}
	// Two callers may each have had a part of what either needs. In turn, one gets all.
	queued := time.Now()
	select {
	case refused := <-m.retryTurn:
		defer func() { m.retryTurn <- refused }()
		if lone, ok := refused[shortageIn(err)]; ok && !lone.at.Before(queued) && lone.ports <= len(reqs) {
			return nil, err
		}
		if leases, err = m.acquireOrUndo(ctx, reqs); shortageIn(err) != nil {
			maps.DeleteFunc(refused, func(_ *shortage, lone loneRefusal) bool { return time.Since(lone.at) > m.cfg.CallTimeout })
			refused[shortageIn(err)] = loneRefusal{time.Now(), len(reqs)}
		}
		return leases, err
	case <-time.After(m.cfg.CallTimeout): // the other's calls hang
		return m.acquireOrUndo(ctx, reqs)
	case <-ctx.Done():
		return nil, withCause(ctx.Err(), err)
	}
}

// loneRefusals has the last second attempt that each shortage has ended. Those who
// queued behind it, and need as many ports, would fare no better.
type loneRefusals map[*shortage]loneRefusal

type loneRefusal struct {
	at    time.Time
	ports int
}

func (m *Manager) acquireOrUndo(ctx context.Context, reqs []Request) ([]Lease, error) {
	leases, group := make([]Lease, len(reqs)), &acquireGroup{}
	calls, callsCtx := errgroup.WithContext(ctx)
	for i, req := range reqs {
		calls.Go(func() (err error) {
			leases[i], err = m.acquire(callsCtx, req, group)
			return wrap(err, "the port of %q", req.Owner)
		})
	}
	err := calls.Wait()
	var releases []*future
	m.step(func(c *core) { releases = c.lessor.endGroup(group, err == nil) })
	if err == nil {
		return leases, nil
	}
	for _, release := range releases {
		_ = m.await(ctx, release) // if ctx has ended, it goes on in the background
	}
	return nil, err
}
