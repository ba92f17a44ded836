package pool

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// A delete begins with a detach, and a trunk's writes take turns. So a new pod's
// attach waits behind one at most, unless somebody waits for the deletes too.
const deletesPerTrunk, urgentDeletesPerTrunk = 1, 4

// deleter deletes ports, and keeps trying until they are gone.
type deleter struct {
	*ledger
	// open has, by trunk, the batch that has not been started and has room.
	// Subports share a detach; other ports gain nothing from a batch.
	open      map[string]*deleteBatch
	deletions map[*port]*deletion
}

type deleteBatch struct {
	ports  []*port
	ticket *ticket
}

type deletion struct {
	batch *deleteBatch
	// urgent says that a waiter needs the port's room.
	urgent  bool
	err     error
	backOff backOff
}

func newDeleter(l *ledger) *deleter {
	return &deleter{ledger: l, open: map[string]*deleteBatch{}, deletions: map[*port]*deletion{}}
}

func (d *deleter) deletionOf(p *port) *deletion {
	if d.deletions[p] == nil {
		d.deletions[p] = &deletion{}
	}
	return d.deletions[p]
}

func (d *deleter) forget(p *port) { delete(d.deletions, p) }

// lastErr is why the last attempt to delete a port failed.
func (d *deleter) lastErr(p *port) error {
	if deletion := d.deletions[p]; deletion != nil {
		return deletion.err
	}
	return nil
}

// hurry puts a discarded port's delete before refills and other clean-up.
func (d *deleter) hurry(p *port) {
	deletion := d.deletionOf(p)
	if deletion.urgent = true; deletion.batch == nil {
		return
	}
	t := deletion.batch.ticket
	if d.calls.Promote(t, sched.Waiter, d.now); t.MaxPerHost > 0 {
		t.MaxPerHost = urgentDeletesPerTrunk
	}
}

// retryNow ends the back-off of a delete that has failed.
func (d *deleter) retryNow(p *port) {
	if d.lastErr(p) != nil && p.timer.Pending() {
		d.forget(p)
		d.portTimers.Stop(&p.timer)
		d.markPort(p)
	}
}

func (d *deleter) enqueue(p *port) {
	// A late write of the Manager before may bring back its address pairs. Once the port is gone, nothing shows whose they are.
	if p.ParentID != "" && d.predecessorMayWrite() {
		d.wait(p, deleting, d.leasesSettle().Sub(d.now))
		return
	}
	d.pin(p)
	batch, trunk := d.open[p.uplink()], p.uplink()
	if batch == nil || len(batch.ports) >= d.cfg.Batch {
		batch = &deleteBatch{}
		route := routeFor(sched.Cleanup, opDelete, p.spec)
		if p.isInVM() {
			d.open[trunk], route.MaxPerHost = batch, deletesPerTrunk
		}
		batch.ticket = d.request(route, func() *job { return d.plan(trunk, batch) })
	}
	batch.ports = append(batch.ports, p)
	deletion := d.deletionOf(p)
	if deletion.batch = batch; deletion.urgent {
		d.hurry(p)
	}
}

func (d *deleter) plan(trunk string, batch *deleteBatch) *job {
	if d.open[trunk] == batch {
		delete(d.open, trunk)
	}
	var ports []*port
	for _, p := range batch.ports {
		// While it was queued, the record may have given it back to an owner.
		if p.state == deleting && !p.needsVerifying() {
			ports = append(ports, p)
		} else {
			d.forget(p)
			d.unpin(p)
		}
	}
	if len(ports) == 0 {
		return nil
	}
	call := &deleteCall{ports: handlesOf(ports)}
	// A subport is detached and then deleted, so its deadline counts it twice.
	return &job{call: call, writes: len(ports), weight: len(ports), apply: func(err error) {
		if err == nil {
			err = errors.New("the driver neither deleted the port nor said why")
		}
		for _, p := range ports {
			if d.unpin(p); slices.Contains(call.deleted, p.ID) {
				d.tombstone(p)
				p.presence.AccountFor()
			} else if p.state == deleting {
				d.failed(p, fmt.Errorf("deleting port %s: %w", p.ID, err))
			}
		}
	}}
}

// tidyParent makes one attempt at deleting a port that somebody else has deleted
// already, so that its driver removes what it had put on the VM's port.
func (d *deleter) tidyParent(p *port) {
	if !p.presence.HasVanished() || p.ParentID == "" || p.claim != nil || p.trust.IsInherited() {
		return
	}
	call := &deleteCall{ports: []Handle{p.handle()}}
	p.presence.AccountFor()
	d.request(routeFor(sched.Cleanup, opDelete, p.spec), func() *job {
		if d.ports[p.ID] != nil {
			return nil // it was only hidden
		}
		return &job{call: call, writes: 1, apply: func(error) {}}
	})
}

func (d *deleter) failed(p *port, err error) {
	if errors.Is(err, ErrPortTaken) {
		d.forget(p)
		p.trust.Inherit()
		d.move(p, quarantined) // the guard sets it aside
		return
	}
	deletion := d.deletionOf(p)
	if deletion.err == nil || isPermanent(err) != isPermanent(deletion.err) {
		d.warn("could not delete a port, and will try again", "error", err)
		deletion.backOff = newBackOff(250*time.Millisecond, 10*time.Second)
		if isPermanent(err) {
			deletion.backOff = patientBackOff()
		}
	}
	if mayStillLand(err) {
		p.writes.LoseAnswer(0) // should the delete land late, the port must not be anybody's by then
		if p.ParentID != "" {
			d.expectLateWrite() // to the VM's address pairs, which are its other ports' too
		}
	}
	deletion.err, deletion.batch = err, nil
	d.wait(p, deleting, d.pause(&deletion.backOff))
}
