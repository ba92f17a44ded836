package neutronfake

import (
	"sync"
	"time"
)

// A Call is one request that the Server received.
type Call struct {
	Op     Op
	Method string
	Path   string // such as /v2.0/ports/ID
	Query  string // as sent, without the question mark
	ID     string // the resource that Path names, if any
	Body   string // empty for Keystone, whose requests hold passwords
	Items  int    // resources created, or subports added or removed; otherwise 1
	Start  time.Time
	Status int // what the client was sent; 0 while in flight, and when it was sent nothing
}

// Calls returns the latest calls, in order of arrival. See [WithCallLogLimit].
func (s *Server) Calls() []Call {
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	return each(s.calls.log, func(c *Call) Call { return *c })
}

// CallCount returns how many calls of the given operations have arrived, failed
// ones included. With no operation it counts all.
func (s *Server) CallCount(ops ...Op) int {
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	if len(ops) == 0 {
		return s.calls.counts[AnyOp]
	}
	n := 0
	for _, op := range ops {
		n += s.calls.counts[op]
	}
	return n
}

// PeakInFlight returns the most calls that clients have waited for at once.
func (s *Server) PeakInFlight() int {
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	return s.calls.peak
}

// ResetCalls forgets the calls, their counts and their peak.
func (s *Server) ResetCalls() {
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	s.calls.log, s.calls.counts, s.calls.peak = nil, nil, s.calls.inFlight
}

type callLog struct {
	mu             sync.Mutex
	log            []*Call
	counts         map[Op]int
	inFlight, peak int
}

func (l *callLog) begin(c *Call, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts = map[Op]int{}
	}
	l.counts[c.Op]++
	l.counts[AnyOp]++
	l.inFlight++
	l.peak = max(l.peak, l.inFlight)
	l.log = append(l.log, c)
	if extra := len(l.log) - max(limit, 0); extra > 0 {
		clear(l.log[:extra])
		l.log = l.log[extra:]
	}
}

func (l *callLog) end(c *Call, status int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.Status = status
	l.inFlight--
}
