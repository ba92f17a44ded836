package pool

import (
	"container/heap"
	"time"
)

// agenda is a heap of the ports that wait for a time, with one timer for all.
type agenda struct {
	ports []*port
	timer *time.Timer
}

func (a *agenda) Len() int           { return len(a.ports) }
func (a *agenda) Less(i, j int) bool { return a.ports[i].dueBefore(a.ports[j]) }

func (a *agenda) Swap(i, j int) {
	a.ports[i], a.ports[j] = a.ports[j], a.ports[i]
	a.ports[i].slot, a.ports[j].slot = int32(i+1), int32(j+1)
}

func (a *agenda) Push(x any) {
	p := x.(*port)
	a.ports = append(a.ports, p)
	p.slot = int32(len(a.ports))
}

func (a *agenda) Pop() any {
	last := len(a.ports) - 1
	p := a.ports[last]
	a.ports[last], a.ports, p.slot = nil, a.ports[:last], 0
	return p
}

func (p *port) dueBefore(other *port) bool {
	if p.due.Equal(other.due) {
		return p.revision < other.revision
	}
	return p.due.Before(other.due)
}

// schedule has a port's next step taken after d, unless its state changes first.
func (m *Manager) schedule(p *port, d time.Duration) {
	m.unschedule(p)
	p.due = m.now.Add(d)
	heap.Push(&m.agenda, p)
	switch {
	case m.agenda.timer == nil:
		m.agenda.timer = m.after(d, m.takeDueSteps)
	case p.slot == 1:
		m.agenda.timer.Reset(d)
	}
}

func (m *Manager) unschedule(p *port) {
	if p.slot != 0 {
		heap.Remove(&m.agenda, int(p.slot-1))
	}
}

func (m *Manager) takeDueSteps() {
	for yield := m.yielder(); m.agenda.Len() > 0; yield() {
		p := m.agenda.ports[0]
		if p.due.After(m.now) {
			m.agenda.timer.Reset(p.due.Sub(m.now))
			return
		}
		m.unschedule(p)
		switch p.state {
		case activating:
			m.replaceStuck(p)
		case deleting:
			m.proceed(p)
		default:
			m.clean(p)
		}
	}
}
