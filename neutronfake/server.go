package neutronfake

import (
	"net/http"
	"sync"
	"testing"
	"time"
)

// A Server is a fake Neutron. Its methods are safe for concurrent use.
type Server struct {
	faults faultPlan
	calls  callLog
	closed chan struct{}

	// mu guards the fields below. It is never held while waiting, or while a
	// caller's code runs.
	mu        sync.Mutex
	state     *state
	workers   chan struct{} // holds a value for each busy worker; nil is no limit
	delayed   int           // calls that a goroutine has yet to carry out
	settled   sync.Cond     // signals that delayed has reached zero
	listeners []*http.Server

	serving sync.WaitGroup // the goroutines of listeners
}

// New returns an empty Server. It opens no socket and starts no goroutine.
func New(opts ...Option) *Server {
	config := defaultSettings()
	for _, opt := range opts {
		opt(&config)
	}
	s := &Server{closed: make(chan struct{}), state: newState(config)}
	s.settled.L = &s.mu
	s.Configure()
	return s
}

// Start is [New], with [Server.Close] called when the test ends.
func Start(tb testing.TB, opts ...Option) *Server {
	tb.Helper()
	s := New(opts...)
	tb.Cleanup(s.Close)
	return s
}

// Configure applies options to a running Server. Calls that have arrived keep
// the latency they met.
func (s *Server) Configure(opts ...Option) {
	st := s.lock()
	defer s.mu.Unlock()
	for _, opt := range opts {
		opt(&st.settings)
	}
	switch n := st.latency.Workers; {
	case n <= 0:
		s.workers = nil
	case n != cap(s.workers):
		s.workers = make(chan struct{}, n)
	}
}

// Close ends hanging calls, abandons delayed work, stops listening and waits
// for its goroutines. Later requests are dropped, but the state can still be
// inspected. It may be repeated.
func (s *Server) Close() {
	s.mu.Lock()
	if !s.isClosed() {
		close(s.closed)
	}
	listeners := s.listeners
	s.listeners = nil
	s.mu.Unlock()

	for _, l := range listeners {
		_ = l.Close()
	}
	s.serving.Wait()
	s.Wait()
}

// Wait blocks until every delayed, abandoned or late call has taken effect.
func (s *Server) Wait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.delayed > 0 {
		s.settled.Wait()
	}
}

// lock returns the state as of now. The caller unlocks s.mu.
func (s *Server) lock() *state {
	s.mu.Lock()
	s.state.advance(time.Now())
	return s.state
}

func (s *Server) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

// spawn runs work on a goroutine that Wait and Close know of.
func (s *Server) spawn(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return
	}
	s.delayed++
	go func() {
		work()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.delayed--; s.delayed == 0 {
			s.settled.Broadcast()
		}
	}()
}

// sleep reports whether d passed before the Server was closed.
func (s *Server) sleep(d time.Duration) bool {
	if d <= 0 {
		return true
	}
	var passed <-chan time.Time
	if d != Never {
		passed = time.After(d)
	}
	select {
	case <-passed:
		return true
	case <-s.closed:
		return false
	}
}
