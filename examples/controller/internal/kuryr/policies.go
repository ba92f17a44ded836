package kuryr

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
)

// retireEvery is the pause between looks at the policy groups that ports still have.
const retireEvery = 10 * time.Second

// A kuryrPolicy is the only record of the security group that Kuryr made for a NetworkPolicy.
type kuryrPolicy struct {
	Status struct {
		GroupID string `json:"securityGroupId"`
	} `json:"status"`
}

// surveyPolicies finds the groups that ours replace.
func (s *survey) surveyPolicies(ctx context.Context) error {
	var policies networkingv1.NetworkPolicyList
	if err := s.Store.API.List(ctx, &policies); err != nil {
		return fmt.Errorf("list NetworkPolicies: %w", err)
	}
	for _, policy := range policies.Items {
		s.unblock(PolicyFinalizer, metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"}, ObjectMeta: policy.ObjectMeta})
	}
	records, err := list[kuryrPolicy](ctx, s.Store.API, "KuryrNetworkPolicy")
	if apierrors.IsForbidden(err) {
		s.add(Warn, "KuryrNetworkPolicies", "they cannot be read, so pods keep Kuryr's policy groups; apply rbac-migration.yaml again", nil)
		return nil
	} else if err != nil {
		return err
	}
	if s.PolicyGroups, err = s.policyGroups(ctx, records); err != nil {
		return err
	}
	for _, record := range records {
		if id := record.content.Status.GroupID; s.PolicyGroups.Has(id) {
			s.add(Replace, "security group "+id, "it is deleted once its pods have the groups of "+record.Namespace+"/"+record.Name+" from this controller", nil)
		} else {
			s.unblock(PolicyFinalizer, record.PartialObjectMetadata)
		}
	}
	return nil
}

// policyGroups believes a record only about a group that looks like one of Kuryr's, since a namespace's users may have written it.
func (m Migration) policyGroups(ctx context.Context, records []object[kuryrPolicy]) (sets.Set[string], error) {
	named, believed := sets.New[string](), sets.New[string]()
	for _, record := range records {
		if id := record.content.Status.GroupID; m.EnforcesPolicies && isID(id) && !slices.Contains(m.Planner.Conf.Spec.SecurityGroupIDs, id) {
			named.Insert(id)
		}
	}
	groups, err := inventory.ListBy[struct{ ID, Name, Description string }](ctx, m.Planner.Inventory.Client, "security-groups", "id", sets.List(named), "id", "name", "description")
	for _, g := range groups {
		if named.Has(g.ID) && (strings.HasPrefix(g.Description, "Kuryr-Kubernetes Net") || slices.ContainsFunc(records, func(r object[kuryrPolicy]) bool {
			return g.Name == "sg-"+r.Namespace+"-"+r.Name || g.Name == "sg/"+r.Namespace+"-"+r.Name
		})) {
			believed.Insert(g.ID)
		}
	}
	return believed, err
}

// RetirePolicyGroups deletes each of the groups once no pod has it, and then lets go of
// its KuryrNetworkPolicy. It blocks until all are gone, or ctx ends.
func (m Migration) RetirePolicyGroups(ctx context.Context, groups sets.Set[string], deleteGroup func(context.Context, string) error) {
	left, reported := groups.Clone(), sets.New[string]()
	_ = wait.PollUntilContextCancel(ctx, retireEvery, true, func(ctx context.Context) (bool, error) {
		if err := m.retire(ctx, left, deleteGroup); err != nil && !reported.Has(err.Error()) && ctx.Err() == nil {
			reported.Insert(err.Error())
			log.FromContext(ctx).Error(err, "cannot remove one of Kuryr's policy groups yet")
		}
		return len(left) == 0, nil
	})
}

func (m Migration) retire(ctx context.Context, left sets.Set[string], deleteGroup func(context.Context, string) error) (trouble error) {
	if len(left) == 0 {
		return nil
	}
	pods, err := m.Store.PodPorts(ctx)
	if err != nil {
		return err
	}
	records, err := list[kuryrPolicy](ctx, m.Store.API, "KuryrNetworkPolicy")
	if err != nil {
		return err
	}
	for id := range left {
		if slices.ContainsFunc(pods, func(pod v1.PodPort) bool {
			return slices.ContainsFunc(pod.Spec.Interfaces, func(iface v1.Interface) bool { return slices.Contains(iface.SecurityGroupIDs, id) })
		}) {
			continue
		}
		err := deleteGroup(ctx, id)
		for _, record := range records {
			// A load balancer may have the group too. That must not hold up a namespace's deletion.
			if record.content.Status.GroupID == id && (err == nil || record.DeletionTimestamp != nil) {
				err = cmp.Or(m.removeFinalizer(ctx, PolicyFinalizer, record.PartialObjectMetadata), err)
			}
		}
		if trouble = cmp.Or(trouble, err); err == nil {
			left.Delete(id)
		}
	}
	return trouble
}
