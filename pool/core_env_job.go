package pool

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// job is one call for the shell to make.
type job struct {
	call call
	// writes is the number of ports that the call writes. Each adds a tenth to its
	// deadline, and so does each unit of weight.
	writes, weight int
	// values reach the call through its context.
	values contextValues
	// forCaller ends the call along with the context that values come from. Only reads may have it.
	forCaller bool
	// apply takes the outcome, once the shell has filled in the call's results.
	apply func(err error)
	// next, if set, plans a second call that inherits this one's slot.
	next planner

	timeout time.Duration
	ticket  *ticket
}

// planner makes a job when its slot is granted, so that it works from the ledger
// as it is then. It returns nil if the call is no longer needed.
type planner func() *job

type ticket = sched.Ticket[planner]

// call is the arguments of one call to the Backend or the user's code, and a
// place for its results. runner.run makes it.
type call interface{ op() string }

type (
	resolveCall struct {
		spec   Spec
		target Target
	}
	countCall struct {
		networkID string
		free      map[string]int
	}
	createCall struct {
		order Order
		made  []Observation
	}
	attachCall struct {
		target          Target
		ports, attached []Observation
	}
	updateCall struct {
		port   Handle
		change Change
	}
	bindCall struct {
		port Handle
		move Move
		seen Observation
	}
	listCall struct {
		query Query
		found []Observation
	}
	pageCall struct {
		query PageQuery
		page  Page
		// into gets the page's ports. The core leaves it alone until the call has ended.
		into *listing
	}
	activeCall struct {
		ports  []Handle
		active map[string]bool
	}
	deleteCall struct {
		ports   []Handle
		deleted []string
	}
	surveyCall struct {
		spec  Spec
		hosts []string
		sites []Site
	}
	heldCall struct {
		holdings []Holding
		record   *record
	}
	hostsCall struct{ hosts []string }
	liveCall  struct {
		live   ownerLister
		owners []string
	}
)

// digest does the work on a call's results that needs no ledger. The shell runs it outside the
// lock, since indexing a large deployment would hold up callers.
func digest(c call) error {
	switch c := c.(type) {
	case *pageCall:
		for i := range c.page.Ports {
			c.into.put(&c.page.Ports[i])
		}
	case *heldCall:
		return c.record.addAll(c.holdings)
	}
	return nil
}

// The kinds of call, as [CallCount.Op] names them.
const (
	opResolve = "resolve"
	opCount   = "freeaddresses"
	opCreate  = "create"
	opAttach  = "attach"
	opUpdate  = "update"
	opBind    = "bind"
	opList    = "list"
	opActive  = "active"
	opDelete  = "delete"
	opSurvey  = "survey"
)

func (*resolveCall) op() string { return opResolve }
func (*countCall) op() string   { return opCount }
func (*createCall) op() string  { return opCreate }
func (*attachCall) op() string  { return opAttach }
func (*updateCall) op() string  { return opUpdate }
func (*bindCall) op() string    { return opBind }
func (*listCall) op() string    { return opList }
func (*pageCall) op() string    { return opList }
func (*activeCall) op() string  { return opActive }
func (*deleteCall) op() string  { return opDelete }
func (*surveyCall) op() string  { return opSurvey }
func (*heldCall) op() string    { return "held" }
func (*hostsCall) op() string   { return "hosts" }
func (*liveCall) op() string    { return "live" }

// routeFor describes a call about ports of one Spec. Namespaces differ in their
// project, network or groups, so those make the tenant.
func routeFor(class sched.Class, op string, spec *Spec) sched.Route {
	network := spec.NetworkID
	if network == "" {
		network = joinSet(spec.SubnetIDs)
	}
	tenant := network + " " + spec.ProjectID + " " + joinSet(spec.SecurityGroupIDs)
	return sched.Route{Class: class, Op: op, Tenant: tenant, Network: network, Host: spec.Host}
}

// routeForAll describes a call about ports of any pool. Each purpose is a tenant
// and a site of its own, so that a slow listing holds up no inspection.
func routeForAll(class sched.Class, op, purpose string) sched.Route {
	return sched.Route{Class: class, Op: op, Tenant: purpose, Host: purpose}
}

// request asks the scheduler for a slot. Every call to the Backend begins here.
func (e *env) request(route sched.Route, plan planner) *ticket {
	t := &ticket{Route: route, Value: plan}
	e.calls.Push(t, e.now)
	return t
}

// requestFor is request for a read that is off once caller, which may be nil, has finished.
func (e *env) requestFor(caller *future, route sched.Route, done func(error), plan planner) {
	e.request(route, func() *job {
		if err := caller.checkWanted(); err != nil {
			done(err)
			return nil
		}
		j := plan()
		if caller != nil {
			j.values, j.forCaller = caller.values, true
		}
		return j
	})
}

// callUser calls the user's code, which needs no slot since it puts no load on
// Neutron. patience counts its missed deadlines, each of which doubles the next.
func (e *env) callUser(c call, values contextValues, patience *int, done func(error)) {
	timeout := e.cfg.CallTimeout << *patience
	e.startJob(&job{call: c, timeout: timeout, values: values, forCaller: values != nil, apply: func(err error) {
		if isTimeout(err) {
			*patience = min(*patience+1, 4)
		}
		done(err)
	}})
}

func (e *env) startNextCall() bool {
	t := e.calls.Next(e.now)
	if t != nil {
		e.startInSlot(t, t.Value())
	}
	return t != nil
}

func (e *env) startInSlot(t *ticket, j *job) {
	if j != nil {
		j.ticket = t
		e.calls.Start(t, j.writes, e.now)
		e.startJob(j)
	}
}

func (e *env) startJob(j *job) {
	if j.timeout == 0 {
		j.timeout = e.cfg.CallTimeout + e.cfg.CallTimeout/10*time.Duration(j.writes+j.weight)
	}
	e.out.jobs = append(e.out.jobs, j)
}

// maxRetryAfter keeps one odd header from stopping all pools for good.
const maxRetryAfter = 5 * time.Minute

// complete takes a job back from the shell.
func (e *env) complete(j *job, err error) {
	var pause time.Duration
	if failure, ok := errors.AsType[*CallError](err); ok {
		pause = min(failure.RetryAfter, maxRetryAfter)
	}
	if j.ticket != nil {
		e.calls.Done(j.ticket, outcomeOf(err), e.now)
		e.calls.Pause(e.now.Add(pause))
		e.countCall(j.call.op(), err)
		err = e.warmUp.excuse(err, e.now)
	}
	j.apply(err)
	switch {
	case j.next == nil:
	case pause > 0:
		j.ticket.Value = j.next
		e.calls.Push(j.ticket, e.now)
	default:
		e.startInSlot(j.ticket, j.next())
	}
}

func outcomeOf(err error) sched.Outcome {
	switch {
	case err == nil:
		return sched.Succeeded
	case isPermanent(err), errors.Is(err, errCallerLeft):
		return sched.Refused
	case isTimeout(err):
		return sched.TimedOut
	}
	return sched.Failed
}

func (e *env) countCall(op string, err error) {
	i, found := slices.BinarySearchFunc(e.callCounts, op, func(n CallCount, op string) int { return strings.Compare(n.Op, op) })
	if !found {
		e.callCounts = slices.Insert(e.callCounts, i, CallCount{Op: op})
	}
	n := &e.callCounts[i]
	n.Total++
	switch {
	case err == nil:
	case isPermanent(err):
		n.Refused++
	case mayStillLand(err):
		n.Unknown++
	default:
		n.Passing++
	}
}
