package pool

import "slices"

// A pool is the answer that Resolve once gave: a network's subnets, its default group.
// That answer is checked before a waiter is refused, and before an old one is used for a create.

// refresh resolves all the requests that lead to a pool again, and then calls then, which
// may be nil. Waiters whose request now leads elsewhere move there.
func (f *filler) refresh(p *keyedPool, then func()) {
	fl := &p.filling
	if fl.afterRefresh = append(fl.afterRefresh, then); len(fl.afterRefresh) > 1 {
		return
	}
	work := operation(nothing)
	if p.stock.keeper == p && len(p.aliases) == 0 && len(p.stock.recent) > 0 {
		// No request leads to a blank pool, so it follows the last that came to its stock.
		latest := p.stock.recent[len(p.stock.recent)-1]
		if latest != p {
			f.refresh(latest, nil)
		}
	}
	for _, asked := range p.aliases {
		work = work.then(func(done func(error)) {
			var target Target
			f.resolve(asked.Spec(), p.callerValues(), &target, func() bool { return f.aliases[asked] == p }, func(err error) {
				if f.aliases[asked] == p && !p.retired {
					f.follow(p, asked, target, err)
				}
				done(nil)
			})
		})
	}
	work(func(error) {
		p.resolved = f.now
		f.markPool(p)
		for _, then := range take(&fl.afterRefresh) {
			if then != nil {
				then()
			}
		}
	})
}

func (f *filler) follow(p *keyedPool, asked Key, target Target, err error) {
	if isPermanent(err) {
		f.dropAlias(p, asked) // so that the next owner is refused at once, with this error
	}
	if err != nil {
		return
	}
	heir := f.poolFor(asked, target)
	if heir == p {
		return
	}
	for _, a := range slices.Backward(lastWaiters(p, p.waiters.Len())) {
		if a.asked == asked {
			f.lessor.transfer(a, heir)
		}
	}
	if len(p.aliases) == 0 {
		for _, want := range take(&p.prewarms) {
			f.addPrewarm(heir, want)
		}
	}
	if heir.inDemand = heir.inDemand || p.inDemand; len(p.aliases) == 0 && p.waiters.Len() == 0 {
		if blank := f.pools[p.stock.key]; blank != nil && blank != p && len(blank.aliases) == 0 && p.stock != heir.stock {
			f.bequeath(blank, f.blankPool(heir))
		}
		f.bequeath(p, heir)
	}
	f.markPool(heir)
}

// refuseAll refuses waiters, unless their request turns out to mean another pool by now.
func (f *filler) refuseAll(waiters []*pendingAcquire, err error) {
	for _, a := range waiters {
		p := a.pool
		if isAny(err, ErrQuota, ErrAddressInUse) {
			f.lessor.refuse(a, err)
			continue
		}
		f.refresh(p, func() {
			if !a.done && a.pool == p && a.place != nil {
				f.lessor.refuse(a, err)
			}
		})
	}
}

// awaitsRefusals reports waiters that are about to be refused, for whom no port should be ordered.
func (fl *filling) awaitsRefusals() bool {
	return slices.ContainsFunc(fl.afterRefresh, func(then func()) bool { return then != nil })
}
