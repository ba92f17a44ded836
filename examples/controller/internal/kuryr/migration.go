// Package kuryr takes over a cluster from kuryr-kubernetes.
//
// Every step may be repeated, so an interrupted migration is finished by the next start.
package kuryr

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// Action is what a migration does with an object.
type Action string

// The actions. Those that change something are taken in this order.
const (
	Stop    Action = "stop"    // the migration cannot begin
	Record  Action = "record"  // a PodPort or NamespaceNetwork is written
	Tag     Action = "tag"     // a port gets the tags that Kuryr failed to put on it
	Delete  Action = "delete"  // a port that nothing can use is deleted
	Unblock Action = "unblock" // one of Kuryr's finalizers is removed
	Replace Action = "replace" // a policy's security group is deleted later, once no pod has it
	Leave   Action = "leave"   // the object is left as it is
	Warn    Action = "warn"    // the operator should look at it
)

// A Step is what happens to one object, and why.
type Step struct {
	Action      Action
	Object, Why string

	take func(context.Context) error
}

// Migration reads everything uncached, so its Planner's Cache must be the API server.
type Migration struct {
	Store   store.Store
	Planner *plan.Planner
	// PodNetworkIDs are the networks that the settings name. Other clusters may use them too.
	PodNetworkIDs []string
	// EnforcesPolicies is false if pods are to keep the groups of Kuryr's policies.
	EnforcesPolicies bool
}

// Work is what is left of a migration.
type Work struct {
	Steps []Step
	// Held lists the ports that pods hold once the steps are taken.
	Held []pool.Holding
	// NetworkIDs are the networks on which Kuryr may have left ports.
	NetworkIDs []string
	// PolicyGroups has the ids of the security groups to replace.
	PolicyGroups sets.Set[string]
}

// survey gathers a Work.
type survey struct {
	Migration
	Work
	pods []corev1.Pod
	// records has those that exist, and those that steps will write.
	records []v1.PodPort
	// nodes has the nodes' names by Spec.Host.
	nodes map[string]string
	// namedPorts are in KuryrPorts and ownNetworks in KuryrNetworks, so both are this cluster's.
	namedPorts, ownNetworks sets.Set[string]
}

// Survey reads the cluster and Neutron, and changes nothing.
func (m Migration) Survey(ctx context.Context) (*Work, error) {
	s := &survey{Migration: m, namedPorts: sets.New[string](), ownNetworks: sets.New[string]()}
	s.NetworkIDs = slices.Clone(m.PodNetworkIDs)
	var err error
	if s.records, err = m.Store.PodPorts(ctx); err != nil {
		return nil, err
	}
	if s.pods, err = m.Store.Pods(ctx); err != nil {
		return nil, err
	}
	for _, part := range []func(context.Context) error{s.surveyNodes, s.surveyNetworks, s.surveyClaims, s.surveyRunningPods, s.surveyPorts, s.surveyPolicies} {
		if err := part(ctx); err != nil {
			return nil, err
		}
	}
	return &s.Work, nil
}

func (s *survey) add(action Action, object, why string, take func(context.Context) error) {
	s.Steps = append(s.Steps, Step{action, object, why, take})
}

func (s *survey) surveyNodes(ctx context.Context) (err error) {
	if s.nodes, err = s.Planner.NodesByHost(ctx); err != nil {
		return err
	}
	var nodes corev1.NodeList
	if err := s.Store.API.List(ctx, &nodes); err != nil {
		return fmt.Errorf("list nodes: %w", err)
	}
	for _, node := range nodes.Items {
		if _, err := s.Planner.Host(&node); err != nil {
			s.add(Warn, "Node "+node.Name, "its pods will get no ports: "+err.Error(), nil)
		} else if !s.Planner.Located(&node) {
			s.add(Warn, "Node "+node.Name, "its pods will get no ports: no single trunk on the node subnets has its address; see --node-subnets", nil)
		}
	}
	return nil
}

// unblock lists a finalizer for removal, if the object has it.
func (s *survey) unblock(finalizer string, object metav1.PartialObjectMetadata) {
	if !slices.Contains(object.Finalizers, finalizer) {
		return
	}
	s.add(Unblock, nameOf(object), "only Kuryr would remove "+finalizer, func(ctx context.Context) error {
		return s.removeFinalizer(ctx, finalizer, object)
	})
}

func (m Migration) removeFinalizer(ctx context.Context, finalizer string, object metav1.PartialObjectMetadata) error {
	freed := object.DeepCopy()
	freed.Finalizers = slices.DeleteFunc(freed.Finalizers, func(name string) bool { return name == finalizer })
	// An object whose namespace is gone cannot be patched, and answers NotFound too.
	return client.IgnoreNotFound(m.Store.Client.Patch(ctx, freed, client.MergeFromWithOptions(&object, client.MergeFromWithOptimisticLock{})))
}

func nameOf(object metav1.PartialObjectMetadata) string {
	return object.Kind + " " + object.Namespace + "/" + object.Name
}

// Err names what stops the migration, if anything does.
func (w *Work) Err() (err error) {
	for _, step := range w.Steps {
		if step.Action == Stop {
			err = errors.Join(err, fmt.Errorf("%s: %s", step.Object, step.Why))
		}
	}
	return err
}

// Run surveys and takes the steps. It must succeed before the pool starts.
// It leaves the groups to replace in the Planner's KuryrGroups.
func (m Migration) Run(ctx context.Context) error {
	w, err := m.Survey(ctx)
	if err != nil {
		return err
	}
	if err := w.Err(); err != nil {
		return err
	}
	m.Planner.KuryrGroups = w.PolicyGroups
	for _, action := range []Action{Record, Tag, Delete, Unblock, Replace, Leave, Warn} {
		var group errgroup.Group
		group.SetLimit(8)
		for _, step := range w.Steps {
			if step.Action == action {
				group.Go(func() error { return step.run(ctx) })
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	log.FromContext(ctx).Info("migrated from Kuryr", "steps", len(w.Steps))
	return nil
}

// run fails only for a record, or an object that has changed since the survey.
// Any other step that cannot be taken waits for the next start, and pods do not.
func (s Step) run(ctx context.Context) error {
	logger := log.FromContext(ctx).WithValues("action", s.Action, "object", s.Object, "why", s.Why)
	var err error
	if s.take != nil {
		err = retry.OnError(retry.DefaultBackoff, func(err error) bool { return !apierrors.IsConflict(err) }, func() error { return s.take(ctx) })
	}
	switch {
	case err == nil:
		logger.Info("migration step")
	case s.Action == Record || apierrors.IsConflict(err):
		return fmt.Errorf("%s %s: %w", s.Action, s.Object, err)
	default:
		logger.Error(err, "migration step failed; the next start tries again")
	}
	return nil
}

// CheckOver fails while a pod has a port that Kuryr made. The pool marks such a port
// only once it is released, so a pool that does not adopt would leak it.
func CheckOver(ctx context.Context, records store.Store) error {
	all, err := records.PodPorts(ctx)
	if err != nil {
		return err
	}
	if left := slices.DeleteFunc(all, func(record v1.PodPort) bool { return !record.Spec.FromKuryr }); len(left) > 0 {
		pod := left[0].Spec.Pod
		return fmt.Errorf("keep --migrate-from-kuryr while pods have Kuryr's ports: %d do, such as %s/%s", len(left), pod.Namespace, pod.Name)
	}
	return nil
}
