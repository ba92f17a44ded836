package pool

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// watcher polls for ACTIVE, in one call for all the ports that anyone awaits.
type watcher struct {
	watches  map[*port]*watch
	running  bool
	lastPoll time.Time
	// lastErr is why the last poll failed.
	lastErr error
	wake    chan struct{}
	// changed is raised when a lease turns ACTIVE, ends or breaks.
	changed signal
}

type watch struct {
	since time.Time
	// claim is nil for an activating subport. A lease's port is watched while
	// callers are blocked on it, or until the time that Watch asked for.
	claim   *claim
	callers int
	until   time.Time
}

func newWatcher() watcher {
	return watcher{watches: map[*port]*watch{}, wake: make(chan struct{}, 1)}
}

// pollEvery slows down once even the newest watch is past the usual few seconds.
func pollEvery(newest time.Duration) time.Duration {
	switch {
	case newest < 30*time.Second:
		return 260 * time.Millisecond // at 250, a poll sent late would make five in a second
	case newest < 5*time.Minute:
		return time.Second
	}
	return 5 * time.Second
}

// WaitActive blocks until the owners' ports are all ACTIVE, or ctx ends. A
// bare-metal port turns ACTIVE only once it is plugged; a subport is ACTIVE when
// it is handed out, and costs no request. All callers share one poll, at most
// four a second. A Lease is a copy: Lookup then gives one whose Port is Active.
//
// Errors: [ErrUnknownOwner], also if an owner is released meanwhile;
// [ErrPortGone]; [ErrBinding] if a port has lost its binding; [ErrClosed].
func (m *Manager) WaitActive(ctx context.Context, owners ...string) error {
	var claims []*claim
	var watches []*watch
	err := m.running(ctx, func() error {
		for _, owner := range owners {
			c, err := m.heldBy(owner)
			if err != nil {
				return err
			}
			claims = append(claims, c)
			if !c.port.Active {
				w := m.watch(c.port, c)
				w.callers++
				watches = append(watches, w)
			}
		}
		return nil
	})
	defer m.locked(func() {
		for _, w := range watches {
			w.callers--
		}
	})
	if err != nil {
		return err
	}
	return m.until(ctx, &m.watcher.changed, func() (bool, error) {
		var down []*claim
		for _, c := range claims {
			switch {
			case m.claims[c.owner] != c || !c.isHeld():
				return true, fmt.Errorf("%w %q: it was released while it waited", ErrUnknownOwner, c.owner)
			case c.fault != nil:
				return true, c.fault
			case !c.port.Active:
				down = append(down, c)
			}
		}
		if claims = down; len(down) == 0 {
			return true, nil
		}
		return false, withCause(fmt.Errorf("port %s of %q is DOWN", down[0].port.ID, down[0].owner), m.watcher.lastErr)
	})
}

// Watch is WaitActive for callers that must not block. It has the owners' ports
// checked as soon as the limit on polls allows, and then until [EventActive],
// their release, or [Config.TurnTTL]. It ignores unknown owners and ports that
// are known to be ACTIVE.
func (m *Manager) Watch(owners ...string) {
	m.lock()
	defer m.unlock()
	for _, owner := range owners {
		if c, err := m.heldBy(owner); err == nil && !c.port.Active {
			m.watch(c.port, c).until = m.now.Add(m.cfg.TurnTTL)
		}
	}
}

// Notify takes a port's status from a source quicker than polling, such as
// OVN's database, on trust. It does not block, and ignores unknown ports.
func (m *Manager) Notify(portID string, active bool) {
	m.lock()
	defer m.unlock()
	if p := m.ports[strings.ToLower(portID)]; p != nil && !m.life.closed() {
		m.setActive(p, active)
	}
}

func (m *Manager) setActive(p *port, active bool) {
	if p.Active == active {
		return
	}
	switch {
	case p.state == leased && p.claim.granted:
		p.Active, p.revision = active, m.tick()
		if active {
			m.outbox.emit(Event{Kind: EventActive, Owner: p.claim.owner, PortID: p.ID})
			m.watcher.changed.raise()
		}
	case p.isSubport() && p.busy == 0 && (p.state == activating || p.state == idle):
		p.Active = active
		m.putInStock(p)
	}
}

func (m *Manager) awaitActivation(p *port) {
	m.move(p, activating)
	m.schedule(p, m.cfg.SettleTimeout)
	m.watch(p, nil)
}

func (m *Manager) replaceStuck(p *port) {
	err := fmt.Errorf("%w: port %s on host %s", ErrNotActive, p.ID, p.spec.Host)
	m.stuck++
	m.outbox.warn("replacing a subport", "error", err)
	m.outbox.emit(Event{Kind: EventPortStuck, PortID: p.ID, Err: err})
	m.discard(p)
	m.delayWaiters(p.home, WaitActivating, err, time.Time{})
	// A VM that is off would otherwise have its pool replaced every SettleTimeout.
	p.home.inDemand = p.home.waiters.Len() > 0
}

func (m *Manager) watch(p *port, c *claim) *watch {
	wr := &m.watcher
	w := wr.watches[p]
	if w == nil || w.claim != c {
		w = &watch{claim: c}
		wr.watches[p] = w
	}
	w.since = m.now
	nudge(wr.wake)
	if !wr.running {
		wr.running = true
		m.spawn(m.pollWhileWatched)
	}
	return w
}

func (w *watch) isWanted(p *port, now time.Time) bool {
	if w.claim == nil {
		return p.state == activating
	}
	// A blocked caller's watch stays, since the port may go DOWN again before it looks.
	return p.state == leased && p.claim == w.claim && (w.callers > 0 || !p.Active && now.Before(w.until))
}

func (m *Manager) pollWhileWatched(ctx context.Context) {
	for {
		var ports []*port
		var wait time.Duration
		var running bool
		m.locked(func() {
			ports, wait = m.nextPoll()
			running = len(m.watcher.watches) > 0
			m.watcher.running = running
		})
		if len(ports) > 0 {
			m.poll(ctx, ports)
		}
		if !running || !sleep(ctx, wait, m.watcher.wake) {
			return
		}
	}
}

// nextPoll returns the ports to ask for now, or else how long to wait.
func (m *Manager) nextPoll() (ports []*port, wait time.Duration) {
	var newest time.Time
	for p, w := range m.watcher.watches {
		if !w.isWanted(p, m.now) {
			delete(m.watcher.watches, p)
			continue
		}
		if w.since.After(newest) {
			newest = w.since
		}
		if !p.Active {
			ports = append(ports, p)
		}
	}
	period := pollEvery(m.now.Sub(newest))
	if m.watcher.lastErr != nil {
		period = max(period, time.Second)
	}
	if wait = m.watcher.lastPoll.Add(period).Sub(m.now); wait > 0 {
		return nil, wait
	}
	if len(ports) == 0 {
		return nil, period
	}
	m.watcher.lastPoll = m.now
	return ports, 0
}

func (m *Manager) poll(ctx context.Context, ports []*port) {
	var began uint64
	var handles []Handle
	m.locked(func() {
		began = m.tick()
		for _, p := range ports {
			handles = append(handles, p.handle())
		}
	})
	var active map[string]bool
	err := m.neutron.call(ctx, gate.Caller, "active", len(handles)/100, func(ctx context.Context) (err error) {
		active, err = m.neutron.backend.Active(ctx, handles)
		return err
	})

	m.lock()
	defer m.unlock()
	if err != nil && m.watcher.lastErr == nil {
		m.watcher.changed.raise() // so that blocked callers learn the cause
	}
	if m.watcher.lastErr = err; err != nil {
		return
	}
	for _, p := range ports {
		switch isActive, exists := active[p.ID]; {
		case !exists:
			m.bury(p)
		// Otherwise the answer may be about its last owner or host.
		case p.revision < began:
			m.setActive(p, isActive)
		}
	}
}
