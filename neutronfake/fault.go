package neutronfake

import (
	"slices"
	"sync"
	"time"
)

// A Fault makes a call go wrong. Effect says what happens to the stored state
// and Reply what the client sees; any pair can be combined. The zero Fault is a
// 500 that changes nothing.
type Fault struct {
	Effect Effect
	Reply  Reply

	// Status, Type and RetryAfter shape an ErrorReply. Status defaults to 500,
	// and Type, the NeutronError type, to the generic one for Status.
	Status     int
	Type       string
	RetryAfter time.Duration // sent in whole seconds, rounded up

	// Delay holds the call back, on top of any latency. With AppliedLate it
	// holds back only the effect.
	Delay time.Duration
}

// An Effect is what a faulty call does to the stored state.
type Effect int

const (
	// NotApplied fails the call before it changes anything.
	NotApplied Effect = iota
	// Applied carries the call out, and then fails it.
	Applied
	// AppliedLate fails the call at once, and carries it out after Fault.Delay.
	AppliedLate
	// PartlyApplied is Applied, but a port create loses its last port, as when
	// Neutron's backend fails after the commit.
	PartlyApplied
)

// A Reply is what the client of a faulty call sees.
type Reply int

const (
	// ErrorReply answers with Fault.Status.
	ErrorReply Reply = iota
	// DropConnection closes the connection without an answer.
	DropConnection
	// Hang answers nothing until the client gives up or the Server is closed.
	Hang
	// SlowReply carries the call out and answers truthfully, after Fault.Delay.
	// Fault.Effect is ignored.
	SlowReply
	// GatewayPage answers as a proxy in front of Neutron does: with a page of HTML,
	// no request id, and Fault.Status, which then defaults to 502.
	GatewayPage
)

// Always is the count of a fault that lasts until [Server.ClearFaults].
const Always = -1

// Inject makes the next count calls of op fail with f. Faults that match the
// same call take their turns in the order they were injected.
func (s *Server) Inject(op Op, count int, f Fault) {
	if count == 0 {
		return
	}
	s.faults.mu.Lock()
	defer s.faults.mu.Unlock()
	s.faults.queue = append(s.faults.queue, injected{op, count, f})
}

// SetFaultFunc has decide choose the fault, or nil for none, of each call that
// no injected fault claims. It runs on the caller's goroutine with no lock
// held, before any latency, so it may block or use the Server, and must be
// safe for concurrent use. A nil decide removes it.
func (s *Server) SetFaultFunc(decide func(Call) *Fault) {
	s.faults.mu.Lock()
	defer s.faults.mu.Unlock()
	s.faults.decide = decide
}

// ClearFaults removes the injected faults and the fault function. Calls that
// have already met a fault keep it.
func (s *Server) ClearFaults() {
	s.faults.mu.Lock()
	defer s.faults.mu.Unlock()
	s.faults.queue, s.faults.decide = nil, nil
}

type injected struct {
	op    Op
	left  int // negative: no end
	fault Fault
}

type faultPlan struct {
	mu     sync.Mutex
	queue  []injected
	decide func(Call) *Fault
}

// next returns the fault that call meets, if any.
func (p *faultPlan) next(call Call) *Fault {
	fault, decide := p.take(call.Op)
	if fault == nil && decide != nil {
		return decide(call)
	}
	return fault
}

func (p *faultPlan) take(op Op) (*Fault, func(Call) *Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.queue, func(in injected) bool { return in.op == op || in.op == AnyOp })
	if i < 0 {
		return nil, p.decide
	}
	fault := p.queue[i].fault
	if p.queue[i].left--; p.queue[i].left == 0 {
		p.queue = slices.Delete(p.queue, i, i+1)
	}
	return &fault, nil
}
