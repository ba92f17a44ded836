package pods

import (
	"errors"
	"fmt"
	"slices"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
)

// A ResourceQuota bounds a namespace's pods, and so their main ports. It sees neither
// further interfaces nor the ports that are kept for absent pods, so those have a limit here.

var errOverLimit = errors.New("delete pods of this namespace, or raise the controller's --namespace-extra-ports")

func (c *claim) isExtra(name string) bool { return name != v1.MainInterface || c.keepsPorts() }

// admit counts a new pod's ports against its namespace's limit, or refuses them all.
func (r *Reconciler) admit(c *claim, wanted []plan.Interface) error {
	var owners []string
	for _, want := range wanted {
		if c.isExtra(want.Name) {
			owners = append(owners, c.owner(want.Name))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	counted := r.extraPorts[c.pod.Namespace]
	more := slices.DeleteFunc(slices.Clone(owners), func(owner string) bool { return counted[owner] > 0 })
	if r.ExtraPortLimit > 0 && len(more) > 0 && len(counted)+len(more) > r.ExtraPortLimit {
		return fmt.Errorf("the namespace may have %d further interfaces and kept ports, and has no room for %d more: %w", r.ExtraPortLimit, len(more), errOverLimit)
	}
	r.setExtraPorts(c, owners)
	return nil
}

// countRecorded counts the ports that a pod has already, whatever the limit.
func (r *Reconciler) countRecorded(c *claim) {
	var owners []string
	for _, iface := range c.record.Spec.Interfaces {
		if c.isExtra(iface.Name) {
			owners = append(owners, c.owner(iface.Name))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setExtraPorts(c, owners)
}

// setExtraPorts needs the lock.
func (r *Reconciler) setExtraPorts(c *claim, owners []string) {
	if len(owners)+len(c.extraPorts) == 0 {
		return
	}
	counted := r.extraPorts[c.pod.Namespace]
	if counted == nil {
		counted = map[string]int{}
		r.extraPorts[c.pod.Namespace] = counted
	}
	for _, owner := range owners {
		counted[owner]++
	}
	for _, owner := range c.extraPorts {
		if counted[owner]--; counted[owner] == 0 {
			delete(counted, owner)
		}
	}
	if c.extraPorts = owners; len(counted) == 0 {
		delete(r.extraPorts, c.pod.Namespace)
	}
}
