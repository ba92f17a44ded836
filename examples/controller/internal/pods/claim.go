package pods

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/pool"
)

// A claim is what the leader knows of one pod. It is used instead of the cached
// record, which lags behind the leader's own writes. The queue gives a pod to
// one worker at a time, so only the atomic fields are shared.
type claim struct {
	pod v1.PodReference
	// record is set before the first write, which may land even if it fails.
	// From then on the pod's interfaces and networks are fixed.
	record *v1.PodPort
	// doubted says that the API server may not hold record.
	doubted atomic.Bool
	// stuck says that the last change of its ports failed.
	stuck    atomic.Bool
	requests map[string]*request // by interface name
	// visited is when the latest Reconcile began.
	visited time.Time
	// watchAt is when to ask Neutron next whether the ports are ACTIVE.
	watchAt time.Time
	// planRetry paces a pod that cannot be planned.
	planRetry retry
	// inquired says that the pool was asked to look for the port that has the pod's address.
	inquired bool
	// move brings the ports that an earlier pod has kept to this pod's node.
	move *move
	// extraPorts has the owners of the ports that count against its namespace's limit. The Reconciler's lock guards it.
	extraPorts []string
	// reported is the last Event's text.
	reported string
}

// A request is the last thing asked of the pool for one interface.
type request struct {
	want    plan.Interface
	granted bool
	err     error
	retry
}

type retry struct {
	at     time.Time
	pauses *backoff.ExponentialBackOff
}

func (r *retry) postpone() {
	if r.pauses == nil {
		r.pauses = &backoff.ExponentialBackOff{InitialInterval: time.Second, RandomizationFactor: 0.2, Multiplier: 2, MaxInterval: 30 * time.Second}
	}
	r.at = time.Now().Add(r.pauses.NextBackOff())
}

func (c *claim) owner(interfaceName string) string { return c.pod.Owner(interfaceName) }

// ask is TryAcquire, except that a refusal stands for a while. Otherwise the
// event of one interface's failure would have the others asked for again, without end.
func (c *claim) ask(ctx context.Context, pools *pool.Manager, want plan.Interface) (pool.Lease, error) {
	req := c.requests[want.Name]
	if req == nil || !reflect.DeepEqual(req.want, want) {
		req = &request{want: want}
		c.requests[want.Name] = req
	}
	if time.Now().Before(req.at) {
		return pool.Lease{}, req.err
	}
	lease, err := pools.TryAcquire(ctx, want.Request(c.owner(want.Name)))
	switch {
	case err == nil:
		*req = request{want: want, granted: true}
	case !errors.Is(err, pool.ErrNotReady):
		req.err = err
		req.postpone()
	}
	return lease, err
}

// nextVisit is how long the pod may be left alone if no event comes.
func (c *claim) nextVisit() time.Duration {
	wait := renewEvery
	times := []time.Time{c.watchAt, c.planRetry.at}
	for _, req := range c.requests {
		times = append(times, req.at)
	}
	for _, at := range times {
		if at.After(c.visited) {
			wait = min(wait, max(time.Until(at), time.Millisecond))
		}
	}
	return wait
}

// interfaceNames lists all that may hold a port or a turn.
func (c *claim) interfaceNames() []string {
	names := slices.AppendSeq([]string{v1.MainInterface, v1.InDoubt}, maps.Keys(c.requests))
	if c.record != nil {
		for _, iface := range c.record.Spec.Interfaces {
			names = append(names, iface.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// claim returns nil for a pod that has asked for nothing.
func (r *Reconciler) claim(uid types.UID) *claim {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.claims[uid]
}

func (r *Reconciler) ensureClaim(pod v1.PodReference) *claim { return r.addClaim(&claim{pod: pod}) }

// adopt has a record without a claim visited again, under the lock of the pods that keep
// their ports. The cache may still show a record that was just deleted, so it is doubted.
func (r *Reconciler) adopt(c *claim) {
	c.doubted.Store(true)
	r.Visit(r.addClaim(c).pod.UID)
}

// addClaim returns the pod's claim, which is c unless it has one already.
func (r *Reconciler) addClaim(c *claim) *claim {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.claims == nil {
		r.claims, r.bySet, r.extraPorts = map[types.UID]*claim{}, map[types.UID][]*claim{}, map[string]map[string]int{}
	}
	if r.claims[c.pod.UID] == nil {
		c.requests, r.claims[c.pod.UID] = map[string]*request{}, c
		if set := c.pod.StatefulSetUID; set != "" {
			r.bySet[set] = append(r.bySet[set], c)
		}
	}
	return r.claims[c.pod.UID]
}

func (r *Reconciler) dropClaim(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.claims[uid]; c != nil && c.keepsPorts() {
		set := c.pod.StatefulSetUID
		if r.bySet[set] = slices.DeleteFunc(r.bySet[set], func(other *claim) bool { return other == c }); len(r.bySet[set]) == 0 {
			delete(r.bySet, set)
		}
	}
	if c := r.claims[uid]; c != nil {
		r.setExtraPorts(c, nil)
	}
	delete(r.claims, uid)
}
