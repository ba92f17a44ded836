package neutronfake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"
)

// An exchange is one call on its way through faults and latency.
type exchange struct {
	*request
	server *Server

	delay     time.Duration // before it asks for a worker
	patience  time.Duration // of the gateway; 0 has no end
	workers   chan struct{}
	work      time.Duration // on the worker, before the effect
	perListed time.Duration // on the worker, after the effect
}

// serve answers a request. It returns early when ctx ends, and the request
// still takes effect.
func (s *Server) serve(hr *http.Request) reply {
	if answer, ok := s.serveOther(hr); ok {
		return answer
	}
	r, call := parseRequest(hr)
	if s.isClosed() {
		return reply{}
	}
	x := &exchange{request: r, server: s}
	requestID, logLimit := x.admit(call.Items)

	var answer reply
	logged := call
	s.calls.begin(&logged, logLimit)
	defer func() { s.calls.end(&logged, answer.status) }()

	ctx := hr.Context()
	if x.patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, x.patience, errGatewayTimeout)
		defer cancel()
	}
	if fault := s.faults.next(call); fault != nil {
		answer = x.runFaulty(ctx, *fault)
	} else {
		answer = x.await(ctx, x.apply)
	}
	if answer.status == 0 && errors.Is(context.Cause(ctx), errGatewayTimeout) {
		answer = gatewayPage(http.StatusGatewayTimeout)
	}
	if answer.html { // it did not come from Neutron
		return answer
	}
	answer.setHeader("X-Openstack-Request-Id", requestID)
	if answer.status == http.StatusUnauthorized {
		answer.setHeader("WWW-Authenticate", `Keystone uri="`+r.base+`/v3"`)
	}
	return answer
}

// serveDirect answers as an admin, with no fault, latency or count.
func (s *Server) serveDirect(hr *http.Request) reply {
	r, _ := parseRequest(hr)
	r.direct = true
	return (&exchange{request: r, server: s}).apply()
}

func (r *reply) setHeader(key, value string) {
	if r.header == nil {
		r.header = http.Header{}
	}
	r.header.Set(key, value)
}

// admit authenticates the call and works out its cost.
func (x *exchange) admit(items int) (requestID string, logLimit int) {
	st := x.server.lock()
	defer x.server.mu.Unlock()
	if err := st.authenticate(x.request); err != nil {
		x.refusal = err
	}
	cost, scale := st.latency.cost(x.route.op), 1+st.latency.Jitter*(2*st.noise.Float64()-1)
	x.work = cost.PerCall + time.Duration(x.bindings())*cost.PerBinding
	if x.route.lists {
		x.perListed = scaled(cost.PerItem, scale)
	} else {
		x.work += time.Duration(items) * cost.PerItem
	}
	x.work = scaled(x.work, scale)
	if x.ifMatch != anyRevision {
		x.work += st.ifMatchWindow
	}
	x.workers, x.patience = x.server.workers, st.gatewayTimeout
	return "req-" + newUUID(st.noise), st.callLogLimit
}

func scaled(d time.Duration, scale float64) time.Duration {
	if d == Never {
		return Never
	}
	return time.Duration(float64(d) * max(scale, 0))
}

func (x *exchange) runFaulty(ctx context.Context, f Fault) reply {
	x.delay = f.Delay
	x.loseLast = f.Effect == PartlyApplied && f.Reply != SlowReply
	switch {
	case f.Reply == SlowReply:
		return x.await(ctx, x.apply)
	case f.Effect == AppliedLate:
		x.server.spawn(func() { x.run(x.apply) })
	default:
		effect := x.apply
		if f.Effect == NotApplied {
			effect = func() reply { return noContent }
		}
		if x.await(ctx, effect).status == 0 {
			return reply{}
		}
	}

	switch f.Reply {
	case Hang:
		select {
		case <-ctx.Done():
		case <-x.server.closed:
		}
		return reply{}
	case DropConnection:
		return reply{}
	default:
		return f.errorReply()
	}
}

func (f Fault) errorReply() reply {
	err := genericError(cmp.Or(f.Status, http.StatusInternalServerError))
	err.kind = cmp.Or(f.Type, err.kind)
	answer := errorReply(err)
	if f.Reply == GatewayPage {
		answer = gatewayPage(cmp.Or(f.Status, http.StatusBadGateway))
	}
	if f.RetryAfter > 0 {
		answer.setHeader("Retry-After", strconv.Itoa(int(math.Ceil(f.RetryAfter.Seconds()))))
	}
	return answer
}

var errGatewayTimeout = errors.New("the gateway gave up")

func gatewayPage(status int) reply {
	return reply{status: status, html: true, body: fmt.Appendf(nil, "<html><body><h1>%d %s</h1></body></html>\n", status, http.StatusText(status))}
}

// await runs the call and waits for its reply, for as long as the client does.
func (x *exchange) await(ctx context.Context, effect func() reply) reply {
	if x.delay <= 0 && x.work <= 0 && x.perListed <= 0 && x.workers == nil {
		return effect()
	}
	done := make(chan reply, 1)
	x.server.spawn(func() { done <- x.run(effect) })
	select {
	case answer := <-done:
		return answer
	case <-ctx.Done():
	case <-x.server.closed:
	}
	return reply{}
}

func (x *exchange) run(effect func() reply) reply {
	s := x.server
	if !s.sleep(x.delay) {
		return reply{}
	}
	if x.workers != nil {
		select {
		case x.workers <- struct{}{}:
			defer func() { <-x.workers }()
		case <-s.closed:
			return reply{}
		}
	}
	x.settleIfMatch()
	if !s.sleep(x.work) {
		return reply{}
	}
	answer := effect()
	if !s.sleep(time.Duration(answer.listed) * x.perListed) {
		return reply{}
	}
	return answer
}

// settleIfMatch drops a condition that holds when the work begins. Neutron does
// the same, which is why overlapping conditional writes all win.
func (x *exchange) settleIfMatch() {
	if x.ifMatch == anyRevision || x.route.target == nil {
		return
	}
	st := x.server.lock()
	defer x.server.mu.Unlock()
	if target, err := x.route.target(st, x.request); err == nil && target.revision == x.ifMatch {
		x.ifMatch = anyRevision
	}
}

func (x *exchange) apply() reply {
	if x.refusal != nil {
		return x.refusalOf(x.refusal)
	}
	st := x.server.lock()
	defer x.server.mu.Unlock()
	if x.direct {
		x.caller = st.operator()
	}
	answer, err := x.route.serve(st, x.request)
	if err != nil {
		return x.refusalOf(err)
	}
	return answer
}
