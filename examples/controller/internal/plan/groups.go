package plan

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/drivers/kuryrconf"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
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

// Groups chooses the configured groups of a pod or, if pod is nil, of a namespace's pods.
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

// Port is a pod's port as an [Enforcer] needs to know it.
type Port struct {
	Pod  *corev1.Pod
	Name string
	// Further is false for the main interface.
	Further bool
	// Macvlan says that its packets pass its VM's port, so that its own groups filter nothing.
	Macvlan bool
	// Spec has its network, and its configured groups: those that it would have without policies.
	Spec pool.Spec
	// Addresses is empty until it has some.
	Addresses, Pairs []netip.Addr
	// Running says that it is recorded, and so may carry connections. Only then are the other fields set.
	Running bool
	// Held has its present groups, and Policies the names of those that they are from.
	Held, Policies []string
	// Narrowed says that Held is an Enforcer's choice.
	Narrowed bool
	// Kept says that its configured groups are those that it had, for lack of a choice.
	Kept bool
}

// Choice is the groups that a port should have now.
type Choice struct {
	pool.Filter
	// Policies has the names of those that the groups are from.
	Policies []string
	// Configured has the ids of the port's configured groups, if it gets others.
	Configured []string
}

// An Enforcer narrows a port's configured groups to what NetworkPolicies allow.
type Enforcer interface {
	// Narrow does not block. With an error, a new pod must wait. A running
	// pod may get a choice as well, and with nil keeps its groups.
	Narrow(context.Context, Port) (*Choice, error)
	// HasPolicies reports whether there are any to apply.
	HasPolicies(context.Context) bool
}

// ForAnyPod returns the Spec to prewarm for pods that have spec configured. Under policies
// their groups cannot be known, and a port with the wrong ones is of no use, so it has none.
func (p *Planner) ForAnyPod(ctx context.Context, spec pool.Spec) pool.Spec {
	if p.Enforcer != nil && p.Enforcer.HasPolicies(ctx) {
		spec.Security, spec.SecurityGroupIDs = pool.DenyAll, nil
	}
	return spec
}

// Choose returns a port's groups, as [Enforcer.Narrow] does.
func (p *Planner) Choose(ctx context.Context, port Port) (*Choice, error) {
	port.Macvlan = p.OnMacvlan(ctx, port.Pod)
	return p.Enforcer.Narrow(ctx, port)
}

// OnMacvlan reports whether a pod's node uses the macvlan driver.
func (p *Planner) OnMacvlan(ctx context.Context, pod *corev1.Pod) bool {
	if _, used := p.Conf.Pooled[kuryrconf.NestedMacvlan]; !used {
		return false
	}
	var node corev1.Node
	return p.Cache.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node, client.UnsafeDisableDeepCopy) == nil && p.UsesMacvlan(&node)
}

// RunningPort describes a recorded interface, also with the error of a refused annotation.
func (p *Planner) RunningPort(namespace *corev1.Namespace, pod *corev1.Pod, record *v1.PodPortSpec, iface v1.Interface) (Port, error) {
	port := Port{
		Pod: pod, Name: iface.Name, Further: iface.Name != v1.MainInterface, Running: true,
		Held: iface.SecurityGroupIDs, Policies: record.Policies, Narrowed: len(record.Policies)+len(iface.ConfiguredGroupIDs) > 0,
	}
	for _, address := range iface.Addresses {
		if prefix, err := netip.ParsePrefix(address.CIDR); err == nil {
			port.Addresses = append(port.Addresses, prefix.Addr())
		}
	}
	port.Pairs, _ = parseAddresses(iface.AddressPairs)
	if asked, _ := p.Pairs(pod); !port.Further {
		port.Pairs = append(port.Pairs, asked...)
	}
	groups, err := p.Groups(namespace, pod)
	if groups == nil || p.KeepsGroups(record, groups) {
		groups = &Groups{Filter: pool.Filter{SecurityGroupIDs: iface.SecurityGroupIDs}}
		if port.Narrowed {
			groups.SecurityGroupIDs = iface.ConfiguredGroupIDs
		}
		if port.Kept = true; len(groups.SecurityGroupIDs) == 0 {
			groups.Security = pool.DenyAll
		}
	}
	port.Spec = groups.Apply(pool.Spec{ProjectID: p.Conf.Spec.ProjectID, NetworkID: iface.NetworkID})
	return port, err
}

// KeepsGroups reports whether the groups that Kuryr gave a pod still count as its configured ones.
func (p *Planner) KeepsGroups(record *v1.PodPortSpec, chosen *Groups) bool {
	return record.KeepSecurityGroups && (chosen == nil || !chosen.Annotated) &&
		!slices.ContainsFunc(record.Interfaces, func(iface v1.Interface) bool { return p.KuryrGroups.HasAny(iface.SecurityGroupIDs...) })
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
