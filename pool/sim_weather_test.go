package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// weather is how Neutron and the user's code misbehave at the moment.
type weather struct {
	hidden    bool
	downUntil time.Time
	killed    int
	// backup is the record as it was a while ago.
	backup []Holding
	// massLoss makes every answer of the deception empty, which only the brake withstands.
	massLoss bool
	// pruneDeceived says that the Prune under way has had its wrong answer.
	pruneDeceived bool
}

var errUnavailable = errors.New("503, which changes nothing")

// run is a job's way through the network and Neutron.
func (p *process) run(j *job) {
	p.tally["calls"]++
	latency, way := p.upTo(100*time.Millisecond), p.upTo(30*time.Millisecond)
	if j.writes > 0 {
		latency += time.Duration(j.writes) * 40 * time.Millisecond
	}
	reply := func(after time.Duration, err error) {
		p.after(after, func() {
			if p.dead || mayStillLand(err) {
				p.markUnclear(j.call)
			}
			if !p.dead {
				p.logCall(j.call, err)
				p.step(func(c *core) { c.complete(j, err) })
			}
		})
	}
	switch rate := p.faultRate; {
	case p.storm && p.now.Before(p.weather.downUntil) && j.ticket != nil:
		reply(latency, errUnavailable)
	case !p.storm || !p.chance(rate) || j.writes == 0 && p.chance(0.6):
		p.after(latency, func() { reply(way, p.serve(j.call)) })
	default:
		p.fail(j, latency, reply)
	}
	if p.storm && p.weather.killed < p.kills && p.chance(0.01+0.04*float64(min(j.writes, 1))) {
		p.weather.killed++
		p.after(p.upTo(latency), p.restart)
	}
}

// restart has the successor wait for the late writes of its predecessor. It waits for
// lagging reads too, except where the guarantees say that the names withstand them.
func (p *process) restart() {
	if p.dead {
		return
	}
	showsAPort := p.cloud.has(func(port *simPort) bool { return len(p.cloud.read(nil, port)) > 0 })
	if p.kill(); p.held || p.lag >= p.config.CoolDown || p.lag > 0 && (!showsAPort || p.core.namesInDoubt || p.core.phase != PhaseRunning) {
		p.boot(simCallTimeout + p.lag)
	} else if p.faultRate > 0 {
		p.boot(longestDelay)
	} else {
		p.boot(time.Second)
	}
}

func (p *process) fail(j *job, latency time.Duration, reply func(time.Duration, error)) {
	p.tally["faults"]++
	switch {
	case p.chance(0.03):
		p.weather.downUntil = p.now.Add(p.upTo(5 * time.Second))
		reply(latency, errUnavailable)
		return
	case p.chance(0.2):
		reply(latency, errUnavailable)
		return
	case p.chance(0.3): // the answer is stale when it arrives
		p.after(latency, func() { reply(p.upTo(longestDelay/2), p.serve(j.call)) })
		return
	}
	if j.writes == 0 || p.chance(0.2) {
		reply(j.timeout, context.DeadlineExceeded)
	} else {
		reply(latency, ErrOutcomeUnknown)
	}
	if j.writes > 0 && p.chance(0.75) {
		p.tally["late writes"]++
		p.after(pick(p.dice, latency, p.upTo(longestDelay)), func() { _ = p.serve(withoutResults(j.call)) })
	}
}

// withoutResults copies a write, so that its results reach nobody.
func withoutResults(c call) call {
	switch c := c.(type) {
	case *createCall:
		return new(*c)
	case *attachCall:
		return new(*c)
	case *bindCall:
		return new(*c)
	case *deleteCall:
		return new(*c)
	}
	return c
}

func (p *process) markUnclear(c call) {
	switch c := c.(type) {
	case *updateCall:
		p.cloud.port(c.port.Port.ID).unclear = p.now
	case *bindCall:
		p.cloud.port(c.port.Port.ID).unclear = p.now
	}
}

func (p *process) serve(c call) error {
	switch c := c.(type) {
	case *heldCall:
		c.holdings = p.readRecord()
	case *liveCall:
		c.owners = p.listLive()
	default:
		if err := p.cloud.serve(c); err != nil {
			return err
		}
	}
	return digest(c)
}

func (s *sim) record() (holdings []Holding) {
	for _, pod := range s.living {
		if pod.port != nil {
			holdings = append(holdings, Holding{Owner: pod.Owner, PortID: pod.port.id, Borrowed: pod.port.lent})
		}
	}
	return holdings
}

// readRecord may deceive a Manager once. On bare metal, where a port's status
// shows its use, it may leave running pods out of any number of answers.
func (p *process) readRecord() []Holding {
	switch {
	case p.deception == wrongRecord && p.weather.massLoss:
		p.deceived = true
		p.tally["wrong answers"]++
		return nil
	case p.deception != wrongRecord || !p.storm || p.chance(0.3):
		return p.record()
	case !p.deceived && p.chance(0.3):
		p.deceived = true
		p.tally["wrong answers"]++
		return p.weather.backup
	case p.deceived && p.nested:
		return p.record()
	}
	p.deceived = true
	p.tally["wrong answers"]++
	share := pick(p.dice, 0.3, 1)
	return slices.DeleteFunc(p.record(), func(h Holding) bool {
		return (p.nested || p.cloud.port(h.PortID).active) && p.chance(share)
	})
}

// listLive deceives each Prune as readRecord does a Manager.
func (p *process) listLive() (owners []string) {
	wrong := p.deception == wrongPrune && p.storm
	first := wrong && !p.weather.pruneDeceived && p.chance(0.7)
	p.weather.pruneDeceived = p.weather.pruneDeceived || first
	for _, pod := range p.living {
		if first || wrong && p.weather.massLoss || wrong && !p.nested && pod.port != nil && pod.port.active && pod.isSettled() {
			p.tally["wrong answers"]++
		} else {
			owners = append(owners, pod.Owner)
		}
	}
	return owners
}

// deceive runs the deceptions that come and go with the clock.
func (a *actor) deceive() {
	a.sleep(a.upTo(stormLength / 2))
	a.weather.massLoss = len(a.record()) >= crowd*3/4
	defer func() { a.weather.massLoss = false }()
	switch a.deception {
	case hiddenPorts:
		a.logf("neutron", "HIDES ALL PORTS")
		a.weather.hidden = true
		a.tally["wrong answers"]++
		if a.chance(0.5) {
			a.leader.step(func(c *core) { c.reconcileBy(a.now) })
		}
		a.sleep(a.upTo(stormLength / 2))
		a.logf("neutron", "SHOWS THEM AGAIN")
		a.weather.hidden = false
	case wrongRecord:
		if a.weather.backup = a.record(); a.weather.massLoss {
			a.leader.restart()
			a.sleep(stormLength / 2)
		}
	case wrongPrune:
		a.sleep(stormLength / 2)
	case twoLeaders:
		a.tally["overlaps"]++
		a.deposed = a.leader
		a.boot(0)
		a.sleep(a.upTo(simCallTimeout))
		a.deposed.kill()
		a.deposed = nil
	case noDeception, laggingReads:
	}
}

// intrude deletes and changes the pools' ports, leased or not.
func (a *actor) intrude() {
	for a.sleep(a.upTo(6 * time.Second)); a.storm; a.sleep(a.upTo(6 * time.Second)) {
		ports := slices.DeleteFunc(a.cloud.existing(), func(p *simPort) bool { return p.lent })
		if len(ports) == 0 {
			continue
		}
		p := pick(a.dice, ports...)
		a.logf(a.name, "changes %s", p.id)
		switch p.tampered = true; a.IntN(3) {
		case 0:
			p.deleted, p.deletedByIntruder = true, true
		case 1:
			p.group = "intruder"
		default:
			p.device = "intruder"
		}
		a.cloud.commit(p)
	}
}

func (p *process) logCall(c call, err error) {
	if p.trace == nil {
		return
	}
	var asked, got []string
	ask := func(ports ...Handle) {
		for _, port := range ports {
			asked = append(asked, port.Port.ID)
		}
	}
	get := func(ports ...Observation) {
		for _, seen := range ports {
			got = append(got, seen.Port.ID+"="+seen.Name)
		}
	}
	switch c := c.(type) {
	case *createCall:
		asked = []string{fmt.Sprint(c.order.Count, " on ", c.order.Target.Spec.Host, " ", c.order.Addresses, c.order.MAC)}
		get(c.made...)
	case *attachCall:
		get(c.attached...)
	case *updateCall:
		ask(c.port)
	case *bindCall:
		ask(c.port)
	case *deleteCall:
		ask(c.ports...)
	case *activeCall:
		ask(c.ports...)
	case *listCall:
		ask(c.query.Ports...)
		get(c.found...)
	case *pageCall:
		asked = []string{"page " + cmp.Or(c.query.Cursor, "0")}
		get(c.page.Ports...)
	case *heldCall:
		for _, h := range c.holdings {
			got = append(got, h.PortID+"="+h.Owner)
		}
	case *liveCall:
		got = c.owners
	}
	if err != nil {
		got = append(got, "ERROR: "+err.Error())
	}
	p.logf(p.name, "%s %v -> %v", c.op(), asked, got)
}
