package gateways

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/pool"
)

// podsPoll is the pause between looks at a network that only stopping or older pods still use.
const podsPoll = 2 * time.Second

// wanted returns, by interface name, a Spec for each network on which a new pod could start.
func (r *Reconciler) wanted(ctx context.Context, host string) (map[string]pool.Spec, error) {
	var namespaces corev1.NamespaceList
	if err := r.Cache.List(ctx, &namespaces, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list namespaces: %w", err)
	}
	wanted := map[string]pool.Spec{}
	for i := range namespaces.Items {
		namespace := &namespaces.Items[i]
		if namespace.DeletionTimestamp != nil || !r.Planner.Serves(namespace) {
			continue
		}
		spec, err := r.Planner.Network(ctx, namespace)
		if errors.Is(err, plan.ErrNoNetwork) {
			continue // its record's arrival wakes every node
		} else if err != nil {
			return nil, err
		}
		spec.Host = host
		if len(r.SecurityGroupIDs) > 0 {
			spec.Security, spec.SecurityGroupIDs = pool.SecurityGroups, r.SecurityGroupIDs
		}
		wanted[interfaceName(spec)] = spec
	}
	return wanted, nil
}

// interfaceName differs wherever two Specs cannot share a port. It is stored, so it must never change.
func interfaceName(spec pool.Spec) string {
	return fmt.Sprintf("%s%.5x", v1.GatewayInterfacePrefix, sha256.Sum256([]byte(spec.Host+" "+spec.ProjectID+" "+networkOf(spec))))
}

func networkOf(spec pool.Spec) string {
	if len(spec.SubnetIDs) == 0 {
		return "network " + spec.NetworkID
	}
	return "subnet " + strings.Join(slices.Sorted(slices.Values(spec.SubnetIDs)), ",")
}

// stillUsed returns the recorded interfaces that next lacks, but that are some pod's
// only way to its node: its namespace is being deleted, or the settings have changed.
func (r *Reconciler) stillUsed(ctx context.Context, record *v1.NodeGateway, next v1.NodeGatewaySpec) ([]v1.Interface, error) {
	kept := sets.New(namesOf(next.Interfaces)...)
	dropped := slices.DeleteFunc(slices.Clone(record.Spec.Interfaces), func(iface v1.Interface) bool { return kept.Has(iface.Name) })
	if len(dropped) == 0 || record.Spec.Host != next.Host {
		return nil, nil
	}
	var pods v1.PodPortList
	if err := r.Cache.List(ctx, &pods, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list PodPorts: %w", err)
	}
	inUse := sets.New[string]()
	for _, pod := range pods.Items {
		if pod.Spec.NodeName == record.Name && len(pod.Spec.Interfaces) > 0 {
			inUse.Insert(subnetsOf(pod.Spec.Interfaces[0])...)
		}
	}
	inUse.Delete(subnetsOf(next.Interfaces...)...)
	return slices.DeleteFunc(dropped, func(iface v1.Interface) bool { return !inUse.HasAny(subnetsOf(iface)...) }), nil
}

func subnetsOf(interfaces ...v1.Interface) (ids []string) {
	for _, iface := range interfaces {
		for _, address := range iface.Addresses {
			ids = append(ids, address.SubnetID)
		}
	}
	return ids
}
