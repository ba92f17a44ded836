package pool

import (
	"context"
	"errors"
	"slices"
	"time"
)

// process is one Manager. Its methods, and the actors' below, do what the shell does.
type process struct {
	*sim
	name     string
	core     *core
	recovery *future
	alarm    timer
	// blocked are the actors that wait for one of its futures.
	blocked []blockedActor
	dead    bool
	// deceived says that the record has given it a wrong answer.
	deceived bool
}

type blockedActor struct {
	*actor
	on *future
}

// boot makes the next Manager. Callers reach it at once, and it starts after a while.
func (s *sim) boot(after time.Duration) {
	cfg := s.config
	cfg.OnEvent = func(Event) {}
	if s.held {
		cfg.Held = func(context.Context) ([]Holding, error) { panic("the core must not call the user's code") }
	}
	can := capabilities{drivers: []string{""}, attach: true, bind: true, count: true, page: true, customize: true, pooled: func(string) bool { return true }}
	s.processes++
	p := &process{sim: s, name: "manager" + string(rune('0'+s.processes)), core: newCore(cfg, can, s.Uint64(), s.now)}
	p.alarm.Value = func() { p.step((*core).fireTimers) }
	s.leader = p
	s.after(after, func() {
		s.logf(p.name, "starts")
		p.step(func(c *core) { p.recovery = c.start() })
		p.recovery.awaited = true
		p.wakeAll()
	})
}

func (p *process) kill() {
	p.logf(p.name, "IS KILLED")
	p.tally["kills"]++
	p.dead = true
	p.agenda.Stop(&p.alarm)
	p.wakeAll()
}

func (p *process) wakeAll() {
	for _, b := range p.blocked {
		b.wake()
	}
}

func (p *process) step(f func(*core)) {
	c := p.core
	c.now = p.now
	f(c)
	c.flush()
	out := c.out
	c.out = effects{}
	for _, line := range out.logs {
		p.logf(p.name, "%s %v", line.message, line.args)
	}
	for _, event := range out.events {
		p.tally[string(event.Kind)]++
		p.checkEvent(event)
	}
	for _, b := range p.blocked {
		if slices.Contains(out.finished, b.on) {
			b.wake()
		}
	}
	if at := c.wakeAt(); at.IsZero() {
		p.agenda.Stop(&p.alarm)
	} else {
		p.agenda.Set(&p.alarm, later(at, p.now))
	}
	for _, j := range out.jobs {
		p.run(j)
	}
}

// simCall is one call to the Manager.
type simCall struct {
	*actor
	to       *process
	deadline time.Time
}

var (
	errKilled    = errors.New("the process died during the call")
	errImpatient = errors.New("the caller left")
)

func isInterruption(err error) bool { return isAny(err, errKilled, errImpatient) }

// call runs f once the Manager has recovered. A patience of 0 sets no deadline.
func (a *actor) call(what string, patience time.Duration, f func(simCall) error) (err error) {
	c := simCall{actor: a, to: a.leader}
	if a.deposed != nil && a.chance(0.6) {
		c.to = a.deposed
	}
	if patience > 0 {
		c.deadline = a.now.Add(patience)
	}
	a.logf(a.name, "%s at %s ...", what, c.to.name)
	for err == nil && c.to.core.phase != PhaseRunning {
		err = c.suspendOn(c.to.recovery)
	}
	if err == nil {
		err = f(c)
	}
	a.logf(a.name, "%s: %v", what, err)
	return err
}

func (c simCall) suspendOn(f *future) error {
	c.to.blocked = append(c.to.blocked, blockedActor{c.actor, f})
	c.suspend(c.deadline)
	c.to.blocked = slices.DeleteFunc(c.to.blocked, func(b blockedActor) bool { return b.actor == c.actor })
	switch {
	case c.to.dead:
		return errKilled
	case (f == nil || !f.done) && !c.deadline.IsZero() && !c.now.Before(c.deadline):
		return errImpatient
	}
	return nil
}

func (c simCall) awaitOthers(f *future) (err error) {
	for f.awaited = true; err == nil && !f.done; {
		err = c.suspendOn(f)
	}
	return err
}

func (c simCall) await(f *future) error {
	err := c.awaitOthers(f)
	if errors.Is(err, errImpatient) {
		c.to.step(func(core *core) { err = core.leave(f, err) })
	}
	if err != nil {
		return err
	}
	return f.err
}

func (c simCall) do(begin func(*core) *future) error {
	var f *future
	if c.to.step(func(core *core) { f = begin(core) }); f == nil {
		return nil
	}
	return c.await(f)
}

func (c simCall) ask(req Request, blocking bool) (reply answer) {
	if reply.err = req.normalize(&c.to.core.cfg); reply.err == nil {
		c.to.step(func(core *core) { reply = core.ask(&question{req: req, asked: req.key(""), blocking: blocking}) })
	}
	return reply
}

func (c simCall) acquire(req Request) (Lease, error) {
	var err error
	for err == nil || errors.Is(err, errAskAgain) {
		switch reply := c.ask(req, true); {
		case reply.busy != nil:
			err = c.awaitOthers(reply.busy)
		case reply.pending == nil:
			return reply.lease, reply.err
		default:
			if err = c.await(&reply.pending.future); err == nil {
				return *reply.pending.lease, nil
			}
		}
	}
	return Lease{}, err
}

func (c simCall) tryAcquire(req Request) (lease Lease, err error) {
	reply := c.ask(req, false)
	switch {
	case reply.busy != nil:
		return Lease{}, ErrNotReady
	case reply.pending == nil:
		return reply.lease, reply.err
	}
	if c.to.step(func(core *core) { lease, err = core.collect(reply.pending) }); errors.Is(err, errAskAgain) {
		return c.tryAcquire(req)
	}
	return lease, err
}
