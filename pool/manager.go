package pool

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

// Manager keeps the pools. Its methods are safe for concurrent use.
type Manager struct {
	cfg     Config
	neutron *caller
	outbox  outbox

	// mu guards all that follows. Take it with lock or locked, which keep the
	// ledger's clock and settle its pools. Nothing under it may block, log, or
	// call the Backend or a callback other than SizeFor.
	mu sync.Mutex
	ledger
	life       lifetime
	filler     filler
	recycler   recycler
	deleter    deleter
	watcher    watcher
	reconciler reconciler
}

// New returns a Manager that does nothing until [Manager.Start]. A bad Config
// is an [ErrInvalid] that names all its faults.
func New(b Backend, cfg Config) (*Manager, error) {
	if b == nil {
		return nil, invalid("backend", []error{errors.New("it is nil")})
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return &Manager{
		cfg:        cfg,
		neutron:    newCaller(b, cfg),
		outbox:     newOutbox(cfg.OnEvent),
		ledger:     newLedger(),
		life:       newLifetime(),
		filler:     newFiller(),
		recycler:   newRecycler(cfg),
		deleter:    newDeleter(cfg),
		watcher:    newWatcher(),
		reconciler: newReconciler(cfg),
	}, nil
}

func (m *Manager) lock() {
	m.mu.Lock()
	m.now = time.Now()
}

// unlock first draws the consequences of what was changed under the lock.
func (m *Manager) unlock() {
	m.settle()
	lines := m.outbox.takeLines()
	m.mu.Unlock()
	for _, line := range lines {
		m.cfg.Logger.Log(context.Background(), line.level, line.message, line.args...)
	}
}

func (m *Manager) locked(f func()) {
	m.lock()
	defer m.unlock()
	f()
}

// settle gives every pool that has changed what it now needs.
func (m *Manager) settle() {
	for len(m.changed) > 0 && !m.life.closed() {
		pools := m.takeChanged()
		// All waiters first: a port that one of them can take is no surplus.
		for _, p := range pools {
			m.serve(p)
		}
		for _, p := range pools {
			m.trim(p)
			m.answerPrewarms(p)
			m.fill(p)
			if p.retired && p.isEmpty() {
				m.removePool(p)
			}
		}
	}
}

// yieldEvery is how many ports or owners long work handles at a stretch.
const yieldEvery = 256

// yielder returns a function for long work under the lock to call at each step.
// Now and then it lets others in, so the ledger may change at any call.
func (m *Manager) yielder() func() {
	steps := 0
	return func() {
		if steps++; steps%yieldEvery == 0 {
			m.unlock()
			m.lock()
		}
	}
}

// after runs f under the lock once d has passed, unless the Manager has closed.
func (m *Manager) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		m.locked(func() {
			if !m.life.closed() {
				f()
			}
		})
	})
}

func (m *Manager) namesAreRecord() bool { return m.cfg.Held == nil }
