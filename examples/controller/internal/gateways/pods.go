package gateways

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
)

// resident is a pod with a port on a node.
type resident struct {
	main      v1.Interface
	since     time.Time
	hostPorts []v1.HostPort
	// exposed says that outside clients reach the pod under their own address.
	exposed bool
}

// residents reads a node's pods from the cache, in the order of their records' names.
func (r *Reconciler) residents(ctx context.Context, node string, addresses []netip.Addr) ([]resident, error) {
	var records v1.PodPortList
	if err := r.Cache.List(ctx, &records, client.MatchingFields{store.IndexNode: node}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list PodPorts: %w", err)
	}
	slices.SortFunc(records.Items, func(a, b v1.PodPort) int { return cmp.Compare(a.Name, b.Name) })
	var all []resident
	for _, record := range records.Items {
		if len(record.Spec.Interfaces) == 0 || len(record.Spec.Interfaces[0].Addresses) == 0 {
			continue
		}
		one := resident{main: record.Spec.Interfaces[0], since: record.CreationTimestamp.Time}
		var pods corev1.PodList
		if err := r.Cache.List(ctx, &pods, client.MatchingFields{store.IndexUID: record.Name}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("find a record's pod: %w", err)
		}
		for i := range pods.Items {
			local, err := r.behindLocalService(ctx, &pods.Items[i])
			if err != nil {
				return nil, err
			}
			one.hostPorts = hostPorts(&pods.Items[i], addresses, one.main)
			one.exposed = local || len(one.hostPorts) > 0
		}
		all = append(all, one)
	}
	return all, nil
}

func keepsClientAddress(service *corev1.Service) bool {
	return service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && len(service.Spec.Selector) > 0
}

func (r *Reconciler) behindLocalService(ctx context.Context, pod *corev1.Pod) (bool, error) {
	var services corev1.ServiceList
	if err := r.Cache.List(ctx, &services, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return false, fmt.Errorf("list Services: %w", err)
	}
	return slices.ContainsFunc(services.Items, func(service corev1.Service) bool {
		return keepsClientAddress(&service) && labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(pod.Labels))
	}), nil
}

// hostPorts has an entry for each of the node's addresses at which a port is open.
func hostPorts(pod *corev1.Pod, addresses []netip.Addr, main v1.Interface) (found []v1.HostPort) {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			only, _ := netip.ParseAddr(port.HostIP)
			for _, from := range addresses {
				to, ok := addressLike(from, main)
				if ok && port.HostPort != 0 && (!only.IsValid() || only == from || only.IsUnspecified() && only.Is4() == from.Is4()) {
					found = append(found, v1.HostPort{
						Protocol: string(cmp.Or(port.Protocol, corev1.ProtocolTCP)),
						From:     netip.AddrPortFrom(from, uint16(port.HostPort)).String(),
						To:       netip.AddrPortFrom(to, uint16(port.ContainerPort)).String(),
					})
				}
			}
		}
	}
	return found
}

// addressLike returns an interface's first address of another's family.
func addressLike(other netip.Addr, iface v1.Interface) (netip.Addr, bool) {
	for _, address := range iface.Addresses {
		if prefix, err := netip.ParsePrefix(address.CIDR); err == nil && prefix.Addr().Is4() == other.Is4() {
			return prefix.Addr(), true
		}
	}
	return netip.Addr{}, false
}
