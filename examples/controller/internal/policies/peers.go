package policies

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// A selection is the pods that a peer's selectors match.
type selection struct {
	// namespace is the only one to look in, if namespaces is nil.
	namespace        string
	namespaces, pods labels.Selector
}

var allPods = &selection{namespaces: labels.Everything(), pods: labels.Everything()}

// selectAcross spells a selector of one namespace by name as that namespace's own policies would, so that they share a group.
func selectAcross(namespaces, pods labels.Selector) *selection {
	requirements, _ := namespaces.Requirements()
	if name, exact := namespaces.RequiresExactMatch(corev1.LabelMetadataName); exact && len(requirements) == 1 {
		return &selection{namespace: name, pods: pods}
	}
	return &selection{namespaces: namespaces, pods: pods}
}

func (s *selection) looksIn(namespace string, itsLabels labels.Set) bool {
	if s.namespaces == nil {
		return s.namespace == namespace
	}
	return s.namespaces.Matches(itsLabels)
}

// peers are the members of a peer group: selected pods that meet each further condition that is set.
type peers struct {
	*selection
	// configured is one of the operator's groups that they must have been given.
	configured string
	// ranges hold their addresses of one IP version.
	ranges []netip.Prefix
	// port must resolve to number.
	port   portName
	number int
}

// match leaves the namespace to [selection.looksIn].
func (p peers) match(e *Endpoint) bool {
	return p.pods.Matches(e.Labels) &&
		(p.configured == "" || slices.Contains(e.Configured, p.configured)) &&
		(p.ranges == nil || within(e.Ranges, p.ranges)) &&
		(p.number == 0 || e.resolve(p.port) == p.number)
}

// String is hashed into the group's name.
func (p peers) String() string {
	namespaces := ""
	if p.namespaces != nil {
		namespaces = p.namespaces.String()
	}
	return fmt.Sprintf("%q %q %q %q %v %q %d %d", p.namespace, namespaces, p.pods, p.configured, p.ranges, p.port.name, p.port.protocol, p.number)
}
