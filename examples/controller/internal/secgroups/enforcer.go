// Package secgroups enforces NetworkPolicies: it has package policies compile them,
// makes Neutron's security groups match, and says which of them a port should have.
//
// It works in rounds. Each compares the caches with what is known of Neutron, hands
// out the calls that are due, and publishes a view, from which pods are served at once.
package secgroups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// Pods is the reconciler that writes the ports' groups.
type Pods interface {
	// Visit has a pod's groups chosen again. It must not block.
	Visit(types.UID)
	// VisitLater is Visit for one of many running pods.
	VisitLater(types.UID)
	// Stuck reports whether the last change of a pod's ports failed. No other pod waits for such a one.
	Stuck(types.UID) bool
}

// Config is what an Enforcer works with.
type Config struct {
	Planner *plan.Planner
	Store   store.Store
	Neutron *gophercloud.ServiceClient
	Pool    *pool.Manager
	Pods    Pods
	Events  events.EventRecorder
	// Off ignores all policies, and so takes pods out of the groups that an earlier run made.
	Off bool
}

// Enforcer is safe for concurrent use.
type Enforcer struct {
	Config
	keeper                     *keeper
	readers, builders, sweeper *crew
	running                    sync.WaitGroup
	due                        chan struct{}
	// rolling says that pods are changing groups, so that each record's change is news.
	rolling atomic.Bool
	usage   atomic.Pointer[Usage]
	// memory is the rounds' alone.
	memory

	mu sync.Mutex
	// view is nil while there is neither a policy nor a group.
	view *view
	// asked has the ports that were answered since the last round, and those that still wait.
	asked map[portKey]answered
}

type portKey struct {
	pod  types.UID
	name string
}

type answered struct {
	port   plan.Port
	answer string
}

// New returns an Enforcer that makes no call yet.
func New(config Config) *Enforcer {
	e := &Enforcer{Config: config, due: make(chan struct{}, 1), asked: map[portKey]answered{}}
	e.shared = sets.New[string]()
	e.keeper = &keeper{
		client: config.Neutron, pool: config.Pool, reminder: reminder{config.Store},
		retired: sets.New[string](), missedOnce: sets.New[string](), writtenAt: map[string]time.Time{},
		cloud: &cloud{mark: mark(config.Store.ID), groups: map[string]*group{}, compiled: map[string]string{}, ids: map[string]string{}, absent: sets.New[string]()},
	}
	newCrew := func(size int) *crew {
		return &crew{size: size, changed: e.Poke, running: &e.running, busy: sets.New[string](), failures: map[string]failure{}}
	}
	e.readers, e.builders, e.sweeper = newCrew(3), newCrew(4), newCrew(4)
	return e
}

// Recover finds out whether an earlier leader may have made groups. Call it before Narrow.
func (e *Enforcer) Recover(ctx context.Context) error {
	if e.keeper.reminder.mayExist(ctx) {
		e.lookUntil = time.Now().Add(lateWrites)
		e.awake()
	}
	return nil
}

// awake has pods ask, and wait for the round that is under way.
func (e *Enforcer) awake() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.view == nil {
		e.view = &view{}
	}
}

// SetUp adds the Enforcer to a manager.
func (e *Enforcer) SetUp(mgr manager.Manager) error {
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		watched := map[client.Object]func(){&corev1.Namespace{}: e.Poke, &v1.NamespaceNetwork{}: e.Poke, &v1.PodPort{}: e.RecordChanged}
		if !e.Off {
			watched[&networkingv1.NetworkPolicy{}] = e.Poke
		}
		for object, changed := range watched {
			informer, err := mgr.GetCache().GetInformer(ctx, object)
			if err == nil {
				_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
					AddFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() }, DeleteFunc: func(any) { changed() },
				})
			}
			if err != nil && ctx.Err() == nil {
				return fmt.Errorf("watch %T: %w", object, err)
			}
		}
		e.Run(ctx)
		return nil
	}))
}

// Poke has a round begin soon. It does not block.
func (e *Enforcer) Poke() {
	select {
	case e.due <- struct{}{}:
	default:
	}
}

// RecordChanged is Poke for the change of a PodPort.
func (e *Enforcer) RecordChanged() {
	if e.rolling.Load() {
		e.Poke()
	}
}

// Run blocks until ctx ends, and its calls with it.
func (e *Enforcer) Run(ctx context.Context) {
	defer e.running.Wait()
	for ctx.Err() == nil {
		began := time.Now()
		next, err := e.round(ctx)
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "cannot compile the NetworkPolicies")
			next = firstPause
		}
		// Rounds take at most a third of a processor.
		select {
		case <-time.After(2*time.Since(began) + time.Millisecond):
		case <-ctx.Done():
		}
		select {
		case <-e.due:
		case <-time.After(next):
		case <-ctx.Done():
		}
	}
}

// Narrow implements [plan.Enforcer]. It answers from memory, and has the pod visited when the answer changes.
func (e *Enforcer) Narrow(ctx context.Context, port plan.Port) (*plan.Choice, error) {
	// The view may be older than the caches, which are all that we can know.
	namespace, err := e.Planner.Namespace(ctx, port.Pod.Namespace)
	if err != nil {
		return nil, err
	}
	own, err := e.policies(ctx, client.InNamespace(namespace.Name))
	if err != nil {
		return nil, err
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	v := e.view
	if v == nil && len(own) == 0 {
		return unchanged(port), nil
	}
	var c *plan.Choice
	if err = errStale; v != nil && v.isOf(namespace, own) {
		c, err = v.choose(port, v.wishOf(port))
	}
	e.asked[portKey{port.Pod.UID, port.Name}] = answered{port, fmt.Sprint(c, err)}
	if errors.Is(err, errStale) {
		if e.Poke(); c != nil || port.Running {
			err = nil
		}
	}
	return c, err
}

// HasPolicies implements [plan.Enforcer].
func (e *Enforcer) HasPolicies(ctx context.Context) bool {
	all, _ := e.policies(ctx)
	return slices.ContainsFunc(all, func(policy networkingv1.NetworkPolicy) bool {
		namespace, err := e.Planner.Namespace(ctx, policy.Namespace)
		return err == nil && e.Planner.Serves(namespace)
	})
}

func (v *view) isOf(namespace *corev1.Namespace, itsPolicies []networkingv1.NetworkPolicy) bool {
	itsLabels, known := v.labels[namespace.Name]
	return known && maps.Equal(itsLabels, namespace.Labels) && v.stamps[namespace.Name] == stamp(itsPolicies)
}

// stamp differs between any two states of a namespace's policies.
func stamp(policies []networkingv1.NetworkPolicy) string {
	versions := make([]string, len(policies))
	for i := range policies {
		versions[i] = policies[i].Name + "/" + policies[i].ResourceVersion
	}
	slices.Sort(versions)
	return strings.Join(versions, " ")
}

func (e *Enforcer) policies(ctx context.Context, opts ...client.ListOption) ([]networkingv1.NetworkPolicy, error) {
	var list networkingv1.NetworkPolicyList
	if e.Off {
		return nil, nil
	}
	if err := e.Planner.Cache.List(ctx, &list, append(opts, client.UnsafeDisableDeepCopy)...); err != nil {
		return nil, fmt.Errorf("list NetworkPolicies: %w", err)
	}
	return list.Items, nil
}

// publish has the pods visited that a new view answers differently.
func (e *Enforcer) publish(v *view, live func(types.UID) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.view = v
	for key, asked := range e.asked {
		if v == nil || !live(key.pod) {
			delete(e.asked, key)
			e.Pods.Visit(key.pod)
			continue
		}
		c, err := v.choose(asked.port, v.wishOf(asked.port))
		if fmt.Sprint(c, err) != asked.answer || errors.Is(err, errStale) && !v.partial {
			e.Pods.Visit(key.pod)
		}
		if asked.port.Running && !errors.Is(err, errStale) {
			delete(e.asked, key) // its record stands for it
		}
	}
}

// RemoveAll deletes every group. No port may have one, and Run must not be running.
func (e *Enforcer) RemoveAll(ctx context.Context) error {
	mark := mark(e.Store.ID)
	groups, err := inventory.List[*group](ctx, e.Neutron, "security-groups", url.Values{"description": {mark.description()}})
	if err != nil && e.keeper.reminder.mayExist(ctx) { // else the cloud may have no security groups at all
		return err
	}
	for _, g := range groups {
		if _, ours := mark.read(g); ours {
			if err := Delete(ctx, e.Neutron, e.Pool, g.ID); err != nil {
				return err
			}
		}
	}
	return nil
}
