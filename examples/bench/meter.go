package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// requestTimeout is generous, since 50 creates at once queue for a long time.
const requestTimeout = 5 * time.Minute

// meter is the transport of the one client that the pool and the baselines share.
type meter struct {
	// next carries the counted requests, and aside the bench's own.
	next, aside http.RoundTripper

	mu       sync.Mutex
	requests []request
	inFlight int
}

func newMeter(transport http.RoundTripper, noKeepAlive bool) *meter {
	m := &meter{next: transport, aside: transport}
	// A kept connection stays with one API worker, which may be the busy one.
	if sockets, ok := transport.(*http.Transport); ok {
		unkept := sockets.Clone()
		unkept.DisableKeepAlives = true
		m.aside = unkept
	}
	if noKeepAlive {
		m.next = m.aside
	}
	return m
}

// request is one counted call to Neutron.
type request struct {
	sent       time.Time
	listsPorts bool
	atOnce     int // counted requests in flight when it was sent, itself included
}

type uncountedKey struct{}

// uncounted marks the requests that the bench makes to observe or to clean up.
func uncounted(ctx context.Context) context.Context {
	return context.WithValue(ctx, uncountedKey{}, true)
}

func (m *meter) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	transport := m.next
	if ctx.Value(uncountedKey{}) != nil {
		transport = m.aside
	} else if strings.Contains(r.URL.Path, "/v2.0/") {
		m.begin(r)
		defer m.end()
	}
	// Neutron finishes a write whose client has gone. Waiting for the answer
	// keeps a port from appearing after the clean-up.
	if r.Method != http.MethodGet {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := transport.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return nil, err
	}
	whole := *reply
	whole.Body = io.NopCloser(bytes.NewReader(body))
	return &whole, nil
}

func (m *meter) begin(r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight++
	lists := r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/ports")
	m.requests = append(m.requests, request{time.Now(), lists, m.inFlight})
}

func (m *meter) end() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight--
}

// hangUp keeps a trial from inheriting the connections of the one before. Those
// reused first would be the ones that ended last, which share the busiest worker.
func (m *meter) hangUp() {
	(&http.Client{Transport: m.next}).CloseIdleConnections()
}

func (m *meter) quiet() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.inFlight == 0
}

// watch returns a function that lists the requests sent from now on.
func (m *meter) watch() func() []request {
	m.mu.Lock()
	defer m.mu.Unlock()
	from := len(m.requests)
	return func() []request {
		m.mu.Lock()
		defer m.mu.Unlock()
		return slices.Clone(m.requests[from:])
	}
}

// peakPerSecond returns the most requests sent within any one second.
func peakPerSecond(requests []request) int {
	peak, first := 0, 0
	for i, r := range requests {
		for r.sent.Sub(requests[first].sent) >= time.Second {
			first++
		}
		peak = max(peak, i-first+1)
	}
	return peak
}
