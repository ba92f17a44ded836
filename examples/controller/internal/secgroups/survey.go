package secgroups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/policies"
	"github.com/portpool/portpool/examples/controller/internal/store"
)

// A survey is the cluster as one round sees it. It shares the caches' objects, and changes none.
type survey struct {
	*view
	needs      *needs
	policies   []networkingv1.NetworkPolicy
	namespaces map[string]*corev1.Namespace
	records    []v1.PodPort
	pods       map[types.UID]*corev1.Pod
	ports      []surveyed
	// project is that of the pods' main ports, once their network is known.
	project string
	// lacks says that some port cannot be described before more is read.
	lacks bool
	// pressed says that the quota refuses some group, and thrifty that the plan has only those that pods need.
	pressed, thrifty bool
	// whole is the plan that would be made with room for all.
	whole *policies.Plan
	// unfit has, for each policy that selects a pod that cannot be narrowed, why.
	unfit map[types.NamespacedName]error
}

type surveyed struct {
	plan.Port
	// endpoint is nil if it cannot be described yet.
	endpoint *policies.Endpoint
	wish
}

// newSurvey reads the policies that concern our pods.
func (e *Enforcer) newSurvey(ctx context.Context) (*survey, error) {
	all, err := e.policies(ctx)
	if err != nil {
		return nil, err
	}
	var namespaces corev1.NamespaceList
	if err := e.Planner.Cache.List(ctx, &namespaces, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list namespaces: %w", err)
	}
	s := &survey{needs: newNeeds(), namespaces: map[string]*corev1.Namespace{}, pods: map[types.UID]*corev1.Pod{}}
	s.view = &view{labels: map[string]labels.Set{}, stamps: map[string]string{}, kuryrs: e.Planner.KuryrGroups}
	served := sets.New[string]()
	for i := range namespaces.Items {
		namespace := &namespaces.Items[i]
		if s.namespaces[namespace.Name], s.labels[namespace.Name] = namespace, namespace.Labels; e.Planner.Serves(namespace) {
			served.Insert(namespace.Name)
		}
	}
	if slices.ContainsFunc(all, func(p networkingv1.NetworkPolicy) bool { return !served.Has(p.Namespace) }) {
		// Pods keep their ports when their namespace is no longer served.
		if err := s.readRecords(ctx, e.Planner.Cache); err != nil {
			return nil, err
		}
		for i := range s.records {
			served.Insert(s.records[i].Spec.Pod.Namespace)
		}
		for _, port := range e.askedPorts() {
			served.Insert(port.Pod.Namespace)
		}
	}
	byNamespace := map[string][]networkingv1.NetworkPolicy{}
	for _, p := range all {
		if served.Has(p.Namespace) {
			s.policies, byNamespace[p.Namespace] = append(s.policies, p), append(byNamespace[p.Namespace], p)
		}
	}
	for namespace, own := range byNamespace {
		s.stamps[namespace] = stamp(own)
	}
	return s, nil
}

func (s *survey) readRecords(ctx context.Context, cache client.Reader) error {
	var records v1.PodPortList
	if err := cache.List(ctx, &records, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("list PodPorts: %w", err)
	}
	s.records = records.Items
	return nil
}

func (e *Enforcer) askedPorts() (ports []plan.Port) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, asked := range e.asked {
		ports = append(ports, asked.port)
	}
	return ports
}

// findPorts lists those of running pods from their records, and those of new pods as they have asked.
func (e *Enforcer) findPorts(ctx context.Context, s *survey) error {
	asked := e.askedPorts()
	var pods corev1.PodList
	if err := errors.Join(s.readRecords(ctx, e.Planner.Cache), e.Planner.Cache.List(ctx, &pods, client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	for i := range pods.Items {
		if pod := &pods.Items[i]; store.UsesPorts(pod) {
			s.pods[pod.UID] = pod
		}
	}
	recorded := sets.New[types.UID]()
	for i := range s.records {
		spec := &s.records[i].Spec
		pod, namespace := s.pods[spec.Pod.UID], s.namespaces[spec.Pod.Namespace]
		for _, iface := range spec.Interfaces {
			switch s.needs.held.Insert(iface.SecurityGroupIDs...); {
			case pod == nil || namespace == nil:
			case iface.NetworkID == "": // Kuryr's, and not looked at yet
				s.partial = s.partial || !e.Pods.Stuck(pod.UID)
			default:
				port, _ := e.Planner.RunningPort(namespace, pod, spec, iface) // the pod hears of a refused annotation
				port.Macvlan = e.Planner.OnMacvlan(ctx, pod)
				s.ports = append(s.ports, surveyed{Port: port})
				recorded.Insert(pod.UID)
			}
		}
	}
	for _, port := range asked {
		if s.pods[port.Pod.UID] != nil && !recorded.Has(port.Pod.UID) {
			s.ports = append(s.ports, surveyed{Port: port})
		}
	}
	return nil
}

// compile describes all that is known to the compiler, and notes what is not.
func (e *Enforcer) compile(ctx context.Context, s *survey) {
	cluster := policies.Cluster{
		Policies: s.policies, Namespaces: s.labels, Members: s.cloud.members,
		Usual: map[string]*policies.Endpoint{}, Configured: map[string]policies.Configured{},
	}
	describe := func(port plan.Port) *policies.Endpoint {
		endpoint, err := s.cloud.endpoint(port, s.needs)
		if err != nil {
			s.lacks = s.lacks || errors.Is(err, errNetworkUnread) || errors.Is(err, errGroupsUnread)
			s.partial = s.partial || errors.Is(err, errNetworkUnread) && !s.networkFailure.lasting() || errors.Is(err, errGroupsUnread) && !s.groupFailure.lasting()
			return nil
		}
		for _, id := range endpoint.Configured {
			if _, done := cluster.Configured[id]; !done && id != policies.Unfiltered {
				cluster.Configured[id] = s.cloud.configured(id)
			}
		}
		if s.project == "" && !port.Further {
			s.project = cmp.Or(port.Spec.ProjectID, s.cloud.networks[networkKey(port.Spec)].ProjectID)
		}
		return endpoint
	}
	for i := range s.ports {
		if s.ports[i].endpoint = describe(s.ports[i].Port); s.ports[i].endpoint != nil {
			cluster.Endpoints = append(cluster.Endpoints, s.ports[i].endpoint)
		}
	}
	for name := range s.stamps {
		if port, ok := e.usualPort(ctx, s.namespaces[name]); ok {
			cluster.Usual[name] = describe(port)
		}
	}
	for key, network := range s.cloud.networks {
		if key == network.ID {
			cluster.PodRanges = slices.AppendSeq(cluster.PodRanges, maps.Values(network.subnets))
		}
	}
	s.whole = policies.Compile(cluster)
	if s.plan, cluster.Usual = s.whole, nil; s.thrifty {
		s.plan = policies.Compile(cluster)
	}
	s.needs.members = s.plan.NeedsMembersOf
	s.partial = s.partial || s.lacksMembers() && !s.groupFailure.lasting()
}

// usualPort is what a new pod of a namespace gets, if it chooses nothing.
func (e *Enforcer) usualPort(ctx context.Context, namespace *corev1.Namespace) (plan.Port, bool) {
	if namespace == nil || namespace.DeletionTimestamp != nil || !e.Planner.Serves(namespace) {
		return plan.Port{}, false
	}
	spec, networkErr := e.Planner.Network(ctx, namespace)
	groups, err := e.Planner.Groups(namespace, nil)
	if err != nil || networkErr != nil {
		return plan.Port{}, false
	}
	return plan.Port{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name}}, Spec: groups.Apply(spec)}, true
}

func (s *survey) lacksMembers() bool {
	return !sets.KeySet(s.cloud.members).IsSuperset(s.needs.members)
}

func (s *survey) lacksNetworks() bool {
	return !sets.KeySet(s.cloud.networks).Union(s.cloud.absent).IsSuperset(s.needs.networks.Union(s.needs.subnets))
}

func (s *survey) lacksGroups() bool {
	return s.lacksMembers() || !sets.KeySet(s.cloud.defaults).IsSuperset(s.needs.projects) ||
		!sets.KeySet(s.cloud.groups).Union(s.cloud.absent).IsSuperset(s.needs.groups)
}
