package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/headroom"
	"github.com/portpool/portpool/pool/internal/plan"
)

const (
	// bindPatience is how long a new port may stay unbound. Neutron binds before it
	// answers a create, so a longer wait would only hold up the waiters.
	bindPatience = 5 * time.Second
	// countTimeout bounds the wait for a count of addresses. Without one, ports are made singly.
	countTimeout = 5 * time.Second
	// maxRejections is how many orders in a row may deliver only ports that are of no use.
	maxRejections = 3
)

// order is one create, and the attach that may follow.
type order struct {
	pool   *keyedPool
	target *Target
	count  int
	placed time.Time
	tick   uint64
	// owed is its share of filling.owed, to give back if it fails.
	owed int
	// overlapped says that another create of its project made ports meanwhile.
	overlapped bool
	// freed are the ports deleted meanwhile, which may put a refusal out of date.
	freed []*port
	// err is why the create or the attach failed.
	err error
	// usable counts its ports that were taken in, and defect says why another was not.
	usable int
	defect error
}

func sourceOf(t *Target) headroom.Source {
	return headroom.Source{Network: t.Spec.NetworkID, Subnets: t.DrawsFrom, AnyOne: len(t.Spec.SubnetIDs) == 0}
}

// planOrder uses a pool's slot for a create. A bulk may have to count addresses first.
func (f *filler) planOrder(p *keyedPool) *job {
	n, _ := f.need(p)
	if n <= 1 || !f.can.count || p.target.SafeToOverrun || !f.headroom.NeedsCount(sourceOf(p.target), f.now) {
		return f.placeOrder(p)
	}
	call := &countCall{networkID: p.key.network}
	f.headroom.BeginCount(call.networkID, f.now)
	return &job{
		call: call, timeout: countTimeout, values: p.callerValues(), next: func() *job { return f.placeOrder(p) },
		apply: func(err error) {
			if err != nil {
				call.free = nil
			}
			f.headroom.EndCount(call.networkID, call.free, f.now)
		},
	}
}

// placeOrder returns nil if the need has passed.
func (f *filler) placeOrder(p *keyedPool) *job {
	fl := &p.filling
	granted := fl.ticket.Class
	fl.ticket = nil
	f.markPool(p)
	n, class := f.need(p)
	if n == 0 || class > granted {
		return nil
	}
	if !p.target.SafeToOverrun {
		n = plan.Bulk(n, f.headroom.Free(sourceOf(p.target)))
	}
	if f.now.Sub(p.resolved) > f.cfg.ReconcileEvery {
		f.refresh(p, nil)
	}
	o := &order{pool: p, target: p.target, count: n, placed: f.now, tick: f.tick(), owed: min(n, fl.owed)}
	fl.owed -= o.owed
	fl.burst.ordered, fl.burst.sustained = true, false
	fl.calls++
	fl.ordered += n
	f.ordered += n
	f.orders = append(f.orders, o)
	f.headroom.Charge(sourceOf(o.target), n, f.now)

	call := &createCall{order: Order{
		Target: *o.target, Count: n, Name: f.cfg.PortName, Description: f.cfg.markFor(o.target.Driver, made, p.key.isFixed()),
		Tags: f.cfg.Tags,
	}}
	if p.key.isFixed() {
		call.order.Addresses, call.order.MAC = p.identity.addresses, p.identity.mac
	}
	return &job{call: call, writes: n, values: p.callerValues(), apply: func(err error) { f.receive(o, call.made, err) }}
}

// receive takes a create's answer.
func (f *filler) receive(o *order, created []Observation, err error) {
	fl := &o.pool.filling
	o.err = err
	f.orders = slices.DeleteFunc(f.orders, func(other *order) bool { return other == o })
	for _, other := range f.orders {
		other.overlapped = other.overlapped || !isPermanent(err) && other.pool.key.project == o.pool.key.project
	}
	if err == nil {
		fl.owed += max(0, o.owed-len(created)) // a driver may make fewer ports than it was asked for
	}
	fl.ordered -= o.count
	f.ordered -= o.count
	if missing := o.count - len(created); mayStillLand(err) && missing > 0 {
		f.awaitConfirmation(o, missing)
	} else {
		f.headroom.Discharge(sourceOf(o.target), o.count)
	}
	f.deliver(o, created)
	f.reviewSightings()
	f.wakeStalled()
}

// deliver enters an order's ports, and closes it once they are attached.
func (f *filler) deliver(o *order, created []Observation) {
	var loose []loosePort
	for i := range created {
		seen := &created[i]
		if f.ports[seen.Port.ID] != nil {
			continue
		}
		p := f.enterNew(seen, o.pool, o.tick == 0)
		if !o.target.NeedsAttach && seen.Defect == nil && seen.Spec.Host != "" && !p.life.IsSalvaged() {
			f.bornActive[p.kind()] = seen.Port.Active
		}
		if o.target.NeedsAttach && seen.Spoiled == "" && (len(seen.Port.Addresses) > 0 || errors.Is(seen.Defect, ErrNotReady)) {
			if f.pin(p); errors.Is(seen.Defect, ErrBinding) {
				seen.Defect = nil // a search has found it on no trunk, which the attach mends
			}
			loose = append(loose, loosePort{p, *seen, o})
		} else {
			o.tally(f.recycler.dispose(p, seen))
		}
	}
	if len(loose) == 0 {
		f.closeOrder(o)
	} else {
		f.queueAttach(o.pool, loose)
	}
}

func (o *order) tally(defect error) {
	if defect == nil {
		o.usable++
	}
	o.defect = cmp.Or(o.defect, defect)
}

func (f *filler) closeOrder(o *order) {
	p, fl, err := o.pool, &o.pool.filling, o.err
	fl.calls--
	fl.burst.delivered = true
	f.markPool(p)
	if err == nil && o.usable == 0 && !p.retired {
		err = f.rejected(p, cmp.Or(o.defect, errors.New("the create returned no usable port")))
	}
	if err != nil {
		fl.owed = min(p.size.Batch, fl.owed+o.owed)
		f.orderFailed(o, err)
		return
	}
	if fl.backOff == nil || !fl.backOff.afterCreate {
		fl.err, fl.backOff = nil, nil
	}
	f.foundRoom(o)
	p.stock.demand.Refilled(f.now.Sub(o.placed))
}

func (f *filler) orderFailed(o *order, err error) {
	p := o.pool
	if p.filling.err == nil && (o.count == 1 || !isScarcity(err)) {
		f.warn("could not create ports", "pool", p.key.String(), "error", err)
	}
	switch {
	case isScarcity(err):
		f.ranShort(o, err)
	case errors.Is(err, ErrAddressInUse) && f.mayFreeAddress(p):
		f.backOff(p, err)
	default:
		f.backOff(p, err).afterCreate = false
		f.failWaiters(p, err)
	}
}

// newPortFailed follows the failure of a step after the create.
func (f *filler) newPortFailed(p *keyedPool, err error) {
	if errors.Is(err, ErrNotActive) {
		f.delayWaiters(p, WaitActivating, err, time.Time{})
		// A VM that is off would otherwise have its pool replaced every SettleTimeout.
		p.inDemand = p.waiters.Len() > 0
		return
	}
	f.backOff(p, err).afterCreate = true
	f.failWaiters(p, f.rejected(p, err))
}

// rejected follows an order whose ports were all thrown away. Once that keeps happening,
// it returns a refusal in place of a passing error.
func (f *filler) rejected(p *keyedPool, err error) error {
	if !errors.Is(err, errUnusable) {
		return err
	}
	if p.filling.rejections++; p.filling.rejections < maxRejections {
		return err
	}
	return fmt.Errorf("%w: %w", ErrConflict, err)
}

// failWaiters tells waiters of a transient error. A refusal ends their wait, and
// stops the pool until it is asked for again: it would only replace bad ports with bad ports.
func (f *filler) failWaiters(p *keyedPool, err error) {
	if f.guard.fallBackOnMissing(p) {
		f.lessor.serve(p)
	}
	if !isPermanent(err) || errors.Is(err, ErrPortGone) {
		f.delayWaiters(p, WaitBackOff, err, p.filling.backOff.urgentRetry)
		return
	}
	p.filling.err, p.inDemand = err, false
	f.refuseAll(lastWaiters(p, p.supply().Shortfall()), err)
	f.failPrewarms(p, err)
}

func lastWaiters(p *keyedPool, n int) (last []*pendingAcquire) {
	for e := p.waiters.Back(); e != nil && len(last) < n; e = e.Prev() {
		last = append(last, e.Value.(*pendingAcquire))
	}
	return last
}

func (f *filler) delayWaiters(p *keyedPool, reason WaitReason, cause error, retryAt time.Time) {
	p.filling.err = cause
	for e := p.waiters.Front(); e != nil; e = e.Next() {
		f.lessor.delay(e.Value.(*pendingAcquire), reason, cause, retryAt)
	}
}
