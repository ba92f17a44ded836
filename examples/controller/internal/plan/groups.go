package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/pool"
)

const (
	// AnnotationGroups on a namespace or pod lists security group ids, or is "none" to deny all.
	AnnotationGroups = "portpool.portpool.github.io/security-groups"
	// AnnotationAllowedGroups on a namespace lists the further groups that its pods may choose.
	AnnotationAllowedGroups = "portpool.portpool.github.io/allowed-security-groups"

	maxGroups = 100
)

// Groups is a choice of security groups.
type Groups struct {
	pool.Filter
	// Annotated is false for the default.
	Annotated bool
}

// Apply returns spec with these groups.
func (g Groups) Apply(spec pool.Spec) pool.Spec {
	spec.Security, spec.SecurityGroupIDs = g.Security, g.SecurityGroupIDs
	return spec
}

// Groups chooses the groups of a pod or, if pod is nil, of a namespace's pods.
//
// If only the pod's annotation is refused, it returns the namespace's groups
// with the error. Running pods get those, so that withdrawing a group from the
// allowed ones takes effect. With any other error the result is nil.
func (p *Planner) Groups(namespace *corev1.Namespace, pod *corev1.Pod) (*Groups, error) {
	groups := &Groups{Filter: pool.Filter{Security: p.Conf.Spec.Security, SecurityGroupIDs: p.Conf.Spec.SecurityGroupIDs}}
	if text := namespace.Annotations[AnnotationGroups]; text != "" {
		var err error
		if groups, err = p.parseGroups(text); err != nil {
			return nil, fmt.Errorf("%w: %s of the namespace: %w", ErrRefused, AnnotationGroups, err)
		}
	}
	if pod == nil || pod.Annotations[AnnotationGroups] == "" {
		return groups, nil
	}
	chosen, err := p.parseGroups(pod.Annotations[AnnotationGroups])
	if err != nil {
		return groups, fmt.Errorf("%w: %s: %w", ErrRefused, AnnotationGroups, err)
	}
	allowed := append(split(strings.ToLower(namespace.Annotations[AnnotationAllowedGroups])), groups.SecurityGroupIDs...)
	for _, id := range chosen.SecurityGroupIDs {
		if !slices.Contains(allowed, id) {
			return groups, fmt.Errorf("%w: the group %s is not in the namespace's %s", ErrRefused, id, AnnotationAllowedGroups)
		}
	}
	return chosen, nil
}

func (p *Planner) parseGroups(text string) (*Groups, error) {
	ids := split(strings.ToLower(text))
	switch {
	case !p.GroupAnnotations:
		return nil, errors.New("the controller runs without --security-group-annotations")
	case len(ids) == 0 || len(ids) > maxGroups:
		return nil, fmt.Errorf("it has %d groups, and must have 1 to %d", len(ids), maxGroups)
	case slices.Equal(ids, []string{"none"}):
		return &Groups{Filter: pool.Filter{Security: pool.DenyAll}, Annotated: true}, nil
	}
	for _, id := range ids {
		if parsed, err := uuid.Parse(id); err != nil || parsed.String() != id {
			return nil, fmt.Errorf("%.64q is not a security group's id", id)
		}
	}
	return &Groups{Filter: pool.Filter{SecurityGroupIDs: ids}, Annotated: true}, nil
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
