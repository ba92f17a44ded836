package pods

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

const annotationNetworkStatus = "k8s.v1.cni.cncf.io/network-status"

// networkStatus is an entry of annotationNetworkStatus, as the multi-network specification has it.
type networkStatus struct {
	Name      string   `json:"name"`
	Interface string   `json:"interface"`
	IPs       []string `json:"ips,omitempty"`
	MAC       string   `json:"mac"`
	MTU       int      `json:"mtu,omitempty"`
	Default   bool     `json:"default,omitempty"`
}

// publishStatus adds the interfaces of a pod that has several to its annotationNetworkStatus.
// It keeps what others have written, and leaves it to Multus if that asks for one of them.
func (r *Reconciler) publishStatus(ctx context.Context, pod *corev1.Pod, interfaces []v1.Interface) error {
	byMultus := func(iface v1.Interface) bool { return strings.HasPrefix(iface.Name, v1.ReservedPrefix) }
	if len(interfaces) < 2 || slices.ContainsFunc(interfaces, byMultus) || pod.DeletionTimestamp != nil {
		return nil
	}
	var entries []json.RawMessage
	_ = json.Unmarshal([]byte(pod.Annotations[annotationNetworkStatus]), &entries) // what is malformed is replaced
	read := func(entry json.RawMessage) (status networkStatus) {
		_ = json.Unmarshal(entry, &status)
		return status
	}
	missing := slices.DeleteFunc(slices.Clone(interfaces), func(iface v1.Interface) bool {
		return iface.MAC == "" || slices.ContainsFunc(entries, func(entry json.RawMessage) bool {
			status := read(entry)
			return status.Interface == iface.Name && status.MAC == iface.MAC
		})
	})
	if len(missing) == 0 {
		return nil
	}
	// If the annotation or a definition has changed since, a network goes by its id.
	planned, _ := r.Planner.ExtraInterfaces(ctx, pod)
	for _, iface := range missing {
		status := networkStatus{Name: iface.NetworkID, Interface: iface.Name, MAC: iface.MAC, MTU: iface.MTU, Default: iface.Name == v1.MainInterface}
		for _, want := range planned {
			if want.Name == iface.Name {
				status.Name = want.Definition
			}
		}
		for _, address := range iface.Addresses {
			ip, _, _ := strings.Cut(address.CIDR, "/")
			status.IPs = append(status.IPs, ip)
		}
		entry, _ := json.Marshal(status)
		entries = append(slices.DeleteFunc(entries, func(old json.RawMessage) bool { return read(old).Interface == iface.Name }), entry)
	}
	text, _ := json.Marshal(entries)
	annotated := pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&annotated.ObjectMeta, annotationNetworkStatus, string(text))
	err := r.Store.Client.Status().Patch(ctx, annotated, client.MergeFromWithOptions(pod, client.MergeFromWithOptimisticLock{}))
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) { // the pod's change brings it back here
		return fmt.Errorf("write %s: %w", annotationNetworkStatus, err)
	}
	return nil
}
