package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cenkalti/backoff/v5"

	"github.com/portpool/portpool/pool/internal/gate"
)

// deleter deletes ports, and keeps trying until they are gone.
type deleter struct {
	crew crew
	// open has, by trunk, the batch that has not been started and has room.
	// Subports share a detach; other ports gain nothing from a batch.
	open     map[string]*deleteBatch
	failures map[*port]*deleteFailure
	// progress is raised by whatever may let a Drain return.
	progress signal
}

type deleteBatch struct{ ports []*port }

type deleteFailure struct {
	err     error
	backOff *backoff.ExponentialBackOff
}

func newDeleter(cfg Config) deleter {
	return deleter{crew: newCrew(cfg), open: map[string]*deleteBatch{}, failures: map[*port]*deleteFailure{}}
}

func (d *deleter) lastErr(p *port) error {
	if failure := d.failures[p]; failure != nil {
		return failure.err
	}
	return nil
}

func (d *deleter) isRefused(p *port) bool { return isPermanent(d.lastErr(p)) }

// discard has a port deleted.
func (m *Manager) discard(p *port) {
	if p.state != deleting && p.state != gone {
		m.move(p, deleting)
		m.proceed(p)
	}
}

// hastenDelete tries again at once a delete that has failed.
func (m *Manager) hastenDelete(p *port) {
	if p.slot != 0 {
		delete(m.deleter.failures, p)
		m.unschedule(p)
		m.proceed(p)
	}
}

func (m *Manager) queueDelete(p *port) {
	d, trunk := &m.deleter, p.TrunkID
	m.hold(p)
	if batch := d.open[trunk]; batch != nil && len(batch.ports) < m.cfg.Batch {
		batch.ports = append(batch.ports, p)
		return
	}
	batch := &deleteBatch{ports: []*port{p}}
	if p.isSubport() {
		d.open[trunk] = batch
	}
	m.assign(&d.crew, func(ctx context.Context) { m.deleteBatch(ctx, trunk, batch) })
}

func (m *Manager) deleteBatch(ctx context.Context, trunk string, batch *deleteBatch) {
	var handles []Handle
	m.locked(func() {
		if m.deleter.open[trunk] == batch {
			delete(m.deleter.open, trunk)
		}
		for _, p := range batch.ports {
			handles = append(handles, p.handle())
		}
	})
	var deleted []string
	// A subport is detached and then deleted, so it counts twice.
	err := m.neutron.call(ctx, gate.Waiter, "delete", 2*len(handles), func(ctx context.Context) (err error) {
		deleted, err = m.neutron.backend.Delete(ctx, handles)
		return err
	})
	if err == nil {
		err = errors.New("the driver neither deleted the port nor said why")
	}

	m.lock()
	defer m.unlock()
	for _, p := range batch.ports {
		p.busy-- // not letGo, which would try again at once
		if slices.Contains(deleted, p.ID) {
			m.bury(p)
		} else if p.state == deleting && !m.life.closed() {
			m.deleteFailed(p, fmt.Errorf("deleting port %s: %w", p.ID, err))
		}
	}
	m.deleter.progress.raise()
}

func (m *Manager) deleteFailed(p *port, err error) {
	failure := m.deleter.failures[p]
	if failure == nil || isPermanent(err) != isPermanent(failure.err) {
		m.outbox.warn("could not delete a port, and will try again", "error", err)
		failure = &deleteFailure{backOff: newBackOff(lookAgain/4, 10*lookAgain)}
		if isPermanent(err) {
			failure.backOff = patientBackOff()
		}
		m.deleter.failures[p] = failure
	}
	failure.err = err
	m.schedule(p, failure.backOff.NextBackOff())
	if c := p.claim; c != nil && c.leaving != nil {
		if c.leaving.cause = err; isPermanent(err) {
			m.dismiss(c, err)
		}
	}
}

// bury drops a port that no longer exists in Neutron.
func (m *Manager) bury(p *port) {
	if p.state == gone {
		return
	}
	m.move(p, gone)
	delete(m.deleter.failures, p)
	m.deleter.progress.raise()
	m.roomFreed(p)
	switch c := p.claim; {
	case c == nil:
	case c.leaving != nil:
		if c.disputeIsOver() {
			m.dismiss(c, nil)
		}
	case c.granted:
		m.reportGone(c)
	}
}

func (m *Manager) reportGone(c *claim) {
	m.setFault(c, fmt.Errorf("%w: %s, held by %q", ErrPortGone, c.port.ID, c.owner))
	m.outbox.warn("a leased port is gone", "owner", c.owner, "port", c.port.ID)
	m.outbox.emit(Event{Kind: EventPortGone, Owner: c.owner, PortID: c.port.ID, Err: c.fault})
}
