package pool

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// direct is the plot of every run.
func (a *actor) direct() {
	a.weatherStorm()
	a.comeToRest()
	a.fillUp()
	a.clearOut()
}

// eventually gives a state longestWait to come about. find says what is still wrong.
func (a *actor) eventually(find func() string) {
	for end := a.now.Add(longestWait); find() != ""; a.sleep(time.Second) {
		a.confirmRealLoss()
		if a.leader.checkLedger(); a.now.After(end) {
			a.violate("%s", find())
		}
	}
}

// confirmRealLoss is the operator who finds that the brake is on for ports that
// are indeed gone, as when the other of two leaders has drained them.
func (a *actor) confirmRealLoss() {
	guard := a.leader.core.guard
	exists := func(s *suspicion) bool { return !a.cloud.port(s.port.ID).deleted }
	if guard.brakes[lossOfPorts] != nil && !slices.ContainsFunc(guard.suspicions(), exists) {
		a.logf(a.name, "ConfirmLoss")
		a.leader.step(func(core *core) { core.guard.confirmLoss() })
	}
}

// awaitOthers waits for all other actors to end.
func (a *actor) awaitOthers() {
	a.eventually(func() string {
		if i := slices.IndexFunc(a.actors, func(other *actor) bool { return other != a && !other.ended }); i >= 0 {
			return "stuck waiter: " + a.actors[i].name
		}
		return ""
	})
}

// eachPod has all pods do something side by side.
func (a *actor) eachPod(act func(*pod)) {
	for _, p := range a.living {
		p.actor = a.spawn(p.Owner, func(*actor) { act(p) })
	}
	a.awaitOthers()
}

func (a *actor) weatherStorm() {
	a.boot(0)
	for slot := range a.pods {
		a.spawn(fmt.Sprint("pod", slot+1), func(a *actor) { a.runPods(nil) })
	}
	if a.held && !a.nested && a.deception == noDeception && a.chance(0.5) {
		lent := a.cloud.add(portRow{name: "mine", group: "default"})
		lent.lent = true
		a.spawn("lender", func(a *actor) { a.runPods(lent) })
	}
	if a.intruder {
		a.spawn("intruder", (*actor).intrude)
	}
	a.spawn("operator", (*actor).operate)
	a.spawn("deceiver", (*actor).deceive)
	for range stormLength / time.Second {
		a.sleep(time.Second)
		a.leader.checkLedger()
	}
	a.storm = false
	a.logf("neutron", "IS WELL FROM NOW ON")
	a.sleep(simCallTimeout)
	a.awaitOthers()
}

// operate makes the calls that are not about one owner. They may fail.
func (a *actor) operate() {
	for a.sleep(a.upTo(5 * time.Second)); a.storm; a.sleep(a.upTo(5 * time.Second)) {
		switch spec := a.randomSpec(); a.IntN(7) {
		case 0:
			_ = a.call("Prewarm", a.patience(), func(c simCall) error {
				return c.do(func(core *core) *future { return core.filler.prewarm(newKey("", spec), spec, 1+a.IntN(4), nil) })
			})
		case 1:
			_ = a.drain(pick(a.dice, Selector{All: true}, Selector{Host: spec.Host}, Selector{SecurityGroupID: "web"}), a.patience())
		case 2:
			size := Size{Min: a.IntN(3), Max: pick(a.dice, 0, 2), Batch: 1 + a.IntN(4)}
			a.logf(a.name, "Resize %+v", size)
			a.leader.step(func(core *core) { core.resize(size, 0) })
		case 3, 4:
			_ = a.prune(a.patience())
		default:
			a.reconcile()
		}
	}
}

func (a *actor) reconcile() {
	var r *result[Report]
	err := a.call("Reconcile", a.patience(), func(c simCall) error {
		return c.do(func(core *core) *future {
			r = core.reconciler.reconcile(false, nil)
			return &r.future
		})
	})
	if err == nil {
		a.checkReport(r.value)
	}
}

func (a *actor) drain(sel Selector, patience time.Duration) error {
	return a.call(fmt.Sprintf("Drain %+v", sel), patience, func(c simCall) error {
		return c.do(func(core *core) *future { return core.drainer.drain(sel) })
	})
}

func (a *actor) prune(patience time.Duration) error {
	a.weather.pruneDeceived = false
	return a.call("Prune", patience, func(c simCall) error {
		return c.do(func(core *core) *future { return &core.guard.prune(nil, nil).future })
	})
}

// comeToRest gives the Manager two reconcile periods to find what it has lost
// track of. After that every running pod has its lease, as it asked for it.
func (a *actor) comeToRest() {
	a.sleep(2 * simReconcile)
	a.eachPod(func(p *pod) {
		if !p.disowned {
			p.repeat(0) // a successor cannot know what an owner wants until it is told
		}
		if p.disowned {
			p.end(true)
		}
	})
	a.eventually(func() string {
		for _, p := range a.living {
			if c := a.leader.core.claims[p.Owner]; c == nil || !c.hasPort() || c.port.ID != p.port.id {
				return fmt.Sprintf("lost lease: %s runs on %s, which is not its lease", p.Owner, p.port.id)
			}
			if p.port.group != p.group() {
				return fmt.Sprintf("wrong groups: %s of %s is left with %s, not %s", p.port.id, p.Owner, p.port.group, p.group())
			}
		}
		return ""
	})
	a.pruneTheDead()
}

func (a *actor) pruneTheDead() {
	if err := a.prune(longestWait); err != nil && !errors.Is(err, ErrNotReady) {
		a.violate("unexpected error: Prune: %v", err)
	}
	a.liftMistakenBrake()
}

// liftMistakenBrake confirms the loss if the brake is on. Among subports it may be so
// by mistake: after many pods went without a Release, or many ports were idle at a restart.
// On bare metal it must lift by itself, once the Manager has seen such ports go DOWN.
func (a *actor) liftMistakenBrake() {
	if a.nested && a.leader.core.guard.brakeErr() != nil {
		a.logf(a.name, "ConfirmLoss")
		a.leader.step(func(core *core) { core.guard.confirmLoss() })
		return
	}
	a.eventually(func() string {
		if err := a.leader.core.guard.brakeErr(); err != nil {
			return "stuck brake: " + err.Error()
		}
		return ""
	})
}

// fillUp has new pods take whatever the Manager thinks is free. Nobody gives a
// port back meanwhile, so a refusal can be held against what is leased.
func (a *actor) fillUp() {
	a.sleep(a.config.CoolDown + 2*secondLook)
	for i := range pick(a.dice, 0, 2, 6) {
		a.name = fmt.Sprint("late", i+1)
		p := a.newPod(nil)
		lease, err := p.acquire(longestWait)
		if err == nil {
			p.checkNewLease(lease)
			p.port = a.cloud.port(lease.Port.ID)
			p.port.user = p
			continue
		}
		p.end(false)
		used := len(slices.DeleteFunc(a.cloud.existing(), func(port *simPort) bool { return port.user == nil && !port.lent }))
		used += a.leader.core.total[setAside]
		if errors.Is(err, ErrQuota) && used < a.quota || errors.Is(err, ErrNoAddresses) && used < a.addresses || isInterruption(err) {
			a.violate("refused despite room: %s was told %q while %d ports are in use", p.Owner, err, used)
		}
	}
}

// clearOut shows leaks: Drain deletes every unleased port that the Manager knows.
func (a *actor) clearOut() {
	a.liftMistakenBrake()
	a.eachPod(func(p *pod) { p.end(true) })
	for _, c := range a.leader.core.claims {
		if len(c.disputed) > 0 && c.port == nil && c.releasing == nil {
			// Prune kept an owner that only a wrong record named, since another's pod ran on its port.
			a.sleep(secondLook)
			a.pruneTheDead()
			break
		}
	}
	// A port that was set aside is freed at the guard's next look.
	a.eventually(func() string {
		if err := a.drain(Selector{All: true}, longestWait); err != nil {
			return "leak: Drain: " + err.Error()
		}
		return ""
	})
	a.eventually(func() string {
		c := a.leader.core
		for _, port := range a.cloud.existing() {
			if !port.lent {
				return fmt.Sprintf("leak: %s is left after Drain", port.id)
			}
		}
		if len(c.ports)+len(c.claims)+len(c.lost)+len(c.writer.queues) > 0 || c.guard.brakeErr() != nil {
			return fmt.Sprintf("broken ledger: Neutron is empty, but it has %+v and %+v", c.stats().Ports, c.leaseStatuses())
		}
		return ""
	})
}
